"""Finding the time, reading it, and ordering rows by it."""

import pandas as pd
import pytest

from lstmlab.errors import UserError
from lstmlab.tables import read_series, read_table


def with_times(header, times):
    return f"{header},y\n" + "".join(f"{time},{row}\n" for row, time in enumerate(times))


@pytest.mark.parametrize(
    ("header", "times", "last"),
    [
        ("Month", ["Dec-68", "Jan-69", "Feb-69"], "1969-02-01"),
        ("Month", ["1949-01", "1949-02"], "1949-02-01"),
        ("period", ["2020M01", "2020M02"], "2020-02-01"),
        ("period", ["2020-Q1", "2020-Q2"], "2020-04-01"),
        ("period", ["Q3 2020", "Q4 2020"], "2020-10-01"),
        ("week", ["2020-W52", "2020-W53"], "2020-12-28"),
        ("日期", ["2020年1月30日", "2020年1月31日"], "2020-01-31"),
        ("when", ["Sept 1st 2020", "Sept 2nd 2020"], "2020-09-02"),
        ("Year", [1999, 2000], "2000-01-01"),
        ("month", [202011, 202012], "2020-12-01"),
        ("timestamp", [1700000000, 1700000060], "2023-11-14 22:14:20"),
        ("open_time", [1700000000000, 1700000060000], "2023-11-14 22:14:20"),
        ("Date", [45291, 45292], "2024-01-01"),
        ("Year,Month", ["2020,January", "2020,February"], "2020-02-01"),
        ("year,quarter", ["2020,Q1", "2020,Q2"], "2020-04-01"),
        ("year,week", ["2020,52", "2020,53"], "2020-12-28"),
        ("year,doy", ["2020,59", "2020,60"], "2020-02-29"),
        ("week", [202052, 202053], "2020-12-28"),
        ("time", [45292.25, 45292.5], "2024-01-01 12:00"),
        ("time", ["20240101T0000", "20240101T0100"], "2024-01-01 01:00"),
        ("date,time", ["20240101,93000", "20240101,93100"], "2024-01-01 09:31"),
        ("date,hour", ["2024-01-01,00:00-01:00", "2024-01-01,01:00-02:00"], "2024-01-01 01:00"),
        ("at", ["Tue Jan 2 09:00:00 2024", "Tue Jan 2 10:00:00 2024"], "2024-01-02 10:00"),
        ("exported,period", ["2025-01-01,2024-01-01", "2025-01-01,2024-01-02"], "2024-01-02"),
        ("date,hour", ["2020-01-01,23", "2020-01-01,24"], "2020-01-02"),
        ("date,sunrise", ["2020-01-01,08:15", "2020-01-02,08:14"], "2020-01-02"),
        ("at", ["2020-01-01T00:00:00.5Z", "2020-01-01T00:00:01.0Z"], "2020-01-01 00:00:01+00:00"),
        ("at", ["2023-10-29 02:00+02:00", "2023-10-29 02:00+01:00"], "2023-10-29 01:00+00:00"),
        ("at", ["2020-01-01 08:00 GMT+1", "2020-01-01 09:00 GMT+1"], "2020-01-01 08:00+00:00"),
        ("date", ["01/11/2020", "01/12/2020", "01/01/2021"], "2021-01-01"),
        ("date", ["11/01/2020", "12/01/2020", "01/01/2021"], "2021-01-01"),
    ],
)
def test_ways_to_write_a_time(header, times, last, save):
    frame = read_table(save(with_times(header, times)), "y")
    assert frame.index[-1] == pd.Timestamp(last)
    assert frame.y.tolist() == list(range(len(times)))


def test_day_or_month_first_is_asked_when_spacing_cannot_tell(save):
    path = save(with_times("date", [f"01/{n:02}/2020" for n in range(1, 13)]))
    with pytest.raises(UserError, match=r"--dates day-first.*--dates month-first|--dates month-first.*--dates day"):
        read_table(path, "y")
    assert read_table(path, "y", dates="day-first").index[-1] == pd.Timestamp("2020-12-01")
    assert read_table(path, "y", dates="month-first").index[-1] == pd.Timestamp("2020-01-12")


def test_one_format_serves_the_whole_column(save):
    with pytest.raises(UserError, match="line 4"):
        read_table(save(with_times("date", ["13/01/2020", "14/01/2020", "01/15/2020"])), "y")


def test_unreadable_dates_are_not_passed_over(save):
    path = save(with_times("Date", ["spring", "summer"]))
    with pytest.raises(UserError, match="--time none"):
        read_table(path, "y")
    assert read_table(path, "y", time="none").index.tolist() == [0, 1]


def test_a_counter_is_a_time_and_a_month_of_the_year_is_not(save):
    assert read_table(save(with_times("t", [30, 20, 10])), "y").y.to_dict() == {10: 2, 20: 1, 30: 0}
    assert read_table(save(with_times("month", [*range(1, 13)] * 2)), "y").y.tolist() == list(range(24))


@pytest.mark.parametrize("as_index", [True, False])
@pytest.mark.parametrize("kind", [pd.Index, lambda t: t.astype(str), lambda t: t.to_period("D"), lambda t: t.date])
def test_a_users_frame_is_read_and_left_as_it_was(kind, as_index):
    times = pd.date_range("2024-01-01", periods=4)
    given = pd.DataFrame({"y": [4.0, 3, 2, 1]}, index=kind(times[::-1]))
    given = given if as_index else given.reset_index()
    before = given.copy()
    frame = read_table(given, "Y")
    assert frame.y.to_dict() == dict(zip(times, [1, 2, 3, 4], strict=True))
    pd.testing.assert_frame_equal(given, before)


def test_duplicates_are_counted_and_future_rows_kept(save):
    text = "n,date,y,promo\n1,2024-01-01,5,0\n2,2024-01-01,5,0\n3,2024-01-02,6,0\n4,2024-01-03,,1\n"
    table = read_series(save(text), "y", known="promo")
    assert table.frame.promo.tolist() == [0, 0, 1]
    assert "Duplicate rows dropped: 1" in table.account


def test_stacked_series_need_an_id():
    keys = pd.MultiIndex.from_product(
        [[1, 2], ["a", "b"], pd.date_range("2024", periods=9)], names=["shop", "item", "day"]
    )
    frame = pd.DataFrame({"y": range(36)}, index=keys).reset_index()
    with pytest.raises(UserError, match="pass --id 'item'"):
        read_table(frame[frame.shop == 1], "y")
    table = read_series(frame, "y", id=["shop", "item"])
    assert table.frame[table.id].unique().tolist() == ["1/a", "1/b", "2/a", "2/b"]


def test_local_times_may_repeat_the_hour_when_clocks_go_back(save):
    times = pd.date_range("2023-11-04", periods=60, freq="h", tz="America/New_York").tz_localize(None)
    table = read_series(save(with_times("time", times)), "y")
    assert len(table.frame) == 59
    assert "daylight saving" in table.account
