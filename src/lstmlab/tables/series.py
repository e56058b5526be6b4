"""The readers: of time series, with an account of how they were read, and of plain rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lstmlab.errors import UserError
from lstmlab.tables import periods
from lstmlab.tables.calendar import Calendar, full_calendar, infer_calendar, localize, series_codes
from lstmlab.tables.columns import Column, Sentinels, label_column, typed_column, word_column
from lstmlab.tables.reading import (
    Flag,
    Names,
    Reading,
    SeriesReading,
    as_list,
    find_columns,
    fold,
    forecast_flag,
    train_flag,
)
from lstmlab.tables.source import Origin, Source, open_source
from lstmlab.tables.times import Times, find_times, melt, time_column

THREADED_ROWS = 50_000  # with fewer, threads spend their time waiting for Python's lock


@dataclass
class SeriesTable:
    frame: pd.DataFrame  # sorted by id and time; an absent row is added only where it means zero
    targets: list[str]
    inputs: list[str]
    known: list[str]
    id: str | None
    calendar: Calendar
    options: dict[str, Any]  # plain data: `read_series(newer, **options)` reads newer rows the same way
    notes: list[str]

    @cached_property
    def account(self) -> str:
        """How the table was read, a fact to a line."""
        frame, series = self.frame, series_codes(self.frame, self.id)
        _, absent = self.calendar.gaps(frame.index, series)
        first, last = frame.index[[frame.index.argmin(), frame.index.argmax()]].astype(str)
        many = f" in {series.max() + 1:,} series by {self.id}" if self.id else ""
        gaps = f"{len(absent):,} (rows absent: {absent.sum():,})" if len(absent) else "none"
        lines = [
            f"Rows: {len(frame):,}{many}, from {first} to {last}",
            *self.notes,
            f"Step: {self.calendar}",
            f"Gaps: {gaps if self.calendar.even else 'not filled, since the times are uneven; rows are taken in turn'}",
        ]
        for role, names in {"Target": self.targets, "Inputs": self.inputs, "Known ahead": self.known}.items():
            if names:
                lines.append(f"{role}: {', '.join(_describe(frame[name]) for name in names)}")
        return "\n".join(lines)


def _describe(column: pd.Series) -> str:
    facts = [f"{column.nunique():,} categories"] if column.dtype == "category" else []
    facts += [f"{column.isna().sum():,} missing"] * column.hasnans
    return f"{column.name} ({', '.join(facts)})" if facts else str(column.name)


def read_table(source: Origin, target: Names = None, **options: Any) -> pd.DataFrame:
    """A CSV or TSV file, a workbook, a Parquet file or a DataFrame, as a frame: sorted, typed and indexed by time.

    Every column comes back, but only the time and those that are named can cause an error. The options are the fields
    of `lstmlab.tables.SeriesReading`. Absent rows stay absent unless `absent` or `every` says otherwise.
    """
    if not options.get("every"):
        options["absent"] = options.get("absent") or "missing"
    return read_series(source, target, **options).frame


def read_series(
    source: Origin,
    target: Names = None,
    *,
    calendar: dict[str, Any] | None = None,
    flags: list[str] | None = None,
    transactions: bool = True,
    flag: Flag = forecast_flag,
    **options: Any,
) -> SeriesTable:
    """`read_table` for a forecast: with an account of how, and a question where absent rows may be zeros.

    Args:
        calendar: That of an earlier table, which this one must follow.
        flags: The inputs in which that table's blanks meant "no".
        transactions: Whether rows may be transactions. If not, one that repeats a time and the named columns' values
            is a duplicate, whatever the other columns hold.
    """
    reading = SeriesReading.of(options | {"target": target})
    if reading.aggregate and not reading.every:
        raise UserError("--aggregate says how rows are rolled up. Pass --every with it, to say to which step.")
    opened = open_source(source, as_list(target), reading, flag)
    if not calendar:
        reading.check_columns([*opened.cells, *as_list(target)])
    opened, found = _with_times(opened, reading, counted=bool(calendar and calendar["kind"] == "numbers"))
    roles = reading.target, reading.known, reading.inputs, reading.id
    targets, known, inputs, ids = (find_columns(role, opened.cells) for role in roles)
    if both := set(targets) & {*known, *ids}:
        raise UserError(f"Column {both.pop()!r} is a target, so it cannot also be passed to --known or --id.")
    inputs = [name for name in inputs if name not in targets + known]
    used, id, before = targets + inputs + known, "/".join(ids) or None, opened.attrs.get("read", {})
    counts = targets if reading.aggregate == "count" else []
    counted = [name for name in counts if name not in before.get("counts", [])]  # counts are added up, not counted

    sentinels = Sentinels(as_list(reading.missing), as_list(reading.real) + before.get("real", []), flag)
    frame = _typed_frame(opened, found, ids, used, [name for name in targets if name not in counted], sentinels)
    frame = _in_order(opened, frame, id, targets, used, transactions=transactions, rolled=bool(reading.every))
    series = series_codes(frame, id)
    for name, column in list(frame.items()):
        if name in counted:
            frame[name] = np.where(column.notna(), 1.0, np.nan)
        elif column.dtype == float:
            values = column.to_numpy()
            if (cleared := sentinels.clear(name, values, series, asked=name in used)) is not values:
                frame[name] = cleared
    for name in targets:
        if frame[name].isna().all():
            raise UserError(f"Column {name!r} holds no values. Name another one.")

    settled = {"target": targets, "inputs": inputs, "known": known, "time": as_list(reading.time), "id": ids}
    settled |= sentinels.options(used or list(frame))
    options = vars(reading) | settled | {"dates": (found and found.order) or reading.dates}
    notes = [*opened.notes, *sentinels.found.values()]
    table = SeriesTable(frame, targets, inputs, known, id, Calendar(), options, notes)
    _settle_rows(table, Calendar(**calendar) if calendar else None, (flags or []) + before.get("flags", []))
    if (future := options.pop("future")) is not None:
        _add_future(table, open_source(future, known, reading, flag), sentinels)
    if len(ids) > 1:
        table.frame[ids] = table.frame[ids].ffill()  # in the rows that were added
    if before.get("rows") == len(table.frame):
        told = tuple(note.partition(":")[0] for note in before["notes"])
        table.notes = before["notes"] + [note for note in table.notes if not note.startswith(told)]
    if not calendar and (sentinels.real or options["flags"] or reading.every or reading.absent == "zero"):
        # What the frame no longer shows, so that reading it again, or a Parquet copy of it, comes to the same.
        settled = {"real": sentinels.real, "flags": options["flags"], "counts": counts}
        table.frame.attrs["read"] = settled | {"notes": table.notes, "rows": len(table.frame)}
    return table


def _with_times(source: Source, reading: SeriesReading, counted: bool) -> tuple[Source, Times | None]:
    """The source, melted if it is wide, and its times. `counted` says that an earlier table's were plain numbers."""
    targets, ids = as_list(reading.target), find_columns(reading.id, source.cells)
    if len(targets) == 1 and fold(targets[0]) not in map(fold, source.cells):  # then it only names the values
        if reading.aggregate == "count":
            source.cells[targets[0]] = pd.Series("1", source.lines, "str")
        elif melted := melt(source, targets[0], ids):
            return melted
    found = find_times(source, as_list(reading.time), taken=find_columns(targets, source.cells) + ids)
    if not found:
        source.notes.append("Time: no column; rows are numbered in the table's order")
        return source, None
    if both := set(ids) & set(found.columns):
        raise UserError(f"Column {both.pop()!r} is the time, so it cannot also be passed to --id.")
    if counted and found.values.dtype.kind == "M":
        counts = typed_column(source, found.columns[0], (), asked=False)  # steps 1990 to 2020 only look like years
        found.values = pd.Index(counts.astype("int64")) if isinstance(counts, np.ndarray) else found.values
    source.notes.append(f"Time: {' + '.join(found.columns)}" + (f" ({found.order})" if found.order else ""))
    return source, found


