"""Transactions, periods, absent rows, flags and coming values, against what pandas makes of the same rows."""

import numpy as np
import pandas as pd
import pytest

from lstmlab.errors import UserError
from lstmlab.tables import read_series, read_table

DAYS = pd.date_range("2023-01-01", "2023-12-31", name="date")


def daily(values=10.0, days=DAYS, **columns):
    return pd.DataFrame({"y": values, **columns}, index=days).reset_index()


def orders(seed=0):
    random = np.random.default_rng(seed)
    days = DAYS.repeat(random.poisson(3, len(DAYS)) + DAYS.isin(DAYS[[0, -1]]))
    return daily(random.integers(1, 4, len(days)), days, sku=random.choice(["a", "b"], len(days)))


@pytest.mark.parametrize(
    "log",
    [
        orders(),
        orders()[["date"]].assign(y=1),
        orders()[["date"]].assign(y=lambda log: log.date.dt.day),
        orders().assign(y=1, order=lambda log: log.index),
        orders().assign(rating=lambda log: np.random.default_rng(0).integers(40, 100, len(log)) / 10),
    ],
)
def test_orders_on_one_day_are_no_duplicates(log):
    with pytest.raises(UserError, match="pass --every day") as error:
        read_series(log, "y")
    assert "--id '" not in str(error.value)
    assert read_table(log, "y", every="day").y.tolist() == log.resample("D", on="date").y.sum().tolist()


@pytest.mark.parametrize("rows", [7, None])
def test_items_that_always_sell_in_one_size_keep_all_their_orders(rows):
    log = orders()[:rows].assign(y=lambda log: np.where(log.sku == "a", 6, log.date.dt.month))
    assert read_table(log, "y", id="sku", every="day").y.sum() == log.y.sum()


def test_copies_are_dropped_where_chance_cannot_explain_them():
    log, table = orders().assign(order=lambda log: log.index), daily(np.arange(365) % 5)
    for frame in log, table:
        read = read_series(pd.concat([frame, frame[50:80]]), "y", every="month")
        assert read.frame.y.sum() == frame.y.sum() and "Duplicate rows dropped: 30" in read.account


@pytest.mark.parametrize("aggregate", ["sum", "mean", "last", "count"])
@pytest.mark.parametrize(("every", "rule"), [("month", "MS"), ("quarter", "QS")])
def test_periods_match_resampling(every, rule, aggregate):
    table = read_series(orders(), "y", id="sku", every=every, aggregate=aggregate)
    expected = orders().set_index("date").groupby("sku").y.resample(rule).agg(aggregate)
    assert table.frame.y.tolist() == pytest.approx(expected.tolist())
    assert table.frame.index.tolist() == expected.index.get_level_values(1).tolist()
    assert read_series(orders(), **table.options).frame.equals(table.frame)


def test_a_saved_frame_reads_again_as_its_source_did(tmp_path):
    log = orders()[:-9].assign(promo=lambda log: np.where(log.date.dt.day < 8, 1, np.nan))
    options = {"id": "sku", "known": "promo", "every": "week", "aggregate": "count"}
    first = read_series(log, "y", **options)
    first.frame.to_parquet(tmp_path / "saved")
    again = read_series(tmp_path / "saved", "y", **options)
    assert again.frame.equals(first.frame) and again.account == first.account
    assert again.options["flags"] == ["promo"]


def test_rows_may_be_counted_by_any_column_or_under_a_new_name():
    for target in "sku", "orders":
        counts = read_table(orders(), target, every="day", aggregate="count")[target]
        assert counts.tolist() == orders().resample("D", on="date").size().tolist()


