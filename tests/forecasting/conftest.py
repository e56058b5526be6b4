import numpy as np
import pandas as pd
import pytest

import lstmlab


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    """`lstmlab.forecast`, with no fine-tuning unless told otherwise."""

    def fit(frame, target="y", horizon=6, tune="never", **options):
        return lstmlab.forecast(frame, target, horizon, tune=tune, out=tmp_path_factory.mktemp("run"), **options)

    return fit


@pytest.fixture(scope="session")
def daily():
    def daily(values=None, start="2021-01-04", **columns):
        frame = pd.DataFrame(columns if values is None else {"y": values} | columns)
        return frame.set_axis(pd.date_range(start, periods=len(frame), name="date"))

    return daily


@pytest.fixture(scope="session")
def weekly(daily):
    """300 days of a weekly pattern with unit noise."""
    noise = np.random.default_rng(0).normal(0, 1, 300)
    return daily(50 + np.resize([0, 4, 9, 3, -5, -8, -3], 300) + noise)


@pytest.fixture(scope="session")
def weekly_run(fit, weekly):
    return fit(weekly, horizon=7, tune="always", overrides={"trainer.max_epochs": 2})