def _typed_frame(
    source: Source, found: Times | None, ids: list[str], used: list[str], numeric: list[str], sentinels: Sentinels
) -> pd.DataFrame:
    """Every column but the time's, in the source's order, indexed by time."""
    # Of more than two time columns, numbers such as the hour stay, since they make useful inputs.
    spent = set(found.columns) - set(used) if found and len(found.columns) <= 2 else set()
    names = [name for name in source.cells if name not in spent]

    def typed(name: str) -> Column:
        if name in ids:
            return label_column(source, name)
        return typed_column(source, name, sentinels.missing_in(name), asked=name in used, numeric=name in numeric)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = dict(zip(names, (pool.map if len(source.lines) > THREADED_ROWS else map)(typed, names), strict=True))
    if len(ids) > 1:
        first, *others = (pd.Series(columns[name]).astype("str") for name in ids)
        columns["/".join(ids)] = pd.Categorical(first.str.cat(others, sep="/"))
    if found:
        times = found.values.rename("time" if found.columns[0] in columns else found.columns[0])
    else:
        series = pd.Series(columns["/".join(ids)] if ids else np.zeros(len(source.lines)))
        times = pd.Index(series.groupby(series).cumcount(), name="row")
    # A file's columns are ours to keep, but pandas warns of a frame with over 100 that were not copied into one block.
    return pd.DataFrame(columns, index=times, copy=source.unit == "row" or len(columns) > 100)


