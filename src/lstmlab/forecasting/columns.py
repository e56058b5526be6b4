"""Which columns a forecaster reads, and how they become numbers."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.errors import UserError
from lstmlab.forecasting.grid import Grid
from lstmlab.forecasting.slips import Limits, choose_limits
from lstmlab.tables import Calendar
from lstmlab.tables.calendar import DAY, SECOND, WEEK, YEAR, month_parts, ticks

MAX_CATEGORIES = 16  # the commonest get a column each
RECENT_ROWS = 100_000  # seasons and the effects of the calendar are estimated from this many of the newest rows
CYCLES = {"day": (DAY, 4), "week": (WEEK, 6), "year": (YEAR, 4)}  # each one's length and most harmonics
TimeUnit = Literal["seconds", "months"]


@dataclass
class Columns:
    """Plain data, kept in the checkpoint."""

    categories: dict[str, list[str]]  # for each text column, the values that get a column of 0 and 1
    harmonics: dict[str, int]  # for each cycle of the calendar, its pairs of sine and cosine
    limits: Limits = field(default_factory=dict)  # by which slips in the inputs are told

    @classmethod
    def choose(cls, grid: Grid, training: np.ndarray) -> "Columns":
        categories = {}
        for name in grid.table.inputs + grid.table.known:
            if grid.frame[name].dtype == "category":
                counts = grid.frame[name].iloc[grid.rows[training]].value_counts().iloc[:MAX_CATEGORIES]
                categories[name] = [str(value) for value in counts.index[counts > 0]]
        harmonics = _harmonics(grid.table.calendar, grid.times[training][-RECENT_ROWS:])
        return cls(categories, harmonics, choose_limits(grid, training))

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
        """The `waves` of each time."""
        if not self.harmonics:
            return np.zeros((len(times), 0), np.float32)
        at, unit = ticks(times, local=True), time_unit(calendar)
        return self.waves(torch.from_numpy(month_parts(at)[0] if unit == "months" else at / SECOND), unit).numpy()

    def waves(self, time: Tensor, unit: TimeUnit) -> Tensor:
        """[..., 2 * harmonics]: where each local time since 1970 lies in its cycles, as sines and cosines."""
        lengths = [12 if unit == "months" else CYCLES[cycle][0] / SECOND for cycle in self.harmonics]
        waves = [
            (2 * math.pi * harmonic * np.eye(len(lengths))[cycle], lead)
            for cycle, count in enumerate(self.harmonics.values())
            for lead in (0, math.pi / 2)
            for harmonic in range(1, count + 1)
        ]
        rates, leads = (torch.tensor(np.array(part, np.float32)) for part in zip(*waves, strict=True))
        turns = time[..., None].double() / torch.tensor(lengths, dtype=torch.float64)
        return torch.nn.functional.linear((turns - turns.floor()).float(), rates, leads).sin_()


def time_unit(calendar: Calendar) -> TimeUnit:
    """Months differ in length, so monthly rows are placed in the year by their number."""
    return "months" if calendar.kind == "month" and len(calendar.slots) == 1 else "seconds"


def _harmonics(calendar: Calendar, times: pd.Index) -> dict[str, int]:
    """The cycles that the rows go through about twice or more, with two rows or more in each."""
    if calendar.kind == "numbers":
        return {}
    step = calendar.step * YEAR / 12 / len(calendar.slots) if calendar.kind == "month" else calendar.step
    span = np.ptp(ticks(times, local=True)) + step
    counts = {name: min(most, round(length / step) // 2) for name, (length, most) in CYCLES.items()}
    return {name: count for name, count in counts.items() if count and span >= 1.9 * CYCLES[name][0]}
