"""Dates written as text. One format serves a whole column."""

from __future__ import annotations

import datetime
import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from lstmlab.errors import UserError, unknown
from lstmlab.tables.numbers import extract
from lstmlab.tables.zones import with_zone

if TYPE_CHECKING:
    from lstmlab.tables.source import Source

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
ORDERS = {"day-first": "%d", "month-first": "%m", "year-first": "%y"}
# Of dates whose parts have been set apart by single spaces
FORMATS = [
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y"),
    *(
        "%d %b %Y",
        "%b %d %Y",
        "%Y %b %d",
        "%d %b %y",
        "%b %d %y",
        "%b %Y",
        "%Y %b",
        "%b %y",
        "%y %b",
        "%G w %V %u",
        "%Y d %j",
    ),
]

_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?"
_DAY = "|".join([
    r"\d{1,4}[-/. ] ?\d\d?[-/. ] ?\d{1,4}\.?",
    r"\d{4}[-/m]\d\d?|\d\d?/\d{4}|\d\d-\d{4}|\d{4}[-/ ]?[qw]\d\d?|q\d[-/ ]?\d{4}",
    r"\d{2,4} ?年 ?\d\d? ?月(?: ?\d\d? ?日)?",
    rf"(?:\d{{1,4}}(?:st|nd|rd|th)?[-/. ]*)?{_MONTH}[-/ ]*\d{{1,4}}(?:(?:st|nd|rd|th)?[-/, ]+\d{{2,4}})?",
    rf"\d+[-/ ]{_MONTH}",
])  # fmt: skip
CLOCK = r"\d\d?(?:[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:\p{Zs}?[ap]m)?|\p{Zs}?[ap]m)"
_OFFSET = r"(?:utc|gmt)?[-+]\d\d(?::?\d\d)?|z|utc|gmt"
LOOKS_LIKE_DATE = (
    rf"(?i:'?(?:{_WEEKDAY} )?(?P<day>{_DAY})(?: {_WEEKDAY})?"
    rf"(?:(?:t|,? +)(?P<clock>{CLOCK}) ?(?:(?P<offset>{_OFFSET})|[a-z]{{1,3}}t)?)?)"
)
REWRITES = {  # rarer spellings, turned into usual ones
    r"^(\d{4})(\d\d)(\d\d)[T ]+(\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})(\d\d)(\d\d)[T ]+(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5",
    r"^(\w{3} \w{3}) +(\d+) ([\d:]+) (?:\w+ )?(\d{4})$": r"\1 \2 \4 \3",
    r"^(.*\d) [-–] \d.*$": r"\1",  # a period counts from its start
    r"^(\d\d?:\d\d)-\d\d?:\d\d$": r"\1",
}


def respell(text: pd.Series) -> pd.Series:
    for pattern, usual in REWRITES.items():
        if any(re.match(pattern, cell) for cell in text.iloc[:5].dropna()):
            text = text.str.replace(pattern, usual, regex=True)
    return text


def parse_dates(source: Source, name: str, order: str | None) -> tuple[pd.DatetimeIndex, str | None]:
    """The column's times, NaT where a cell does not fit, and the order of day and month if there was a choice."""
    text = respell(source.text(name))
    try:
        pa.array(text.iloc[:100]).cast(pa.timestamp("us"))  # Arrow is slow to fail on a long column
        return pd.DatetimeIndex(pa.array(text).cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)), None
    except pa.ArrowInvalid:  # not plain ISO 8601
        parts = extract(text, LOOKS_LIKE_DATE).fillna("")
    codes, days = pd.factorize(parts.day)  # a long table has few different days, clock times and offsets
    parsed, order = parse_days(pd.Series(days), order, name)
    wall = parsed[codes] + parse_clocks(parts.clock.replace("", "0:00"))
    if not (parts.offset != "").any():
        return wall, order
    codes, offsets = pd.factorize(parts.offset)
    return with_zone(wall, pd.to_timedelta([_minutes(offset) for offset in offsets], unit="m")[codes]), order


