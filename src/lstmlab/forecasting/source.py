"""Where a forecast's table comes from."""

import json
from contextlib import suppress
from dataclasses import asdict, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables import SeriesReading, SeriesTable, read_series
from lstmlab.tables.calendar import series_codes

SPARE_ROWS = 5000  # over all series, before their windows: to fill blanks from, and to tell missing-value codes by
LEAST_SPARE = 50  # for each series


def read_once(file: Path, reading: SeriesReading) -> SeriesTable:
    """The command reads the file before it imports torch, to report mistakes at once; training then reuses that."""
    if not file.is_file():
        return read_series(file, **asdict(reading))  # for its message
    status = file.stat()
    return _read(file.resolve(), json.dumps(asdict(reading)), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=1)
def _read(file: Path, reading: str, *version: int) -> SeriesTable:
    return read_series(file, **json.loads(reading))


def save_frame(source: pd.DataFrame | str | Path, reading: SeriesReading, file: Path) -> SeriesReading:
    """Write the columns in use as Parquet, with any coming values, and return how to read them again."""
    table = read_series(source, **{field.name: getattr(reading, field.name) for field in fields(reading)})
    file.parent.mkdir(parents=True, exist_ok=True)
    table.frame[list(dict.fromkeys(table.targets + table.inputs + table.known + table.options["id"]))].to_parquet(file)
    settled = {name: table.options[name] or None for name in ("missing", "real", "dates")}
    return replace(reading, future=None, **settled)


def example_table(reading: SeriesReading | None) -> SeriesTable:
    """Three years of a made-up shop: growth, a weekly and a yearly season, and promotions that are planned ahead."""
    random, days = np.random.default_rng(0), pd.date_range("2022-01-03", periods=3 * 365 + 28, name="date")
    week = np.array([0.85, 0.8, 0.9, 1.0, 1.25, 1.5, 0.7])[days.day_of_week]
    year = 1 + 0.2 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365)
    promotion = random.random(len(days)) < 0.1
    lift = 1 + promotion * np.where(days.day_of_week >= 4, 0.8, 0.15)
    sales = 200 * 1.0004 ** np.arange(len(days)) * week * year * lift * random.lognormal(0, 0.04, len(days))
    sales[-28:] = np.nan
    frame = pd.DataFrame({"sales": sales.round(), "promotion": promotion.astype(float)}, index=days)
    return read_series(frame, **asdict(reading or SeriesReading(target="sales", known="promotion")))


def read_newest(source: Any, options: dict[str, Any], window: int, horizon: int) -> SeriesTable:
    """As `read_series(source, **options)`, but the table may lack rows that no forecast from its end depends on."""
    if isinstance(source, pd.DataFrame) and len(source) > SPARE_ROWS and (runs := _runs(source, options["id"])):
        times, starts, stops = runs
        keep = window + horizon + max(SPARE_ROWS // len(starts), LEAST_SPARE)
        if np.minimum(stops - starts, keep).sum() < len(source) / 2:
            rows = np.concatenate(list(map(np.arange, np.maximum(starts, stops - keep), stops, strict=True)))
            with suppress(UserError):  # the whole frame may have no such fault, and its message counts rows right
                table = read_series(source.take(rows), **options)
                same_rows = table.frame.index.sort_values().equals(times[rows].sort_values())
                if same_rows and _suffices(table, len(starts), keep, window):
                    return table
    return read_series(source, **options)


def _runs(frame: pd.DataFrame, ids: list[str]) -> tuple[pd.Index, np.ndarray, np.ndarray] | None:
    """The times, and the bounds of each stretch of one series in time order. None if they need more than a glance."""
    columns = [frame.index, *(column for _, column in frame.items())]
    times = next((pd.Index(column, copy=False) for column in columns if column.dtype.kind == "M"), frame.index)
    if times.dtype.kind not in "Mif" or not frame.columns.is_unique or not set(ids) <= set(frame.columns):
        return None
    ticks = times.asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy()
    breaks = ticks[1:] < ticks[:-1]
    for labels in (frame[name].array for name in ids):
        breaks |= pd.Series(labels[1:] != labels[:-1], copy=False).to_numpy(bool, na_value=True)
    bounds = np.r_[0, np.flatnonzero(breaks) + 1, len(frame)]
    return times, bounds[:-1], bounds[1:]


def _suffices(table: SeriesTable, runs: int, keep: int, window: int) -> bool:
    """Whether each run was a whole series, and each that was cut has a row without blanks before its window."""
    frame, series = table.frame, series_codes(table.frame, table.id)
    starts = np.r_[0, np.flatnonzero(np.diff(series)) + 1]
    present = np.array([pd.notna(frame[name].array) for name in table.targets + table.inputs + table.known])
    rows = np.arange(len(frame))
    first_full = np.minimum.reduceat(np.where(present.all(axis=0), rows, len(frame)), starts)
    last_target = np.maximum.reduceat(np.where(present[: len(table.targets)].any(axis=0), rows, -1), starts)
    whole = np.diff(starts, append=len(frame)) < keep
    return len(starts) == runs and bool((whole | (first_full + window <= last_target)).all())
