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
from lstmlab.forecasting.model import Components, Model
from lstmlab.forecasting.network import QUANTILES, deviation, variance_of_sum
from lstmlab.forecasting.panel import MAX_CATEGORIES, Categories, Panel, column_names, stratified
from lstmlab.forecasting.regression import panel_rows
from lstmlab.forecasting.windows import Windower, joined

_MEAN_ROWS = 56  # that the `mean` baseline averages, or two seasons if those are longer
_FAR = 0.25  # widths of an input's range: a coming value that lies further outside it earns a warning


class Forecasts(NamedTuple):
    """From each origin, with only the quantiles that were asked for."""

    mean: Tensor  # [origins, targets, horizon], as are the next two
    deviation: Tensor
    loading: Tensor
    quantiles: Tensor  # [origins, targets, horizon, levels]: lower, upper, median, and then any others
    bounds: Tensor  # [origins, targets, 2]: the floor and the cap

    @classmethod
    def of(cls, model: Model, batches: Iterable[Components], levels: list[float]) -> Forecasts:
        def one(parts: Components) -> Forecasts:
            found, bounds = model.combine(parts, levels), torch.cat(model.bounds(parts), 1).transpose(1, 2)
            own, asked = found.quantiles.split([len(QUANTILES), len(levels)], -1)
            return cls(found.mean, deviation(own), found.loading, asked.clone(), bounds)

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


def coming_frame(panel: Panel, found: Forecasts, quantiles: Sequence[float], steps: int | None = None) -> pd.DataFrame:
    """As forecast.csv, from the forecasts of the current series, for their first `steps` rows."""
    wanted = panel.reporting[panel.current, :, None] & (np.arange(panel.horizon) < (steps or panel.horizon))
    frame = forecast_frame(panel, panel.ends[panel.current], found, quantiles)
    return frame if wanted.all() else frame[wanted.ravel()].reset_index(drop=True)


def totals_frame(panel: Panel, found: Forecasts, together: Tensor, level: float) -> pd.DataFrame:
    """Each current series over the horizon and, under a blank id, all of them."""
    bounds = found.bounds[:, :, None].expand(-1, -1, panel.horizon, -1)
    each = _Amounts(found.mean, found.deviation, found.quantiles[..., :2], bounds).total(found.loading.double(), level)
    (ids, targets), reporting = _keys(panel, np.flatnonzero(panel.current), 1), panel.reporting[panel.current]
    frame = pd.DataFrame(ids | targets | each.columns())[reporting.ravel()]
    if ids:
        for part in each:
            part[torch.from_numpy(~reporting)] = 0
        every = _Amounts(*(part.transpose(0, 1) for part in each)).total(together.sqrt()[:, None], level)
        frame = pd.concat([frame, pd.DataFrame({"id": "", "target": panel.table.targets} | every.columns())])
    return frame.reset_index(drop=True)


class _Amounts(NamedTuple):
    """Uncertain amounts that can be summed."""

    mean: Tensor
    deviation: Tensor
    interval: Tensor  # [..., 2], as are the bounds
    bounds: Tensor

    def total(self, loading: Tensor, level: float) -> _Amounts:
        """Over the last dimension of `mean`. Errors that move together keep their skew; independent ones lose it."""
        spread, mean, bounds = variance_of_sum(self.deviation, loading).sqrt(), self.mean.sum(-1), self.bounds.sum(-2)
        kept = (spread / self.deviation.sum(-1).clamp(min=1e-300))[..., None]
        normal = torch.tensor([-1.0, 1.0]) * NormalDist().inv_cdf((100 + level) / 200) * spread[..., None]
        interval = mean[..., None] + kept**2 * (self.interval.sum(-2) - mean[..., None]) + (1 - kept) * normal
        return _Amounts(mean, spread, interval.clamp(bounds[..., :1], bounds[..., 1:]), bounds)

    def columns(self) -> dict[str, np.ndarray]:
        lower, upper = self.interval.reshape(-1, 2).T.numpy().copy()
        return {"forecast": self.mean.flatten().numpy().copy(), "lower": lower, "upper": upper}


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
    return [round(season) for season in seasons if season + panel.horizon < 0.85 * panel.usual_length]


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


def effects_frame(windower: Windower, names: list[str]) -> pd.DataFrame:
    """How far each known input, from its low to its high values, and each named date moves a usual row."""
    panel, effects, targets = windower.panel, windower.model.effects, windower.panel.table.targets
    rows = np.flatnonzero(panel.rows_left(0) > 0)
    rows = rows[stratified(len(rows), 500)]
    level = torch.from_numpy(windower.adjusted[rows, : len(targets)]).nanmean(0).nan_to_num()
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


def unfamiliar_inputs(windower: Windower, categories: Categories) -> list[str]:
    """Warns of each known input whose coming values are unlike those of training, and returns the warnings."""
    panel, effects, notes = windower.panel, windower.model.effects, []
    if not (names := column_names(panel.table.known, categories)):
        return []
    coming = panel.known[(panel.rows_left(0) <= 0) & panel.current[panel.series]]
    low, high = (torch.where(effects.logs, end.exp(), end).cpu().numpy() for end in (effects.low, effects.high))
    constant = (effects.mean - effects.low).abs().cpu().numpy() < 1e-9  # its range is then only a placeholder
    outside = np.nan_to_num(np.fmax(low - coming, coming - np.where(constant, low, high)) / (high - low))
    for place in np.flatnonzero(outside.max(0) > np.where(constant, 1e-9, _FAR)):
        plan, least = f"{names[place]} is to reach {coming[outside[:, place].argmax(), place]:.6g}", f"{low[place]:.6g}"
        if constant[place]:
            notes.append(f"{plan}, but it has always been {least}. The forecast leaves its effect out.")
        else:
            far = f"far outside its past range of {least} to {high[place]:.6g}"
            notes.append(f"{plan}, {far}. Its effect there is a guess, and the interval is wide.")
    for name in panel.table.known:
        places = [names.index(column) for column in column_names([name], categories)]
        if 0 < len(categories.get(name, ())) < MAX_CATEGORIES and (coming[:, places].sum(1) == 0).any():
            notes.append(f"{name} is to take a value that it has never had. The forecast leaves its effect out.")
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return notes


def standard_scores(found: Forecasts, truth: np.ndarray) -> np.ndarray:
    return (truth - found.mean.numpy()) / np.where(found.deviation > 0, found.deviation, np.nan)
