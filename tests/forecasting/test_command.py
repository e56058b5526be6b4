"""The command and the Python entry, as a user calls them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lstmlab
from lstmlab.cli.main import main


def test_a_file_as_saved_gives_a_dated_forecast(capsys):
    months = pd.date_range("2015-01-31", periods=84, freq="ME")
    sales = 1000 + 5 * np.arange(84) + 100 * (months.month == 12)
    rows = [
        f"{month:%d.%m.%Y};{value:,.2f}".replace(",", " ") + "\n" for month, value in zip(months, sales, strict=True)
    ]
    Path("old.csv").write_text("Datum;Sales\n" + "".join(rows[:72][::-1]))
    Path("new.csv").write_text("Datum;Sales\n" + "".join(rows[:73]))

    assert main(["forecast", "old.csv", "--target", "sales", "--horizon", "12"]) == 0
    printed, run = capsys.readouterr().out, Path("runs/forecast/version_0")
    assert "every month" in printed
    assert "season: 12" in printed
    forecast = pd.read_csv(run / "forecast.csv", parse_dates=["time"])
    assert list(forecast) == ["time", "target", "forecast", "lower", "upper", "median"]
    assert list(forecast["time"]) == list(months[72:])
    np.testing.assert_allclose(forecast["forecast"], sales[72:], rtol=0.02)
    assert printed.endswith(f"{run}/forecast.csv\n") and "2021-01-31" in printed
    assert all((run / name).is_file() for name in ("totals.csv", "backtest.csv", "scores.csv", "report.html"))
    assert (run / "figures/forecast.png").is_file()
    assert list(run.glob("events.out.tfevents.*"))

    assert main(["predict", str(run), "new.csv", "--output", "later.csv"]) == 0
    assert pd.read_csv("later.csv")["time"][0] == "2021-02-28"


def test_the_saved_config_and_the_checkpoint_repeat_the_run(weekly_run):
    scores, forecast = weekly_run.metrics, (weekly_run.path / "forecast.csv").read_text()
    assert main(["train", str(weekly_run.path / "config.yaml"), "--out", "again"]) == 0
    for command in ("test", "resume"):
        assert main([command, "again"]) == 0
        assert json.loads(Path("again/metrics.json").read_text()) == pytest.approx(scores)
        assert Path("again/forecast.csv").read_text() == forecast


def test_a_loaded_run_needs_only_its_window(weekly, weekly_run):
    run, saved = lstmlab.load(weekly_run.path), pd.read_csv(weekly_run.path / "forecast.csv", parse_dates=["time"])
    window = run.facts["window"]
    for frame in (weekly, weekly.iloc[-window:], weekly.reset_index()[::-1]):
        pd.testing.assert_frame_equal(run.predict(frame), saved, check_dtype=False)
    assert list(run.predict(weekly, horizon=2)["forecast"]) == pytest.approx(list(saved["forecast"][:2]))
    with pytest.raises(lstmlab.UserError, match="end of training"):
        lstmlab.load(weekly_run.path / "checkpoints/last.ckpt").predict(weekly)


def test_awkward_column_names_stay_text(weekly):
    names = ["=1+1", "销量 $/$ %", "no", "2020"]
    frame = pd.DataFrame({name: weekly["y"] * 10**power for power, name in enumerate(names)})
    frame.to_csv("names.csv")
    assert main(["forecast", "names.csv", "--target", *names, "--horizon", "2", "--out", "run"]) == 0
    forecast = pd.read_csv("run/forecast.csv")
    assert list(forecast["target"].unique()) == ["'=1+1", *names[1:]]
    np.testing.assert_allclose(forecast["forecast"], np.repeat([50, 500, 5e3, 5e4], 2), rtol=0.15)
    run = lstmlab.load("run")
    assert run.settings["data"]["init_args"]["reading"]["target"] == names
    assert run.metrics["test/销量 $/$ %/mae"] > run.metrics["test/=1+1/mae"]


def test_many_series_share_a_model_and_keep_their_units_and_dates(fit, weekly):
    shops = {"007": weekly, "big": weekly * 1000, "young": weekly.iloc[-9:] * 3}
    run = fit(pd.concat(shops, names=["shop"]).reset_index(), horizon=7, id="shop")
    forecast = run.predict(pd.concat(shops | {"unseen": weekly * 20}, names=["shop"]).reset_index())
    assert list(forecast) == ["id", "time", "target", "forecast", "lower", "upper", "median"]
    by_shop = forecast.groupby("id")
    assert by_shop["forecast"].mean().to_dict() == pytest.approx(
        {"007": 50, "big": 5e4, "young": 150, "unseen": 1e3}, rel=0.04
    )


def test_another_cell_is_trained_on_the_spot(fit, weekly):
    options = {"window": 60, "season": 7, "transform": "sqrt", "overrides": {"data.steps": 10}}
    run = fit(weekly, horizon=3, cell="gru", tune="auto", **options)
    assert run.metrics["test/mae"] < 1.1
    assert "a new GRU, fine-tuned" in (run.path / "account.txt").read_text()


@pytest.mark.parametrize(("start", "slope"), [(5, 2), (500, -1), (1e9, 0.5)])
def test_a_ramp_continues(fit, daily, start, slope):
    ramp = start + slope * np.arange(400.0)
    run = fit(daily(ramp[:100]), horizon=10)
    for end in (100, 390):
        np.testing.assert_allclose(run.predict(daily(ramp[:end]))["forecast"], ramp[end : end + 10], atol=abs(slope))


@pytest.mark.parametrize("values", [np.full(24, 3.0), np.random.default_rng(0).poisson(0.3, 200)], ids=["flat", "rare"])
def test_flat_and_intermittent_series_get_sane_forecasts(fit, values):
    frame = pd.DataFrame({"y": values})
    forecast = fit(frame).predict(frame)
    assert list(forecast["time"]) == list(range(len(values), len(values) + 6))
    assert (forecast["lower"] >= 0).all()
    assert forecast["forecast"].between(forecast["lower"], forecast["upper"]).all()
    np.testing.assert_allclose(forecast["forecast"], values.mean(), atol=0.5)


def test_a_run_refuses_a_table_that_has_changed(weekly, capsys):
    weekly.to_csv("sales.csv")
    assert main(["forecast", "sales.csv", "--target", "y", "--horizon", "2", "--out", "run", "--config", "smoke"]) == 0
    weekly.iloc[:-50].to_csv("sales.csv")
    assert main(["test", "run"]) == 2
    assert "changed since" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--horizon 5 --level 100", "--level takes"),
        ("--horizon 5 --quantiles 10 90", "--quantiles takes"),
        ("--horizon 5 --floor 3 --cap 2", "--floor must lie under --cap"),
        ("--horizon 5 --holidays Atlantis", "--holidays takes"),
        ("--horizon 0", "--horizon takes 1 to 1000"),
        ("--horizon 5 --known x", "--future FILE"),
        ("--horizon 5 --inputs z", "Unknown column 'z'"),
        ("--horizon 5 --season 4000", "--season takes"),
        ("--horizon 5 --window 1", "--window takes"),
        ("--horizon 5 --cell lsmt", "Did you mean 'lstm'"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_run(weekly, capsys, flags, message):
    weekly.assign(x=weekly["y"] - 50).to_csv("sales.csv")
    assert main(["forecast", "sales.csv", "--target", "y", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_a_refused_frame_is_not_left_on_disk(weekly):
    with pytest.raises(lstmlab.UserError, match="longest series has 2"):
        lstmlab.forecast(weekly.iloc[:2], "y", 5, out="run")
    assert not Path("run").exists()


def test_the_onnx_file_gives_the_same_forecast(fit, weekly):
    onnxruntime = pytest.importorskip("onnxruntime")
    random = np.random.default_rng(0)
    frame = weekly.assign(x=random.normal(size=300), price=random.uniform(1, 2, 300), shop="a")
    frame["y"] = (frame["y"] / frame["price"]).mask(np.arange(300) >= 294)
    frame.iloc[200, 0] = np.nan
    run = fit(frame, inputs="x", known="price", id="shop")
    inputs = {
        "past": frame[["y", "x"]].to_numpy(np.float32)[None, :294],
        "known": frame[["price"]].to_numpy(np.float32)[None],
        "time": frame.index.to_numpy().astype("M8[s]").astype("int64")[None],
        "series": np.zeros(1, "int64"),
    }
    answers = onnxruntime.InferenceSession(run.export()).run(None, inputs)
    expected = run.predict(frame)[["forecast", "lower", "upper", "median"]]
    np.testing.assert_allclose(np.concatenate(answers, axis=2)[0], expected, rtol=1e-4)