@pytest.mark.parametrize(
    ("times", "every", "first", "last"),
    [
        (pd.date_range("2023-01-02", "2023-06-29"), "month", "2023-02", "2023-05"),
        (pd.date_range("2023-01-01", "2023-02-25"), "week", "2023-01-02", "2023-02-13"),
        (pd.bdate_range("2023-01-01", "2023-04-30"), "month", "2023-01", "2023-04"),
        (pd.date_range("2022-05-01", "2023-06-01", freq="MS"), "quarter", "2022-07", "2023-04"),
        (pd.date_range("2022-01-31", "2023-05-31", freq="ME"), "quarter", "2022-01", "2023-01"),
        (pd.date_range("2023-01-01 01:00", "2023-01-09 23:00", freq="h"), "day", "2023-01-02", "2023-01-09"),
        (pd.date_range("2023-01-01", "2023-01-01 02:50", freq="5min"), "15min", "2023-01-01", "2023-01-01 02:30"),
        (pd.date_range("2023-01-01", periods=9, freq="W-SUN"), "week", "2023-01-01", "2023-02-26"),
    ],
)
def test_only_unfinished_periods_are_left_out(times, every, first, last):
    table = read_series(daily(days=times), "y", every=every)
    assert table.frame.index[[0, -1]].tolist() == [pd.Timestamp(first), pd.Timestamp(last)]
    assert ("unfinished" in table.account) == (table.frame.y.sum() < 10 * len(times))


@pytest.mark.parametrize(("every", "rule"), [("hour", "h"), ("day", "D")])
def test_periods_follow_the_local_clock(every, rule):
    frame = daily(days=pd.date_range("2023-10-25", "2023-11-01 23:30", freq="30min", tz="Europe/Berlin", name="date"))
    assert read_table(frame, "y", every=every).y.to_dict() == frame.resample(rule, on="date").y.sum().to_dict()


def test_a_missing_day_does_not_lower_its_month_and_an_absent_one_is_zero():
    frame = daily().drop(range(40, 50)).assign(y=lambda frame: frame.y.mask(frame.index == 3))
    assert read_table(frame, "y", every="month").y[:2].tolist() == [310, 180]
    assert read_table(frame, "y", every="month", absent="missing").y[:2].tolist() == [310, 280]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "hour"}, "cannot split"),
        ({"every": "weeks"}, "Did you mean 'week'"),
        ({"every": "7h"}, "Choose from"),
        ({"every": "day", "time": "none"}, "needs dates"),
        ({"aggregate": "sum"}, "Pass --every"),
        ({"absent": "zeros"}, "Did you mean 'zero'"),
        ({"future": daily()}, "--known"),
    ],
)
def test_an_option_that_cannot_work_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        read_series(daily(), "y", **options)


def sale_days(days, rate, seed=0):
    frame = daily(np.random.default_rng(seed).poisson(rate, len(days)), days.rename("date"))
    return frame[frame.y > 0]


@pytest.mark.parametrize(
    ("frame", "step"),
    [
        (sale_days(DAYS, 0.4), "D"),
        (sale_days(DAYS, 0.04), "D"),
        (sale_days(DAYS, 2), "D"),
        (sale_days(pd.bdate_range("2023", "2024"), 0.7), "D"),
        (sale_days(pd.date_range("2020", "2024", freq="W"), 0.3), "W"),
        (sale_days(pd.date_range("2015", "2024", freq="MS"), 0.4), "MS"),
        (sale_days(pd.date_range("2019-12", "2024-01-31"), 100).query("date.dt.month in (12, 1)"), "D"),
    ],
)
def test_absent_rows_that_may_be_zeros_are_asked_about(frame, step):
    with pytest.raises(UserError, match=r"--absent zero.*--absent missing"):
        read_series(frame, "y")
    table = read_series(frame, "y", absent="zero")
    assert table.frame.y.to_dict() == frame.resample(step, on="date").y.sum().to_dict()
    assert read_series(frame, **table.options).frame.equals(table.frame)
    assert len(read_series(frame, "y", absent="missing").frame) == len(read_table(frame, "y")) == len(frame)


def test_absent_rows_that_the_table_explains_raise_no_question():
    random = np.random.default_rng(0)
    noise, kept = random.normal(0, 10, 365), random.random(365) > 0.12
    tables = [daily(100 + noise).drop(range(100, 190)), daily(100 + noise)[kept], daily(noise)[kept]]
    tables += [daily(random.poisson(1, 365))[kept], daily(np.abs(noise.cumsum()))[kept]]
    for frame in tables:
        assert read_series(frame, "y").frame.y.tolist() == frame.y.tolist()


