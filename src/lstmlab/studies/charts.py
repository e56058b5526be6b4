"""A part's figures: gathering what each shows from the results and the trials' folders."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from lstmlab.analysis.curves import read_curves
from lstmlab.errors import UserError, unknown
from lstmlab.figures import save_figure
from lstmlab.files import replacing
from lstmlab.plots.comparison import plot_comparison, plot_search
from lstmlab.studies.form import Chart, Range
from lstmlab.studies.plan import Part, column, file_name
from lstmlab.studies.verdicts import select


def draw_part(part: Part, results: pd.DataFrame, kept: pd.DataFrame, score: str, folder: Path) -> dict[str, np.ndarray]:
    """Save the figures, and return their pixels by file name. A part that lists none gets one of `score`."""
    if not (kept["status"] == "finished").any():
        return {}
    drawn: dict[str, Figure | Path | None] = {
        name: _draw(chart, select(kept, chart.of), folder)
        for name, chart in (part.charts or _default_chart(part, score)).items()
    }
    if search := part.search:
        logs = {column(key): isinstance(values, Range) and values.log for key, values in search.space.items()}
        drawn["search"] = plot_search(results.dropna(subset=search.score), logs, search.score)
    pixels = {}
    for name, figure in drawn.items():
        path = folder / "figures" / f"{file_name(part.name)}_{file_name(name)}.png"
        if isinstance(figure, Figure):
            pixels[path.name] = save_figure(figure, path)
        elif figure:
            with replacing(path) as scratch, Image.open(figure) as picture:
                scratch.write_bytes(figure.read_bytes())
                pixels[path.name] = np.asarray(picture)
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
    return plot_comparison(rows, chart.x, y, hue, chart.panels, chart.log, chart.marks, chart.title)


def _table(chart: Chart, trial: Path) -> pd.DataFrame:
    if chart.table != "tensorboard":
        return pd.read_csv(_existing(trial, str(chart.table), ".csv"))
    return read_curves(trial, chart.ys)


def _existing(folder: Path, name: str, suffix: str) -> Path:
    names = [file.stem for file in folder.glob(f"*{suffix}")]
    if name not in names:
        raise unknown(f"{suffix} file of a trial", name, names)
    return folder / f"{name}{suffix}"
