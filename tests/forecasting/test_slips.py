"""A mistyped input is read as a blank, and a real extreme is not."""

import numpy as np
import pandas as pd
import pytest

from lstmlab.forecasting.grid import lay_out
from lstmlab.forecasting.slips import choose_limits, find_slips
from lstmlab.tables import read_series


@pytest.fixture
def shop(daily):
    """Sales follow the visits of three days before and the day's price. The last three days are to come."""
    random = np.random.default_rng(0)
    visits, price = random.normal(20, 3, 400), random.normal(10, 1, 400)
    frame = daily(100 + 3 * np.roll(visits, 3) - 4 * price + random.normal(size=400), visits=visits, price=price)
    frame.iloc[-3:, :2] = np.nan
    return frame


def slips(frame):
    grid = lay_out(read_series(frame, "y", inputs="visits", known="price"), 3)
    limits = choose_limits(grid, np.arange(len(grid.rows)) < 340)
    return {name: rows.tolist() for name, rows in find_slips(grid, limits).items()}


def test_slips_give_the_forecast_that_blanks_give(fit, shop):
    slipped = shop.copy()
    slipped.iloc[[100, -5], 1] *= 10
    slipped.iloc[[-6], 2] *= 100
    blanked = shop.where(slipped == shop)
    run, expected = (fit(frame, horizon=3, inputs="visits", known="price") for frame in (slipped, blanked))
    pd.testing.assert_frame_equal(run.predict(slipped), expected.predict(blanked))
    assert run.metrics["test/mae"] < 1.5  # the noise alone gives 0.8
    assert "Slips in visits, read as blanks: 2, such as at 2022-02-03" in (run.path / "account.txt").read_text()
    assert slipped.iloc[100, 1] == 10 * shop.iloc[100, 1]


def test_only_the_first_row_of_a_new_level_is_a_slip(shop):
    shop.iloc[360:, 1] *= 10
    assert slips(shop) == {"visits": [360]}


def test_a_known_value_stands_if_the_target_answered_it_or_is_still_to_come(shop):
    shop.iloc[[100, 350, -2], 2] *= 10
    shop.iloc[100, 0] -= 360
    assert slips(shop) == {"price": [350]}


def test_a_record_in_a_spiky_input_is_no_slip(shop):
    random = np.random.default_rng(1)
    shop["visits"] = random.exponential(8, 400) * (random.random(400) < 0.4)
    shop.iloc[390, 1] = 5 * shop["visits"].max()
    assert slips(shop) == {}
