"""Finds the periods at which the series repeat, and a window that holds them."""

import numpy as np
from scipy import fft

from lstmlab.errors import UserError
from lstmlab.forecasting.columns import RECENT_ROWS
from lstmlab.forecasting.limits import MAX_SEASON
from lstmlab.forecasting.panel import Panel, spread


def choose_seasons(
    panel: Panel, rows: np.ndarray, suggested: list[int], given: list[int] | None, window: int | None
) -> list[int]:
    """Those that were given, or else those that the targets show in these rows."""
    longest = min(window or MAX_SEASON + 1, int(panel.age(rows).max()) + 1) - 1
    if given is not None:
        if not all(1 <= season <= longest for season in given):
            raise UserError(f"--season takes lengths from 1 (none) to {longest}, given these rows and this window.")
        return sorted(set(given) - {1})
    rows, series = rows[-RECENT_ROWS:], []
    for target in range(panel.observed.shape[1]):
        values = np.split(panel.past[rows, target], np.flatnonzero(np.diff(panel.series[rows])) + 1)
        series += [values[index] for index in spread(np.arange(len(values)), 200)]
    series = [present for values in series if len(present := values[~np.isnan(values)]) > 3]
    return [season for season in find_seasons(series, suggested) if season <= longest]


def choose_window(seasons: list[int], horizon: int, length: int) -> int:
    """Several seasons and horizons, as far as a series of this length leaves enough windows to train on."""
    short, long = min(seasons, default=1), max(seasons, default=1)
    wanted = min(max(6 * short, 3 * long, 4 * horizon, 48), 0.45 * length, 1100)
    return max(int(wanted), long + short if long < 0.3 * length else long + 1, 2)


def find_seasons(series: list[np.ndarray], suggested: list[int]) -> list[int]:
    """Up to two periods, shortest first: the calendar's that have begun to repeat, unless the values have their own."""
    if not series:
        return []
    length = int(np.median([len(values) for values in series]))
    longest = min(int(length / 1.4), MAX_SEASON)
    change = _variogram([values for values in series if len(values) >= length], longest + 1)
    depth, seasons = _depth(change), [season for season in suggested if season <= longest]
    searched = length // 4 + 2  # a period that no calendar suggests must show four times
    own = _deepest(depth[:searched], below=depth[seasons].min(initial=1) - 0.35)
    if own is None:
        return seasons
    # What was found may be the day or the week.
    if depth[own] > 0.01 and (multiple := _deepest(_depth(change[: length // 2 + 1 : own]), below=0.85)):
        return [own, own * multiple]
    part = _deepest(depth[: own // 2 + 2], below=0.5)
    return [part, own] if part and own % part == 0 else [own]


def _variogram(series: list[np.ndarray], lags: int) -> np.ndarray:
    """The variance of the change over each lag, with every series weighing the same. A steady trend adds nothing."""
    total, lag = np.zeros(lags), np.arange(lags)
    for values in series:
        n, time = len(values), np.arange(len(values))
        rest = values - np.polyval(np.polyfit(time, values, 1), time)
        if rest.std() > 1e-5 * values.std() > 0:
            products = fft.irfft(np.abs(fft.rfft(rest, 2 * n)) ** 2)[:lags]
            squares = np.r_[0, np.cumsum(rest**2)]
            change = np.maximum(squares[n - lag] + squares[n] - squares[lag] - 2 * products, 0) / (n - lag)
            total += change / change.mean()
    return total


def _depth(change: np.ndarray) -> np.ndarray:
    """The change over each lag, as a share of the largest over a shorter one: near 0 at an exact period."""
    return (change + 1e-12) / (np.maximum.accumulate(change) + 1e-12)


def _deepest(depth: np.ndarray, below: float) -> int | None:
    """The first dip that is nearly the deepest, since a period's multiples dip too."""
    lags = np.arange(2, len(depth) - 1)
    dips = lags[(depth[lags] < below) & (depth[lags] <= depth[lags - 1]) & (depth[lags] <= depth[lags + 1])]
    if not len(dips):
        return None
    first = dips[depth[dips] <= depth[dips].min() + 0.1][0]
    near = dips[(dips >= first) & (dips < 1.4 * first)]  # noise makes many small dips inside a wide one
    return int(near[depth[near].argmin()])
