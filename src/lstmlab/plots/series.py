"""Predictions of a series against its real course."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lstmlab.figures import MODEL, TRUTH, house_style, new_figure


@house_style()
def plot_predictions(
    times: Any, truth: np.ndarray, forecast: np.ndarray, length: int, label: str, title: str
) -> Figure:
    """Each run of `length` predictions is its own line, with a dot where it starts."""
    figure = new_figure(9, 3.4)
    axes = figure.subplots()
    axes.plot(times, truth, color=TRUTH, linewidth=2.6, alpha=0.45, label="real")
    length = len(truth) if length == 1 else length
    for start in range(0, len(truth), length):
        span, name = slice(start, start + length), None if start else "predicted"
        axes.plot(times[span], forecast[span], color=MODEL, marker="o", markersize=3, markevery=[0], label=name)
    axes.set(title=title, xlabel=times.name, ylabel=label)
    figure.legend(loc="outside upper right", ncols=2)
    return figure