def _in_order(
    source: Source,
    frame: pd.DataFrame,
    id: str | None,
    targets: list[str],
    used: list[str],
    *,
    transactions: bool,
    rolled: bool,
) -> pd.DataFrame:
    """Sorted by series and time, without duplicates. Rows may share a time only if they are to be `rolled` up."""
    order = periods.sorted_rows(source, frame.index, series_codes(frame, id))
    if order is None:
        return frame
    frame = frame.take(order)
    if transactions:
        copies = periods.duplicate_rows(frame, id, targets, rolled)
    else:
        copies = periods.copied_rows(frame[used], periods.repeated_times(frame, id))
    if copies.any():
        source.notes.append(f"Duplicate rows dropped: {copies.sum():,}")
        frame, order = frame[~copies], order[~copies]
    if rolled or not (repeats := periods.repeated_times(frame, id)).any():
        return frame
    if periods.clocks_went_back(frame.index[repeats], frame.index):
        source.notes.append(f"Rows dropped from hours that repeat as daylight saving ends: {repeats.sum():,}")
        return frame[~repeats]
    at, fix = repeats.argmax(), periods.advice_on_repeats(frame, id, used) if transactions else "Remove such rows."
    raise UserError(
        f"The time {frame.index[[at]].astype(str)[0]} is on both {source.place(order[at - 1])} and "
        f"{source.place(order[at])} (rows that repeat a time: {repeats.sum():,}). {fix}"
    )


def _settle_rows(table: SeriesTable, earlier: Calendar | None, flags: list[str]) -> None:
    """Rolls the rows up, finds their calendar, and fills in the absent rows and blank flags that mean zero."""
    options, id, drivers = table.options, table.id, table.inputs + table.known
    targets = table.targets or list(table.frame.columns[table.frame.dtypes == np.dtype(float)])
    if drivers and not earlier:
        flags = flags + periods.find_flags(table.frame[table.frame[targets].notna().any(axis=1)], drivers)
    options["flags"] = flags = [name for name in drivers if name in flags]
    if options["every"]:
        summed = options["aggregate"] in (None, "sum", "count")
        options["absent"] = options["absent"] or ("zero" if summed else "missing")
        table.calendar = _roll_up(table, targets, check=not earlier)
    frame, series, zeros = table.frame, series_codes(table.frame, id), options["absent"] == "zero"
    if earlier:
        earlier.check(frame.index, series, sparse=zeros)
        table.calendar = earlier
    elif not options["every"]:
        table.calendar = (full_calendar if zeros else infer_calendar)(frame.index, series)
        for target in [] if options["absent"] else table.targets:
            periods.check_absent(frame, id, table.calendar, target)
    if zeros:
        if not table.calendar.even:
            raise UserError("The times lie on no regular step, so none is absent. Pass --every day (or week, ...).")
        table.frame = periods.with_zeros(frame, id, table.calendar, targets)
        if added := len(table.frame) - len(frame):
            table.notes.append(f"Times without a row, read as zero: {added:,}")
    if binary := _binary(table):  # a plan may mark only the days of a promotion, though the history has its zeros
        coming = table.frame.index > periods.past_times(table.frame, targets).max()
        for name in periods.find_flags(table.frame[coming], binary):
            table.frame.loc[coming & table.frame[name].isna(), name] = 0.0
    table.frame = periods.fill_flags(table.frame, flags)
    table.notes += [f"Blanks in {name!r} are read as no, since it only marks some rows" for name in flags]
    options |= {"absent": options["absent"] or "missing", "calendar": table.calendar.to_dict()}


