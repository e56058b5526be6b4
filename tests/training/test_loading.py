import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from samples import checkpoint, labelled_rows

import lstmlab


def test_a_checkpoint_alone_rebuilds_the_model_its_scaling_and_its_columns(command):
    command("train lstm_stock --config smoke --model.net.hidden_size 8 --out run")
    days = pd.bdate_range("2024-01-01", periods=60)
    prices = pd.DataFrame({"volume": np.linspace(3e9, 4e9, 60), "Close": np.linspace(4000, 4100, 60)}, index=days)
    expected = lstmlab.load("run").predict(prices)
    shutil.move("run/checkpoints/best.ckpt", "alone.ckpt")
    shutil.rmtree("run")
    answer = lstmlab.load("alone.ckpt").predict(prices)
    pd.testing.assert_frame_equal(answer, expected)
    assert list(answer) == ["steps_ahead", "Close", "Volume"]
    assert answer.Close[0] == pytest.approx(4100, rel=0.01) and answer.Volume[0] == pytest.approx(4e9, rel=0.1)


def test_objects_among_the_hyperparameters_do_not_spoil_the_checkpoint(command):
    net = {"class_path": "torch.nn.Linear", "init_args": {"in_features": 3, "out_features": 1}}
    Path("plain.yaml").write_text(yaml.safe_dump({"model": {"class_path": "probes.Plain", "init_args": {"net": net}}}))
    with pytest.warns(UserWarning, match="already saved during checkpointing"):
        command("train plain.yaml --config smoke --out run")
    assert checkpoint("run")["hyper_parameters"] == {"rate": 0.01, "scores": ()}
    assert torch.equal(lstmlab.load("run").model.net.weight, checkpoint("run", "best")["state_dict"]["net.weight"])


def test_own_runs_open_freely_and_others_with_trust(command):
    Path("plain.yaml").write_text("model: {class_path: probes.Plain}")
    command("train plain.yaml --config smoke --out mine")
    shutil.copytree("mine", "received")
    assert type(lstmlab.load("mine").model).__name__ == "Plain"
    with pytest.raises(lstmlab.UserError, match=r"probes\.Plain.*trust"):
        lstmlab.load("received")
    assert type(lstmlab.load("received", trust=True).model).__name__ == "Plain"
    command("test received --trust")


def test_a_pickled_object_in_a_checkpoint_is_not_loaded(command):
    command("train bp_digits --config smoke --out run")
    torch.save(checkpoint("run", "best") | {"extra": Path("x")}, "run/checkpoints/best.ckpt")
    assert "could run code" in command("test run --trust", status=2).err


@pytest.mark.parametrize("installed", [False, True])
def test_a_module_on_the_lightning_namespace_is_told_what_to_change(installed, command, monkeypatch):
    name = f"modern_{installed}"
    Path(f"{name}.py").write_text("import lightning as L\nclass Model(L.LightningModule): pass")
    package = type(sys)("lightning")
    package.LightningModule = type("LightningModule", (), {"__module__": "lightning.pytorch.core.module"})
    monkeypatch.setitem(sys.modules, "lightning", package if installed else None)
    assert "import pytorch_lightning as L" in command(f"train bp_digits --model {name}.Model", status=2).err


@pytest.mark.parametrize(
    ("training", "flag"),
    [
        ("forecast old.csv --target mass --inputs ratio --horizon 3 --missing n.d.", "--missing"),
        ("train bp_table --data.path old.csv --data.reading.missing n.d.", "--data.reading.missing"),
    ],
)
def test_predict_takes_the_flag_that_its_message_names(training, flag, command):
    rows = labelled_rows().astype({"mass": str})
    rows.loc[5, "mass"] = "n.d."
    rows.to_csv("old.csv", index=False)
    command(f"{training} --config smoke --out run")
    for name, word in {"blank.csv": "", "new.csv": "broken"}.items():
        rows.loc[88, "mass"] = word
        rows.to_csv(name, index=False)
    assert f" {flag}" in command("predict run new.csv", status=2).err
    assert command(f"predict run new.csv {flag} broken").out == command("predict run blank.csv").out


def test_predict_sends_the_horizon_to_the_task_and_the_future_to_the_reader(command):
    Path("echo.py").write_text("""
import torch, probes
from lstmlab.data.base import DataModule, Rows, Splits
class Data(DataModule):
    def split(self):
        self.facts = {"reading": {"target": ["y"]}}
        return Splits(*[Rows(torch.ones(4, 3), torch.ones(4, 1))] * 3)
    @classmethod
    def read(cls, source, facts):
        return facts["reading"]
class Model(probes.Plain):
    def predict(self, reading, horizon=1):
        return reading, horizon
""")
    Path("echo.yaml").write_text("model: echo.Model\ndata: echo.Data\n")
    command("train echo.yaml --config smoke --out run")
    assert command("predict run x --horizon 5 --future f.csv").out == "({'target': ['y'], 'future': 'f.csv'}, 5)\n"
    assert "takes no length" in command("predict run x --length 5", status=2).err
