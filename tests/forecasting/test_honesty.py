"""The backtest sees no future, and the verdict claims no more than it shows."""

import numpy as np
import pandas as pd
import pytest
import torch

from lstmlab.forecasting.calibration import choose_trust, conformal_widths
from lstmlab.forecasting.plan import Plan
from lstmlab.forecasting.summary import backtest
from lstmlab.networks.forecaster import Forecaster
from lstmlab.networks.upsets import settle
from lstmlab.tables import read_series


def linear_backtest(frame, horizon):
    """The backtest of the linear path alone, which needs no trainer."""
    plan = Plan(read_series(frame, "y"), horizon)
    names = ("window", "horizon", "seasons", "sizes", "scaling", "noise_floor")
    forecaster = Forecaster(*map(plan.facts().get, names), hidden_size=4)
    forecaster.linear.load_state_dict(plan.linear_path("backtest"))
    return backtest(forecaster, plan)


def test_rows_after_an_origin_change_neither_its_forecast_nor_the_fit(fit, weekly):
    random = np.random.default_rng(1)
    frame = weekly.assign(x=random.normal(size=300), sky=random.choice(["sun", "rain"], 300))
    frame.iloc[250:254, :2] = np.nan  # a gap that reaches the backtest's first origin, row 254
    changed = frame.copy()
    changed.iloc[254:, :2] = changed.iloc[254:, :2] * -7 + 100
    changed.iloc[254:, 2] = "hail"
    before, after = (fit(table, inputs=["x", "sky"]) for table in (frame, changed))

    assert before.facts["scaling"] == after.facts["scaling"]
    assert before.facts["encoding"] == after.facts["encoding"]
    torch.testing.assert_close(
        before.model.backtested.state_dict(), after.model.backtested.state_dict(), rtol=0, atol=0
    )
    first, second = (backtest(run.model.backtested, run.data().plan) for run in (before, after))
    assert first.origins[0] == 254
    for name in first.forecasts:
        np.testing.assert_array_equal(first.forecasts[name][0], second.forecasts[name][0])
    np.testing.assert_array_equal(first.upper[0], second.upper[0])
    assert not np.allclose(first.forecasts["test"][1], second.forecasts["test"][1])


def test_one_cut_in_time_divides_every_series(weekly):
    frame = pd.concat(
        [weekly.assign(shop="old"), weekly.iloc[:280].assign(shop="closed"), weekly.iloc[200:].assign(shop="new")]
    )
    plan = Plan(read_series(frame, "y", id="shop"), 7)
    trained, tested = (
        plan.grid.times[plan.panel.origins(*span)]
        for span in ((0, plan.split.backtest), (plan.split.backtest, plan.split.end))
    )
    assert trained.max() < tested.min()


def test_the_delivered_model_learns_from_the_newest_rows(fit, daily):
    """An input starts to matter only in the backtest's rows."""
    random = np.random.default_rng(0)
    promotion = (random.random(406) < 0.3) * (np.arange(406) >= 350) * 1.0
    sales = 20 + 10 * promotion + random.normal(0, 0.5, 406)
    run = fit(daily(np.r_[sales[:400], [np.nan] * 6], promotion=promotion), known="promotion")
    forecast = pd.read_csv(run.path / "forecast.csv")["forecast"]
    assert promotion[400:].any()
    np.testing.assert_allclose(forecast, 20 + 10 * promotion[400:], atol=3)


@pytest.mark.parametrize(("start", "slope"), [(5, 2), (101, -1), (1e9, 0.5)])
def test_a_ramp_continues(fit, daily, start, slope):
    ramp = start + slope * np.arange(400.0)
    run = fit(daily(ramp[:100]), horizon=10)
    for end in (100, 390):
        np.testing.assert_allclose(
            run.predict(daily(ramp[:end]))["forecast"], ramp[end : end + 10], rtol=0, atol=0.05 * abs(slope)
        )


def test_a_level_that_training_never_saw_is_kept(weekly, weekly_run):
    assert weekly_run.predict(weekly + 1000)["forecast"].mean() == pytest.approx(1050, abs=20)


def test_a_random_walk_is_no_better_than_the_last_value(fit, daily):
    run = fit(daily(100 + np.random.default_rng(0).normal(size=600).cumsum()), epochs=None)
    verdict = (run.path / "verdict.txt").read_text()
    assert "no better than the last value" in verdict
    assert "LSTM helped" not in verdict