def parse_clocks(text: pd.Series) -> pd.TimedeltaIndex:
    """Times of day, such as 18:00, 18.00.00, 6 PM and 24:00; NaT for anything else."""
    codes, clocks = pd.factorize(respell(text).str.lower())
    pattern = r"(?P<h>\d\d?)(?:[:.](?P<m>[0-5]\d))?(?:[:.](?P<s>[0-5]\d(?:[.,]\d+)?))?\p{Zs}?(?P<half>[ap]m)?"
    parts = extract(pd.Series(clocks), pattern)
    h, m, s = (parts[unit].replace("", "0").str.replace(",", ".").astype(float) for unit in "hms")
    h = h.where(parts.half == "", h % 12 + 12 * (parts.half == "pm")).where(h <= 24)
    return pd.to_timedelta((((h * 60 + m) * 60 + s) * 1e6).round().to_numpy(), unit="us")[codes]


def _minutes(offset: str) -> float:
    digits = "".join(filter(str.isdigit, offset)).ljust(4, "0")
    return (-1 if "-" in offset else 1) * (int(digits[:2]) * 60 + int(digits[2:])) if offset else np.nan


def parse_days(written: pd.Series, order: str | None, name: str) -> tuple[pd.DatetimeIndex, str | None]:
    days = written.str.lower().str.replace(r"(\d)(?:st|nd|rd|th)", r"\1", regex=True)
    days = days.str.replace(rf"({'|'.join(MONTHS)})[a-z]*", r" \1 ", regex=True)
    days = days.str.replace(r"^q(\d)\D?(\d+)$", r"\2q\1", regex=True).str.replace(r"w+(\d+)$", r" w \1 1", regex=True)
    for quarter in range(4):
        days = days.str.replace(f"q+{quarter + 1}$", f" {3 * quarter + 1}", regex=True)
    days = days.str.replace(r"(\d)m", r"\1 ", regex=True).str.replace(r"[^0-9a-z]+", " ", regex=True).str.strip()

    probe = days.iloc[:: len(days) // 20 + 1]
    formats = [form for form in FORMATS if _with_format(probe, form).notna().any()] or FORMATS[:1]
    if order:
        formats = [form for form in formats if _order(form) in (order, None)] or formats
    readings = {form: _with_format(days, form) for form in formats}
    most = max(times.notna().sum() for times in readings.values())
    fitting = sorted(
        (form for form in formats if readings[form].notna().sum() == most), key=lambda form: -_evenness(readings[form])
    )
    best, *rivals = fitting
    rivals = [form for form in rivals if not readings[form].equals(readings[best])]
    if most == len(days) and rivals and _evenness(readings[rivals[0]]) > _evenness(readings[best]) / 2:
        at = (readings[best] != readings[rivals[0]]).argmax()
        choices = " or ".join(f"{readings[form][at]:%d %B %Y} (--dates {_order(form)})" for form in (best, rivals[0]))
        raise UserError(
            f"In column {name!r}, {written[at]!r} may be {choices}, and the spacing does not tell. Pass one."
        )
    return readings[best], _order(best)


def _order(form: str) -> str | None:
    if "%m" not in form or "%d" not in form:
        return None
    return next((order for order, start in ORDERS.items() if form.startswith(start)), None)


def _with_format(days: pd.Series, form: str) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(pd.to_datetime(days, format=form, errors="coerce")).as_unit("us")
    if "%y" in form:  # 49 is 1949: data looks back much further than it looks ahead
        times = times.where(times.year <= datetime.date.today().year + 10, times - pd.DateOffset(years=100))
    return times


def _evenness(days: pd.DatetimeIndex) -> float:
    """The share of their span that the days fill at their usual step. Swapping day and month tears holes in it."""
    steps = np.diff(np.unique(days.dropna().asi8))
    if not len(steps):
        return 1.0
    in_order = days.is_monotonic_increasing or days.is_monotonic_decreasing
    return float(np.minimum(steps, np.quantile(steps, 0.5, method="lower")).sum() / steps.sum()) * (
        1 if in_order else 0.4
    )


def check_order(order: str | None) -> None:
    if order not in (None, *ORDERS):
        raise unknown("order of dates", order, ORDERS)
