"""The backtest sees no future, its numbers can be checked by hand, and intervals and totals hold what they claim."""

import numpy as np
import pandas as pd
import pytest
import torch


def read(run, name):
    return pd.read_csv(run.path / f"{name}.csv", keep_default_na=name != "totals")


def verdict(run):
    return (run.path / "verdict.txt").read_text()


def panel(rows, start="2021-01-04", freq="D"):
    times = pd.date_range(start, periods=rows.shape[1], freq=freq, name="time")
    return (
        pd.DataFrame(rows.T, times)
        .rename(columns="s{:03}".format)
        .melt(var_name="id", value_name="y", ignore_index=False)
    )


def test_rows_after_an_origin_change_neither_its_forecast_nor_the_fit(fit, daily):
    random = np.random.default_rng(1)
    x, price = random.normal(size=406), random.uniform(1, 2, 406)
    frame = daily(50 + np.roll(x, 2) - 5 * price + random.normal(size=406), x=x, price=price)
    frame.iloc[400:, :2] = np.nan
    changed = frame.copy()
    changed.iloc[340:400, :2] = changed.iloc[340:400, :2] * 7 + 100  # the backtest's rows
    options = {"inputs": "x", "known": "price", "tune": "always", "overrides": {"trainer.max_epochs": 2}}
    before, after = (fit(table, **options) for table in (frame, changed))

    weights = [
        {k: v for k, v in run.model.backtested.state_dict().items() if torch.is_tensor(v)} for run in (before, after)
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    first, second = (read(run, "backtest") for run in (before, after))
    assert first["time"][0] == str(frame.index[340].date())
    columns = ["forecast", "lower", "upper"]
    np.testing.assert_allclose(first[columns][:6], second[columns][:6], rtol=1e-5)
    assert not np.allclose(first[columns][6:12], second[columns][6:12])
    assert not torch.equal(before.model.delivered.net.output.weight, after.model.delivered.net.output.weight)


def test_the_scores_match_a_hand_calculation(weekly, weekly_run):
    rows, y = read(weekly_run, "backtest"), weekly["y"].set_axis(weekly.index.astype(str))
    np.testing.assert_allclose(rows["actual"], y[rows["time"]])
    np.testing.assert_allclose(rows["baseline"], y.shift(7)[rows["time"]])
    metrics, errors = weekly_run.metrics, (rows["forecast"] - rows["actual"]).abs()
    assert metrics["baseline/last_value/mae"] == pytest.approx(np.abs(rows["actual"] - y[rows["origin"]].array).mean())
    assert metrics["test/mase"] == pytest.approx(errors.mean() / y[y.index < rows["time"].min()].diff(7).abs().mean())
    assert metrics["test/mae"] < 0.85 * metrics["baseline/seasonal_naive/mae"]
    assert 0.8 < metrics["test/coverage"] < 0.98


def test_a_missing_target_is_never_scored(fit, weekly):
    gappy = weekly.mask((np.arange(300)[:, None] >= 280) & (np.arange(300)[:, None] < 285))
    assert not set(read(fit(gappy), "backtest")["time"]) & set(weekly.index[280:285].astype(str))


def test_a_random_walk_is_no_better_than_the_last_value(fit, daily):
    assert "no better than" in verdict(fit(daily(100 + np.random.default_rng(0).normal(size=600).cumsum())))


@pytest.mark.parametrize("rows", [3, 8])
def test_a_few_rows_get_a_forecast_and_no_claim(fit, daily, rows):
    run = fit(daily(30 + np.resize([1.5, -2, 0.5, 2], rows)), tune="auto")
    assert read(run, "forecast")["forecast"].between(26, 34).all()
    assert "too few" in verdict(run) and "test/mae" not in run.metrics


def test_fine_tuning_learns_what_pretraining_never_saw_and_is_kept_only_then(fit):
    values = [0.3]
    for _ in range(1500):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    frame, options = pd.DataFrame({"y": values}), {"horizon": 1, "season": 1}
    settings = {"model.blend": False, "data.steps": 20, "trainer.max_epochs": 2}
    plain, tuned = (fit(frame, tune=tune, overrides=settings, **options) for tune in ("never", "auto"))
    assert tuned.metrics["test/mae"] < 0.9 * plain.metrics["test/mae"]
    ruined = fit(
        frame, tune="auto", overrides=settings | {"model.optimization.learning_rate": 0.3, "data.steps": 2}, **options
    )
    torch.testing.assert_close(ruined.model.delivered.net.state_dict(), plain.model.delivered.net.state_dict())


def test_new_items_get_intervals_that_cover(fit):
    rows = np.random.default_rng(0).normal(30, 5, (300, 8))
    answer = read(fit(panel(rows[:, :4], freq="W"), horizon=4, id="id"), "forecast")
    assert 0.8 < pd.Series(rows[:, 4:].ravel()).between(answer["lower"], answer["upper"]).mean() < 0.98


@pytest.mark.parametrize("kind", ["noise", "walk", "counts"])
def test_a_total_adds_up_and_its_interval_covers(fit, kind):
    random = np.random.default_rng(0)
    noise = random.normal(size=(200, 114))
    rows = {"noise": 50 + noise, "walk": 500 + noise.cumsum(1), "counts": random.poisson(0.3, noise.shape)}[kind]
    run = fit(panel(rows[:, :100]), horizon=14, id="id")
    totals, each = read(run, "totals"), read(run, "forecast").groupby("id")["forecast"].sum()
    np.testing.assert_allclose(totals["forecast"], [*each, each.sum()])
    assert pd.Series(rows[:, 100:].sum(1)).between(totals["lower"][:-1], totals["upper"][:-1]).mean() > 0.8
    exact = 3.29 * {"noise": 14, "walk": np.sum(np.arange(1, 15) ** 2), "counts": 14 * 0.3}[kind] ** 0.5
    assert (totals["upper"] - totals["lower"])[:-1].mean() < 1.8 * exact  # if the level and the noise were known


def test_series_that_move_together_get_a_wider_joint_interval(fit):
    random = np.random.default_rng(0)
    own, shared = random.normal(size=(12, 300)), random.normal(size=300)
    totals = [read(fit(panel(50 + noise), horizon=1, id="id"), "totals").iloc[-1] for noise in (own, shared + own / 10)]
    apart, together = (row["upper"] - row["lower"] for row in totals)
    assert apart == pytest.approx(3.29 * 12**0.5, rel=0.3)
    assert together == pytest.approx(3.29 * 12, rel=0.3)


def test_quantiles_and_levels_are_in_order(fit, weekly, weekly_run):
    answer = read(fit(weekly, horizon=7, level=50, quantiles=[0.9, 0.1, 0.25]), "forecast")
    assert list(answer) == ["time", "target", "forecast", "lower", "upper", "median", "q0.1", "q0.25", "q0.9"]
    assert (answer[["q0.1", "lower", "median", "upper", "q0.9"]].diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
    np.testing.assert_allclose(answer["lower"], answer["q0.25"])
    assert (answer["upper"] - answer["lower"]).mean() == pytest.approx(1.35, rel=0.25)


def test_every_series_is_backtested_and_only_current_ones_are_forecast(fit, weekly):
    shops = {"open": weekly, "late": weekly[:-2], "ended": weekly[:-60], "blank": weekly.assign(y=np.nan)}
    shops["unreported"] = weekly.mask(np.arange(300)[:, None] >= 280)
    run = fit(pd.concat(shops, names=["shop"]).reset_index(), id="shop")
    starts = read(run, "forecast").groupby("id")["time"].min()
    assert starts.to_dict() == dict.fromkeys(["late", "open", "unreported"], "2021-10-31")
    assert set(read(run, "scores")["id"]) == {"open", "late", "ended", "unreported"}
    account = (run.path / "account.txt").read_text()
    assert "ended before the others, so no forecast: 1 (ended)" in account and "no forecast: 1 (blank)" in account


def test_new_items_do_not_cost_the_old_ones_their_backtest(fit, weekly):
    run = fit(pd.concat({"old": weekly, "a": weekly[-9:], "b": weekly[-1:]}, names=["shop"]).reset_index(), id="shop")
    assert set(read(run, "scores")["id"]) == {"old", "a"}
    assert set(read(run, "forecast")["id"]) == {"old", "a", "b"}


def test_a_target_that_has_ended_and_an_item_that_never_sold_add_nothing(fit, weekly):
    shops = {"a": weekly.assign(z=weekly["y"]), "b": weekly.assign(y=0.0, z=weekly["y"][:100])}
    run = fit(pd.concat(shops, names=["shop"]).reset_index(), ["y", "z"], id="shop")
    totals = read(run, "totals").set_index(["id", "target"]).sort_index()
    assert ("b", "z") not in totals.index and (totals.loc[("b", "y")] == 0).all()
    np.testing.assert_allclose(totals.loc["", "forecast"], totals.loc["a", "forecast"])
    assert "no recent values, so no forecast: 1 (z b)" in (run.path / "account.txt").read_text()
