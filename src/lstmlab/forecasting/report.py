"""report.html: one page that needs no other file. Its script draws the charts from the data that is gathered here."""

import calendar
import html
import json
import re
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from lstmlab.forecasting.results import Results, Series
from lstmlab.forecasting.scores import Scores, as_text

MOST_SERIES = 200  # with MOST_STEPS, keeps the page small enough to send by e-mail
MOST_STEPS = 10_000  # of forecast, over all the series in the page
WORST_SERIES = 20  # these are in the page, however small
SHOWN_BACKTESTS = 4
LEAST_HISTORY = 120  # rows shown, however short the horizon
MOST_EFFECTS = 25  # for a target; the largest are kept
_BAND = ["forecast", "lower", "upper"]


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
