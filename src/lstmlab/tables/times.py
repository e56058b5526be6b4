"""Finds where a table holds its times, in one column, in several or in its header, and reads them."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lstmlab.errors import UserError
from lstmlab.tables import dates
from lstmlab.tables.cells import TEXT, factorize
from lstmlab.tables.columns import typed_column
from lstmlab.tables.dates import CLOCK, DATE, DATE_NAME, DATED_NAME, DIGIT_DATE, MONTH, YEAR
from lstmlab.tables.files import check_shape
from lstmlab.tables.layout import LEAST_TIME_COLUMNS
from lstmlab.tables.numbers import parse_numbers, plain_numbers
from lstmlab.tables.reading import distinct, find_columns, fold
from lstmlab.tables.source import Source

SAMPLE = 50  # cells from which a column's kind is told
LEADING = 20  # a time with an unknown name and format is looked for in so many first columns, and in the last
IN_ORDER = 0.8  # of a time column's steps go one way, though it starts again with each series
# These match folded names.
COUNTER_NAME = re.compile(r"t|time(\(.*\)|s|idx|index|step)?|step|period|day|week|month|row|时间")
CLOCK_NAME = re.compile(r"time|hour|^hr|clock|period|interval|slot|zeit|hora|heure|时|^column\d")
PARTS = {
    "year": "year|yr|yyyy|jahr|ann[eé]e|an|a[ñn]o|anno|jaar|år|rok|vuosi|yıl|év|tahun|год|рік|年[份度]?|년도?|연도",
    "quarter": "quarter|qtr|quartal|trimestre|kwartaal|kvartal|квартал|季度|四半期|분기",
    "month": "month|mo|mon|mnth|monat|mois|m[eê]s|mese|maand|måned|månad|miesiąc|měsíc|ay|bulan|месяц|月份?|월",
    "day": "day|dy|dayofmonth|tag|jour|d[ií]a|giorno|dag|dzień|den|gün|день|日|일",
    "week": "week|wk|weekofyear|woche|kw|semaine|semana|settimana|vecka|uge|uke|tydzień|неделя|周|週|주",
    "yearday": "doy|dayofyear",
    "hour": "hour|hr|hourofday|hourending|stunde|heure|hora|ora|uur|час|小?时|時|시",
    "minute": "minute|minuto|分钟?|분",
    "second": "second|秒",
}
_DATE_PARTS = "|".join(PARTS[part] for part in ("year", "quarter", "month", "week"))
LAYOUTS = {  # parts that make a date, and what follows the year when they are written as one
    ("year", "month", "day"): " ",
    ("year", "yearday"): " d ",
    ("year", "week"): " w",
    ("year", "month"): " ",
    ("year", "quarter"): " q",
}
_PART_OF_YEAR = re.compile(rf"(?i){MONTH}|\d\d?[月월]|q[1-4]")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?")
# A year with a month, a day or a word beside it: surely a date, whether or not it can be read
_SOME_DATE = re.compile(r"(?=.{5,40}$)(?:(?:.*\D)?\d\d?\D+(?:19|20)\d\d(?:\D.*)?|(?:19|20)\d\d\D+\d\d?(?:\D.*)?)")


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
    parts = _from_parts(source, names, _parts(names)) or _from_parts(source, names, _parts_by_place(source, names))
    return parts or _with_clock(source, time_column(source, names[0]), names[1:])


def _likeliest(source: Source, names: list[str]) -> Times | None:
    """Written dates come first, then dates in parts, then numbers."""
    ranked = sorted(names, key=lambda name: (name not in source.index, not DATE_NAME.fullmatch(fold(name))))
    dated = (name for name in ranked if _holds_dates(source, name))
    name, parts = next(dated, None), _parts(names)
    if name in (None, parts.get("year")) and (times := _from_parts(source, names, parts)):
        return times
    if name is not None:
        if name in source.index:
            return _dates(source, name)
        if not DATE_NAME.fullmatch(fold(name)):  # a day of export or of opening varies less than the time does
            name = max([name, *dated], key=lambda name: len(source.sample(name, 1000).unique()))
        return _with_clock(source, _dates(source, name), names)
    for name in ranked:
        if _numbers_are_times(source, name, first=name == names[0]) or DATE_NAME.fullmatch(fold(name)):
            return _with_clock(source, time_column(source, name), names)
    for name in ranked[:LEADING] + ranked[LEADING:][-1:]:
        if _may_be_times(source, name, first=name == names[0]):  # row order would be a guess: it may be newest first
            raise _bad_time(source, name, np.ones(1, bool), "looks like a time, but is in no known format")
    return None


def _numbers_are_times(source: Source, name: str, first: bool) -> bool:
    """Whether the column holds dates as numbers, or a counter, unlike a day of the month or a duration."""
    folded = fold(name)
    counter = name in source.index or COUNTER_NAME.fullmatch(folded)
    if not (counter or first or _named_as_time(name)):
        return False
    numbers = typed_column(source, name, (), asked=False)
    if not isinstance(numbers, np.ndarray) or np.isnan(numbers).all():
        return False
    if isinstance(dates.from_numbers(numbers, name, _named_as_time(name)), pd.DatetimeIndex):
        return True
    steps = np.diff(numbers)
    cyclic = folded in ("day", "week", "month") and numbers.max() <= 53 and len(np.unique(numbers)) < len(numbers)
    return bool(counter and not cyclic and max((steps >= 0).sum(), (steps <= 0).sum()) >= IN_ORDER * len(steps))


def _may_be_times(source: Source, name: str, first: bool) -> bool:
    """Whether a column that could not be read as times still looks as if it ordered the rows."""
    named, sample = _named_as_time(name), source.sample(name, 1000)
    if len(sample.unique()) == 1:
        return False
    if (numbers := plain_numbers(sample)) is None:
        dated = _mostly(source, name, _SOME_DATE) or (first and _mostly(source, name, r"\D+(?:19|20)\d\d"))
        return dated or (named and (_mostly(source, name, r".*\d.*") or "month" in _parts([name])))
    steps = np.diff(numbers)
    steps = steps[np.abs(steps) > 0]
    if len(steps) and np.nanmin(numbers) >= dates.FIRST_YEAR and _mostly(source, name, YEAR):
        return bool((np.abs(steps) == 1).mean() >= IN_ORDER)
    return bool((named or first) and len(steps) > 2 and (steps == -1).mean() >= IN_ORDER)


def _named_as_time(name: str) -> bool:
    return bool(DATED_NAME.fullmatch(fold(name)) or re.fullmatch(_DATE_PARTS, fold(name)))


def _holds_dates(source: Source, name: str) -> bool:
    dtype = source.cells[name].dtype
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return True
    return dtype.kind in "OU" and plain_numbers(source.sample(name, SAMPLE)) is None and _mostly(source, name, DATE)


def _mostly(source: Source, name: str, pattern: str | re.Pattern[str]) -> bool:
    sample = dates.respell(source.sample(name, SAMPLE)).to_pylist()
    return sum(map(bool, map(re.compile(pattern).fullmatch, sample))) > len(sample) / 2


def time_column(source: Source, name: str) -> Times:
    if not _holds_dates(source, name):
        numbers = typed_column(source, name, (), asked=False)
        if not isinstance(numbers, np.ndarray) and _mostly(source, name, r"\d+"):  # so that the bad cell is blamed
            numbers = parse_numbers(source.text(name), ".")
        if isinstance(numbers, np.ndarray) and not np.isnan(numbers).all():
            return _complete(source, Times(dates.from_numbers(numbers, name, _named_as_time(name)), [name]))
    return _dates(source, name)


def _dates(source: Source, name: str) -> Times:
    cells = source.cells[name]
    if isinstance(cells.dtype, pd.PeriodDtype):
        values, order = pd.PeriodIndex(cells).to_timestamp(), None
    elif cells.dtype.kind == "M":
        values, order = pd.DatetimeIndex(cells), None
    else:
        values, order = dates.parse_dates(source.text(name), name, source.reading.dates, source.flag("dates"))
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
    pattern = re.compile("|".join(f"(?P<{part}>{spellings})" for part, spellings in PARTS.items()))
    return {str(match.lastgroup): name for name in names if (match := pattern.fullmatch(fold(name)))}


def _parts_by_place(source: Source, names: list[str]) -> dict[str, str]:
    """Columns that the user names, in any language, are the year, the month and the day, if the first holds years."""
    return dict(zip(("year", "month", "day"), names, strict=False)) if _mostly(source, names[0], YEAR) else {}


def _from_parts(source: Source, names: list[str], parts: dict[str, str]) -> Times | None:
    if "day" in parts and not _mostly(source, parts["day"], r"\d.*"):  # a weekday's name, or a tag
        parts = {part: name for part, name in parts.items() if part != "day"}
    layout = next((layout for layout in LAYOUTS if set(layout) <= set(parts)), None)
    if layout is None:
        return None
    columns = [parts[part] for part in layout]
    codes, written = factorize(pc.binary_join_element_wise(*map(source.text, columns), pa.scalar(" ", TEXT)))
    written = pd.Series(dates.in_english(written.to_pylist()), dtype="str").str.replace(r"\.0\b", "", regex=True)
    written = written.str.replace(" ", LAYOUTS[layout], n=1)
    days = dates.parse_days(written, columns[0], "year-first", source.flag("dates"))[0][codes]
    if days.hasnans:
        raise _bad_time(source, columns[-1], days.isna(), f"gives no date from {', '.join(columns)}")
    return _with_clock(source, Times(days, columns), names)


def _with_clock(source: Source, times: Times, names: list[str]) -> Times:
    """Adds the time of day, if the dates have none and other columns do."""
    names = [name for name in names if name not in times.columns]
    days = times.values
    if not names or not isinstance(days, pd.DatetimeIndex) or not days.is_normalized:
        return times
    for name in names:
        if (clocks := _clocks(source, name, days)) is not None:
            if clocks.hasnans:
                raise _bad_time(source, name, clocks.isna(), "is not a time of day")
            return Times(days + clocks, [*times.columns, name], times.order)
    parts = _parts(names)
    for part in ("hour", "minute", "second"):
        if part not in parts or not times.values.has_duplicates:
            break
        numbers: np.ndarray = np.asarray(typed_column(source, parts[part], (), asked=True, numeric=True))
        if (bad := ~((numbers >= 0) & (numbers <= (24 if part == "hour" else 60)))).any():
            raise _bad_time(source, parts[part], bad, f"is no {part}")
        times = Times(times.values + pd.to_timedelta(numbers, unit=part), [*times.columns, parts[part]], times.order)
    return times


def _clocks(source: Source, name: str, days: pd.DatetimeIndex) -> pd.TimedeltaIndex | None:
    """The column's times of day, if it is the clock. A daily table may hold a time of sunrise, which is not."""
    named = fold(name) in ("time", "时间", "uhrzeit")
    if not (named or (CLOCK_NAME.search(fold(name)) and days.has_duplicates)):
        return None
    if _mostly(source, name, f"(?i)(?:0 days )?{CLOCK}") and not _mostly(source, name, r"\d+\.\d+"):
        return dates.parse_clocks(pc.replace_substring(source.text(name), "0 days ", ""))
    if named and days.has_duplicates and _mostly(source, name, r"\d{3,6}"):  # 930 or 093000
        text = source.text(name)
        text = pc.utf8_lpad(text, 6 if pc.max(pc.utf8_length(text)).as_py() > 4 else 4, "0")
        return dates.parse_clocks(pc.replace_substring_regex(pc.utf8_rpad(text, 6, "0"), "^(..)(..)", r"\1:\2:"))
    return None


