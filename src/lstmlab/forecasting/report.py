"""Shows a forecast run: figures/forecast.png, and report.html, one page whose script draws its own charts."""

import calendar
import html
import json
import re
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lstmlab.figures import BASELINE, MODEL, TRUTH, house_style
from lstmlab.forecasting.results import Results, Scores, Series, as_text

DRAWN_SERIES, DRAWN_BACKTESTS = 4, 3
DRAWN_HISTORY = 60  # rows shown, however short the horizon
LONGEST_TITLE = 45  # characters that fit beside the legend
_BACKTEST = "#2f7fb8"
_WIDTH, _PANEL, _MARGIN = 11, 2.2, 0.4  # inches
MOST_SERIES = 200  # with MOST_STEPS, keeps the page small enough to send by e-mail
MOST_STEPS = 10_000  # of forecast, over all the series in the page
WORST_SERIES = 20  # these are in the page, however small
SHOWN_BACKTESTS = 4
LEAST_HISTORY = 120  # rows shown, however short the horizon
MOST_EFFECTS = 25  # for a target; the largest are kept
_BAND = ["forecast", "lower", "upper"]


@house_style()
def draw(results: Results, scores: Scores) -> Figure:
    """A panel for each of the largest series and, if there was a backtest, one for its errors."""
    shown = results.select(results.series_totals()[:DRAWN_SERIES], DRAWN_BACKTESTS)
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
    history = series.history.iloc[-max((DRAWN_BACKTESTS + 1) * len(series.forecast), DRAWN_HISTORY) :]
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


def render(results: Results, scores: Scores) -> str:
    totals = results.series_totals()
    chosen = _choose(results, scores, totals)
    series = results.select(chosen, SHOWN_BACKTESTS)
    own = chosen[results.keys].merge(scores.by_series, how="left", on=results.keys)
    facts = pd.concat([chosen[_BAND], own[["mae", "baseline_mae", "wape", "bias", "coverage"]]], axis=1)
    together = results.totals.drop(totals.index)
    tables = {"All series together, over the horizon": as_text(together[["target", *_BAND]])} if len(together) else {}
    errors = scores.by_step()
    page = {
        "level": results.level,
        "count": len(totals),
        "series": [
            _series(one, results.seasons) | dict(zip(facts, _plain(row), strict=True))
            for one, row in zip(series, facts.to_numpy(float), strict=True)
        ],
        "errors": {
            "measure": scores.step_measure,
            "steps": errors.index.tolist(),
            "methods": [[name, _plain(values)] for name, values in errors.items()],
        },
        "effects": _effects(results.effects),
        "tables": [
            [title, table.columns.tolist(), table.to_numpy().tolist()]
            for title, table in (tables | scores.tables(WORST_SERIES)).items()
        ],
    }
    # Without "<", no text of the user's can end the element that holds it. The script writes it only as text.
    data = json.dumps(page, ensure_ascii=False, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    title = "Forecast of " + ", ".join(map(str, results.totals["target"].unique()))
    texts = {"title": title, "verdict": scores.verdict, "account": results.account}  # these show without scripts
    parts = {name: html.escape(text, quote=False) for name, text in texts.items()} | {"data": data}
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    return re.sub(r"{{(\w+)}}", lambda place: parts[place[1]], template)


def _choose(results: Results, scores: Scores, totals: pd.DataFrame) -> pd.DataFrame:
    """The rows of `totals` for the page: the largest series and the worst."""
    room = int(np.clip(MOST_STEPS * len(totals) // len(results.forecast), 2 * WORST_SERIES, MOST_SERIES))
    worst = totals.merge(scores.worst[results.keys][:WORST_SERIES])
    chosen = pd.concat([totals[: room - len(worst)], worst, totals[:room]]).drop_duplicates(results.keys)
    return chosen[:room].reset_index(drop=True)


def _series(series: Series, seasons: list[int]) -> dict[str, Any]:
    """Rows are drawn evenly spaced, so each band is placed by the number of its first row."""
    history = series.history.iloc[-max((SHOWN_BACKTESTS + 1) * len(series.forecast), LEAST_HISTORY) :]
    times = history.index.append(series.forecast.index)
    backtests = []
    for band in series.backtests:
        rows = history.index.searchsorted(band.index)
        if band.index[0] >= history.index[0]:
            backtests.append([rows.tolist(), *(_plain(band[name]) for name in _BAND)])
    return {
        "name": series.name,
        "target": str(series.target),
        "times": times.astype(str).tolist(),
        "actual": _plain(history),
        "backtests": backtests,
        "coming": [list(range(len(history), len(times))), *(_plain(series.forecast[name]) for name in _BAND)],
        "seasons": [_season(series.history, length) for length in seasons if 2 < 2 * length <= series.history.count()],
    }


def _season(history: pd.Series, length: int) -> list:
    """A title, the season's parts, and how far each lies from the moving average over one season."""
    deviations = history - history.rolling(length, center=True, min_periods=length // 2 + 1).mean()
    deviations.iloc[: length // 2] = deviations.iloc[-(length // 2) :] = np.nan  # half a window is no whole season
    times = history.index
    days = (times[-1] - times[-1 - length]) / pd.Timedelta(days=1) if isinstance(times, pd.DatetimeIndex) else 0
    if 0.9 < days < 1.1:
        means = deviations.groupby(times.hour).mean()
        return ["By hour of the day", [f"{hour:02}" for hour in means.index], _plain(means)]
    if 6 < days < 11:  # a working week with holidays spans more than seven
        means = deviations.groupby(times.day_of_week).mean()
        return ["By day of the week", [calendar.day_abbr[day] for day in means.index], _plain(means)]
    if 350 < days < 380:
        means = deviations.groupby(times.month).mean()
        return ["By month", [calendar.month_abbr[month] for month in means.index], _plain(means)]
    means = deviations.groupby(np.arange(-len(history), 0) % length + 1).mean()
    return [f"Over {length} rows, from the forecast's first", means.index.astype(str).tolist(), _plain(means)]


def _effects(effects: pd.DataFrame) -> list:
    """For each target, the names and sizes of its largest effects."""
    if effects.empty:
        return []
    means = effects.groupby(["target", "name"], sort=False)["effect"].mean().dropna().reset_index()
    largest = means.sort_values("effect", key=abs, ascending=False).groupby("target").head(MOST_EFFECTS)
    return [[str(target), rows["name"].tolist(), _plain(rows["effect"])] for target, rows in largest.groupby("target")]


def _plain(values: pd.Series | np.ndarray) -> list[float | None]:
    """Seven digits, which is what the model computes in, and None for NaN, which JSON lacks."""
    return [float(f"{value:.7g}") if value - value == 0 else None for value in values.tolist()]
