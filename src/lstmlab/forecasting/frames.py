"""Turns a model's forecasts into tables: the forecast, its totals, the backtest and the effects."""

import warnings
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.forecasting.effects import Rows
from lstmlab.forecasting.history import History, joined
from lstmlab.forecasting.model import Model, Parts, at_levels
from lstmlab.forecasting.network import deviation
from lstmlab.forecasting.panel import Panel, stratified
from lstmlab.forecasting.regression import panel_rows

_MEAN_ROWS = 56  # that the `mean` baseline averages, or two seasons if those are longer
_FAR = 0.25  # widths of an input's range: a coming value that lies further outside it earns a warning


class Forecasts(NamedTuple):
    """From each origin, with only the quantiles that were asked for."""

    mean: Tensor  # [origins, targets, horizon], as are the next two
    deviation: Tensor
    loading: Tensor
    quantiles: Tensor  # [origins, targets, horizon, levels]: lower, upper, median, and then any others
    floor: Tensor  # [origins, targets]

    @classmethod
    def of(cls, model: Model, batches: Iterable[Parts], levels: list[float]) -> "Forecasts":
        def one(parts: Parts) -> "Forecasts":
            found, (floor, cap) = model.combine(parts), (bound.transpose(1, 2) for bound in model.bounds(parts))
            quantiles = at_levels(found.quantiles, levels).clamp(floor[..., None], cap[..., None])
            return cls(found.mean, deviation(found.quantiles), found.loading, quantiles, floor[..., 0])

        return joined(map(one, batches))


def levels_of(level: float, quantiles: Sequence[float] = ()) -> list[float]:
    return [(100 - level) / 200, (100 + level) / 200, 0.5, *quantiles]


