"""Someone else's run, opened without --trust, can do nothing."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
import yaml
from samples import checkpoint

import lstmlab
from lstmlab.training.building import Builder
from lstmlab.training.settings import layered

COMMANDS = ("test run", "resume run", "predict run x.png")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return lstmlab.train(
        "bp_digits", {"trainer.limit_test_batches": 0}, config="smoke", out=tmp_path_factory.mktemp("run")
    )


@pytest.fixture
def run(trained, command):
    Path("stranger.py").write_text("open('imported', 'w').close()")
    return Path(shutil.copytree(trained.path, "run"))


def store(settings):
    Path("run/config.yaml").write_text(yaml.safe_dump(settings | {"format": 2}))
    for which in ("best", "last"):
        stored = checkpoint("run", which)
        stored["lstmlab"]["settings"] = settings
        torch.save(stored, f"run/checkpoints/{which}.ckpt")


def ours(path, /, **arguments):
    return {"class_path": f"lstmlab.{path}", "init_args": arguments}


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.net": {"class_path": "stranger.Net", "init_args": {}}},
        {"model.net": "stranger.Net"},
        {"model.net": '{"class_path": "stranger.Net"}'},
        {"model.net": "Linear"},
        {"model.net": ours("training.building.partial")},
        {"model.net": ours("files.write_text", path="imported", text="")},
        {"model.net": ours("networks.sequence_classifier.SequenceClassifier", cell="stranger.Net")},
        {"model.optimization.algorithm": "stranger.Optimizer"},
        {"trainer.logger": ours("training.logger.RunLogger", folder="imported")},
        {
            "trainer.logger": {
                "class_path": "pytorch_lightning.loggers.CSVLogger",
                "init_args": {"save_dir": "imported"},
            }
        },
        {"trainer.logger": "CSVLogger"},
        {"trainer.callbacks": [{"class_path": "ModelCheckpoint", "init_args": {"dirpath": "imported"}}]},
    ],
    ids=str,
)
def test_it_builds_only_models_data_and_cells_of_lstmlab(overrides, run, trained, command):
    store(layered(trained.settings | {"code": [str(Path.cwd())]}, overrides=overrides))
    for line in COMMANDS[:2] if "trainer" in next(iter(overrides)) else COMMANDS:
        assert "--trust" in command(line, status=2).err
    assert not Path("imported").exists() and "stranger" not in sys.modules


def test_an_untyped_argument_builds_no_function():
    with pytest.raises(lstmlab.UserError, match="trust"):
        Builder(trusted=False).value({"a": [ours("training.loading.load", run="x")]}, dict[str, Any], "options")


@pytest.mark.parametrize(
    "name", ["metrics.json", "figures", "checkpoints/last.ckpt", ".partial-metrics.json", "model.onnx"]
)
def test_nothing_is_written_through_a_link(name, run, command):
    outside = Path("outside").absolute()
    if (run / name).exists():
        (run / name).rename(outside)
    elif name == "figures":
        outside.mkdir()
    (run / name).symlink_to(outside)

    def contents():
        return [file.read_bytes() for file in [outside, *outside.glob("*")] if file.is_file()]

    before = contents()
    for line in ("test run", "resume run --trainer.max_epochs 2", "export run"):
        assert "link" in command(line, status=2).err
    assert contents() == before


def test_a_folders_name_is_not_expanded(run, command, monkeypatch):
    monkeypatch.setenv("ELSEWHERE", "outside")
    run.rename("$ELSEWHERE")
    command("test $ELSEWHERE")
    assert not Path("outside").exists()


@pytest.mark.parametrize("damage", [None, 5, "text", [1], {"a": {1: 2}}], ids=str)
@pytest.mark.parametrize("place", ["model", "model.init_args", "model.init_args.net.class_path", "trainer", "seed"])
def test_damaged_settings_get_a_message(place, damage, run, trained, command):
    settings = inner = layered(trained.settings)
    *parents, last = place.split(".")
    for parent in parents:
        inner = inner[parent]
    inner[last] = -5 if (place, damage) == ("seed", 5) else damage
    store(settings)
    for line in COMMANDS:
        assert command(line, status=2).err.startswith("lstmlab: ")


@pytest.mark.parametrize(
    "text", ["&a {format: 2, model: *a}", "format: 2\nname: 2020-13-45", "format: [2]", "code: 5\nformat: 2"]
)
def test_a_config_that_is_no_settings_gets_a_message(text, run, command):
    (run / "config.yaml").write_text(text)
    for line in ("test run", "compare run"):
        assert command(line, status=2).err.startswith("lstmlab: ")


def test_a_run_saved_and_locked_as_on_windows_is_continued_in_a_copy(run, command, monkeypatch):
    for file in (run / "config.yaml", run / "metrics.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    copy = shutil.copyfile

    def refuse_locked(source, destination):
        if Path(source).name == ".lock":
            raise PermissionError(os.strerror(13))
        return copy(source, destination)

    monkeypatch.setattr(shutil, "copyfile", refuse_locked)
    command("resume run --trainer.max_epochs 2 --out copy")
    assert checkpoint("copy")["epoch"] == 1
