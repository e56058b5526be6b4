"""figures/forecast.png: each forecast after its history, and the backtest's error by step."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lstmlab.figures import BASELINE, MODEL, TRUTH, house_style
from lstmlab.forecasting.results import Results, Series
from lstmlab.forecasting.scores import Scores

SHOWN_SERIES, SHOWN_BACKTESTS = 4, 3
LEAST_HISTORY = 60  # rows shown, however short the horizon
LONGEST_TITLE = 45  # characters that fit beside the legend
_BACKTEST = "#2f7fb8"
_WIDTH, _PANEL, _MARGIN = 11, 2.2, 0.4  # inches


@house_style()
def draw(results: Results, scores: Scores) -> Figure:
    """A panel for each of the largest series and, if there was a backtest, one for its errors."""
    shown = results.select(results.series_totals()[:SHOWN_SERIES], SHOWN_BACKTESTS)
    height = 2 * _MARGIN + _PANEL * max(len(shown), 1.3)
    figure = Figure(figsize=(_WIDTH, height), dpi=110)  # fixed margins: a layout engine would draw it twice
    margins = {"left": 0.075, "right": 0.985, "top": 1 - _MARGIN / height, "bottom": 1.3 * _MARGIN / height}
    cells = figure.add_gridspec(len(shown), 2, width_ratios=[3, 1], hspace=0.45, wspace=0.18, **margins)
    for row, series in enumerate(shown):
        axes = figure.add_subplot(cells[row, 0] if scores.baseline else cells[row, :])
        _draw_series(axes, series, results.level)
        if not row:
            axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
    if scores.baseline:
        _draw_errors(figure.add_subplot(cells[:2, 1]), scores)
    return figure


def _draw_series(axes: Axes, series: Series, level: float) -> None:
    history = series.history.iloc[-max((SHOWN_BACKTESTS + 1) * len(series.forecast), LEAST_HISTORY) :]
    times, values = history.index.to_numpy(), history.to_numpy()
    present = np.pad(~np.isnan(values), 1)
    alone = present[1:-1] & ~present[:-2] & ~present[2:]  # between gaps, where no line is drawn
    axes.plot(times, values, color=TRUTH, marker="." if alone.any() else "", markevery=alone, label="actual")
    for index, backtest in enumerate(band for band in series.backtests if band.index[0] >= history.index[0]):
        _draw_band(axes, backtest, _BACKTEST, None if index else "backtest")
    _draw_band(axes, series.forecast, MODEL, f"forecast, {level:g}% interval")
    title = series.name if len(series.name) <= LONGEST_TITLE else series.name[: LONGEST_TITLE - 1] + "…"
    axes.set_title(title, y=1)  # a given height spares the search for a free one
    _label_amounts(axes)
    if isinstance(history.index, pd.DatetimeIndex):
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=8))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))


def _label_amounts(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter("{x:z,.8g}")  # in full: a factor above the axis would lie on the title


def _draw_band(axes: Axes, band: pd.DataFrame, color: str, label: str | None) -> None:
    times, (forecast, lower, upper) = band.index.to_numpy(), band[["forecast", "lower", "upper"]].to_numpy().T
    if len(band) == 1:  # a band one step wide has no area
        axes.vlines(times, lower, upper, color=color, alpha=0.3, linewidth=3)
    else:
        axes.fill_between(times, lower, upper, color=color, alpha=0.18, linewidth=0)
    axes.plot(times, forecast, color=color, marker="o", markersize=3, markevery=[0], label=label)


def _draw_errors(axes: Axes, scores: Scores) -> None:
    errors = scores.by_step().fillna(0)
    lines = ["-", "--", ":", "-."]
    for index, (name, by_step) in enumerate(errors.items()):
        color, line = (BASELINE, lines[(index - 1) % len(lines)]) if index else (MODEL, "-")
        marker = "o" if len(errors) == 1 else None
        axes.plot(errors.index.to_numpy(), by_step.to_numpy(), line, color=color, marker=marker, label=name)
    peaks = errors.max()
    top = 1.6 * min(peaks.max(), 2 * max(peaks.iloc[0], peaks.iloc[1:].min()))  # a hopeless baseline leaves the panel
    axes.set_title(f"Backtest error ({scores.step_measure})", y=1)
    axes.set(xlabel="steps ahead", ylim=(0, top or 1))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    _label_amounts(axes)
    axes.legend(loc="upper left", frameon=True, edgecolor="none", framealpha=0.9)
