"""The command and the Python entry, as a user calls them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lstmlab
from lstmlab.cli.main import main
from lstmlab.plots.forecast import Band, Course, plot_forecast

QUICK = ["--trainer.max_epochs", "1"]


def test_a_file_as_saved_gives_a_dated_forecast(capsys):
    months = pd.date_range("2015-01-31", periods=84, freq="ME")
    sales = 1000 + 5 * np.arange(84) + 100 * (months.month == 12)
    rows = [
        f"{month:%d.%m.%Y};{value:,.2f}".replace(",", " ") + "\n" for month, value in zip(months, sales, strict=True)
    ]
    Path("old.csv").write_text("Datum;Sales\n" + "".join(rows[:72][::-1]))
    Path("new.csv").write_text("Datum;Sales\n" + "".join(rows[:73]))

    assert main(["forecast", "old.csv", "--target", "sales", "--horizon", "12", *QUICK]) == 0
    printed, run = capsys.readouterr().out, Path("runs/forecast/version_0")
    assert "every month" in printed
    assert "season: 12" in printed
    forecast = pd.read_csv(run / "forecast.csv", parse_dates=["time"])
    assert list(forecast) == ["time", "target", "forecast", "lower", "upper"]
    assert list(forecast["time"]) == list(months[72:])
    np.testing.assert_allclose(forecast["forecast"], sales[72:], rtol=0.005)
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
    with pytest.raises(lstmlab.UserError, match=f"needs the last {window} rows, but the series has 5"):
        run.predict(weekly.iloc[-5:])
    with pytest.raises(lstmlab.UserError, match="end of training"):
        lstmlab.load(weekly_run.path / "checkpoints/last.ckpt").predict(weekly)


def test_awkward_column_names_stay_text(weekly):
    names = ["=1+1", "销量 $/$ %", "no", "2020"]
    frame = pd.DataFrame({name: weekly["y"] * 10**power for power, name in enumerate(names)})
    frame.to_csv("names.csv")
    assert main(["forecast", "names.csv", "--target", *names, "--horizon", "2", "--out", "run", *QUICK]) == 0
    forecast = pd.read_csv("run/forecast.csv")
    assert list(forecast["target"].unique()) == ["'=1+1", *names[1:]]
    np.testing.assert_allclose(forecast["forecast"], np.repeat([50, 500, 5e3, 5e4], 2), rtol=0.15)
    run = lstmlab.load("run")
    assert run.settings["data"]["init_args"]["reading"]["target"] == names
    assert run.metrics["test/销量 $/$ %/mae"] > run.metrics["test/=1+1/mae"]


def test_many_series_share_a_model_and_keep_their_units_and_dates(fit, weekly):
    shops = {"007": weekly, "big": weekly.iloc[:-10] * 1000, "young": weekly.iloc[-9:] * 3}
    run = fit(pd.concat(shops, names=["shop"]).reset_index(), horizon=7, id="shop")
    forecast = run.predict(pd.concat(shops | {"unseen": weekly * 20}, names=["shop"]).reset_index())
    assert list(forecast) == ["id", "time", "target", "forecast", "lower", "upper"]
    by_shop = forecast.groupby("id")
    assert by_shop["forecast"].mean().to_dict() == pytest.approx(
        {"007": 50, "big": 5e4, "young": 150, "unseen": 1e3}, rel=0.04
    )
    assert by_shop["time"].min()["big"] == weekly.index[-10]


def test_columns_are_used_only_when_named(fit, daily):
    random = np.random.default_rng(0)
    lead, offer = random.normal(size=303), random.choice(["none", "half price", "gift"], 303)
    y = 10 + np.roll(lead, 3) + 4 * (offer == "half price") + random.normal(0, 0.1, 303)
    frame = daily(np.r_[y[:300], [np.nan] * 3], lead=lead, offer=offer, leak=np.roll(y, -1))
    plain, helped = fit(frame, horizon=3), fit(frame, horizon=3, inputs="lead", known="offer")
    assert plain.metrics["test/mae"] > 1
    assert helped.metrics["test/mae"] < 0.3
    frame.iloc[-3:, 2] = ["half price", "none", "never seen"]
    np.testing.assert_allclose(helped.predict(frame)["forecast"][:2], 10 + lead[297:299] + [4, 0], atol=0.5)
    with pytest.raises(lstmlab.UserError, match="'offer' is to be known ahead, but has a value in 1 of the 3 rows"):
        helped.predict(frame.iloc[:-2])


def test_another_cell_forecasts_recursively(fit, weekly):
    run = fit(weekly, horizon=3, cell="gru", strategy="recursive", window=21, season=7, transform="sqrt")
    assert run.metrics["test/mae"] < 1.1
    assert "GRU" in (run.path / "verdict.txt").read_text()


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
    assert "changed since this run was trained" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--horizon 120", "needs 360 rows to train, validate and backtest, but the series has 300"),
        ("--horizon 0", "--horizon takes 1 to 1000"),
        ("--horizon 5 --known x", "Add 5 future rows"),
        ("--horizon 5 --inputs z", "Unknown column 'z'"),
        ("--horizon 5 --season 400", "--season takes"),
        ("--horizon 5 --window 1", "--window takes"),
        ("--horizon 5 --cell lsmt", "Did you mean 'lstm'"),
        ("--horizon 5 --target x --transform log", "'x' has negative values"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_run(weekly, capsys, flags, message):
    weekly.assign(x=weekly["y"] - 50).to_csv("sales.csv")
    assert main(["forecast", "sales.csv", "--target", "y", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_a_refused_frame_is_not_left_on_disk(weekly):
    with pytest.raises(lstmlab.UserError, match="has 10"):
        lstmlab.forecast(weekly.iloc[:10], "y", 5, out="run")
    assert not Path("run").exists()


def test_the_figure_shows_values_that_stand_between_gaps():
    times, truth = pd.RangeIndex(6), np.array([1, np.nan, 2, np.nan, 3, 4])
    course = Course("y", times, truth, [], Band(pd.RangeIndex(6, 7), *np.ones((3, 1))))
    axes = plot_forecast([course], dict.fromkeys("abcd", np.ones(1))).axes[0]
    assert [list(line.get_ydata()) for line in axes.lines if line.get_marker() == "."] == [[1, 2]]


def test_a_long_gap_is_named_by_its_dates(fit, weekly):
    mistyped = weekly.rename({weekly.index[-1]: pd.Timestamp("2022-10-30")})
    with pytest.raises(lstmlab.UserError, match="validation rows, 2022-04-13 to 2022-07-21"):
        fit(mistyped)


def test_a_series_with_no_values_is_named(fit, weekly):
    run = fit(pd.concat([weekly.assign(shop="a"), weekly.assign(shop="b", y=np.nan)]), id="shop")
    assert "so no forecast: 1, such as 'b'" in (run.path / "account.txt").read_text()


def test_training_stops_once_the_correction_only_does_harm_and_stays_stopped(fit, daily, monkeypatch):
    monkeypatch.setattr("lstmlab.tasks.forecasting._LEAST_STEPS", 50)
    run = fit(daily(np.random.default_rng(0).normal(size=600)), horizon=20, epochs=None)
    assert 3 <= len(run.model.ratios) < 10
    assert main(["resume", str(run.path)]) == 0
    assert lstmlab.load(run.path).model.ratios == run.model.ratios
