import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import processes
import pytest
import torch
from samples import checkpoint, metrics

from lstmlab.training.folder import RunFolder, new_version

TRAIN = "train bp_digits --config smoke --trainer.limit_test_batches 0"  # figures would take most of the time


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.suffix in (".ckpt", ".json")}


def test_eight_runs_started_at_once_get_a_folder_each(command):
    started = [processes.start(f"{TRAIN} --seed {seed}") for seed in range(8)]
    assert [processes.status(process) for process in started] == [0] * 8
    runs = list(Path("runs/bp_digits").iterdir())
    assert sorted(RunFolder(run).read_settings()["seed"] for run in runs) == list(range(8))
    assert len({metrics(run)["val/loss"] for run in runs}) == 8


def test_version_numbers_never_collide(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(new_version, [tmp_path] * 200))) == 200


def test_nothing_overwrites_an_earlier_run(command):
    command(f"{TRAIN} --out run")
    before = contents("run")
    assert "not empty" in command(f"{TRAIN} --seed 1 --out run", status=2).err
    with RunFolder(Path("run")).locked():
        assert "Another process" in command("resume run --trainer.max_epochs 2", status=2).err
    assert contents("run") == before


def test_a_diverged_run_fails_and_keeps_its_last_sound_checkpoint(command):
    command("train lstm_sine --config smoke --out run")
    before = contents("run")
    reckless = "--model.optimization.learning_rate 1e30 --model.optimization.schedule constant"
    assert "diverged in epoch 2" in command(f"resume run --trainer.max_epochs 3 {reckless}", status=2).err
    assert contents("run") == before


def test_a_full_disk_is_named_and_loses_nothing(command, monkeypatch):
    command(f"{TRAIN} --out run")
    before = contents("run")

    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert "No space left" in command("resume run --trainer.max_epochs 2", status=2).err
    assert contents("run") == before


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_fills_under_tensorboard_gives_one_message(command, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tensorboard.summary.writer.record_writer.RecordWriter.write", refuse)
    assert "No space left" in command(TRAIN, status=2).err


def test_a_folder_that_cannot_be_written_is_named(command):
    Path("runs").write_text("a file in the way")
    assert "runs" in command(TRAIN, status=2).err


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_checkpoint_is_named(kept, command):
    command(f"{TRAIN} --out run")
    for file in Path("run/checkpoints").iterdir():
        os.truncate(file, int(file.stat().st_size * kept))
    assert "last.ckpt is damaged" in command("resume run", status=2).err
    assert "best.ckpt is damaged" in command("test run", status=2).err


def test_a_later_format_is_refused(command):
    command(f"{TRAIN} --out run")
    stored = checkpoint("run", "best")
    stored["lstmlab"]["format"] += 1
    torch.save(stored, "run/checkpoints/best.ckpt")
    assert "upgrade" in command("test run", status=2).err


def test_a_name_that_the_locale_lacks_does_not_stop_a_run(tmp_path):
    (tmp_path / "sales.csv").write_text("销量\n" + "".join(f"{row % 5 + 1}\n" for row in range(60)), encoding="utf-8")
    line = [sys.executable, "-m", "lstmlab", "forecast", "sales.csv", "--target", "销量", "--horizon", "2"]
    done = subprocess.run(line, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"Target: \u9500\u91cf" in done.stdout
