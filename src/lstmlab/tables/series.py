"""Reads one time series, or many in long format, and gives an account of how."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables import threads
from lstmlab.tables.calendar import Calendar, series_codes
from lstmlab.tables.columns import Column, label_column, typed_column
from lstmlab.tables.names import Names, as_list, find_columns
from lstmlab.tables.ordering import ordered_rows
from lstmlab.tables.reading import Flag, SeriesReading, forecast_flag
from lstmlab.tables.source import Origin, Source, open_source
from lstmlab.tables.spacing import infer_calendar
from lstmlab.tables.stand_ins import StandIns
from lstmlab.tables.times import Times, find_times


@dataclass
class SeriesTable:
    frame: pd.DataFrame  # every column, sorted by id and time; absent rows are not added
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
    """A CSV, TSV, gzip, xlsx or Parquet file, or a DataFrame, as a frame: sorted, typed and indexed by time.

    Every column comes back, but only the time and those that are named can cause an error. The options are `inputs`,
    `known`, `time`, `id`, `missing`, `real`, `dates`, `decimal` and `encoding`: see `lstmlab.tables.SeriesReading`.
    """
    return read_series(source, target, **options).frame


def read_series(
    source: Origin,
    target: Names = None,
    *,
    calendar: dict[str, Any] | None = None,
    flag: Flag = forecast_flag,
    **options: Any,
) -> SeriesTable:
    """`read_table`, with an account of how. `calendar` is that of an earlier table, which this one must follow."""
    reading = SeriesReading.of(options | {"target": target})
    opened = open_source(source, as_list(target), reading, flag)
    names = list(opened.cells)
    if not calendar:
        reading.check_columns(names)
    roles = reading.target, reading.known, reading.inputs, reading.id
    targets, known, inputs, ids = (find_columns(role, names) for role in roles)
    if both := set(targets) & {*known, *ids}:
        raise UserError(f"Column {both.pop()!r} is a target, so it cannot also be passed to --known or --id.")
    inputs = [name for name in inputs if name not in targets + known]
    used = targets + inputs + known
    found = _times(
        opened, as_list(reading.time), targets, ids, counted=bool(calendar and calendar["kind"] == "numbers")
    )
    if found and len(found.columns) <= 2:  # of more, numbers such as the hour stay, since they make useful inputs
        names = [name for name in names if name not in found.columns or name in used]

    earlier = source.attrs.get("real", []) if isinstance(source, pd.DataFrame) else []
    stand_ins = StandIns(as_list(reading.missing), as_list(reading.real) + earlier, flag)
    columns = _typed_columns(opened, names, ids, used, targets, stand_ins)
    id = "/".join(ids) or None
    series = pd.Categorical(columns[id]).codes if id else np.zeros(len(opened.lines), np.int8)
    times = found.values if found else pd.Index(pd.Series(series).groupby(series).cumcount())
    times = times.rename(found.columns[0] if found and found.columns[0] not in columns else "time" if found else "row")

    rows = ordered_rows(opened, times, series, {name: columns[name] for name in used or names})
    if rows is not None:
        times, series, *taken = threads.each(lambda values: values[rows], [times, series, *columns.values()], len(rows))
        columns = dict(zip(columns, taken, strict=True))
    for name, values in columns.items():
        if isinstance(values, np.ndarray):
            columns[name] = stand_ins.clear(name, values, asked=name in used)
    for name in targets:
        if np.isnan(columns[name]).all():
            raise UserError(f"Column {name!r} holds no values. Name another one.")
    # A file's columns are ours to keep, but pandas warns of a frame with over 100 that were not copied into one block.
    frame = pd.DataFrame(columns, index=times, copy=opened.unit == "row" or len(columns) > 100)
    if stand_ins.real and not calendar:
        frame.attrs["real"] = stand_ins.real  # so that the frame is not questioned a second time

    pattern = Calendar(**calendar) if calendar else infer_calendar(times, series)
    if calendar:
        pattern.check(times, series)
    settled = {"target": targets, "inputs": inputs, "known": known, "time": as_list(reading.time), "id": ids}
    settled |= stand_ins.options(used or names)
    options = asdict(reading) | settled | {"dates": found and found.order, "calendar": calendar or pattern.to_dict()}
    del options["future"]
    return SeriesTable(frame, targets, inputs, known, id, pattern, options, [*opened.notes, *stand_ins.found.values()])


def _times(source: Source, given: list[str], targets: list[str], ids: list[str], counted: bool) -> Times | None:
    """`counted` says that an earlier table's times were plain numbers."""
    found = find_times(source, given, taken=targets + ids)
    if not found:
        source.notes.append("Time: no column; rows are numbered in the table's order")
        return None
    if both := set(ids) & set(found.columns):
        raise UserError(f"Column {both.pop()!r} is the time, so it cannot also be passed to --id.")
    if counted and found.values.dtype.kind == "M":
        counts = typed_column(source, found.columns[0], (), asked=False)  # steps 1990 to 2020 only look like years
        found.values = pd.Index(counts.astype("int64")) if isinstance(counts, np.ndarray) else found.values
    source.notes.append(f"Time: {' + '.join(found.columns)}" + (f" ({found.order})" if found.order else ""))
    return found


def _typed_columns(
    source: Source, names: list[str], ids: list[str], used: list[str], targets: list[str], stand_ins: StandIns
) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for name in names:
        if name in ids:
            columns[name] = label_column(source, name)
        else:
            missing = stand_ins.missing_in(name)
            columns[name] = typed_column(source, name, missing, asked=name in used, numeric=name in targets)
    if len(ids) > 1:
        first, *others = (pd.Series(columns[name]).astype("str") for name in ids)
        columns["/".join(ids)] = pd.Categorical(first.str.cat(others, sep="/"))
    return columns
