"""Figures of a table of trials."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from lstmlab.figures import BASELINE, MODEL, TRUTH, house_style, make_logarithmic, new_figure

_COLOURS = (TRUTH, MODEL, "#1f77b4", "#2a9d62", "#9467bd", "#d4a017", "#17becf", "#e377c2", "#8c564b", BASELINE)
_FEW = 12  # up to so many places on the x axis, each trial is a dot and each place has a tick
_PANELS_ACROSS = 4


@house_style()
def plot_comparison(
    rows: pd.DataFrame,
    x: str,
    y: str,
    hue: str | None,
    panels: str | None,
    log: str,
    marks: dict[str, float],
    title: str,
) -> Figure:
    """The median of y at each x, with the trials as dots or, along a curve, their range as a band."""
    rows = rows.assign(**{y: rows[y].astype(float).replace([np.inf, -np.inf], np.nan)})
    if "y" in log:
        rows[y] = rows[y].where(rows[y] > 0)
    hues, groups = list(_groups(rows, hue)), _groups(rows, panels)
    places = list(rows[x].unique())
    named = not _is_numeric(rows[x])
    figure, grid = _panels(len(groups), title)
    for axes, (panel, own) in zip(grid, groups.items(), strict=True):
        for name, line in _groups(own, hue).items():
            number = hues.index(name)
            across = line[x].map(places.index) if named else line[x]
            shift = 0.6 * ((number + 0.5) / len(hues) - 0.5) if named else 0
            _draw_line(axes, across.astype(float) + shift, line[y], name, _COLOURS[number % len(_COLOURS)], named)
        for number, (name, level) in enumerate(marks.items()):
            axes.axhline(level, color=BASELINE, linestyle=("--", ":", "-.")[number % 3], label=name, zorder=0)
        if "y" in log and rows[y].notna().any():
            make_logarithmic(axes.yaxis)
        if "x" in log and not named:
            make_logarithmic(axes.xaxis)
        if named:
            axes.set_xlim(-0.6, len(places) - 0.4)
        if named or len(places) <= _FEW:
            axes.set_xticks(range(len(places)) if named else places, [str(place) for place in places])
            axes.set_xticks([], minor=True)
        elif "x" not in log and all(place % 1 == 0 for place in places):
            axes.locator_params("x", integer=True, steps=[1, 2, 5, 10])
        axes.set_title(f"{panels}: {panel}" if panels else "", fontsize="medium")
        axes.set_xlabel(x.replace("_", " "))
    grid[0].set_ylabel("" if hue == "column" else y.replace("_", " "))
    entries = {line.get_label(): line for axes in grid for line in axes.lines if line.get_gid() == "entry"}
    entries |= {line.get_label(): line for line in grid[0].lines if line.get_label() in marks}
    if entries:
        figure.legend(
            handles=list(entries.values()), loc="outside right center", title=None if hue == "column" else hue
        )
    return figure


@house_style()
def plot_search(rows: pd.DataFrame, logs: dict[str, bool], score: str) -> Figure:
    """The score against each drawn setting, given with whether its scale is logarithmic."""
    figure, grid = _panels(len(logs), "Every draw, with those kept in colour")
    for axes, (name, log) in zip(grid, logs.items(), strict=True):
        values = rows[name].astype(float if _is_numeric(rows[name]) else str)
        axes.scatter(values, rows[score], s=9, c=np.where(rows["kept"], MODEL, BASELINE), linewidths=0)
        share = rows.get(f"importance/{name}")
        axes.set(xlabel=name.replace("_", " "), title="" if share is None else f"importance {share.iloc[0]:.2f}")
        if log:
            axes.set_xscale("log")
            wide = values.max() > 30 * values.min()
            axes.xaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.tick_params(axis="x", which="minor", labelbottom=False)
    if 0 < 10 * rows[score].min() < rows[score].max():
        make_logarithmic(grid[0].yaxis)
    grid[0].set_ylabel(score)
    return figure


def _panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    across, down = min(count, _PANELS_ACROSS), math.ceil(count / _PANELS_ACROSS)
    figure = new_figure(7.2 if across == 1 else 9, 0.5 + 2.7 * down)
    figure.suptitle(title, x=0.01, horizontalalignment="left")
    grid = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes in grid[count:]:
        axes.remove()
    return figure, grid[:count]


def _draw_line(axes: Axes, x: pd.Series, y: pd.Series, name: str, colour: str, named: bool) -> None:
    values = y.groupby(x)
    middle, few = values.median(), named or x.nunique() <= _FEW
    style: Any = {"linestyle": "", "marker": "_", "markersize": 14, "markeredgewidth": 2} if named else {}
    axes.plot(middle.index, middle, color=colour, label=name, gid="entry" if name else None, **style)
    if few:
        axes.scatter(x, y, s=12, color=colour, alpha=0.55, linewidths=0)
    else:
        axes.fill_between(middle.index, values.min(), values.max(), color=colour, alpha=0.15, linewidth=0)


def _groups(rows: pd.DataFrame, name: str | None) -> dict[str, pd.DataFrame]:
    return {str(value): group for value, group in rows.groupby(name, sort=False)} if name else {"": rows}


def _is_numeric(values: pd.Series) -> bool:
    values = values.infer_objects()
    return values.dtype.kind in "iuf" and not np.isinf(values).any()  # infinity has no place on an axis
