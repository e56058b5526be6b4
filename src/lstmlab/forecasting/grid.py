"""A table's series laid end to end on their calendar, each followed by the rows to be forecast."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables import SeriesTable
from lstmlab.tables.calendar import series_codes


@dataclass
class Grid:
    table: SeriesTable
    frame: pd.DataFrame  # the table's rows, and blank ones for absent times
    ids: list[str]
    rows: np.ndarray  # [N] where each of the grid's rows is in the frame
    series: np.ndarray  # [N]
    starts: np.ndarray  # [S] each series' first row
    ends: np.ndarray  # [S] the row after its last target: the first to be forecast
    beginnings: np.ndarray  # [S] where in the frame each series' targets begin
    times: pd.Index  # [N]
    future: np.ndarray  # [N] whether the row is still to come

    def observed(self, name: str) -> np.ndarray:
        return ~np.isnan(self._numbers(name)[self.rows]) & ~self.future

    def filled(self, name: str) -> np.ndarray:
        """A column with each blank taking the last value before it in its series, and never a later one."""
        values = self._numbers(name)
        if not np.isnan(kept := values[self.rows]).any():
            return kept
        latest = np.where(np.isnan(values), 0, np.arange(len(values)))
        latest[self.beginnings] = self.beginnings
        return values[np.maximum.accumulate(latest)[self.rows]]

    def _numbers(self, name: str) -> np.ndarray:
        """Text comes as its categories' codes. Blanks are NaN."""
        column = self.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return np.where(column.array.codes < 0, np.nan, column.array.codes)
        return column.to_numpy(float)


def lay_out(table: SeriesTable, horizon: int, keep: int | None = None) -> Grid:
    """`keep` leaves out all but that many of each series' newest rows."""
    frame = table.calendar.regular(table.frame, table.id)
    codes = series_codes(frame, table.id)
    # Rows after a series' last target only hold inputs that are known ahead.
    has_target = np.flatnonzero(np.any([~np.isnan(frame[name].to_numpy()) for name in table.targets], axis=0))
    breaks = np.flatnonzero(np.diff(codes[has_target]))
    first, last = has_target[np.r_[0, breaks + 1]], has_target[np.r_[breaks, -1]]
    ids = [str(name) for name in frame[table.id].array[first]] if table.id else [""]
    final = np.r_[np.flatnonzero(np.diff(codes)), len(frame) - 1]
    final = final[np.searchsorted(final, last)]

    beginnings = first
    first = first if keep is None else np.maximum(first, last + 1 - keep)
    lengths = last + 1 - first + horizon
    starts = np.cumsum(lengths) - lengths
    series = np.repeat(np.arange(len(first), dtype=np.int32), lengths)
    rows = np.arange(lengths.sum()) + (first - starts)[series]
    future = rows > last[series]
    if table.known:
        _require_known(table, frame, ids, rows[future].reshape(-1, horizon), final)
        times = frame.index[rows]
    else:
        rows = np.minimum(rows, last[series])
        coming = table.calendar.after(frame.index[last], horizon)
        order = np.where(future, len(rows) - 1 + np.cumsum(future), np.arange(len(rows)))
        times = frame.index[rows].append(coming)[order]
    return Grid(table, frame, ids, rows, series, starts, starts + lengths - horizon, beginnings, times, future)


def _require_known(
    table: SeriesTable, frame: pd.DataFrame, ids: list[str], rows: np.ndarray, final: np.ndarray
) -> None:
    for name in table.known:
        given = (rows <= final[:, None]) & frame[name].notna().to_numpy()[np.minimum(rows, len(frame) - 1)]
        if not given.all():
            worst, horizon = given.sum(1).argmin(), rows.shape[1]
            where = f" of series {ids[worst]!r}" if table.id else ""
            raise UserError(
                f"{name!r} is to be known ahead, but has a value in {given[worst].sum()} of the {horizon} rows after "
                f"the last target{where}. Add {horizon} future rows with {name!r} filled in and the target left "
                "empty, or pass it to --inputs."
            )
