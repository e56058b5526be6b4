"""Calendars, against the times that pandas' own offsets generate."""

import json

import numpy as np
import pandas as pd
import pytest

from lstmlab.errors import UserError
from lstmlab.tables import Calendar, read_series


def series_at(times, **options):
    return read_series(pd.DataFrame({"y": np.arange(len(times)) + 0.5}, index=times), "y", **options)


def trading_hours(zone=None):
    times = pd.date_range("2024-02-05", "2024-03-20", freq="30min", tz=zone)
    times = times[times.day_of_week < 5]
    return times[times.indexer_between_time("09:30", "15:30")]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize(
    ("frequency", "seasons"),
    [
        ("s", [60, 3600]),
        ("10min", [144, 1008]),
        ("h", [24, 168]),
        ("D", [7, 365]),
        ("B", [5]),
        ("bh", [8, 40]),
        ("W-FRI", [52]),
        ("2W", [26]),
        ("28D", [13]),
        ("SMS", [24]),
        ("SME", [24]),
        ("MS", [12]),
        ("ME", [12]),
        ("BME", [12]),
        ("BMS", [12]),
        ("QE", [4]),
        ("QS", [4]),
        ("YS", []),
        ("YE", []),
    ],
)
def test_times_continue_and_seasons_fit(frequency, seasons, zone):
    times = pd.date_range("2023-03-22", periods=130, freq=frequency, tz=zone)
    table = series_at(times[:90])
    calendar = Calendar(**json.loads(json.dumps(table.calendar.to_dict())))
    assert calendar.after(times[89], 40).tolist() == times[90:].tolist()
    assert calendar.seasons == seasons
    assert len(calendar.regular(table.frame)) == 90


@pytest.mark.parametrize("frequency", ["h", "D", "W", "MS", "ME", "QE"])
def test_absent_rows_become_nan(frequency):
    times = pd.date_range("2020-01-01", periods=60, freq=frequency)
    table = series_at(times.delete([5, 6, 30]))
    filled = table.calendar.regular(table.frame)
    assert filled.index.tolist() == times.tolist()
    assert np.flatnonzero(filled.y.isna()).tolist() == [5, 6, 30]
    assert "2 (rows absent: 3)" in table.account


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_nights_weekends_and_holidays_are_no_gaps_but_a_lost_bar_is(zone):
    times = trading_hours(zone)
    past = times[(times.month == 2) & (times.day != 19)]
    table = series_at(past.delete(20))
    assert table.calendar.regular(table.frame).index.tolist() == past.tolist()
    future = times[times.month == 3]  # daylight saving starts on the 10th
    assert table.calendar.after(past[-1], len(future)).tolist() == future.tolist()


def test_offsets_in_a_file_give_a_zone_that_knows_the_next_change(save):
    times = pd.date_range("2023-03-01", "2023-12-01", freq="D", tz="America/Chicago")
    table = read_series(save("when,y\n" + "".join(f"{time},1\n" for time in times[:200])), "y")
    assert table.calendar.after(table.frame.index[-1], len(times) - 200).astype(str).tolist() == [
        *map(str, times[200:])
    ]


@pytest.mark.parametrize("weeks", [[4, 4, 5], [4, 5, 4], [5, 4, 4]])
@pytest.mark.parametrize("rows", [30, 31, 32])
def test_fiscal_periods_go_on_in_their_pattern_after_a_year_of_53_weeks(weeks, rows):
    lengths = np.array(weeks * 14) + (np.arange(42) == 11)
    times = pd.Timestamp("2020-02-01") + pd.to_timedelta(7 * lengths.cumsum(), unit="D")
    table = series_at(times[:rows].delete(20))
    assert table.calendar.after(times[rows - 1], 42 - rows).tolist() == times[rows:].tolist()
    assert table.calendar.regular(table.frame).index.tolist() == times[:rows].tolist()
    assert table.calendar.seasons == [3, 12]


def test_a_loggers_jitter_is_no_gap():
    times = pd.date_range("2024-01-01", periods=5000, freq="min")
    times += pd.to_timedelta(np.random.default_rng(0).integers(-2000, 2000, 5000), unit="ms")
    table = series_at(times.delete(100))
    assert str(table.calendar) == "every minute"
    assert np.flatnonzero(table.calendar.regular(table.frame).y.isna()).tolist() == [100]


def test_uneven_times_are_taken_in_turn():
    seconds = np.random.default_rng(0).integers(1, 9000, 300).cumsum()
    table = series_at(pd.to_datetime(seconds, unit="s"))
    assert len(table.calendar.regular(table.frame)) == 300
    assert "uneven" in table.account


def test_each_series_keeps_its_own_span_and_weekday():
    times = ["2024-01-01", "2024-01-08", "2024-01-22", "2024-03-06", "2024-03-13"]
    table = read_series(pd.DataFrame({"t": times, "id": [*"aaabb"], "y": range(5)}), "y", id="id")
    filled = table.calendar.regular(table.frame, "id")
    assert filled.id.tolist() == [*"aaaabb"]
    future = table.calendar.after(table.frame.index[[2, 4]], 2)
    assert future.astype(str).tolist() == ["2024-01-29", "2024-02-05", "2024-03-20", "2024-03-27"]


def test_rows_are_numbered_without_a_time_column():
    table = read_series(pd.DataFrame({"y": [3.0, 1, 2]}), "y")
    assert table.calendar.after(table.frame.index[-1], 2).tolist() == [3, 4]


def test_newer_data_must_follow_the_stored_calendar():
    daily = series_at(pd.date_range("2020-01-01", periods=30)).calendar.to_dict()
    for frequency in ("h", "MS"):
        with pytest.raises(UserError, match="every day"):
            series_at(pd.date_range("2021-01-01", periods=30, freq=frequency), calendar=daily)
