"""Divides the rows by time into those that train, those that validate and those of the backtest."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lstmlab.errors import UserError
from lstmlab.forecasting.grid import Grid

if TYPE_CHECKING:  # `check_length` runs before torch is imported
    from lstmlab.forecasting.panel import Panel

HELD_OUT = 0.15  # the share of the rows for validation, and again for the backtest
LEAST_HISTORY = 12


@dataclass
class Split:
    """Positions on the clock, which counts the distinct times of all series."""

    clock: np.ndarray  # [N]
    validation: int
    backtest: int
    end: int
    times: pd.Index  # [end] the time at each position

    @property
    def edges(self) -> list[float]:
        """Where the linear path is fitted. Each fit is scored up to the next edge; the last one has every row."""
        return [int(0.6 * self.validation), int(0.8 * self.validation), self.validation, self.backtest, np.inf]


def split_rows(grid: Grid, horizon: int) -> Split:
    check_length(grid, horizon)
    past = ~grid.future
    times = grid.times.asi8 if isinstance(grid.times, pd.DatetimeIndex) else grid.times.to_numpy()
    distinct, first = np.unique(times[past], return_index=True)
    clock = np.searchsorted(distinct, times).astype(np.int32)
    end = len(distinct)
    validation, backtest = np.quantile(clock[past], [1 - 2 * HELD_OUT, 1 - HELD_OUT]).astype(int).tolist()
    least = max(horizon, LEAST_HISTORY)
    backtest = min(max(backtest, least + horizon), end - horizon)
    validation = min(max(validation, least), backtest - horizon)
    # A series that starts this late has no rows to take its scale from, so it joins only the final fit.
    early_rows = np.bincount(grid.series[past & (clock < backtest)], minlength=len(grid.ids))
    clock[(early_rows < LEAST_HISTORY)[grid.series]] = end
    return Split(clock, validation, backtest, end, grid.times[np.flatnonzero(past)[first]])


def check_length(grid: Grid, horizon: int) -> None:
    """One horizon each goes to validation and the backtest, and training needs as much again."""
    needed, present = 2 * horizon + max(horizon, LEAST_HISTORY), int((grid.ends - grid.starts).max())
    if present < needed:
        longest = min((present - LEAST_HISTORY) // 2, present // 3)
        fix = f"Add rows, or pass --horizon {longest} or less." if longest > 0 else "Add rows."
        subject = "the longest series" if len(grid.ids) > 1 else "the series"
        raise UserError(
            f"A horizon of {horizon} needs {needed} rows to train, validate and backtest, "
            f"but {subject} has {present}. {fix}"
        )


def check_targets(split: Split, panel: "Panel", targets: list[str]) -> None:
    """Each part must hold some value of every target."""
    cuts = [0, split.validation, split.backtest, split.end]
    for part, (start, stop) in zip(("training", "validation", "backtest"), pairwise(cuts), strict=True):
        counts = panel.observed[panel.origins(start, stop)].sum(axis=0)
        if not counts.all():
            first, last = split.times[[start, stop - 1]].astype(str)
            raise UserError(
                f"{targets[counts.argmin()]!r} has no values in the {part} rows, {first} to {last}. "
                "Look for a mistyped date, or keep only the rows on one side of the gap."
            )