def test_luck_rarely_passes_for_skill(daily):
    walks = (np.random.default_rng(seed).normal(size=120 + 20 * seed).cumsum() for seed in range(20))
    verdicts = [linear_backtest(daily(walk), horizon=10).verdict("LSTM") for walk in walks]
    assert sum("no better than the last value" in verdict for verdict in verdicts) >= 19


def test_the_lstm_gets_credit_for_what_is_not_linear(fit):
    values = [0.3]
    for _ in range(1200):
        values.append(3.9 * values[-1] * (1 - values[-1]))
    run = fit(pd.DataFrame({"y": values}), horizon=1, epochs=None)
    assert run.metrics["test/mae"] < 0.5 * run.metrics["baseline/linear/mae"]
    assert "LSTM helped" in (run.path / "verdict.txt").read_text()


def test_baselines_and_scores_match_a_hand_calculation(weekly, weekly_run):
    y, first = weekly["y"].to_numpy(), 254
    pairs = [(origin, row) for origin in range(first, 300) for row in range(origin, min(origin + 7, 300))]
    last = np.array([y[row] - y[origin - 1] for origin, row in pairs])
    seasonal = np.abs([y[row] - y[row - 7] for _, row in pairs])
    metrics = weekly_run.metrics
    assert metrics["baseline/last_value/mae"] == pytest.approx(np.abs(last).mean())
    assert metrics["baseline/last_value/rmse"] == pytest.approx(np.sqrt(np.square(last).mean()))
    assert metrics["baseline/seasonal_naive/mase"] == pytest.approx(
        seasonal.mean() / np.abs(y[7:first] - y[: first - 7]).mean()
    )
    assert metrics["test/mae"] < 0.85 * seasonal.mean()
    assert 0.8 < metrics["test/coverage"] < 0.98


def test_a_filled_target_is_never_scored(daily):
    values = np.arange(200.0) % 2
    values[180:190] = np.nan
    result = linear_backtest(daily(values), horizon=1)
    assert not set(result.origins) & set(range(180, 190))
    assert result.scored.sum() == 200 - result.origins[0] - 10


def test_intervals_cover_each_step():
    random, growth = np.random.default_rng(0), np.arange(1, 6)[:, None]
    seen, unseen = np.abs(random.standard_t(4, (2, 3000, 5, 1))) * growth
    widths = conformal_widths(seen, np.ones(seen.shape, bool), independent=3000)
    np.testing.assert_allclose((unseen <= widths).mean(axis=0), 0.9, atol=0.02)


def test_trust_follows_the_evidence():
    signal, noise = np.random.default_rng(0).normal(size=(2, 500, 4, 1))
    scored = np.ones(signal.shape, bool)
    assert choose_trust(signal + 0.3 * noise, signal, scored, independent=500) > 0.9
    assert choose_trust(signal, noise, scored, independent=500) < 0.1
    assert choose_trust(signal + noise, signal, scored, independent=2) < 0.5


@pytest.mark.parametrize("freak", [500_000, -317.4])
@pytest.mark.parametrize("row", [-1, -2, -7])
def test_a_freak_value_among_the_newest_rows_counts_as_a_blank(weekly, weekly_run, freak, row):
    frame = weekly.copy()
    frame.iloc[row] = freak
    answer, filled = weekly_run.predict(frame), weekly_run.predict(frame.mask(frame == freak).ffill())
    np.testing.assert_allclose(answer["forecast"], filled["forecast"], rtol=1e-6)
    could_be_a_new_level = answer["lower"].max() < -290 or answer["upper"].min() > 499_990
    assert could_be_a_new_level == (row == -1)


def test_a_freak_value_that_was_trained_on_does_not_sway_the_forecast(fit, weekly, weekly_run):
    frame = weekly.copy()
    frame.iloc[-2] = 500_000
    run = fit(frame, horizon=7)
    np.testing.assert_allclose(run.predict(frame)["forecast"], weekly_run.predict(weekly)["forecast"], atol=3)
    assert "read as blanks: 1, such as at 2021-10-29" in (run.path / "account.txt").read_text()


