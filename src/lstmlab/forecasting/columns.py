"""Which columns a forecaster reads, and how they become numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.forecasting.grid import Grid
from lstmlab.tables import Calendar
from lstmlab.tables.calendar import DAY, WEEK, YEAR, month_parts, ticks

MAX_CATEGORIES = 16  # the commonest get a column each
RECENT_ROWS = 100_000  # seasons and the effects of the calendar are estimated from this many of the newest rows
CYCLES = {"day": (DAY, 4), "week": (WEEK, 6), "year": (YEAR, 4)}  # each one's length and most harmonics


@dataclass
class Columns:
    """Plain data, kept in the checkpoint."""

    categories: dict[str, list[str]]  # for each text column, the values that get a column of 0 and 1
    harmonics: dict[str, int]  # for each cycle of the calendar, its pairs of sine and cosine

    @classmethod
    def choose(cls, grid: Grid, training: np.ndarray) -> "Columns":
        categories = {}
        for name in grid.table.inputs + grid.table.known:
            if grid.frame[name].dtype == "category":
                counts = grid.frame[name].iloc[grid.rows[training]].value_counts().iloc[:MAX_CATEGORIES]
                categories[name] = [str(value) for value in counts.index[counts > 0]]
        return cls(categories, _harmonics(grid.table.calendar, grid.times[training][-RECENT_ROWS:]))

    def values(self, grid: Grid, names: list[str]) -> np.ndarray:
        """[rows, columns] in the user's units, filled from the past."""
        columns = []
        for name in names:
            filled, dtype = grid.filled(name), grid.frame[name].dtype
            is_text = isinstance(dtype, pd.CategoricalDtype)
            if name in self.categories:
                if is_text:
                    labels = [str(label) for label in dtype.categories]
                else:  # newer rows may happen to hold only the labels that look like numbers
                    filled, numbers = pd.factorize(filled)
                    labels = [f"{number:.15g}" for number in numbers]
                codes = {label: code for code, label in enumerate(labels)}
                columns += [filled == codes.get(label, np.nan) for label in self.categories[name]]
            elif is_text:
                raise UserError(f"Column {name!r} held numbers when the model was trained, but here it holds text.")
            else:
                columns.append(filled)
        return np.stack(columns, axis=1, dtype=float) if columns else np.zeros((len(grid.rows), 0))

    def calendar(self, times: pd.Index, calendar: Calendar) -> np.ndarray:
        """[rows, 2 * harmonics]: where each time lies in its day, week and year."""
        waves = np.empty((len(times), 2 * sum(self.harmonics.values())), np.float32)
        column = 0
        for cycle, count in self.harmonics.items():
            at = ticks(times, local=True)
            by_month = calendar.kind == "month" and len(calendar.slots) == 1
            phase = month_parts(at)[0] / 12 if by_month else at / CYCLES[cycle][0]
            angle = (2 * np.pi * (phase % 1)).astype(np.float32)[:, None] * np.arange(1, count + 1, dtype=np.float32)
            waves[:, column : column + 2 * count] = np.hstack([np.sin(angle), np.cos(angle)])
            column += 2 * count
        return waves


def _harmonics(calendar: Calendar, times: pd.Index) -> dict[str, int]:
    """The cycles that the rows go through about twice or more, with two rows or more in each."""
    if calendar.kind == "numbers":
        return {}
    step = calendar.step * YEAR / 12 / len(calendar.slots) if calendar.kind == "month" else calendar.step
    span = np.ptp(ticks(times, local=True)) + step
    counts = {name: min(most, round(length / step) // 2) for name, (length, most) in CYCLES.items()}
    return {name: count for name, count in counts.items() if count and span >= 1.9 * CYCLES[name][0]}
