"""Numbers, and missing-value codes."""

import numpy as np
import pandas as pd
import pytest

from lstmlab.errors import UserError
from lstmlab.tables import read_series, read_table

RANDOM = np.random.default_rng(0)
LEVEL = 50 * np.exp(RANDOM.normal(0, 0.01, 500).cumsum())
NOISY = RANDOM.gamma(2, 40, 500).round()
PRICE = 5 * np.exp(RANDOM.normal(0.008, 0.01, 500).cumsum())
ROWS = [40, 41, 42, 100, 170, 171, 230, 300, 333, 334, 401, 460]


def holding(name, values, code, rows=ROWS):
    frame = pd.DataFrame({name: values}, dtype=float)
    frame.loc[rows, name] = code
    return frame


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("1,23,456", 123456),
        ("-$3.5", -3.5),
        ("R$ 3,5", 3.5),
        ("(12)", -12),
        ("−2", -2),
        ("7-", -7),
        ("4.97%", 4.97),
        ("101.41K", 101410),
        ("1.2B", 1.2e9),
        ("3.5万", 35000),
        ("12 kg", 12),
        ("TRUE", 1),
        ("<1", 0.5),
        ("12.5 p", 12.5),
        ("kr. 1.234,5", 1234.5),
        ("$1.5e-3", 0.0015),
        ("１２", 12),
    ],
)
def test_ways_to_write_a_number(text, number):
    assert read_table(pd.DataFrame({"y": [text]}), "y").y.tolist() == [number]


def test_other_columns_tell_the_decimal_mark(save):
    assert read_table(save("x;y\n0,5;1.234\n0,7;2.345\n"), "y").y.tolist() == [1234, 2345]
    assert read_table(save("x;y\n0.5;1.234\n0.7;2.345\n"), "y").y.tolist() == [1.234, 2.345]
    assert read_table(save("x;y\n5;1,234\n7;2,345\n"), "y", decimal=",").y.tolist() == [1.234, 2.345]


@pytest.mark.parametrize(
    ("name", "values", "code"),
    [("NOx", NOISY, -200), ("T", LEVEL - 50, -9999), ("wind", LEVEL, 999.9), ("x", PRICE, 0)],
)
def test_a_sure_code_is_missing_and_is_named(name, values, code):
    frame = holding(name, values, code)
    table = read_series(frame, name)
    assert np.flatnonzero(table.frame[name].isna()).tolist() == ROWS
    assert f"--real '{name}={code}'" in table.account
    assert read_series(frame.iloc[39:42], **table.options).frame[name].isna().sum() == 2  # too few rows to judge anew
    kept = read_table(frame, name, real=code)
    assert not read_table(kept, name)[name].hasnans


@pytest.mark.parametrize(("values", "code"), [(LEVEL, 0), (LEVEL, -1)])
def test_a_doubtful_code_is_asked_about(values, code):
    frame = holding("pressure", values, code).assign(rain=0.0)
    with pytest.raises(UserError, match=r"--missing.*--real"):
        read_table(frame, "pressure")
    assert not read_table(frame, "rain").pressure.hasnans
    cleared = read_table(frame, "pressure", missing=f"pressure={code}")
    assert cleared.isna().sum().tolist() == [len(ROWS), 0]


@pytest.mark.parametrize(
    "frame",
    [
        holding("y", NOISY * (RANDOM.random(500) < 0.3), 0),
        holding("y", RANDOM.poisson(3, 500), 0),
        holding("y", 5000 + 10 * NOISY, 0),
        holding("Close", RANDOM.normal(100, 2, 500), 0),
        holding("y", LEVEL, 0, rows=range(0, 500, 7)),
        holding("y", np.maximum(0, np.sin(np.arange(500) / 3.82)) * 800, 0),
        holding("Low", (10 * np.sin(np.arange(500) / 58) + 10).round(), 0, rows=[]),
        holding("y", RANDOM.integers(0, 2, 500), -1),
        holding("y", RANDOM.integers(0, 99, 500), 99),
        holding("price", RANDOM.choice([499, 599, 799], 500), 999),
        holding("y", RANDOM.normal(0, 90, 500).clip(-199), -200),
    ],
)
def test_real_values_pass_untouched(frame):
    assert read_table(frame, frame.columns[0]).iloc[:, 0].tolist() == frame.iloc[:, 0].tolist()


@pytest.mark.parametrize("name", ["Close", "Sales", "收盘价", "rate"])
def test_a_name_changes_no_value(name):
    assert not read_table(holding(name, RANDOM.poisson(60, 500), 0), name)[name].hasnans
    for values, code, rows in (LEVEL, 0, ROWS), (900 + NOISY, -100, range(5, 500, 37)):
        with pytest.raises(UserError, match="--real"):
            read_table(holding(name, values, code, rows), name)


def test_series_of_different_sizes_do_not_make_zero_a_code():
    sizes = np.repeat(10.0 ** np.arange(5), 100)
    frame = holding("y", sizes * RANDOM.normal(1, 0.01, 500), 0).assign(id=sizes)
    assert not read_table(frame, "y", id="id").y.hasnans


def test_the_marks_of_statistics_offices_are_missing(save):
    assert read_table(save("y\n1\n:\n***\n: c\n5\n"), "y").y.count() == 2


def test_a_value_that_proved_real_is_not_questioned_in_newer_rows():
    options = read_series(holding("y", NOISY, 0), "y").options
    assert not read_table(holding("y", LEVEL, 0), **options).y.hasnans


def test_the_user_may_name_a_missing_word(save):
    assert read_table(save("y\n1\nn.d.\n3\n"), "y", missing="n.d.").y.isna().tolist() == [False, True, False]


def test_a_few_codes_are_categories_though_most_look_like_numbers(save):
    path = save("y,holiday\n" + "1,0\n2,0\n3,0\n4,a\n" * 5)
    assert read_table(path, "y", inputs="holiday").holiday.cat.categories.tolist() == ["0", "a"]
    with pytest.raises(UserError, match="'a' is not a number like the rest"):
        read_table(path, "holiday")
    with pytest.raises(UserError, match="Name a column of numbers"):
        read_table(save("y,sky\n1,sun\n2,rain\n"), "sky")
