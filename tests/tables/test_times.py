"""Finding the time, reading it, and ordering rows by it."""

import numpy as np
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
        ("Tag", ["28. Februar 2023", "1. März 2023"], "2023-03-01"),
        ("x", ["mer. 31 juil. 2024", "jeu. 1er août 2024"], "2024-08-01"),
        ("x", ["31 de diciembre de 2023", "1 de enero de 2024"], "2024-01-01"),
        ("x", ["31 мая 2024 г.", "1 июня 2024 г."], "2024-06-01"),
        ("x", ["lokakuu 2023", "marraskuu 2023"], "2023-11-01"),
        ("x", ["Okt 23", "Nov 23", "Dez 23", "Jan 24"], "2024-01-01"),
        ("x", ["2023년 3월 30일", "2023년 3월 31일"], "2023-03-31"),
        ("x", ["2023年第1季度", "2023年第2季度"], "2023-04-01"),
        ("x", ["T3 2020", "T4 2020"], "2020-10-01"),
        ("x", ["KW 52 2023", "KW 1 2024"], "2024-01-01"),
        ("x", ["FY2022", "FY2023"], "2023-01-01"),
        ("Jahr,Monat", ["2020,Mai", "2020,Juni"], "2020-06-01"),
        ("Année,Mois,Jour", ["2020,2,28", "2020,2,29"], "2020-02-29"),
        ("년,월", ["2020년,11월", "2020년,12월"], "2020-12-01"),
        ("year,month,tag", ["2020,1,new", "2020,2,old"], "2020-02-01"),
        ("x", ["2023.10", "2023.11"], "2023-11-01"),
        ("x", [202312, 202401], "2024-01-01"),
        ("Rok", [1999, 2000], "2000-01-01"),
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


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("x", ["tháng 3 2024", "tháng 2 2024", "tháng 1 2024"]),
        ("x", ["Autumn 2024", "Summer 2024", "Spring 2024"]),
        ("Period", ["P3 FY24", "P2 FY24", "P1 FY24"]),
        ("Month", ["March", "February", "January"]),
        ("Mwaka,Mwezi", ["2024,1", "2023,12", "2023,11"]),
        ("x", [4, 3, 2, 1]),
    ],
)
def test_a_time_that_is_not_understood_is_never_replaced_by_row_order(header, times, save):
    with pytest.raises(UserError, match="--time"):
        read_table(save(with_times(header, times)), "y")


def test_named_parts_in_any_language_are_year_and_month(save):
    frame = read_table(save("Mwaka,Mwezi,y\n2024,1,5\n2023,12,4\n"), "y", time=["Mwaka", "Mwezi"])
    assert frame.y.to_dict() == {pd.Timestamp("2023-12-01"): 4, pd.Timestamp("2024-01-01"): 5}


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("Source,made up\n\nid,what,2021,2022,2023,2024\na,y,1,2,3,\nb,y,4,5,6,\n", ["2021", "2022", "2023"]),
        ("id,2023 [YR2023],2022 [YR2022],2021 [YR2021]\na,3,2,1\nb,6,5,4\n", ["2021", "2022", "2023"]),
        ("id\t2023M11\t2023M12\t2024M01\na\t1 p\t2\t3 e\nb\t4\t5\t6\n", ["2023-11", "2023-12", "2024-01"]),
        ("id;Okt 2023;Nov 2023;Dez 2023;Summe\na;1;2;3;6\nb;4;5;6;15\n", ["2023-10", "2023-11", "2023-12"]),
        ("id,Year,Jan,Feb,Mar,Total\na,2024,1,2,3,6\nb,2024,4,5,6,15\n", ["2024-01", "2024-02", "2024-03"]),
        ("id,年,1月,2月,3月\na,2024,1,2,3\nb,2024,4,5,6\n", ["2024-01", "2024-02", "2024-03"]),
        ("id,2023.11,2023.12,2024.01\na,1,2,3\nb,4,5,6\n", ["2023-11", "2023-12", "2024-01"]),
        ("id,Year,Q1,Q2,Q3\na,2024,1,2,3\nb,2024,4,5,6\n", ["2024-01", "2024-04", "2024-07"]),
        ("id,Month,2021,2022,2023\na,May,1,2,3\nb,May,4,5,6\n", ["2021-05", "2022-05", "2023-05"]),
        ("id,day,0:00,1:00,2:00\na,2024-01-01,1,2,3\nb,2024-01-01,4,5,6\n", [f"2024-01-01 0{h}:00" for h in "012"]),
    ],
)
def test_a_wide_table_is_melted(text, times, save):
    table = read_series(save(text), "y", id="id")
    assert table.frame.y.tolist() == [1, 2, 3, 4, 5, 6] and table.frame.id.tolist() == [*"aaabbb"]
    assert table.frame.index.tolist() == [*map(pd.Timestamp, times)] * 2
    assert read_series(save(text), **table.options).frame.equals(table.frame)


@pytest.mark.parametrize("labels", [range(2021, 2024), pd.date_range("2021", periods=3, freq="YS")])
def test_a_wide_frame_is_melted(labels):
    wide = pd.DataFrame([[1, 2, 3], [np.nan, 5, 6]], pd.Index(["a", "b"], name="shop"), labels)
    frame = read_table(wide, "y", id="shop")
    assert frame.y.tolist() == [1, 2, 3, 5, 6] and frame.index.year.tolist() == [2021, 2022, 2023, 2022, 2023]
    with pytest.raises(UserError, match="pass --id 'shop'"):
        read_table(wide, "y")


def test_the_months_of_a_fiscal_year_are_not_put_in_one_calendar_year(save):
    with pytest.raises(UserError, match="past December"):
        read_table(save("Year,Nov,Dec,Jan,Feb\n2022,1,2,3,4\n2023,5,6,7,8\n"), "y")


def test_values_that_look_like_years_are_no_header(save):
    assert read_table(save("a,b,y\n1990,1995,2000\n1800,2300,2100\n"), "y").y.tolist() == [2000, 2100]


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
    text = "n,date,y,promo\n1,2024-01-01,5,0\n1,2024-01-01,5,0\n3,2024-01-02,6,0\n4,2024-01-03,,1\n"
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
