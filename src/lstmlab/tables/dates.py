"""Dates written as text. One format serves a whole column."""

import datetime
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.errors import UserError
from lstmlab.tables.cells import Cells, cast, factorize, filled
from lstmlab.tables.numbers import SPACES, plain_numbers
from lstmlab.tables.shapes import Shapes
from lstmlab.tables.zones import with_zone

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
ORDERS = {"day-first": "%d", "month-first": "%m", "year-first": "%y"}
# Of dates whose parts have been set apart by single spaces
FORMATS = [
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y %m", "%m %Y"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%b %Y", "%Y %b", "%b %y", "%y %b"),
    *("%G w %V %u", "%Y d %j"),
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
CLOCK = rf"\d\d?(?:[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:[{SPACES}]?[ap]m)?|[{SPACES}]?[ap]m)"
_CLOCK_PARTS = re.compile(
    rf"(?ai)(?P<h>\d\d?)(?:[:.](?P<m>\d\d))?(?:[:.](?P<s>\d\d(?:[.,]\d+)?))?[{SPACES}]?(?:(?P<am>am)|(?P<pm>pm))?"
)
_OFFSET = r"(?:utc|gmt)?[-+]\d\d(?::?\d\d)?|z|(?:utc|gmt)(?:[-+]\d(?::\d\d)?)?"
DATE = re.compile(
    rf"(?ai)'?(?:{_WEEKDAY} )?(?P<day>{_DAY})(?: {_WEEKDAY})?"
    rf"(?:(?:t|,? +)(?P<clock>{CLOCK}) ?(?:(?P<offset>{_OFFSET})|[a-z]{{1,3}}t)?)?"
)
REWRITES = {  # rarer spellings, turned into usual ones
    r"^(\d{4})(\d\d)(\d\d)[T ]+(\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})(\d\d)(\d\d)[T ]+(\d\d):?(\d\d)": r"\1-\2-\3 \4:\5",
    r"^(\w{3} \w{3}) +(\d+) ([\d:]+) (?:\w+ )?(\d{4})$": r"\1 \2 \4 \3",
    r"^(.*\d) [-–] \d.*$": r"\1",  # a period counts from its start
    r"^(\d\d?:\d\d)-\d\d?:\d\d$": r"\1",
}
_IN_WORDS = {  # applied in turn
    r"(\d)(?:st|nd|rd|th)": r"\1",
    rf"({'|'.join(MONTHS)})[a-z]*": r" \1 ",
    r"^q(\d)\D?(\d+)$": r"\2q\1",
    r"w+(\d+)$": r" w \1 1",
    **{f"q+{quarter + 1}$": f" {3 * quarter + 1}" for quarter in range(4)},
    r"(\d)m": r"\1 ",
}


def respell(text: Cells) -> Cells:
    first = text[:5].to_pylist()
    for pattern, usual in REWRITES.items():
        if any(re.match(pattern, cell) for cell in first):
            text = pc.replace_substring_regex(text, pattern, usual)
            first = text[:5].to_pylist()
    return text


def parse_dates(text: Cells, name: str, order: str | None, flag: str) -> tuple[pd.DatetimeIndex, str | None]:
    """The column's times, NaT where a cell does not fit, and the order of day and month if there was a choice."""
    text = respell(text)
    if (iso := cast(text, "datetime64[us]")) is not None:
        return pd.DatetimeIndex(iso, copy=False), None
    days, clocks, offsets = Shapes(text).extract(DATE, "day", "clock", "offset")
    codes, days = factorize(days)  # a long table has few different days, clock times and offsets
    wall, order = parse_days(pd.Series(days, dtype="str"), name, order, flag)
    wall = wall[codes]
    if (timed := filled(clocks)).any():
        wall += parse_clocks(clocks).where(timed, pd.Timedelta(0))
    if not filled(offsets).any():
        return wall, order
    codes, offsets = factorize(offsets)
    return with_zone(wall, pd.to_timedelta([*map(_minutes, offsets.to_pylist())], unit="m")[codes]), order


def parse_clocks(text: Cells) -> pd.TimedeltaIndex:
    """Times of day, such as 18:00, 18.00.00, 6 PM and 24:00; NaT for anything else."""
    codes, clocks = factorize(respell(text))
    *parts, am, pm = Shapes(pa.chunked_array([clocks])).extract(_CLOCK_PARTS, "h", "m", "s", "am", "pm")
    h, m, s = (np.asarray(plain_numbers(pc.replace_substring(part, ",", "."))) for part in parts)
    m, s = np.nan_to_num(m), np.nan_to_num(s)
    seconds = (np.where(filled(am) | filled(pm), h % 12 + 12 * filled(pm), h) * 60 + m) * 60 + s
    seconds[(h > 24) | (m >= 60) | (s >= 60)] = np.nan
    return pd.to_timedelta((seconds * 1e6).round(), unit="us")[codes]


def _minutes(offset: str) -> float:
    digits = "".join(filter(str.isdigit, offset))
    hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits or 0), 0)
    return (-1 if "-" in offset else 1) * (hours * 60 + minutes) if offset and hours < 15 and minutes < 60 else np.nan


def parse_days(written: pd.Series, name: str, order: str | None, flag: str) -> tuple[pd.DatetimeIndex, str | None]:
    """In the format that fits the most of them or, of several, spaces them evenly. `flag` gives the `order`."""
    days = _spaced(written)
    formats = _possible_formats(days.iloc[:: len(days) // 20 + 1]) or FORMATS[:1]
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
        choices = " or ".join(f"{readings[form][at]:%d %B %Y} ({flag} {_order(form)})" for form in (best, rivals[0]))
        raise UserError(
            f"In column {name!r}, {written[at]!r} may be {choices}, and the spacing does not tell. Pass one."
        )
    return readings[best], _order(best)


def _spaced(written: pd.Series) -> pd.Series:
    """As `FORMATS` expect: Sept 1st, 2020 is `sep 1 2020`, Q3 2020 is `2020 7`, and 2020-W05 is `2020 w 05 1`."""
    days = written.str.lower()
    for pattern, usual in _IN_WORDS.items() if days.str.contains("[a-z]").any() else ():
        days = days.str.replace(pattern, usual, regex=True)
    return days.str.replace(r"[^0-9a-z]+", " ", regex=True).str.strip()


def _possible_formats(days: pd.Series) -> list[str]:
    """Those that fit one of a few days. A glance at the parts' lengths spares most of the slow attempts."""
    text, parts = "\n".join(days.tolist()), {"%Y": r"\d{4}", "%G": r"\d{4}", "%b": "[a-z]{3}"}
    patterns = {form: re.sub("%.", lambda code: parts.get(code[0], r"\d{1,3}"), form) for form in FORMATS}
    similar = [form for form in FORMATS if re.search(f"(?m)^{patterns[form]}$", text)]
    return [form for form in similar if _with_format(days, form).notna().any()]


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
    steps = np.diff(np.sort(days.dropna().unique().asi8))
    if not len(steps):
        return 1.0
    in_order = days.is_monotonic_increasing or days.is_monotonic_decreasing
    share = np.minimum(steps, np.quantile(steps, 0.5, method="lower")).sum() / steps.sum()
    return float(share if in_order else 0.4 * share)
