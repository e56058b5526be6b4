"""Every series' rows in flat arrays, and the windows cut from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from lstmlab.forecasting.columns import Columns
from lstmlab.forecasting.grid import Grid
from lstmlab.forecasting.slips import without_slips
from lstmlab.networks.series_scaling import Scaling

CHUNK = 100_000  # rows scaled at a time, which bounds the memory of the intermediate arrays


class Windows(NamedTuple):
    """What is at hand at each origin, the first row to be forecast, and what then happened."""

    past: torch.Tensor  # [B, window, targets + inputs]
    known: torch.Tensor  # [B, window + horizon, known]
    calendar: torch.Tensor  # [B, window + horizon, waves]
    truth: torch.Tensor  # [B, horizon, targets]
    scored: torch.Tensor  # [B, horizon, targets]: false for filled values and for rows past the span's end
    age: torch.Tensor  # [B]: the rows that the series had; a window that is longer begins with made-up ones


@dataclass
class Panel:
    past: np.ndarray  # [N, targets + inputs]
    known: np.ndarray  # [N, known]
    calendar: np.ndarray  # [N, waves]
    observed: np.ndarray  # [N, targets]
    series: np.ndarray  # [N]
    starts: np.ndarray  # [S]
    ends: np.ndarray  # [S]
    clock: np.ndarray  # [N] the rank of each row's time among all times, so that one cut divides every series

    @classmethod
    def of(cls, grid: Grid, columns: Columns, clock: np.ndarray) -> "Panel":
        table, grid = grid.table, without_slips(grid, columns.limits)
        return cls(
            past=columns.values(grid, table.targets + table.inputs),
            known=columns.values(grid, table.known),
            calendar=columns.calendar(grid.times, table.calendar),
            observed=np.stack([grid.observed(name) for name in table.targets], axis=1),
            series=grid.series,
            starts=grid.starts,
            ends=grid.ends,
            clock=clock,
        )

    def scaled(self, scaling: Scaling) -> "Panel":
        past, known = np.empty(self.past.shape, np.float32), np.empty(self.known.shape, np.float32)
        for start in range(0, len(past), CHUNK):
            rows = slice(start, start + CHUNK)
            values, series = torch.from_numpy(self.past[rows, None]), torch.from_numpy(self.series[rows])
            past[rows] = scaling.encode(values, *scaling.stored(series))[:, 0].numpy()
            known[rows] = scaling.encode_known(torch.from_numpy(self.known[rows])).numpy()
        return replace(self, past=past, known=known)

    def age(self, rows: np.ndarray) -> np.ndarray:
        """How many rows of its series come before each."""
        return rows - self.starts[self.series[rows]]

    def origins(self, start: float, stop: float) -> np.ndarray:
        """The rows in a span of the clock that hold a target and have a past."""
        return np.flatnonzero((self.clock >= start) & (self.clock < stop) & self._can_be_origin)

    @cached_property
    def _can_be_origin(self) -> np.ndarray:
        usable = np.logical_or.reduce(self.observed, axis=1)
        usable[self.starts] = False
        return usable

    def rows_before(self, origins: np.ndarray, count: int, season: int = 1) -> np.ndarray:
        """[B, count], oldest first. A series that is too young is continued backwards by its first season."""
        age = self.age(origins)[:, None]
        position = age + np.arange(-count, 0)
        position = np.where(position < 0, position % np.where(age >= season, season, 1), position)
        return position + (origins[:, None] - age)

    def outcome(self, origins: np.ndarray, steps: np.ndarray, stop: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows `steps` after each origin, and which of their targets may be scored."""
        rows = origins[:, None] + steps
        return rows, self.observed[rows] & (self.clock[rows] < stop)[..., None]

    def windows(self, origins: np.ndarray, window: int, horizon: int, season: int, stop: float = np.inf) -> Windows:
        before = self.rows_before(origins, window, season)
        after, scored = self.outcome(origins, np.arange(horizon), stop)
        both = np.hstack([before, after])
        truth = np.where(scored, self.past.take(after, 0)[..., : scored.shape[-1]], 0)
        arrays = self.past.take(before, 0), self.known.take(both, 0), self.calendar.take(both, 0), truth, scored
        return Windows(*map(torch.from_numpy, (*arrays, self.age(origins))))


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, one from each of as many equal stretches, so that no season is favoured."""
    if len(rows) <= count:
        return rows
    bounds = np.linspace(0, len(rows), count + 1).astype(int)
    return rows[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]
