from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from samples import metrics, same_weights

import lstmlab
from lstmlab.data.series import Stock

SMALL = "train lstm_stock --model.net.hidden_size 8 --model.net.num_layers 1 --data.window 10 --trainer.max_epochs 2"


def prices(rows=300):
    random = np.random.default_rng(0)
    close = 100 * np.exp(random.normal(0, 0.01, rows).cumsum())
    columns = {"Open": np.roll(close, 1), "Close": close, "Volume": random.uniform(1e9, 2e9, rows).round()}
    return pd.DataFrame(columns, index=pd.bdate_range("2020-01-01", periods=rows, name="Date"))


def test_the_default_is_the_sp500_with_close_first():
    data = Stock()
    data.setup("fit")
    assert data.facts["columns"] == ["Close", "Volume"] and len(data.frame) == 5031
    assert data.frame.Close["2008-10-10"] == pytest.approx(899.22)
    train, val, test = (windows.starts for windows in data.splits)
    assert train.max() < val.min() and val.max() < test.min() and len(test) == round(5031 * 0.15)


@pytest.mark.parametrize("names", [["Close/Last", "Volume"], ["Price", "Vol."], ["收盘价", "成交量"]])
def test_an_export_may_have_its_own_names(names, tmp_path):
    prices().set_axis(["Open", *names], axis=1)[::-1].to_csv(path := tmp_path / "export.csv")
    data = Stock(path)
    data.setup("fit")
    np.testing.assert_allclose(data.frame, prices()[["Close", "Volume"]])
    assert data.frame.index.equals(prices().index)


def test_test_rows_change_nothing_that_is_fitted_and_no_rollout(command):
    frame, changed = prices(), prices()
    changed.iloc[255:] *= 1.5
    for name, table in {"a": frame, "b": changed}.items():
        table.to_csv(f"{name}.csv")
        command(f"{SMALL} --data.path {name}.csv --model.restart 45 --out {name}")
    same_weights("a", "b")
    forecast = lstmlab.load("a").predict(frame[:255]).Close.to_numpy()
    for name, table in {"a": frame, "b": changed}.items():  # the one rollout, made before any test row
        error = np.sqrt(np.mean((forecast - table.Close[255:].to_numpy()) ** 2))
        assert metrics(name)["test/restart_rmse"] == pytest.approx(error, rel=1e-4)


def test_a_random_walk_is_scored_in_its_own_units_and_not_beaten(command):
    prices().to_csv("walk.csv")
    printed = command(f"{SMALL} --data.path walk.csv --out run")
    last_value = np.sqrt(np.mean(prices().Close.diff()[255:] ** 2))
    assert metrics("run")["baseline/last_value/rmse"] == pytest.approx(last_value, rel=1e-4)
    assert metrics("run")["test/rmse"] == pytest.approx(last_value, rel=0.05)
    assert "no better than repeating the last value" in printed.out
    assert "no better" in Path("run/verdict.txt").read_text()


@pytest.mark.parametrize("volume", [0.0, 7.0, np.arange(300) % 3 * 1e9])
def test_zeros_and_constant_columns_stay_finite(volume, command):
    prices().assign(Volume=volume).to_csv("odd.csv")
    command(f"{SMALL} --data.path odd.csv --out run")
    assert torch.tensor(list(metrics("run").values())).isfinite().all()


def test_a_file_that_leaves_its_decimal_mark_open_can_be_told(command):
    prices()[["Close"]].to_csv("prices.csv", sep=";", decimal=",", float_format="%.3f")
    train = f"{SMALL} --config smoke --data.path prices.csv --data.columns [Close]"
    assert "--data.reading.decimal ," in command(train, status=2).err
    command(f"{train} --data.reading.decimal , --out run")
    run = lstmlab.load("run")
    np.testing.assert_allclose(run.predict("prices.csv"), run.predict(prices()), rtol=1e-3)
