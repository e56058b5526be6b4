"""Tells a target's usual values from freaks and new levels, so that a few rows do not decide the linear path."""

from dataclasses import dataclass

import numpy as np
import torch

from lstmlab.forecasting.panel import Panel
from lstmlab.networks.linear_path import level_beyond
from lstmlab.networks.upsets import Settled, settle


@dataclass
class Usual:
    panel: Panel  # scaled
    target: int
    window: int
    horizon: int
    seasons: list[int]

    def bounds(self, rows: np.ndarray) -> np.ndarray:
        """The least and the greatest value in these rows, but for freaks."""
        values = self.panel.past[rows, self.target]
        values = values[values == cut_back(values, np.arange(len(values)))]
        return np.array([values.min(), values.max()]) if len(values) else np.zeros(2, np.float32)

    def final_bounds(self, rows: np.ndarray) -> np.ndarray:
        """The same, but also without a level that is too new for the filters to have learnt it."""
        older = rows[rows < self.panel.ends[self.panel.series[rows]] - self.window]
        if len(older) < len(rows) / 2:
            return self.bounds(rows)
        newest, settled = self.newest(self.bounds(older))
        return self.bounds(np.setdiff1d(rows, newest[settled.moved[..., 0].numpy()]))

    def newest(self, bounds: np.ndarray) -> tuple[np.ndarray, Settled]:
        """The rows of each series' last window, and what a forecaster makes of them."""
        rows = self.panel.rows_before(self.panel.ends, self.window, max(self.seasons, default=1))
        return rows, self._settle(rows, bounds)

    def adjustments(self, rows: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a forecaster adds to these windows before it filters them, and to the result afterwards."""
        values, _, _, shift = self._settle(rows, bounds)
        beyond = level_beyond(values, torch.from_numpy(bounds[None]), self.horizon)
        return (values - beyond)[..., 0].numpy() - self.panel.past[rows, self.target], (beyond + shift)[..., 0].numpy()

    def _settle(self, rows: np.ndarray, bounds: np.ndarray) -> Settled:
        values, known = self.panel.past[rows, self.target, None], self.panel.known[rows]
        return settle(torch.from_numpy(values), torch.from_numpy(known), torch.from_numpy(bounds[None]), self.seasons)


def cut_back(values: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Least squares follows one freak value anywhere, so values are kept within reach of all the usual ones."""
    ordered, rare = np.sort(values[seen]), 1 + len(seen) // 500
    if len(seen) < 20 or (low := ordered[rare]) == (high := ordered[-1 - rare]):
        return values
    return values.clip(low - (high - low), high + (high - low))


def calm_weights(moves: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """1 for most windows, and little for the few after which a series left its last season by far more than usual.

    Nothing in a window foretells a sudden new level, but least squares would take any pattern there for the cause.
    """
    size = np.abs(moves).max(axis=1) * weights
    limit = 1.5 * np.quantile(size, 0.9)
    return (limit / np.maximum(size, limit)) ** 4 if limit else np.ones(len(size))