def melt(source: Source, name: str, taken: list[str]) -> tuple[Source, Times] | None:
    """A wide table with a row for each cell that is not empty, in a column called `name`. None if it is not wide.

    The header holds whole times, or a part of them whose rest is in a column that is not `taken`: the year beside
    months or quarters, the month beside years, or the date beside times of day.
    """
    labels = dict(zip(source.cells, dates.in_english(list(source.cells)), strict=True))
    labels |= {column: year[1] for column in labels if (year := YEAR.fullmatch(column))}
    labels |= {c: "-".join(filter(None, date.groups())) for c in labels if (date := DIGIT_DATE.fullmatch(c))}
    for kind, rest in (YEAR, _PART_OF_YEAR), (DATE, None), (_PART_OF_YEAR, YEAR), (_CLOCK, DATE):
        columns = [column for column, label in labels.items() if kind.fullmatch(label)]
        if len(columns) < LEAST_TIME_COLUMNS:
            continue
        others = [column for column in labels if column not in columns]
        beside = _column_of(source, [column for column in others if column not in taken], rest) if rest else None
        if beside is not None or kind in (YEAR, DATE):
            break
    else:
        return None

    check_shape(len(source.lines) * len(columns), len(others) + 2)
    values = pd.concat([source.cells[column] for column in columns], ignore_index=True)
    kept = np.flatnonzero(values.notna() & (values != ""))
    across, rows = np.divmod(kept, len(source.lines))
    written = pd.Series([labels[column] for column in columns], dtype="str").iloc[across].reset_index(drop=True)
    if beside is None:
        written += "-01" * (kind is YEAR)
    else:
        parts = [written, beside.iloc[rows].reset_index(drop=True)][:: 1 if kind is YEAR else -1]
        written = parts[0] + " " + parts[1].str.replace("[月월]", " 1", regex=True)
    time = distinct([*others, name, "time"])[-1]
    cells = {column: source.cells[column].iloc[rows] for column in others} | {name: values.iloc[kept], time: written}
    long = replace(source, cells=cells, lines=source.lines[rows], index=[])
    long.notes.append(f"Wide table: the columns from {columns[0]} to {columns[-1]} are read as times of {name!r}")
    times = _dates(long, time)
    if beside is not None and kind is not _CLOCK:
        steps = np.diff(times.values.month[np.argsort(rows if kind is YEAR else across, kind="stable")].unique())
        if (steps < 0).any() and (steps > 0).any() and len(set(steps % 12)) == 1:
            raise UserError("The months run past December, so their year is unclear. Write each with its own year.")
    return long, times


def _column_of(source: Source, names: list[str], pattern: re.Pattern[str]) -> pd.Series | None:
    """The first of the columns whose cells all match, in English."""
    for name in names:
        if all(map(pattern.fullmatch, dates.in_english(source.sample(name, SAMPLE).to_pylist()))):
            cells = pd.Series(dates.in_english(source.text(name).to_pylist()), dtype="str")
            return cells.str.replace(f"^{YEAR.pattern.removeprefix('(?i)')}$", r"\1", regex=True)
    return None
