"""Reads only the end of a long DataFrame, where that gives the same forecast as reading all of it."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables import SeriesTable, read_series
from lstmlab.tables.calendar import series_codes

SPARE_ROWS = 5000  # over all series, before their windows: to fill blanks from, and to tell stand-ins by
LEAST_SPARE = 50  # for each series


def read_newest(source: Any, options: dict[str, Any], window: int, horizon: int) -> SeriesTable:
    """As `read_series(source, **options)`, but the table may lack rows that no forecast from its end depends on."""
    if isinstance(source, pd.DataFrame) and len(source) > SPARE_ROWS and (runs := _runs(source, options["id"])):
        times, starts, stops = runs
        keep = window + horizon + max(SPARE_ROWS // len(starts), LEAST_SPARE)
        if np.minimum(stops - starts, keep).sum() < len(source) / 2:
            rows = np.concatenate(list(map(np.arange, np.maximum(starts, stops - keep), stops)))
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