def test_single_sales_at_their_own_times_need_a_period():
    log = orders().assign(date=lambda log: log.date + pd.to_timedelta(np.random.default_rng(0).random(len(log)), "D"))
    for absent in None, "zero":
        with pytest.raises(UserError, match="--every"):
            read_series(log, "y", absent=absent)


def test_zeros_reach_the_tables_last_target_but_not_its_future_rows():
    days = pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-07", "2024-01-02", "2024-01-05"]).rename("date")
    frame = daily([1, 2, np.nan, 3, 4], days, shop=[*"aaabb"], item="x")
    read = read_table(frame, "y", id=["shop", "item"], absent="zero")
    np.testing.assert_array_equal(read.y, [1, 0, 2, 0, 0, np.nan, 3, 0, 0, 4])
    assert read.shop.tolist() == [*"aaaaaabbbb"]


@pytest.mark.parametrize(("mark", "blank"), [(1, 0), (20, 0), ("x", "none")])
def test_a_blank_flag_is_no(mark, blank):
    marked = DAYS.day == 5
    frame = daily(promo=pd.Series(mark, DAYS).where(marked), price=np.where(DAYS.day == 9, np.nan, DAYS.day))
    table = read_series(frame, "y", known=["promo", "price"])
    assert table.frame.promo.tolist() == [mark if on else blank for on in marked]
    assert table.frame.price.isna().sum() == 12
    assert not read_series(frame[-9:], **table.options).frame.promo.hasnans


def test_a_flag_rolls_up_to_its_share_and_a_blank_among_zeros_stays_missing():
    frame = daily(promo=np.where(DAYS.day <= 7, 1, np.nan), open=np.where(DAYS.day == 9, np.nan, DAYS.day % 2))
    assert read_table(frame, "y", known="promo", every="month").promo["2023-02-01"] == 0.25
    assert read_table(frame, "y", known="open").open.isna().sum() == 12


COMING = pd.date_range("2024-01-01", periods=14, name="date")


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_coming_values_follow_the_history_and_are_not_remembered(zone, save):
    history = daily(days=DAYS.tz_localize(zone), price=2.0, promo=DAYS.day % 2, event="quiet")
    path = save("Price,DATE,promo,event\n9,01.12.2023,,quiet\n3,02.01.2024,,7\n4,01.01.2024,1,fair\n")
    table = read_series(history, "y", known=["price", "promo", "event"], dates="day-first", future=path)
    assert table.frame.index[-2:].equals(COMING[:2].tz_localize(zone))
    assert table.frame[-3:].fillna({"y": -1}).to_dict("list") == {
        "y": [10, -1, -1],
        "price": [2, 4, 3],
        "promo": [1, 1, 0],
        "event": ["quiet", "fair", "7"],
    }
    assert "future" not in table.options and len(read_series(history, **table.options).frame) == 365


def test_a_plan_replaces_the_tables_own_for_its_series_or_for_all():
    days = DAYS.append(COMING[:2])
    history = pd.concat(daily(np.where(days.year < 2024, 1, np.nan), days, price=2.0, shop=shop) for shop in (1, 2))
    plan = pd.DataFrame({"date": COMING[:3], "price": 5.0})
    for future, prices in (plan, [5] * 6), (plan.assign(shop=2), [2, 2, 5, 5, 5]), (plan[["price"]], [5] * 6):
        frame = read_table(history, "y", id="shop", known="price", future=future)
        assert frame.price[frame.y.isna()].tolist() == prices and not frame.shop.hasnans
    for future, message in (plan.assign(shop=3), "no row"), (plan[["date"]], "--future.*'price'"):
        with pytest.raises(UserError, match=message):
            read_table(history, "y", id="shop", known="price", future=future)


def test_a_daily_plan_is_rolled_up_with_its_table():
    plan = pd.DataFrame({"price": [3.0] * 7 + [4.0] * 7}, COMING)
    frame = read_table(daily(price=2.0), "y", known="price", every="week", future=plan)
    assert frame.price["2023-12-25":].tolist() == [2, 3, 4]
    with pytest.raises(UserError, match="spaced otherwise"):
        read_table(daily(price=2.0)[::7], "y", known="price", future=plan)
