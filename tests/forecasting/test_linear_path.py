"""The closed-form parts, against independent calculations."""

import numpy as np
import pytest
import torch
from scipy.special import boxcox
from sklearn.linear_model import Ridge

from lstmlab.forecasting.filters import Regression, Smoother
from lstmlab.forecasting.plan import Plan
from lstmlab.forecasting.seasons import find_seasons
from lstmlab.networks.linear_path import LinearPath
from lstmlab.networks.series_scaling import Scaling
from lstmlab.tables import read_series


@pytest.mark.parametrize("difference", [0, 1, 3])
def test_ridge_matches_scikit_learn(difference):
    random, steps = np.random.default_rng(0), np.arange(4)
    own, others, outcome = random.normal(size=(80, 7)), random.normal(size=(80, 5, 2)), random.normal(size=(80, 4))
    (fit,) = Regression(own, others, outcome, np.ones(80)).solve(difference, [3.0], steps)

    parts = [x[:, :-difference] - x[:, difference:] if difference else x for x in (own, others)]
    features = np.hstack([part.reshape(80, -1) for part in parts])
    features /= features.std(axis=0)
    naive = own[:, :difference][:, ::-1][:, steps % difference] if difference else 0
    expected = naive + Ridge(alpha=3.0 * features.shape[1]).fit(features, outcome - naive).predict(features)
    np.testing.assert_allclose(own @ fit.own + others.reshape(80, -1) @ fit.others + fit.bias, expected, atol=1e-7)


def test_smoothing_continues_a_trend_with_a_season():
    values = 0.5 * np.arange(40) + np.resize([3, -1, 0, 7], 40)
    fit = Smoother(season=4, season_rate=0.5, level_rate=0.3, trend="steady").filter(30, np.arange(10))
    np.testing.assert_allclose(values[:30][::-1] @ fit.own, values[30:])


def test_the_network_computes_the_ensemble_that_was_scored(daily):
    random = np.random.default_rng(0)
    x, promotion = random.normal(size=306), random.random(306) < 0.2
    y = np.roll(x, 4) + 3 * promotion + np.resize([0, 1, 2, 3, 2, 1, 0], 306) + random.normal(0, 0.3, 306)
    frame = daily(np.r_[y[:300], [np.nan] * 6], x=x, promotion=promotion * 1.0)
    plan = Plan(read_series(frame, "y", inputs="x", known="promotion"), horizon=3)
    sizes, search = plan.facts()["sizes"], plan.searches[0]
    path = LinearPath(plan.window, 3, 1, 2, sizes["known"] + sizes["waves"], sizes["variants"], sizes["other_lags"])
    path.load_state_dict(plan.linear_path("training"))

    windows = plan.windows(
        plan.scaled, plan.panel.origins(plan.split.validation, plan.split.backtest), plan.split.backtest
    )
    errors = (path(*windows[:3]) - windows.truth)[windows.scored]
    np.testing.assert_allclose(
        errors, search.folds[2].errors[list(search.members(2).elements())].mean(axis=0), atol=1e-4
    )
    assert errors.abs().mean() * plan.scaling["scale"][0][0] < 0.5  # both the input and the promotion were used


@pytest.mark.parametrize("power", [1, 0.5, 0])
def test_scaling_is_box_cox_and_inverts_even_below_its_range(power):
    scaling = Scaling([[1.0]], [[2.0]], [power], [0.0], [1.0], [False], [], [])
    values = torch.tensor([-50, 0, 0.5, 1, 7, 1e4], dtype=torch.float64)[None, :, None]
    units = scaling.stored(torch.tensor([0]))
    torch.testing.assert_close(
        scaling.decode(scaling.encode(values, *units), *units, values), values, rtol=1e-5, atol=1e-5
    )
    if power != 1:
        np.testing.assert_allclose(scaling.transform(values)[0, 3:], boxcox(values[0, 3:].numpy(), power))


@pytest.mark.parametrize(
    ("periods", "suggested", "expected"),
    [([37], [], [37]), ([50], [7, 365], [50]), ([12], [12], [12]), ([24, 168], [], [24, 168]), ([], [], [])],
)
def test_seasons_are_found(periods, suggested, expected):
    random, time = np.random.default_rng(0), np.arange(1500)
    values = 0.01 * time + random.normal(0, 0.2, 1500)
    for size, period in zip((1.0, 0.5), periods, strict=False):
        values += size * np.resize(random.normal(size=period), 1500)
    assert find_seasons([values], suggested) == expected


def test_growth_by_ratios_gets_a_transform(daily):
    values = np.exp(
        np.arange(300) / 60
        + np.resize([0, 0.5, 0.2, -0.4, 0, 0.1, -0.3], 300)
        + np.random.default_rng(0).normal(0, 0.02, 300)
    )
    assert Plan(read_series(daily(values), "y"), 7).powers == (0,)
    assert Plan(read_series(daily(values - 5), "y"), 7).powers == (1,)
