"""The pretrained network on its own: what it may read, and what it makes of awkward series."""

import numpy as np
import pytest
import torch

from lstmlab.forecasting.features import LAST_CYCLE, Masked, moving_average, profiles
from lstmlab.forecasting.network import MEDIAN, QUANTILES, WEIGHTS, Forecaster, expectation, pinball
from lstmlab.forecasting.pretraining import Pretraining, SimulatedSeries
from lstmlab.forecasting.simulator import FREQUENCIES, Simulator

WEEK = np.array([0, 4, 9, 3, -5, -8, -3.0])


@pytest.fixture(scope="module")
def net():
    net = Forecaster()
    net.load_pretrained()
    return net.eval().requires_grad_(False)


def ahead(net, values, horizon=7, seasons=(7, 365.25)):
    window = torch.tensor(np.atleast_2d(values), dtype=torch.float64)
    found = net(window, seasons, torch.tensor([window.shape[1] - 1]), torch.arange(1, horizon + 1)[None])
    return found.quantiles[:, 0].squeeze(0).numpy(), found.mean[:, 0].squeeze(0).numpy()


def weeks(rows=280, seed=0):
    return 50 + np.resize(WEEK, rows) + np.random.default_rng(seed).normal(size=rows)


def test_the_weights_are_small():
    assert WEIGHTS.stat().st_size < 5e6


@pytest.mark.parametrize("seasons", [(), (12,), (365.25 / 7,), (7, 365.25), (24, 168)], ids=str)
@pytest.mark.parametrize("rows", [900, 60])
def test_a_forecast_reads_nothing_after_its_origin(net, seasons, rows):
    window = torch.from_numpy(Simulator(0).random.normal(size=(2, rows)).cumsum(1) + 100)
    changed, at = (
        torch.cat([window[:, :-50], 2 * window[:, -50:] - 90], 1),
        (torch.tensor([rows - 51]), torch.tensor([[1, 9, 40]])),
    )
    torch.testing.assert_close(net(window, seasons, *at), net(changed, seasons, *at), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("factor", [1e-9, 3.3, 1e15 / 7])
def test_units_do_not_matter(net, factor):
    small = weeks() / 100  # so that even the largest is not made of whole numbers
    np.testing.assert_allclose(ahead(net, small * factor)[0], ahead(net, small)[0] * factor, rtol=1e-4)


def test_blank_rows_before_a_series_change_nothing(net):
    np.testing.assert_allclose(ahead(net, np.r_[[np.nan] * 500, weeks(40)])[0], ahead(net, weeks(40))[0], rtol=1e-4)


def test_on_noise_it_is_nearly_as_good_as_the_truth_and_its_intervals_cover(net):
    rows = np.stack([weeks(287, seed) for seed in range(150)])
    quantiles, _ = ahead(net, rows[:, :280])
    lower, upper = (quantiles[..., QUANTILES.index(level)] for level in (0.05, 0.95))
    assert np.abs(quantiles[..., MEDIAN] - rows[:, 280:]).mean() < 1.08 * np.abs(50 + WEEK - rows[:, 280:]).mean()
    assert 0.86 < ((lower <= rows[:, 280:]) & (rows[:, 280:] <= upper)).mean() < 0.95


@pytest.mark.parametrize("row", [-2, -7, -20])
@pytest.mark.parametrize("mistake", [5000, -300])
def test_an_outlier_is_passed_over(net, row, mistake):
    values = weeks()
    values[row] = mistake
    np.testing.assert_allclose(ahead(net, values)[0][:, MEDIAN], 50 + WEEK, atol=4)


@pytest.mark.parametrize("shift", [40, -25])
def test_a_level_shift_is_followed_with_its_season(net, shift):
    values = weeks() + shift * (np.arange(280) >= 270)
    np.testing.assert_allclose(ahead(net, values)[0][:, MEDIAN], 50 + WEEK + shift, atol=0.2 * abs(shift))


def test_a_series_that_has_crossed_zero_goes_on_below_it(net):
    values = np.r_[weeks(700) / 10, np.linspace(4, -3, 7), -3 + np.array([0.1, -0.2, 0.1])]
    assert (ahead(net, values, 2)[1] < -1).all()


@pytest.mark.parametrize(("rate", "tolerance"), [(0.05, 0.3), (0.3, 0.1), (2, 0.05)])  # see the model card's limits
def test_the_mean_of_slow_moving_items_adds_up(net, rate, tolerance):
    quantiles, mean = ahead(net, np.random.default_rng(0).poisson(rate, (60, 300)), 28)
    assert mean.mean() == pytest.approx(rate, rel=tolerance)
    assert quantiles.min() >= 0


@pytest.mark.parametrize("frequency", FREQUENCIES, ids=lambda frequency: str(frequency.seasons))
def test_any_simulated_series_gets_finite_quantiles_in_order(net, frequency):
    rows, again = (np.stack([s.series(frequency, 120) for _ in range(30)]) for s in (Simulator(5), Simulator(5)))
    np.testing.assert_array_equal(rows, again)
    quantiles, mean = ahead(net, rows, 30, frequency.seasons)
    assert np.isfinite(mean).all() and (np.diff(quantiles) >= 0).all()


def test_the_last_cycle_is_the_seasonal_naive_forecast():
    values, steps = torch.arange(40.0)[:, None], torch.arange(1, 16)
    found = profiles(Masked(values, torch.ones_like(values)), [7], 39 + steps, steps)
    assert found.values[0, LAST_CYCLE].tolist() == np.resize(np.arange(33, 40), 15).tolist()


@pytest.mark.parametrize("kernel", [[1] * 5, [0.5, 1, 1, 1, 0.5]])
def test_the_moving_average_is_a_convolution(kernel):
    values = torch.randn(30, 1, generator=torch.Generator().manual_seed(0))
    found = moving_average(Masked(values, torch.ones_like(values)), round(sum(kernel)))
    np.testing.assert_allclose(
        found.values[2:-2, 0], np.convolve(values[:, 0], kernel, "valid") / sum(kernel), atol=1e-6
    )


def test_the_quantile_loss_and_the_expectation_match_a_uniform_distribution():
    levels = torch.tensor(QUANTILES)
    assert float(expectation(levels)) == pytest.approx(0.5)
    draws = torch.linspace(0, 1, 10_001)
    assert float(pinball(levels, draws).mean()) == pytest.approx(float((levels * (1 - levels) / 2).mean()), rel=1e-3)


def test_a_batch_whose_gradient_overflows_is_skipped():
    task = Pretraining(Forecaster())
    for scale, is_kept in ((1.0, True), (torch.inf, False)):
        task.zero_grad()
        (task.net.output.weight.sum() * scale + task.net.output.bias.sum()).backward()
        task.on_after_backward()
        assert bool(task.net.output.bias.grad.any()) == is_kept and task.net.output.weight.grad.isfinite().all()


def test_workers_simulate_the_same_series():
    data = SimulatedSeries(batch_size=3, steps=3)
    alone = [batch.window for batch in data.train_dataloader()]
    data.workers = 2
    torch.testing.assert_close([batch.window for batch in data.train_dataloader()], alone, equal_nan=True)
