"""Finds which columns hold the time, and reads them."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lstmlab.tables.columns import typed_column
from lstmlab.tables.dates import CLOCK, LOOKS_LIKE_DATE, MONTHS, parse_clocks, parse_dates
from lstmlab.tables.names import find_columns, fold
from lstmlab.tables.source import Source, spread

# These match folded names.
DATE = re.compile(r"(trade|trading)?(date|datetime|timestamp)(utc|\(.*\))?|ds|datum|fecha|(交易)?日期")
DATED = re.compile(
    rf"{DATE.pattern}|.*(date|time|stamp).*|dt|ts|day|week|month|year|yr|period|unix|epoch|yyyy.*|时间|年份?|月份"
)
COUNTER = re.compile(r"t|time(\(.*\)|s|idx|index|step)?|step|period|day|week|month|row|时间")
PARTS = {
    "year": "year|yr|yyyy|年份?",
    "quarter": "quarter|qtr|季度",
    "month": "month|mo|mon|mnth|月份?",
    "day": "day|dy|dayofmonth|日",
    "hour": "hour|hr|hourofday|hourending|小?时",
    "minute": "minute|分钟?",
    "second": "second|秒",
}
DIGIT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
FIX = "Correct it, name the time column with --time, or pass --time none to take the rows in order."


@dataclass
class Times:
    values: pd.Index  # one for each row, in the file's order
    columns: list[str]
    order: str | None = None  # of day and month


def find_times(source: Source, given: list[str], order: str | None, taken: list[str]) -> Times | None:
    """The times in the `given` columns, or else in the likeliest ones that are not `taken`. None if there are none."""
    names = list(source.cells)
    if given == ["none"] and "none" not in names:
        return None
    if source.index and not {*map(fold, given)} <= {*map(fold, names)} and source.cells[names[0]].dtype.kind == "M":
        given = []  # a frame that was read before has those columns as its index
    if given:
        names = find_columns(given, names)
        if times := _from_parts(source, names) if len(names) > 1 else None:
            return times
        return _with_clock(source, _from_column(source, names[0], order), names[1:])

    free = [name for name in names if name not in taken]
    likeliest = sorted(free, key=lambda name: (name not in source.index, not DATE.fullmatch(fold(name))))
    for name in likeliest:
        if _holds_dates(source, name):
            return _with_clock(source, _from_column(source, name, order), [] if name in source.index else free)
    if times := _from_parts(source, free):
        return times
    for name in likeliest:
        folded = fold(name)
        if name in source.index or DATED.fullmatch(folded) or COUNTER.fullmatch(folded) or name == names[0]:
            numbers = typed_column(source, name, (), asked=False)
            if isinstance(numbers, np.ndarray) and not np.isnan(numbers).all():
                dated = isinstance(_from_numbers(numbers, name), pd.DatetimeIndex)
                if dated or ((name in source.index or COUNTER.fullmatch(folded)) and _counts(numbers, folded)):
                    return _with_clock(source, _from_column(source, name, order), free if dated else [])
            if DATE.fullmatch(folded):
                return _from_column(source, name, order)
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
    return dtype.kind == "O" and _mostly(source, name, LOOKS_LIKE_DATE)


def _mostly(source: Source, name: str, pattern: str) -> bool:
    return spread(source.cells[name], 100).astype("str").str.strip().str.fullmatch(pattern).mean() > 0.5


def _from_column(source: Source, name: str, order: str | None) -> Times:
    cells = source.cells[name]
    if isinstance(cells.dtype, pd.PeriodDtype):
        times = Times(pd.PeriodIndex(cells).to_timestamp(), [name])
    elif cells.dtype.kind == "M":
        times = Times(pd.DatetimeIndex(cells), [name])
    elif not _holds_dates(source, name) and isinstance(
        numbers := typed_column(source, name, (), asked=False), np.ndarray
    ):
        times = Times(_from_numbers(numbers, name), [name])
    else:
        values, order = parse_dates(source, name, order)
        times = Times(values, [name], order)
    if times.values.hasnans:
        raise source.bad_cell(name, times.values.isna(), "is not a date in the column's format", FIX)
    return times


def _from_numbers(numbers: np.ndarray, name: str) -> pd.Index:
    """Dates if the numbers are 20240131, years, Unix time or spreadsheet days; otherwise the numbers."""
    low, high = np.nanquantile(numbers, [0.02, 0.98], method="nearest")  # a bad cell does not change the format
    whole = not (numbers % 1 > 0).any()
    named = DATED.fullmatch(fold(name))
    digits = len(f"{low:.0f}")
    if whole and digits in DIGIT_FORMATS and (named or digits >= 8) and 1600 <= low / 10 ** (digits - 4) < 2200:
        codes, distinct = pd.factorize(numbers, use_na_sentinel=False)
        text = pd.Series(distinct).astype("Int64").astype("str")
        dates = pd.to_datetime(text.where(text.str.len() == digits), format=DIGIT_FORMATS[digits], errors="coerce")
        if dates.notna().mean() > 0.9 and high / 10 ** (digits - 4) < 2200:
            return pd.DatetimeIndex(dates)[codes]
    if named:
        for per_second in (1, 1e3, 1e6, 1e9):
            if low / per_second > 1e8 and high / per_second < 5e9:
                return pd.to_datetime(np.round(numbers * (1e6 / per_second)), unit="us", errors="coerce")
        if DATE.fullmatch(fold(name)) and low > 10_000 and high < 80_000:
            return pd.to_datetime(np.round((numbers - 25_569) * 86_400), unit="s", errors="coerce")  # 25,569 is 1970
    return pd.Index(numbers.astype("int64") if whole and not np.isnan(numbers).any() else numbers)


def _parts(names: list[str]) -> dict[str, str]:
    return {part: name for part, pattern in PARTS.items() for name in names if re.fullmatch(pattern, fold(name))}


def _from_parts(source: Source, names: list[str]) -> Times | None:
    parts = _parts(names)
    if "year" not in parts or not {"month", "quarter"} & set(parts):
        return None
    numbers = {"day": 1}
    for part in [part for part in ("year", "quarter", "month", "day") if part in parts]:
        text = source.text(parts[part]).str.lower().str.removeprefix("q")
        named = text.str[:3].map({month: number for number, month in enumerate(MONTHS, 1)})
        numbers[part] = named.fillna(pd.to_numeric(text, errors="coerce"))
    if "quarter" in numbers:
        numbers.setdefault("month", 3 * numbers.pop("quarter") - 2)
    dates = pd.DatetimeIndex(pd.to_datetime(pd.DataFrame(numbers), errors="coerce"))
    columns = [parts[part] for part in ("year", "quarter", "month", "day") if part in parts]
    if dates.hasnans:
        raise source.bad_cell(columns[-1], dates.isna(), f"gives no date from {', '.join(columns)}", FIX)
    return _with_clock(source, Times(dates, columns), names)


def _with_clock(source: Source, times: Times, names: list[str]) -> Times:
    """Adds the time of day, if the dates have none and other columns do."""
    names = [name for name in names if name not in times.columns]
    dates = times.values
    if not names or not isinstance(dates, pd.DatetimeIndex) or not dates.is_normalized:
        return times
    for name in names:
        # A daily table may hold a time of sunrise; only repeated dates, or the name, make it the clock.
        if source.cells[name].dtype.kind in "Om" and (fold(name) in ("time", "时间") or dates.has_duplicates):
            hint = "" if re.search("time|hour|zeit|时", fold(name)) else "(?:.*:.*|.*\\..*\\..*|.*m)"
            if _mostly(source, name, f"(?i)(?:0 days )?{CLOCK}") and _mostly(source, name, f"(?i){hint or '.*'}"):
                clocks = parse_clocks(source.text(name).str.removeprefix("0 days "))
                if clocks.hasnans:
                    raise source.bad_cell(name, clocks.isna(), "is not a time of day", FIX)
                return Times(dates + clocks, [*times.columns, name], times.order)
    parts = _parts(names)
    for part in ("hour", "minute", "second"):
        if part not in parts or not times.values.has_duplicates:
            break
        numbers: np.ndarray = np.asarray(typed_column(source, parts[part], (), asked=True, numeric=True))
        if (bad := ~((numbers >= 0) & (numbers <= (24 if part == "hour" else 60)))).any():
            raise source.bad_cell(parts[part], bad, f"is no {part}", FIX)
        times = Times(times.values + pd.to_timedelta(numbers, unit=part), [*times.columns, parts[part]], times.order)
    return times
