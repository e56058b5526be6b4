"""Finds the periods at which the series repeat."""

import numpy as np
from scipy import fft

from lstmlab.forecasting.limits import MAX_SEASON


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