def _binary(table: SeriesTable) -> list[str]:
    return [name for name in table.known if table.frame[name].dropna().isin([0.0, 1.0]).all()]


def _roll_up(table: SeriesTable, targets: list[str], check: bool) -> Calendar:
    """Replaces the table's rows by its periods, and gives their calendar."""
    options, id, aggregate = table.options, table.id, table.options["aggregate"] or "sum"
    frame = table.frame[list(dict.fromkeys([*options["id"], *as_list(id), *targets, *table.inputs, *table.known]))]
    past = periods.past_times(frame, targets).unique().sort_values()
    period = periods.Period.of(options["every"], past)
    if check:
        period.check_coarser(past)
    table.notes.append(f"Rolled up: {len(frame):,} rows, to their {aggregate} every {period.name}")
    scaled = False
    if aggregate == "sum" and not periods.repeated_times(frame, id).any():  # then a blank is a part of a sum, lost
        own = infer_calendar(frame.index, series_codes(frame, id))
        frame, scaled = own.regular(frame, id) if options["absent"] == "missing" else frame, own.even
    if aggregate == "sum" and (blanks := frame.loc[frame.index <= past[-1], targets].isna().sum().sum()):
        meaning = "count as the mean of their period's others" if scaled else "add nothing to a sum"
        table.notes.append(f"Missing values, which {meaning}: {blanks:,}")
    frame = periods.fill_flags(frame, [name for name in options["flags"] if frame[name].dtype == float])
    rolled = periods.roll_up(frame, id, period, targets, aggregate, scaled)
    for start in period.unfinished(past):
        table.notes.append(f"Left out as unfinished: the {period.name} from {pd.Index([start]).astype(str)[0]}")
        if start > past[0] and table.known:  # it is the first to be forecast, so its known inputs stay
            rolled.loc[rolled.index == start, targets] = np.nan
        else:
            rolled = rolled[rolled.index != start]
    if rolled[targets].isna().all(axis=None):
        raise UserError(f"The table holds no whole {period.name}. Pass a shorter step to --every.")
    table.frame = rolled.assign(**{name: rolled[name].cat.remove_unused_categories() for name in as_list(id)})
    return period.calendar(past)


def _add_future(table: SeriesTable, source: Source, sentinels: Sentinels) -> None:
    """Puts the known inputs' coming values after each series' last target, in place of any that the table has."""
    if not table.known:
        raise UserError("--future gives the coming values of known inputs. Name those with --known.")
    frame, id, calendar = table.frame, table.id, table.calendar
    try:
        plan = _read_plan(table, source, sentinels)
    except UserError as error:
        raise UserError(f"In the --future table: {error}") from None
    series = series_codes(frame, id)
    ends = pd.Series(frame.index, series)[frame[table.targets].notna().any(axis=1).to_numpy()].groupby(level=0).max()
    if id and id in plan:
        codes = frame[id].cat.categories.astype("str").get_indexer(plan.pop(id).astype("str"))
    else:  # one plan serves every series
        codes, plan = ends.index.repeat(len(plan)).to_numpy(), plan.take(np.tile(np.arange(len(plan)), len(ends)))
    theirs = np.isin(codes, ends.index)
    plan, codes = plan[theirs], codes[theirs]
    last = pd.Index(ends.loc[codes], name=frame.index.name)
    steps = plan.index.to_numpy() + 1 if plan.index.name == "row" else calendar.distances(last, plan.index)
    if not (steps > 0).any():
        raise UserError("The --future table has no row for a series of the table at a time after its last target.")
    plan = plan.set_axis([codes, calendar.shift(last, steps)])[steps > 0]
    plan = plan[~plan.index.duplicated()]  # a weekend, where the table has only weekdays
    keyed = frame.set_axis([series, frame.index])
    both = keyed.reindex(keyed.index.union(plan.index))
    for name in plan:
        words = frame[name].dtype == "category"
        kind = "str" if words else float
        values = plan[name].astype(kind).reindex(both.index).fillna(both[name].astype(kind))
        both[name] = values.astype("category") if words else values
    if id:
        both[id] = pd.Categorical.from_codes(both.index.get_level_values(0), dtype=frame[id].dtype)
    table.frame = both.droplevel(0).rename_axis(frame.index.name)
    table.notes.append(f"Coming values of {', '.join(plan)}: {len(plan):,} rows from --future")


