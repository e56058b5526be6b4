"""Puts rows in order of series and time, one row for each."""

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables.columns import Column
from lstmlab.tables.source import Source


def ordered_rows(source: Source, times: pd.Index, series: np.ndarray, used: dict[str, Column]) -> np.ndarray | None:
    """The positions of the rows to keep, in order, or None if all are in order already.

    A row is a duplicate if it repeats another's series, time and `used` columns.
    """
    ticks = times.asi8 if isinstance(times, pd.DatetimeIndex) else times.to_numpy()
    same = series[1:] == series[:-1]
    if (series[1:] >= series[:-1]).all() and not (same & (ticks[1:] <= ticks[:-1])).any():
        return None
    steps = np.diff(ticks)[same]
    if (steps < 0).any():
        backwards = (steps < 0).sum() > 9 * (steps > 0).sum()
        source.notes.append(f"Order: {'newest first' if backwards else 'unsorted'} in the table, now oldest first")
    order = np.lexsort((ticks, series))
    repeats = np.flatnonzero((np.diff(series[order]) == 0) & (np.diff(ticks[order]) == 0)) + 1
    earlier, later = order[repeats - 1], order[repeats]
    differ = np.zeros(len(repeats), bool)
    for values in used.values():
        codes = pd.factorize(values[np.concatenate([earlier, later])])[0]
        differ |= codes[: len(repeats)] != codes[len(repeats) :]
    if differ.any():
        if not _clocks_went_back(times[later[differ]], times):
            raise _conflict(source, times, series, earlier[differ], later[differ])
        source.notes.append(f"Rows dropped from hours that repeat as daylight saving ends: {differ.sum():,}")
    if not differ.all():
        source.notes.append(f"Duplicate rows dropped: {(~differ).sum():,}")
    return np.delete(order, repeats)


def _clocks_went_back(repeated: pd.Index, times: pd.Index) -> bool:
    """Local times without offsets go through one small hour twice, on one Sunday in the autumn."""
    if not isinstance(repeated, pd.DatetimeIndex) or repeated.tz is not None:
        return False
    month, day = repeated.month, repeated.day
    autumn = ((month == 10) & (day >= 25)) | (month.isin([4, 11]) & (day <= 7))
    small_hours = autumn & (repeated.day_of_week == 6) & repeated.hour.isin([1, 2, 3])
    return small_hours.all() and times.isin(repeated + pd.Timedelta(hours=1)).any()


def _conflict(source: Source, times: pd.Index, series: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> UserError:
    fix = "Remove or add up such rows, or name the column that tells them apart with --id or --time."
    keys = pd.DataFrame({"series": series, "time": times})
    for name, cells in list(source.cells.items())[:50]:
        keys["id"] = pd.factorize(cells.astype("str"))[0]
        if keys["id"].max() < len(keys) / 3 and keys.duplicated().sum() <= len(later) // 100:
            fix = f"The table seems to hold several series: {'add' if series.any() else 'pass --id'} {name!r}"
            fix += " to --id." if series.any() else "."
            break
    return UserError(
        f"The time {times[later[0]]} has different values on {source.place(earlier[0])} and {source.place(later[0])} "
        f"(rows that clash: {len(later):,}). {fix}"
    )
