"""A table's series laid end to end in flat arrays, and the rows that are held out from each."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.tables import SeriesTable
from lstmlab.tables.calendar import SECOND, series_codes, ticks

LEAST_ROWS = 3  # that a series must have before a forecast of it is made or scored
# The largest jobs that are taken, which bound the time and the memory.
MAX_HORIZON, MAX_TARGETS, MAX_COLUMNS, MAX_OUTPUTS, MAX_ROWS = 1000, 32, 64, 5000, 20_000_000
MAX_CATEGORIES = 16  # of a text column; the commonest get a column of 0 and 1 each
_LONGEST_SILENCE = 90  # blank rows at its end, after which a series has ended: the network has little left to read
_LARGEST_VALUE = 1e30  # effects are stored in float32
HELD_OUT = 0.15  # of a series' rows, for the backtest and again for validation
BACKTESTS = 120  # forecasts, unless there are more series: enough to judge a method within a few percent
_PER_DATE = 12  # series share their good and bad times, so any number at one date are worth so many

Categories = dict[str, list[str]]


def check_size(table: SeriesTable, horizon: int) -> None:
    if not 1 <= horizon <= MAX_HORIZON:
        fix = " To look further, use coarser rows with --every." if horizon > MAX_HORIZON else ""
        raise UserError(f"--horizon takes 1 to {MAX_HORIZON} rows, not {horizon}.{fix}")
    if not table.targets:
        raise UserError(f"Name the column to forecast with --target: {', '.join(map(str, table.frame.columns[:30]))}.")
    targets, series = len(table.targets), table.frame[table.id].nunique() if table.id else 1
    limits = [
        (targets, MAX_TARGETS, "targets", "Stack similar series in one column and pass --id."),
        (targets + len(table.inputs + table.known), MAX_COLUMNS, "columns in use", "Pass fewer."),
        (targets * horizon, MAX_OUTPUTS, "values (horizon times targets)", "Forecast fewer targets at a time."),
        (len(table.frame) + series * horizon, MAX_ROWS, "rows, past and future", "Keep the newest rows."),
    ]
    for count, limit, what, fix in limits:
        if count > limit:
            raise UserError(f"This forecast has {count:,} {what}; the limit is {limit:,}. {fix}")


def commonest_categories(table: SeriesTable) -> Categories:
    found = {}
    for name in table.inputs + table.known:
        if table.frame[name].dtype == "category":
            counts = table.frame[name].value_counts().iloc[:MAX_CATEGORIES]
            found[name] = [str(value) for value in counts.index[counts > 0]]
    return found


def column_names(names: list[str], categories: Categories) -> list[str]:
    """With a name such as `kind=a` for each category of a text column."""
    return [each for name in names for each in [f"{name}={label}" for label in categories.get(name, [])] or [name]]


class Panel:
    """Every series of a table on its calendar.

    Attributes:
        past: [rows, targets + inputs], NaN where a value is missing or still to come.
        known: [rows, known inputs], each blank taking the value before it.
        times, seconds: [rows], as the table has them and as local seconds since 1970.
        series: [rows], each row's place in `ids`.
        starts, ends: [series], the first row and the first row to be forecast.
        current: [series], false for one that ended before the others and gets no forecast.
    """

    def __init__(
        self,
        table: SeriesTable,
        horizon: int,
        categories: Categories,
        keep: int | None = None,
        needed: int | None = None,
    ) -> None:
        """`keep` leaves out all but that many of each series' newest rows. Known inputs are `needed` that far ahead."""
        check_size(table, horizon)
        self.table, self.horizon, self._needed = table, horizon, needed or horizon
        frame = table.calendar.regular(table.frame, table.id)
        codes = series_codes(frame, table.id)
        observed = np.flatnonzero(np.any([~np.isnan(frame[name].to_numpy(float)) for name in table.targets], axis=0))
        breaks = np.flatnonzero(np.diff(codes[observed]))
        first, last = observed[np.r_[0, breaks + 1]], observed[np.r_[breaks, -1]]
        final = np.r_[np.flatnonzero(np.diff(codes)), len(frame) - 1]
        final = final[np.searchsorted(final, last)]  # rows after the last target hold the inputs that are known ahead
        self.ids = [str(name) for name in frame[table.id].array[first]] if table.id else [""]
        if (most := int(np.diff(np.r_[-1, breaks, len(observed) - 1]).max())) < LEAST_ROWS:
            raise UserError(f"A forecast needs {LEAST_ROWS} rows with a target, and the longest series has {most}.")
        late, self.current = self._lateness(frame, last, final, min(keep or _LONGEST_SILENCE, _LONGEST_SILENCE))

        beginnings, first = first, first if keep is None else np.maximum(first, last + late + 1 - keep)
        lengths = last + late + 1 - first + horizon
        self.starts = np.cumsum(lengths) - lengths
        self.ends = self.starts + lengths - horizon
        self.series = np.repeat(np.arange(len(first), dtype=np.int32), lengths)
        rows = np.arange(lengths.sum()) + (first - self.starts)[self.series]
        listed = final if table.known else last
        beyond, inside = rows - listed[self.series], np.minimum(rows, listed[self.series])
        self.times = self._times(frame.index, inside, beyond, listed)
        dated = isinstance(self.times, pd.DatetimeIndex)
        self.seconds = ticks(self.times, local=True) // SECOND if dated else np.zeros(len(rows), np.int64)

        self.past = _numbers(frame, table.targets + table.inputs, categories)[inside]
        self.past[rows > last[self.series]] = np.nan
        if np.abs(self.past).max(initial=0, where=~np.isnan(self.past)) > _LARGEST_VALUE:
            raise UserError(f"The table holds values beyond {_LARGEST_VALUE:g}. Rescale them, or pass --missing.")
        known = _numbers(frame, table.known, categories)
        self._require_known(frame, last + late, final)
        self.known = _filled(known, beginnings)[inside]

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts

    @cached_property
    def usual_length(self) -> int:
        """That of the series in which the median row lies, so that a few new items do not decide for the long ones."""
        lengths = np.sort(self.lengths)
        return int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 2)])

    @cached_property
    def reporting(self) -> np.ndarray:
        """[series, targets]: whether a target has had a value lately. One that has not gets no forecast."""
        rows = np.where(np.isnan(self.past[:, : len(self.table.targets)]), -1, np.arange(len(self.past))[:, None])
        earliest = np.maximum(self.starts, self.ends - _LONGEST_SILENCE)
        return np.maximum.reduceat(rows, self.starts) >= earliest[:, None]

    def rows_around(self, origins: np.ndarray, before: int, after: int) -> tuple[np.ndarray, np.ndarray]:
        """[origins, before + after] row numbers, kept within each series, and whether each lies before its start."""
        rows, series = origins[:, None] + np.arange(-before, after), self.series[origins, None]
        return rows.clip(self.starts[series], self.ends[series] + self.horizon - 1), rows < self.starts[series]

    def truth(self, origins: np.ndarray, margin: int = 0) -> np.ndarray:
        """[origins, targets, horizon]: what followed each origin, with each series' last `margin` rows hidden."""
        rows, _ = self.rows_around(origins, 0, self.horizon)
        hidden = rows >= self.ends[self.series[origins], None] - margin
        return np.where(hidden[..., None], np.nan, self.past[rows, : len(self.table.targets)]).transpose(0, 2, 1)

    def rows_left(self, margin: int) -> np.ndarray:
        """[rows]: how many rows from each one on lie before the last `margin` of its series."""
        return (self.ends - margin)[self.series] - np.arange(len(self.series))

    def _lateness(
        self, frame: pd.DataFrame, last: np.ndarray, final: np.ndarray, most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """By how many rows each series' targets are behind the newest, and whether it is still forecast.

        A series has ended if its rows stop more than a horizon early, or its values `most` rows. Otherwise the rows
        in between count as missing. One that brings its own future rows of known inputs is forecast for those.
        """
        if not isinstance(frame.index, pd.DatetimeIndex):
            return np.zeros(len(last), int), np.ones(len(last), bool)
        now, horizon = frame.index[last].max(), self._needed
        passed = np.r_[0, np.cumsum(frame.index <= now)]
        blank, absent = passed[final + 1] - passed[last + 1], np.zeros(len(last), int)
        if len(behind := np.flatnonzero(frame.index[last + blank] < now)):
            coming = self.table.calendar.after(frame.index[(last + blank)[behind]], horizon + 1)
            absent[behind] = np.reshape(coming <= now, (len(behind), -1)).sum(1)
        late = blank + absent
        current = (absent <= horizon) & (late < most)
        if self.table.known:
            apart = (late > 0) & (final - last - blank < horizon)  # it has no inputs for the others' future
            current[apart], late[apart] = (final - last >= horizon)[apart], 0
        return late * current, current

    def _times(self, index: pd.Index, inside: np.ndarray, beyond: np.ndarray, listed: np.ndarray) -> pd.Index:
        if (most := int(beyond.max())) <= 0:
            return index[inside]
        coming = self.table.calendar.after(index[listed], most)
        return index.append(coming)[np.where(beyond > 0, len(index) + self.series * most + beyond - 1, inside)]

    def _require_known(self, frame: pd.DataFrame, last: np.ndarray, final: np.ndarray) -> None:
        rows = last[:, None] + np.arange(1, self._needed + 1)
        for name in self.table.known:
            given = (rows <= final[:, None]) & frame[name].notna().to_numpy()[np.minimum(rows, len(frame) - 1)]
            counts = np.where(self.current, given.sum(1), self._needed)
            if counts.min() < self._needed:
                where = f" of series {self.ids[counts.argmin()]!r}" if self.table.id else ""
                raise UserError(
                    f"{name!r} is to be known ahead, but has a value in {counts.min()} of the {self._needed} rows "
                    f"after the last target{where}. Give its coming values with --future FILE or in rows with an "
                    "empty target, or pass it to --inputs."
                )


class Split(NamedTuple):
    """How many of each series' last rows are held out for the backtest, and before those for validation."""

    validation: int
    backtest: int

    @classmethod
    def of(cls, panel: Panel) -> Split:
        """A backtest spans a horizon or more, and leaves at least as many rows before it."""
        rows, horizon = panel.usual_length, panel.horizon
        share = max(horizon, int(HELD_OUT * rows))
        backtest = min(share, horizon * -(-BACKTESTS // len(panel.ids)))
        backtest *= rows >= backtest + max(backtest, LEAST_ROWS)
        return cls(min(share, 3 * backtest or share, (rows - backtest) // 3), backtest)

    def backtest_origins(self, panel: Panel) -> np.ndarray:
        """Evenly spaced, and at least one in every series that has rows enough."""
        if not self.backtest:
            return np.zeros(0, int)
        nearest = panel.horizon if self.backtest >= 2 * panel.horizon else 1
        back = np.linspace(self.backtest, nearest, -(-BACKTESTS // len(panel.ids))).round().astype(int)
        origins = np.maximum(panel.ends[:, None] - back, panel.starts[:, None] + LEAST_ROWS)
        return np.unique(origins[origins < panel.ends[:, None]])

    def validation_origins(self, panel: Panel, most: int) -> np.ndarray:
        left, rows = panel.rows_left(self.backtest), np.arange(len(panel.series))
        nearest = min(panel.horizon, -(-self.validation // 2))
        usable = (
            (left >= max(nearest, 1)) & (left <= self.validation) & (rows - panel.starts[panel.series] >= LEAST_ROWS)
        )
        origins = np.flatnonzero(usable & np.isfinite(panel.past[:, : len(panel.table.targets)]).any(1))
        # One at random from each stretch, since even steps could fall on the same hour of every day.
        return origins[stratified(len(origins), most)]

    def independent(self, panel: Panel, origins: np.ndarray) -> int:
        """About how many independent forecasts these origins give: those that do not overlap, a few from each date."""
        series = panel.series[origins]
        blocks = (panel.ends[series] - origins - 1) // panel.horizon
        return min(len(set(zip(series.tolist(), blocks.tolist(), strict=True))), _PER_DATE * len(set(blocks.tolist())))


def stratified(count: int, most: int) -> np.ndarray:
    """Up to `most` places out of `count`, one from each equal stretch, and the same ones every time."""
    if count <= most:
        return np.arange(count)
    return np.unique(((np.arange(most) + np.random.default_rng(0).random(most)) * count / most).astype(int))


def _numbers(frame: pd.DataFrame, names: list[str], categories: Categories) -> np.ndarray:
    columns = []
    for name in names:
        column = frame[name]
        if name in categories:
            # Newer rows may happen to hold only the labels that look like numbers.
            codes, found = pd.factorize(column)
            labels = [str(label) if column.dtype == "category" else f"{label:.15g}" for label in found]
            places = {label: code for code, label in enumerate(labels)}
            columns += [np.where(codes < 0, np.nan, codes == places.get(label, -2)) for label in categories[name]]
        elif column.dtype == "category":
            raise UserError(f"Column {name!r} held numbers when the model was trained, but here it holds text.")
        else:
            columns.append(column.to_numpy(float))
    return np.stack(columns, axis=1) if columns else np.zeros((len(frame), 0))


def _filled(values: np.ndarray, beginnings: np.ndarray) -> np.ndarray:
    """Each blank takes the last value before it in its series, and never a later one."""
    if not np.isnan(values).any():
        return values
    latest = np.where(np.isnan(values), 0, np.arange(len(values))[:, None])
    latest[beginnings] = beginnings[:, None]
    return np.take_along_axis(values, np.maximum.accumulate(latest), 0)