def _read_plan(table: SeriesTable, source: Source, sentinels: Sentinels) -> pd.DataFrame:
    """The table that `future` names, with the columns, types and step of the main one."""
    options, own = table.options, {fold(name): name for name in source.cells}
    shared = {fold(name): name for name in options["id"] + table.known}
    source.cells = {shared.get(fold(name), name): cells for name, cells in source.cells.items()}
    known = [name for name in table.known if fold(name) in own] or find_columns(table.known, source.cells)
    ids = find_columns(options["id"], source.cells) if own.keys() & map(fold, options["id"]) else []
    time = options["time"] if own.keys() >= {*map(fold, options["time"])} - {"none"} else []
    source.reading = Reading(dates=options["dates"], decimal=options["decimal"])
    found = _with_times(source, SeriesReading(target=known, id=ids, time=time), table.calendar.kind == "numbers")[1]
    words = [name for name in known if table.frame[name].dtype == "category"]
    numeric, id = [name for name in known if name not in words], table.id if ids else None
    plan = _typed_frame(source, found, ids, numeric, numeric, sentinels)
    plan = plan.assign(**{name: word_column(source, name, sentinels.missing_in(name)) for name in words})
    plan = _in_order(
        source, plan[as_list(id) + known], id, [], known, transactions=False, rolled=bool(options["every"])
    )
    flags = {*options["flags"], *periods.find_flags(plan, [name for name in _binary(table) if name in known])}
    plan = periods.fill_flags(plan, [name for name in numeric if name in flags])
    if found and isinstance(plan.index, pd.DatetimeIndex) and isinstance(table.frame.index, pd.DatetimeIndex):
        zone = table.frame.index.tz
        plan.index = (
            plan.index.tz_convert(zone) if plan.index.tz and zone else localize(plan.index.tz_localize(None), zone)
        )
        if options["every"]:
            plan = periods.roll_up(plan, id, periods.Period.of(options["every"], table.frame.index), [])
    if found:
        table.calendar.check(plan.index, series_codes(plan, id), sparse=True)
    return periods.fill_flags(plan, [name for name in words if name in flags]).rename_axis("time" if found else "row")


def read_rows(
    source: Origin,
    columns: Names = None,
    *,
    labels: Names = (),
    words: Names = (),
    time: str | None = None,
    reading: Reading | None = None,
) -> pd.DataFrame:
    """Every column, typed, indexed by line in the file. `labels` are categories with no blanks.

    `words` are categories even where they look like numbers, and `time` becomes dates or numbers. Bad cells are an
    error in `columns`, which is all of them if None. `attrs["reading"]` reads newer rows the same way.
    """
    reading = reading or Reading()
    opened = open_source(source, as_list(columns) + as_list(labels), reading, train_flag)
    names = list(opened.cells)
    asked, labels = set(names if columns is None else find_columns(columns, names)), find_columns(labels, names)
    words, times = find_columns(words, names), find_columns(time, names)
    sentinels = Sentinels(as_list(reading.missing), as_list(reading.real), train_flag)
    typed: dict[str, Column] = {}
    dates = reading.dates
    for name in names:
        if name in labels:
            typed[name] = label_column(opened, name)
        elif name in words:
            typed[name] = word_column(opened, name, sentinels.missing_in(name))
        elif name in times:
            found = time_column(opened, name)
            typed[name], dates = found.values.array, found.order or dates
        elif columns is not None or name not in opened.index:  # an index is no feature unless it is named
            values = typed_column(opened, name, sentinels.missing_in(name), asked=name in asked)
            typed[name] = (
                sentinels.clear(name, values, None, asked=name in asked) if isinstance(values, np.ndarray) else values
            )
    frame = pd.DataFrame(typed, index=opened.lines.rename(opened.unit))
    frame.attrs["account"] = "\n".join([*opened.notes, *sentinels.found.values()])
    frame.attrs["reading"] = asdict(reading) | sentinels.options(names) | {"dates": dates}
    return frame
