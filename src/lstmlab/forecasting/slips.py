"""Slips in the inputs, such as a lost decimal point. A linear filter would carry one straight into the forecast."""

from dataclasses import replace

import numpy as np

from lstmlab.forecasting.grid import Grid

Limits = dict[str, list[float]]  # the least and greatest of an input's plausible values, or of a target's usual changes
_LEAST_ROWS = 20


def choose_limits(grid: Grid, training: np.ndarray) -> Limits:
    table, rows, limits = grid.table, grid.rows[training], {}
    for name in table.inputs + table.known:
        if grid.frame[name].dtype != "category":
            low, lower, upper, high = _spread(grid.frame[name].to_numpy(float)[rows])
            if upper > lower:
                # Four times the range for a normal variable, and far more for a spiky one such as rainfall.
                reach = (high - low) ** 2 / (upper - lower)
                limits[name] = [low - reach, high + reach]
    for name in table.targets if table.known else []:
        changes = np.diff(grid.frame[name].to_numpy(float)[rows])[np.diff(grid.series[training]) == 0]
        low, *_, high = _spread(changes)
        limits[name] = [low, high]
    return limits


def find_slips(grid: Grid, limits: Limits) -> dict[str, np.ndarray]:
    """For each input that has slips, their rows in the frame. No row is judged by a later one.

    Only the first of several rows beyond the limits counts: the rest are a new level. A value known ahead stands
    unless the targets in its row show that nothing happened.
    """
    table, slips = grid.table, {}
    for name in (name for name in table.inputs + table.known if name in limits):
        if grid.frame[name].dtype == "category":  # `Columns.values` says why that cannot be
            continue
        values = grid.frame[name].to_numpy(float)
        present = np.flatnonzero(~np.isnan(values))
        plausible = _within(values[present], limits[name])
        rows = present[1:][plausible[:-1] & ~plausible[1:]]
        for target in table.targets if name in table.known else []:
            course = grid.frame[target].to_numpy(float)
            rows = rows[_within(course[rows] - course[rows - 1], limits[target])]
        if len(rows):
            slips[name] = rows
    return slips


def without_slips(grid: Grid, limits: Limits) -> Grid:
    frame = grid.frame
    for name, rows in find_slips(grid, limits).items():
        frame = frame.copy(deep=False)
        frame[name] = frame[name].mask(np.isin(np.arange(len(frame)), rows))
    return replace(grid, frame=frame)


def _spread(values: np.ndarray) -> list[float]:
    """The range less its rarest values, with the quartiles between its ends. Too few values have none."""
    values = values[~np.isnan(values)]
    if len(values) < _LEAST_ROWS:
        return [0.0] * 4
    rare = 1 / len(values) + 1 / 500
    return np.quantile(values, [rare, 0.25, 0.75, 1 - rare], method="nearest").tolist()


def _within(values: np.ndarray, limits: list[float]) -> np.ndarray:
    return (values >= limits[0]) & (values <= limits[1])
