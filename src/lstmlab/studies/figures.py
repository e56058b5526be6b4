"""A study's figures: what each shows is gathered from the results and the trials' folders, and drawn."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from PIL import Image

from lstmlab.errors import UserError, unknown
from lstmlab.figures import BASELINE, MODEL, TRUTH, house_style, make_logarithmic, new_figure, save_figure
from lstmlab.files import replacing
from lstmlab.studies.folder import CURVES
from lstmlab.studies.plan import Chart, Part, Range, column, file_name
from lstmlab.studies.verdicts import select

_COLOURS = (TRUTH, MODEL, "#1f77b4", "#2a9d62", "#9467bd", "#d4a017", "#17becf", "#e377c2", "#8c564b", BASELINE)
_FEW = 12  # up to so many places on the x axis, each trial is a dot and each place has a tick
_PANELS_ACROSS = 4  # more would be too narrow for their tick labels


def draw_part(part: Part, results: pd.DataFrame, kept: pd.DataFrame, score: str, folder: Path) -> dict[str, np.ndarray]:
    """Save the figures, and return their pixels by name. A part that lists none gets one of `score`."""
    if not (kept["status"] == "finished").any():
        return {}
    drawn: dict[str, Figure | Path | None] = {
        name: _draw(chart, select(kept, chart.of), folder)
        for name, chart in (part.charts or _default_chart(part, score)).items()
    }
    if search := part.search:
        logs = {column(key): isinstance(values, Range) and values.log for key, values in search.space.items()}
        drawn["search"] = _plot_search(results.dropna(subset=search.score), logs, search.score)
    pixels = {}
    for name, figure in drawn.items():
        path = folder / "figures" / f"{file_name(part.name)}_{file_name(name)}.png"
        if isinstance(figure, Figure):
            pixels[path.stem] = save_figure(figure, path)
        elif figure:
            with replacing(path) as scratch, Image.open(figure) as picture:
                scratch.write_bytes(figure.read_bytes())
                pixels[path.stem] = np.asarray(picture)
    return pixels


def _default_chart(part: Part, score: str) -> dict[str, Chart]:
    if part.search and not part.axes:
        return {}
    roles: dict[str, Any] = dict(zip(("x", "hue", "panels"), list(part.axes) or ["seed"], strict=False))
    return {"scores": Chart(score, **roles)}


def _draw(chart: Chart, rows: pd.DataFrame, folder: Path) -> Figure | Path | None:
    if chart.table != "tensorboard":  # the curves of a run that diverged are worth seeing
        rows = rows[rows["status"] == "finished"]
    if (rows["status"] == "failed").all():
        return None
    if chart.picture:
        return _existing(folder / rows["folder"].iloc[0] / "figures", chart.picture, ".png")
    if chart.table:
        rows = rows[rows["status"] != "failed"]
        tables = {index: _table(chart, folder / name) for index, name in rows["folder"].items()}
        points = pd.concat(tables).droplevel(1)
        rows = points.join(rows.drop(columns=points.columns, errors="ignore")).reset_index(drop=True)
    for name in (chart.x, *chart.ys, chart.hue, chart.panels):
        if name and name not in rows:
            raise unknown("column to draw", name, rows.columns)
    y, hue = chart.ys[0], chart.hue
    if len(chart.ys) > 1:
        y, hue = "value", "column"
        rows = rows.melt([name for name in rows if name not in (*chart.ys, y, hue)], chart.ys, hue, y)
    if not pd.api.types.is_numeric_dtype(rows[y].infer_objects()):
        raise UserError(f"A figure's `y` must be a number, and {y!r} is not. Make it `x` or `hue`.")
    return _plot_comparison(rows, chart, y, hue)


def _table(chart: Chart, trial: Path) -> pd.DataFrame:
    if chart.table != "tensorboard":
        return pd.read_csv(_existing(trial, str(chart.table), ".csv"))
    curves = pd.read_csv(trial / CURVES) if (trial / CURVES).exists() else pd.DataFrame(columns=["step"])
    for name in chart.ys:
        if len(curves) and name not in curves:
            raise unknown("TensorBoard curve", name, curves.columns[1:])
    return curves.reindex(columns=["step", *chart.ys]).dropna(how="all", subset=chart.ys)


def _existing(folder: Path, name: str, suffix: str) -> Path:
    names = [file.stem for file in folder.glob(f"*{suffix}")]
    if name not in names:
        raise unknown(f"{suffix} file of a trial", name, names)
    return folder / f"{name}{suffix}"


@house_style()
def _plot_comparison(rows: pd.DataFrame, chart: Chart, y: str, hue: str | None) -> Figure:
    """The median of y at each x, with the trials as dots or, along a curve, their range as a band."""
    x, panels, log, marks = chart.x, chart.panels, chart.log, chart.marks
    rows = rows.assign(**{y: rows[y].astype(float).replace([np.inf, -np.inf], np.nan)})
    if "y" in log:
        rows[y] = rows[y].where(rows[y] > 0)
    hues, groups = list(_groups(rows, hue)), _groups(rows, panels)
    places = list(rows[x].unique())
    named = not _is_numeric(rows[x])
    figure, grid = _panels(len(groups), chart.title)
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
def _plot_search(rows: pd.DataFrame, logs: dict[str, bool], score: str) -> Figure:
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
