"""Runs stored in format 1 open, whole, in this version. Never write the folders in tests/stored/ anew.

Commit 32c2682 trained each on generated data. `predicted.*` is what its `predict` answered to `input.*` or to a prompt
below, and `units.csv` what its `inspect` found. The input of forecast_shops holds an outlier, a level shift, outlying
inputs, a blank, an absent row and an unseen id.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import lstmlab
from lstmlab.training.settings import compose

STORED = Path(__file__).parents[1] / "stored"
RUNS = sorted(config.parent.name for config in STORED.glob("*/config.yaml"))
FORECASTS = [name for name in RUNS if name.startswith("forecast")]
PROMPTS = {"text": "'the cat' --length 40", "reber": "'B T B P V'"}


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and file.name != ".lock"}


def assert_same_table(found, expected, tolerance=1e-4):
    """Newer versions may add columns."""
    expected = pd.read_csv(expected)
    pd.testing.assert_frame_equal(pd.read_csv(found)[expected.columns], expected, rtol=tolerance, atol=1e-6)


@pytest.fixture
def run(name, command):
    return Path(shutil.copytree(STORED / name, name))


@pytest.mark.parametrize("name", RUNS)
def test_it_predicts_what_it_did_and_stays_as_it_was(name, run, command):
    before, expected = contents(run), next(run.glob("predicted.*"))
    command(f"predict {run} {PROMPTS.get(name) or next(run.glob('input.*')).as_posix()} --output {expected.name}")
    if expected.suffix == ".txt":
        assert Path(expected.name).read_text() == expected.read_text()
    else:
        assert_same_table(expected.name, expected)
    assert contents(run) == before


@pytest.mark.parametrize("name", sorted({*RUNS} - {*FORECASTS}))
def test_it_scores_as_it_did_and_goes_on(name, run, command):
    stored = lstmlab.load(run).metrics
    command(f"test {run}")
    scores = lstmlab.load(run).metrics
    assert {key: scores[key] for key in stored} == pytest.approx(stored, rel=1e-3)
    command(f"resume {run} --trainer.max_epochs 3")
    assert torch.load(run / "checkpoints/last.ckpt", weights_only=True)["epoch"] == 2
    assert yaml.safe_load((run / "config.yaml").read_text())["format"] == 2
    assert lstmlab.load(run).metrics["model/parameters"] == stored["model/parameters"]


@pytest.mark.parametrize("name", ["sine", "numeric_label"])
def test_its_config_trains_the_same_network_again(name, run, command):
    command(f"train {run}/config.yaml --out again")
    assert lstmlab.load("again").metrics["model/parameters"] == lstmlab.load(run).metrics["model/parameters"]


@pytest.mark.parametrize("name", sorted({*RUNS} - {"table", "numeric_label", "forecast"}))
def test_it_can_be_inspected(name, run, command, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda *_: None)  # rendering is most of the time
    (run / "units.csv").unlink(missing_ok=True)
    command(f"inspect {run}")
    assert (run / "inspection.txt").read_text()
    if (STORED / name / "units.csv").exists():
        assert_same_table(run / "units.csv", STORED / name / "units.csv", tolerance=1e-2)


@pytest.mark.parametrize(
    ("name", "ports"),
    {
        "stock": "rows next_row",
        "table": "rows probabilities",
        "sequences": "sequences lengths probabilities",
        "images": "images probabilities",
        "text": "tokens state logits next_state",
        "forecast_shops": "past known time series forecast lower upper",
    }.items(),
)
def test_it_exports_the_inputs_and_outputs_that_it_did(name, ports, run, command):
    onnxruntime = pytest.importorskip("onnxruntime")
    command(f"export {run}")  # which checks the file's answers against the model's
    session = onnxruntime.InferenceSession(run / "model.onnx")
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == ports.split()


@pytest.mark.parametrize("name", FORECASTS)
def test_a_forecaster_repeats_the_forecast_in_its_folder(name, run, command):
    command(f"predict {run} {next(run.glob('.[dt]a*'))} --output again.csv")
    assert_same_table("again.csv", run / "forecast.csv")


@pytest.mark.parametrize("name", ["forecast_shops"])
@pytest.mark.parametrize("verb", ["test", "resume"])
def test_a_forecaster_says_how_to_refit_it(name, verb, run, command):
    before = contents(run)
    assert "`lstmlab train RUN/config.yaml` refits it" in command(f"{verb} {run}", status=2).err
    assert contents(run) == before


@pytest.mark.parametrize("name", ["forecast_shops", "forecast_recursive"])
def test_a_forecasters_config_refits_it_with_todays_model(name, run, command):
    command(f"train {run}/config.yaml --config smoke --out again")
    assert type(lstmlab.load("again").model).__module__ == compose("forecast")["model"]["class_path"].rsplit(".", 1)[0]
    labels = [pd.read_csv(Path(folder, "forecast.csv")).filter(["id", "time", "target"]) for folder in (run, "again")]
    pd.testing.assert_frame_equal(*labels)


def test_a_refit_keeps_a_chosen_cell():
    net = compose(STORED / "forecast_recursive/config.yaml")["model"]["init_args"]["net"]["init_args"]
    assert net["cell"] == "gru" and net.get("hidden_size") != 4
