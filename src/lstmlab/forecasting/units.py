"""Fits the scaling to the training rows."""

from itertools import zip_longest
from typing import Any

import numpy as np
from scipy.special import boxcox

from lstmlab.forecasting.panel import Panel


def fit_scaling(panel: Panel, training: np.ndarray, powers: tuple[float, ...]) -> dict[str, Any]:
    """The arguments of a `Scaling`, given the targets' powers. The inputs stay as they are."""
    series, columns = panel.series[training], []
    for values, power in zip_longest(panel.past.T, powers, fillvalue=1.0):
        values, shift, floor = np.asarray(values)[training], 0.0, 1.0
        least = float(np.fmin.reduce(values))
        # A series that has rested on zero is a count or an amount. One that merely nears zero may be about to cross it.
        nonnegative = bool(least >= 0 and (power != 1 or np.count_nonzero(values == 0) > 1))
        if power != 1:
            shift = 0.0 if least > 0 else 0.1 * float(np.nanmean(values))
            floor = (least + shift) / 2
            values = boxcox((values + shift) / floor, power)
        centre, scale = _moments(values, series, len(panel.starts))
        if power == 0:  # ratios already compare across series
            scale[:] = np.median(scale)
        columns.append((power, shift, floor, nonnegative, centre, scale))
    *settings, centres, scales = zip(*columns, strict=True)
    known = [_moments(values[training], np.zeros_like(series), 1) for values in panel.known.T]
    return dict(zip(("power", "shift", "floor", "nonnegative"), map(list, settings), strict=True)) | {
        "centre": np.transpose(centres).tolist(),
        "scale": np.transpose(scales).tolist(),
        "known_centre": [centre.item() for centre, _ in known],
        "known_scale": [scale.item() for _, scale in known],
    }


def _moments(values: np.ndarray, series: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each series' mean and standard deviation. A constant one is scaled by its size."""
    present = ~np.isnan(values)
    values, series = values[present], series[present]
    rows = np.maximum(np.bincount(series, minlength=count), 1)
    mean = np.bincount(series, values, count) / rows
    deviation = np.sqrt(np.bincount(series, (values - mean[series]) ** 2, count) / rows)
    return mean, np.where(deviation > 1e-12 * np.abs(mean), deviation, np.where(mean == 0, 1, np.abs(mean)))
