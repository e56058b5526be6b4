"""Runs stored in format 1 open, whole, in this version. Never write the folders in tests/stored/ anew."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import checkpoint, metrics

import lstmlab

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("name", ["sine", "forecast"])
def test_it_scores_as_it_did_and_goes_on(name, command):
    shutil.copytree(STORED / name, "run")
    command("test run")
    assert metrics("run") == pytest.approx(metrics(STORED / name), rel=1e-3)
    command("inspect run")
    command("train run/config.yaml --out again")
    command("resume run --trainer.max_epochs 3")
    assert checkpoint("run")["epoch"] == 2


def test_the_forecaster_predicts_what_it_did():
    answer = lstmlab.load(STORED / "forecast").predict(pd.read_parquet(STORED / "forecast/.table.parquet"))
    stored, columns = pd.read_csv(STORED / "forecast/forecast.csv"), ["forecast", "lower", "upper"]
    np.testing.assert_allclose(answer[columns], stored[columns], rtol=1e-5)