def _keys(panel: Panel, series: np.ndarray, repeats: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `id` and the `target` column, for `repeats` rows of each target of each of these series."""
    targets = panel.table.targets
    ids = {"id": pd.Index(panel.ids).take(series.repeat(len(targets) * repeats))} if panel.table.id else {}
    return ids, {"target": pd.Index(targets).take(np.tile(np.arange(len(targets)).repeat(repeats), len(series)))}


def _rows(panel: Panel, origins: np.ndarray) -> np.ndarray:
    """The row of each forecast value, flat."""
    return np.tile(origins[:, None] + np.arange(panel.horizon), len(panel.table.targets)).ravel()


def forecast_frame(
    panel: Panel, origins: np.ndarray, found: Forecasts, quantiles: Sequence[float] = ()
) -> pd.DataFrame:
    ids, targets = _keys(panel, panel.series[origins], panel.horizon)
    names = ["lower", "upper", "median", *(f"q{level:g}" for level in quantiles)]
    values = dict(zip(names, found.quantiles.flatten(0, 2).T.cpu().numpy(), strict=True))
    columns = {"time": panel.times[_rows(panel, origins)], **targets, "forecast": found.mean.flatten().cpu().numpy()}
    return pd.DataFrame(ids | columns | values)


def totals_frame(panel: Panel, origins: np.ndarray, found: Forecasts, together: Tensor, level: float) -> pd.DataFrame:
    """Each series over the horizon and, under a blank id, all of them."""
    floors = found.floor[..., None].expand_as(found.mean)
    each = _total(found.mean, found.deviation, found.quantiles[..., :2], found.loading.double(), floors, level)
    ids, targets = _keys(panel, panel.series[origins], 1)
    frames = [(ids | targets, each)]
    if ids:
        mean, spread, ends, floors = (part.transpose(0, 1) for part in each)
        frames.append(
            (
                {"id": "", "target": panel.table.targets},
                _total(mean, spread, ends, together.sqrt()[:, None], floors, level),
            )
        )
    return pd.concat(
        [
            pd.DataFrame(
                keys | {"forecast": mean.flatten(), "lower": ends[..., 0].flatten(), "upper": ends[..., 1].flatten()}
            )
            for keys, (mean, _, ends, _) in frames
        ],
        ignore_index=True,
    )


def _total(
    mean: Tensor, spread: Tensor, ends: Tensor, loading: Tensor, floor: Tensor, level: float
) -> tuple[Tensor, ...]:
    """Sums over the last dimension of `mean`: their mean, deviation, interval and floor.

    Errors that all move together keep their skew in a sum, and independent ones become normal.
    """
    shared = (spread * loading).sum(-1).square() + (spread.square() * (1 - loading.square())).sum(-1)
    total, floor = mean.sum(-1, True), floor.sum(-1, True)
    kept = (shared.sqrt() / spread.sum(-1).clamp(min=1e-300))[..., None]
    normal = torch.tensor([-1.0, 1.0]) * NormalDist().inv_cdf((100 + level) / 200) * shared.sqrt()[..., None]
    interval = total + kept**2 * (ends.sum(-2) - total) + (1 - kept) * normal
    return total[..., 0], shared.sqrt(), interval.maximum(floor), floor[..., 0]


def backtest_frame(
    panel: Panel, origins: np.ndarray, found: Forecasts, seasons: list[float]
) -> tuple[pd.DataFrame, list[str]]:
    """As `Results.backtest`, and the names of its baselines."""
    frame, rows = forecast_frame(panel, origins, found), _rows(panel, origins)
    steps = np.resize(np.arange(1, panel.horizon + 1), len(rows))
    place = frame.columns.get_loc("time")
    frame.insert(place, "origin", panel.times[rows - steps])
    frame.insert(place + 2, "step", steps)
    frame.insert(place + 4, "actual", panel.truth(origins).ravel())
    baselines = _baselines(panel, origins, seasons)
    return frame.assign(**{name: values.ravel() for name, values in baselines.items()}), list(baselines)


def _baselines(panel: Panel, origins: np.ndarray, seasons: list[float]) -> dict[str, np.ndarray]:
    """[origins, targets, horizon] each. Where a row is missing, the last value stands in for it."""
    values, starts = panel.past[:, : len(panel.table.targets)], panel.starts[panel.series[origins]]
    seen, zeros = np.isfinite(values), np.zeros((1, values.shape[1]))
    latest = np.maximum.accumulate(np.where(seen, np.arange(len(values))[:, None], 0))[origins - 1]
    last = np.where(latest >= starts[:, None], np.take_along_axis(values, latest, 0), 0)[..., None]
    ahead, held = np.arange(panel.horizon), held_seasons(panel, seasons)
    rows, early = panel.rows_around(origins, max(_MEAN_ROWS, 2 * min(held, default=0)), 0)
    counts = (seen[rows] & ~early[..., None]).sum(1)
    mean = np.where(early[..., None], zeros, np.nan_to_num(values[rows])).sum(1) / np.maximum(counts, 1)
    found = {"last_value": last + 0 * ahead, "mean": np.where(counts[..., None] > 0, mean[..., None], last) + 0 * ahead}
    seasonal = []
    for season in held:
        rows = origins[:, None] - season + ahead % season
        repeated = np.where((rows >= starts[:, None])[..., None], values[rows.clip(0)], np.nan).transpose(0, 2, 1)
        seasonal.append(np.where(np.isnan(repeated), last, repeated))
    if seasonal:  # the season that repeats best, so that the comparison does not flatter the model
        truth = panel.truth(origins)
        found["seasonal_naive"] = min(seasonal, key=lambda forecast: np.nansum(np.abs(forecast - truth)))
    return found


def held_seasons(panel: Panel, seasons: list[float]) -> list[int]:
    """Those that a usual series has gone through before its last horizons."""
    return [round(season) for season in seasons if season + panel.horizon < 0.85 * np.median(panel.lengths)]


def scales_frame(panel: Panel, margin: int, seasons: list[float]) -> pd.DataFrame:
    """The mean change over a season before the backtest, or over one row in a series too short for that."""
    values, count = panel.past[:, : len(panel.table.targets)], len(panel.ids)
    ages, scales = np.arange(len(values)) - panel.starts[panel.series], np.full((count, values.shape[1]), np.nan)
    for lag in [1, *held_seasons(panel, seasons)[:1]]:
        rows = np.flatnonzero((ages >= lag) & (panel.rows_left(margin) > 0))
        means = pd.DataFrame(np.abs(values[rows] - values[rows - lag])).groupby(panel.series[rows]).mean()
        scales[means.index] = np.where(means.notna(), means, scales[means.index])
    ids, targets = _keys(panel, np.arange(count), 1)
    return pd.DataFrame(ids | targets | {"scale": scales.ravel()})


def history_frame(panel: Panel) -> pd.DataFrame:
    targets, rows = panel.table.targets, np.flatnonzero(panel.rows_left(0) > 0)
    target, rows = np.arange(len(targets)).repeat(len(rows)), np.tile(rows, len(targets))
    order = np.argsort(panel.series[rows], kind="stable")
    target, rows = target[order], rows[order]
    ids = {"id": pd.Categorical.from_codes(panel.series[rows], panel.ids)} if panel.table.id else {}
    columns = {"time": panel.times[rows], "target": pd.Categorical.from_codes(target, targets)}
    return pd.DataFrame(ids | columns | {"actual": panel.past[rows, target]})


def effects_frame(history: History, names: list[str]) -> pd.DataFrame:
    """How far each known input, from its low to its high values, and each named date moves a usual row."""
    panel, effects, targets = history.panel, history.model.effects, history.panel.table.targets
    rows = np.flatnonzero(panel.rows_left(0) > 0)
    rows = rows[stratified(len(rows), 500)]
    level = torch.from_numpy(history.adjusted[rows, : len(targets)]).nanmean(0).nan_to_num()
    units = effects.units[:-1].mean(0)
    sample = panel_rows(panel, 0, len(panel.series))
    sample = Rows(sample.known[rows], sample.seconds[rows], torch.zeros(len(rows), dtype=torch.long))
    found = []
    for place, name in enumerate(names):
        if (values := sample.known[:, place].nan_to_num(float(sample.known[:, place].nanmedian()))).std() > 0:
            ends = values.quantile(torch.tensor([0.05, 0.95]).double(), interpolation="nearest")
            ends = ends if ends[0] < ends[1] else torch.stack(values.aminmax())
            tried = (sample._replace(known=sample.known.index_fill(1, torch.tensor(place), end)) for end in ends)
            low, high = (effects.restore(level, effects(each)[0], units).mean(0) for each in tried)
            label = f"{name}: {ends[0]:.4g} to {ends[1]:.4g}"
            found += [(target, label, float(move)) for target, move in zip(targets, high - low, strict=True) if move]
    for place, (target, named) in enumerate(zip(targets, effects.named, strict=True)):
        moves = {name: effects.restore(level, torch.tensor(effect), units) - level for name, effect in named.items()}
        found += [(target, name, float(move[place])) for name, move in moves.items() if abs(named[name]) > 1e-3]
    return pd.DataFrame(found, columns=["target", "name", "effect"])


def far_inputs(history: History, names: list[str]) -> list[str]:
    """Warns of each known input whose coming values lie far outside those of training, and returns the warnings."""
    panel, effects = history.panel, history.model.effects
    if not names:
        return []
    coming = panel.known[(panel.rows_left(0) <= 0) & panel.current[panel.series]]
    low, high = (torch.where(effects.logs, end.exp(), end).cpu().numpy() for end in (effects.low, effects.high))
    outside, notes = np.nan_to_num(np.fmax(low - coming, coming - high) / (high - low)), []
    for place in np.flatnonzero(outside.max(0) > _FAR):
        notes.append(
            f"{names[place]} is to reach {coming[outside[:, place].argmax(), place]:.6g}, far outside its past range "
            f"of {low[place]:.6g} to {high[place]:.6g}. Its effect there is a guess, and the interval is wide."
        )
        warnings.warn(notes[-1], stacklevel=2)
    return notes


def standard_scores(found: Forecasts, truth: np.ndarray) -> np.ndarray:
    return (truth - found.mean.numpy()) / np.where(found.deviation > 0, found.deviation, np.nan)