@pytest.mark.parametrize(("rows", "shift"), [(2, 40), (10, -40)])
def test_a_sudden_new_level_is_kept_with_its_season(fit, weekly, weekly_run, rows, shift):
    frame = weekly.add(shift * (np.arange(300) >= 300 - rows), axis=0)
    refitted = fit(frame, horizon=7)
    assert "A new level in y" in (refitted.path / "account.txt").read_text()
    for run in (weekly_run, refitted):
        np.testing.assert_allclose(
            run.predict(frame)["forecast"], weekly_run.predict(weekly)["forecast"] + shift, atol=4
        )


def test_two_rows_at_a_level_are_no_freaks():
    windows = torch.zeros(4, 20, 1)
    windows[0, -1] = windows[1, -2:] = windows[2, [-8, -1]] = windows[3, [-5, -1]] = 9
    settled = settle(windows, torch.zeros(4, 20, 0), torch.tensor([[-1.0, 1.0]]), seasons=[7])
    assert settled.freaks.sum((1, 2)).tolist() == [9, 0, 0, 18]
    assert settled.shift.flatten().tolist() == [0, 9, 0, 0]


@pytest.mark.parametrize("offset", [0, -100])
def test_steady_growth_is_forecast_far_better_than_by_the_last_value(daily, offset):
    values = 10 * 1.08 ** np.arange(300) * np.random.default_rng(0).lognormal(0, 0.03, 300) + offset
    scores = linear_backtest(daily(values), horizon=12).scores()
    assert scores["test/mae"] < 0.3 * scores["baseline/last_value/mae"]


def test_a_rare_event_that_is_known_ahead_is_no_freak(fit, daily, weekly):
    fair = np.isin(np.arange(300), [100, 296]) * 1.0
    frame = daily(np.r_[(weekly["y"] + 400 * fair)[:294], [np.nan] * 6], fair=fair)
    assert fit(frame, known="fair").predict(frame)["forecast"].max() > 200


def test_a_young_series_claims_no_certainty_and_leaves_the_intervals_of_others_alone(fit, weekly):
    shops = {"old": weekly, "one day": weekly.iloc[-1:]} | {f"new {n}": weekly.iloc[-n:] for n in range(52, 100, 8)}
    frame = pd.concat(shops, names=["shop"]).reset_index()
    widths = fit(frame, id="shop").predict(frame).eval("width = upper - lower").groupby("id")["width"].mean()
    assert 2 < widths["old"] < 5  # unit noise needs 3.3
    assert widths["one day"] > 10  # the week spans 17


def test_one_forecast_proves_nothing(daily):
    assert "too few forecasts (1)" in linear_backtest(daily(np.arange(14.0)), horizon=1).verdict("LSTM")


def test_catching_up_leaves_the_generators_of_gpus_alone(fit, weekly, monkeypatch):
    run, seeds = fit(weekly), []
    data = run.data()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    run.model.finalize(data)
    assert not seeds


def test_a_launch_after_a_flat_past_gets_an_interval_of_its_own_size(fit, weekly):
    frame = weekly.copy()
    frame.iloc[:-25] = 0
    assert fit(frame).predict(frame)["upper"].max() < 500


def test_a_large_gain_over_few_forecasts_is_named_but_not_claimed(daily):
    result = linear_backtest(daily(np.arange(60.0)), horizon=10)
    result.forecasts["test"][0] = result.forecasts["baseline/last_value"][0]
    assert "may be no better than the last value (it had 75% less error" in result.verdict("LSTM")


def test_many_short_series_get_fair_scores_and_intervals_of_their_own_size(fit):
    random, months = np.random.default_rng(0), pd.date_range("2022-01", periods=30, freq="MS", name="month")
    means = 5000 * (1 + 0.3 * np.sin(np.arange(30) * np.pi / 6))
    products = {n: pd.DataFrame({"y": random.normal(means, 300)}, months)[n % 24 :] for n in range(72)}
    frame = pd.concat(products, names=["product"]).reset_index()
    run = fit(frame, horizon=3, id="product", transform="log")
    assert run.metrics["test/mase"] < 1.5
    assert run.predict(frame)["upper"].max() < 2 * frame["y"].max()


def test_common_zeros_rule_out_a_logarithm(daily):
    random = np.random.default_rng(0)
    demand = random.poisson(3, 500) * (random.random(500) < 0.2)
    assert Plan(read_series(daily(demand), "y"), 14).powers != (0,)
