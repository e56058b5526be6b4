"""A forecast after its history, and the backtest's errors."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lstmlab.figures import BASELINE, MODEL, TRUTH, house_style, new_figure

_BACKTEST = "#2f7fb8"


class Band(NamedTuple):
    times: Any
    forecast: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Course(NamedTuple):
    title: str
    times: Any
    truth: np.ndarray
    backtests: list[Band]
    forecast: Band


@house_style()
def plot_forecast(courses: list[Course], errors: dict[str, np.ndarray]) -> Figure:
    """A panel for each course and, beside them, each method's error by step, under its label. The model's is first."""
    figure = new_figure(11, 1.4 + 2 * len(courses))
    cells = figure.add_gridspec(len(courses), 2, width_ratios=[3, 1])
    for row, course in enumerate(courses):
        axes = figure.add_subplot(cells[row, 0])
        axes.plot(course.times, course.truth, color=TRUTH, label="real")
        present = np.pad(~np.isnan(course.truth), 1)
        alone = present[1:-1] & ~present[:-2] & ~present[2:]  # between gaps, where no line is drawn
        axes.plot(course.times[alone], course.truth[alone], ".", color=TRUTH)
        for index, band in enumerate(course.backtests):
            _draw_band(axes, band, _BACKTEST, None if index else "backtest")
        _draw_band(axes, course.forecast, MODEL, "forecast, 90% interval")
        axes.set(title=course.title)
        if not row:
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)

    axes = figure.add_subplot(cells[:2, 1])
    styles = [(MODEL, "-"), (TRUTH, "--"), (BASELINE, "-"), (BASELINE, ":")]
    for (label, by_step), (color, line) in zip(errors.items(), styles, strict=True):
        marker = "o" if len(by_step) < 4 else None
        size = 10 if color == MODEL else 6  # the linear path's dot often lies on the model's
        axes.plot(np.arange(len(by_step)) + 1, by_step, line, color=color, marker=marker, markersize=size, label=label)
    peaks = sorted(np.nanmax(by_step) for by_step in errors.values())
    top = 1.5 * min(peaks[-1], 1.5 * peaks[-2]) or 1  # a hopeless baseline may leave the panel; the legend needs room
    axes.set(title="Backtest error (MASE)", xlabel="steps ahead", ylim=(0, top))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.legend(loc="upper left", frameon=True, edgecolor="none", framealpha=0.9)
    return figure


def _draw_band(axes: Axes, band: Band, color: str, label: str | None) -> None:
    axes.fill_between(band.times, band.lower, band.upper, color=color, alpha=0.18, linewidth=0)
    if len(band.times) == 1:  # a band one step wide has no area
        axes.vlines(band.times, band.lower, band.upper, color=color, alpha=0.3, linewidth=3)
    axes.plot(band.times, band.forecast, color=color, marker="o", markersize=3, markevery=[0], label=label)
