"""The Python API."""

import inspect
import os
import random
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import checkpoint, labelled_rows, write_image_folder

import lstmlab

QUICK = {"trainer.max_epochs": 1, "data.points": 300, "data.window": 5, "model.net.hidden_size": np.int64(4)}


def callers_state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    switches = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), torch.is_grad_enabled()
    return generators, switches, list(sys.path), list(warnings.filters), os.environ.get("PL_GLOBAL_SEED")


def test_every_call_works_is_silent_and_leaves_the_callers_state(command, capsys):
    Path("api_cells.py").write_text(
        "import lstmlab\nclass Mine(lstmlab.Cell):\n  def step(self, w, x, s): return {'h': w.z(x, s.h).tanh()}"
    )
    before = callers_state()
    run = lstmlab.train(
        "lstm_sine", QUICK | {"model.net.cell": "api_cells.Mine", "trainer.deterministic": True}, out=Path("a")
    )
    first = run.model.state_dict()
    copy = run.resume({"trainer.max_epochs": 2}, out="b")
    assert (copy.path, checkpoint("a")["epoch"], checkpoint("b")["epoch"]) == (Path("b"), 0, 1)
    assert run.resume(overrides={"trainer.max_epochs": 2}) is run and run.test() == copy.metrics
    assert any(not torch.equal(first[name], weight) for name, weight in run.model.state_dict().items())
    assert len(lstmlab.load("a").predict(run.data().frame.reset_index(drop=True)))
    assert (run.path / "figures" / f"{next(iter(run.inspect().figures))}.png").exists()
    assert callers_state() == before and capsys.readouterr() == ("", "")


def test_the_first_call_in_a_notebook_leaves_its_state_too(tmp_path):
    script = """
import random, sys, warnings
import numpy, torch, lstmlab
sys.ps1 = ">>> "  # how Lightning tells an interactive session
class Mine(lstmlab.Cell):
    def step(self, w, x, s):
        return {"h": w.z(x, s.h).tanh()}
state = lambda: (random.getstate(), torch.get_rng_state().tolist(), list(sys.path), list(warnings.filters))
before = state()
run = lstmlab.train("lstm_sine", {"model.net.cell": Mine, "trainer.limit_test_batches": 0}, config="smoke")
assert isinstance(run, lstmlab.Run) and run.model and "val/loss" in run.metrics and state() == before
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_an_object_is_no_setting():
    with pytest.raises(lstmlab.UserError, match="class_path"):
        lstmlab.train("lstm_sine", {"model.net": torch.nn.Linear(1, 1)})


def test_compare_gives_the_settings_that_differ_and_the_scores(command):
    Path("plain.yaml").write_text("model: probes.Plain\ntrainer: {max_epochs: 1}")
    one, other = lstmlab.train("plain.yaml", out="a"), lstmlab.train("plain.yaml", {"model.rate": 0.5}, seed=3, out="b")
    table = lstmlab.compare(one, "b")
    assert list(table.index) == ["a", "b"] and list(table) == ["seed", "model.rate", "val_loss", "model/parameters"]
    assert table.loc["b"].tolist() == [3, 0.5, other.metrics["val_loss"], 41]
    Path("a/metrics.json").unlink()
    lines = [line.split() for line in command("compare a b").out.splitlines()]
    assert lines[:3] == [["run", "a", "b"], ["seed", "0", "3"], ["model.rate", "0.01", "0.5"]]
    assert lines[-1] == ["model/parameters", "-", "41"]


def test_help_lists_an_experiments_settings(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        command("train cnn_folder --trainer.max_epochs 77 --help")
    flags = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line.startswith("  --")}
    assert "77" in flags["--trainer.max_epochs"] and "required" in flags["--data.path"]
    assert {"--model.net.widths", "--model.optimization.warmup", "--selection.patience"} <= set(flags)


def test_changed_data_is_noticed_and_moved_data_is_not(command):
    rows = labelled_rows(150)
    rows.to_csv("rows.csv", index=False)
    rows[::2].assign(mass=1.0).to_csv("held_out.csv", index=False)
    line = "train bp_table --config smoke --data.path rows.csv --data.test_path held_out.csv --out run"
    command(line)
    before = Path("run/metrics.json").read_text()
    rows.to_csv("moved.csv", index=False, lineterminator="\r\n")
    rows.sort_values("ratio").to_csv("rows.csv", index=False)
    for again in ("test run", "resume run --trainer.max_epochs 2", "test run --data.batch_size 5"):
        assert "changed" in command(again, status=2).err
    assert "changed" in command("test run --data.path moved.csv --data.val_share 0.5", status=2).err
    command("test run --data.path moved.csv")
    assert Path("run/metrics.json").read_text() == before
    command("test run --data.path moved.csv --data.test_path rows.csv")
    command("test run --new-data")


def test_a_replaced_image_is_noticed(command):
    photos = write_image_folder(Path("photos"))
    command("train cnn_folder --config smoke --data.path photos --data.size 8 --trainer.limit_test_batches 0 --out run")
    command("test run")
    Image.new("RGB", (9, 9)).save(photos / "red" / "0.png")
    assert "changed" in command("test run", status=2).err


def test_a_plain_datamodule_notices_it_too(command):
    Path("numbers.txt").write_text(" ".join(map(str, range(30))))
    Path("split.yaml").write_text("model: probes.Remembering\ndata: probes.RandomlySplit\n")
    command("train split.yaml --data.file numbers.txt --config smoke --out run")
    Path("numbers.txt").write_text(" ".join(map(str, reversed(range(30)))))
    assert "changed" in command("test run", status=2).err


def test_a_checkpoint_without_fingerprints_notices_it_by_its_facts(command):
    labelled_rows(150).to_csv("rows.csv", index=False)
    command("train bp_table --config smoke --data.path rows.csv --out run")
    stored = checkpoint("run", "best")
    del stored["lstmlab"]["fingerprints"]
    torch.save(stored, "run/checkpoints/best.ckpt")
    command("test run")
    labelled_rows(150).sort_values("ratio").to_csv("rows.csv", index=False)
    assert "changed" in command("test run", status=2).err


def test_the_public_functions_show_their_signatures():
    methods = [method for _, method in inspect.getmembers(lstmlab.Run, inspect.isfunction)]
    functions = [lstmlab.train, lstmlab.study, lstmlab.compare, lstmlab.forecast, lstmlab.load, *methods]
    assert all(inspect.signature(function).parameters for function in functions)
