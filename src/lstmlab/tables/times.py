"""Finds which columns hold the time, and reads them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.errors import UserError
from lstmlab.tables.cells import TEXT, factorize
from lstmlab.tables.columns import typed_column
from lstmlab.tables.dates import CLOCK, DATE, parse_clocks, parse_dates, parse_days, respell
from lstmlab.tables.names import find_columns, fold
from lstmlab.tables.numbers import parse_numbers
from lstmlab.tables.numeric_times import DATE_NAME, DATED_NAME, from_numbers
from lstmlab.tables.source import Source

# These match folded names.
COUNTER_NAME = re.compile(r"t|time(\(.*\)|s|idx|index|step)?|step|period|day|week|month|row|时间")
CLOCK_NAME = re.compile(r"time|hour|^hr|clock|period|interval|slot|zeit|hora|heure|时|^column\d")
PARTS = {
    "year": "year|yr|yyyy|年份?",
    "quarter": "quarter|qtr|季度",
    "month": "month|mo|mon|mnth|月份?",
    "day": "day|dy|dayofmonth|日",
    "week": "week|wk|weekofyear|周",
    "yearday": "doy|dayofyear",
    "hour": "hour|hr|hourofday|hourending|小?时",
    "minute": "minute|分钟?",
    "second": "second|秒",
}
LAYOUTS = {  # parts that make a date, and what follows the year when they are written as one
    ("year", "month", "day"): " ",
    ("year", "yearday"): " d ",
    ("year", "week"): " w",
    ("year", "month"): " ",
    ("year", "quarter"): " q",
}
# Such as 3. März 2024, which is surely a date, though not one that can be read
FOREIGN_DATE = r"(?:\d\d?\W+(?:de )?\w+\W+(?:de )?(?:19|20)\d\d|(?:19|20)\d\d\W\d\d\W\d\d)(?:[ ,T].*)?"


@dataclass
class Times:
    values: pd.Index  # one for each row, in the file's order
    columns: list[str]
    order: str | None = None  # of day and month


def find_times(source: Source, given: list[str], taken: list[str]) -> Times | None:
    """The times in the `given` columns, or else in the likeliest ones that are not `taken`. None if there are none."""
    names = list(source.cells)
    if source.index == ["row"] and given in ([], ["none"]):  # a frame that was read before, and numbered
        return Times(pd.Index(source.cells["row"]), ["row"])
    if given == ["none"] and "none" not in names:
        return None
    if source.index and not {*map(fold, given)} <= {*map(fold, names)} and source.cells[names[0]].dtype.kind == "M":
        given = []  # a frame that was read before has those columns as its index
    if not given:
        return _likeliest(source, [name for name in names if name not in taken])
    names = find_columns(given, names)
    return _from_parts(source, names) or _with_clock(source, time_column(source, names[0]), names[1:])


def _likeliest(source: Source, names: list[str]) -> Times | None:
    """Written dates come first, then dates in parts, then numbers."""
    ranked = sorted(names, key=lambda name: (name not in source.index, not DATE_NAME.fullmatch(fold(name))))
    dated = (name for name in ranked if _holds_dates(source, name))
    if (name := next(dated, None)) is not None:
        if name in source.index:
            return _dates(source, name)
        if not DATE_NAME.fullmatch(fold(name)):  # a day of export or of opening varies less than the time does
            name = max([name, *dated], key=lambda name: len(source.sample(name, 1000).unique()))
        return _with_clock(source, _dates(source, name), names)
    if times := _from_parts(source, names):
        return times
    for name in ranked:
        folded = fold(name)
        counter = name in source.index or COUNTER_NAME.fullmatch(folded)
        if not (counter or DATED_NAME.fullmatch(folded) or name == names[0]):
            continue
        numbers = typed_column(source, name, (), asked=False)
        if isinstance(numbers, np.ndarray) and not np.isnan(numbers).all():
            found = isinstance(from_numbers(numbers, name), pd.DatetimeIndex) or (counter and _counts(numbers, folded))
        else:  # dates that cannot be read are an error, since the rows might be newest first
            found = DATED_NAME.fullmatch(folded) and _mostly(source, name, r".*(?:19|20)\d\d.*")
            found = found or _mostly(source, name, FOREIGN_DATE)
        if found or DATE_NAME.fullmatch(folded):
            return _with_clock(source, time_column(source, name), names)
    return None


def _counts(numbers: np.ndarray, name: str) -> bool:
    """Whether the numbers place the rows in time, unlike a day of the month or a duration that is called time."""
    steps = np.diff(numbers)
    cyclic = name in ("day", "week", "month") and numbers.max() <= 53 and len(np.unique(numbers)) < len(numbers)
    return not cyclic and max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.8 * len(steps)


def _holds_dates(source: Source, name: str) -> bool:
    dtype = source.cells[name].dtype
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return True
    return dtype.kind in "OU" and _mostly(source, name, DATE)


def _mostly(source: Source, name: str, pattern: str | re.Pattern[str]) -> bool:
    sample = respell(source.sample(name, 50)).to_pylist()
    return sum(map(bool, map(re.compile(pattern).fullmatch, sample))) > len(sample) / 2


def time_column(source: Source, name: str) -> Times:
    if not _holds_dates(source, name):
        numbers = typed_column(source, name, (), asked=False)
        if not isinstance(numbers, np.ndarray) and _mostly(source, name, r"\d+"):  # so that the bad cell is blamed
            numbers = parse_numbers(source.text(name), ".")
        if isinstance(numbers, np.ndarray) and not np.isnan(numbers).all():
            return _complete(source, Times(from_numbers(numbers, name), [name]))
    return _dates(source, name)


def _dates(source: Source, name: str) -> Times:
    cells = source.cells[name]
    if isinstance(cells.dtype, pd.PeriodDtype):
        values, order = pd.PeriodIndex(cells).to_timestamp(), None
    elif cells.dtype.kind == "M":
        values, order = pd.DatetimeIndex(cells), None
    else:
        values, order = parse_dates(source.text(name), name, source.reading.dates, source.flag("dates"))
    return _complete(source, Times(values, [name], order))


def _bad_time(source: Source, name: str, bad: np.ndarray, problem: str) -> UserError:
    flag = source.flag("time")
    fix = f"Correct it, name the time column with {flag}, or pass {flag} none to take the rows in order."
    return source.bad_cell(name, bad, problem, fix)


def _complete(source: Source, times: Times) -> Times:
    if times.values.hasnans:
        raise _bad_time(source, times.columns[0], times.values.isna(), "is not a date in the column's format")
    return times


def _parts(names: list[str]) -> dict[str, str]:
    return {part: name for part, pattern in PARTS.items() for name in names if re.fullmatch(pattern, fold(name))}


def _from_parts(source: Source, names: list[str]) -> Times | None:
    parts = _parts(names)
    layout = next((layout for layout in LAYOUTS if set(layout) <= set(parts)), None)
    if layout is None:
        return None
    columns = [parts[part] for part in layout]
    codes, written = factorize(pc.binary_join_element_wise(*map(source.text, columns), pa.scalar(" ", TEXT)))
    written = pd.Series(written, dtype="str").str.replace(r"\.0\b", "", regex=True)
    written = written.str.replace(" ", LAYOUTS[layout], n=1)
    dates = parse_days(written, columns[0], "year-first", source.flag("dates"))[0][codes]
    if dates.hasnans:
        raise _bad_time(source, columns[-1], dates.isna(), f"gives no date from {', '.join(columns)}")
    return _with_clock(source, Times(dates, columns), names)


def _with_clock(source: Source, times: Times, names: list[str]) -> Times:
    """Adds the time of day, if the dates have none and other columns do."""
    names = [name for name in names if name not in times.columns]
    dates = times.values
    if not names or not isinstance(dates, pd.DatetimeIndex) or not dates.is_normalized:
        return times
    for name in names:
        if (clocks := _clocks(source, name, dates)) is not None:
            if clocks.hasnans:
                raise _bad_time(source, name, clocks.isna(), "is not a time of day")
            return Times(dates + clocks, [*times.columns, name], times.order)
    parts = _parts(names)
    for part in ("hour", "minute", "second"):
        if part not in parts or not times.values.has_duplicates:
            break
        numbers: np.ndarray = np.asarray(typed_column(source, parts[part], (), asked=True, numeric=True))
        if (bad := ~((numbers >= 0) & (numbers <= (24 if part == "hour" else 60)))).any():
            raise _bad_time(source, parts[part], bad, f"is no {part}")
        times = Times(times.values + pd.to_timedelta(numbers, unit=part), [*times.columns, parts[part]], times.order)
    return times


def _clocks(source: Source, name: str, dates: pd.DatetimeIndex) -> pd.TimedeltaIndex | None:
    """The column's times of day, if it is the clock. A daily table may hold a time of sunrise, which is not."""
    named = fold(name) in ("time", "时间", "uhrzeit")
    if not (named or (CLOCK_NAME.search(fold(name)) and dates.has_duplicates)):
        return None
    if _mostly(source, name, f"(?i)(?:0 days )?{CLOCK}") and not _mostly(source, name, r"\d+\.\d+"):
        return parse_clocks(pc.replace_substring(source.text(name), "0 days ", ""))
    if named and dates.has_duplicates and _mostly(source, name, r"\d{3,6}"):  # 930 or 093000
        text = source.text(name)
        text = pc.utf8_lpad(text, 6 if pc.max(pc.utf8_length(text)).as_py() > 4 else 4, "0")
        return parse_clocks(pc.replace_substring_regex(pc.utf8_rpad(text, 6, "0"), "^(..)(..)", r"\1:\2:"))
    return None
