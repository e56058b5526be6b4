"""Fits a model to a table, each part only as far as forecasts of held-out rows support it."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lstmlab.forecasting.model import Components, Model, blended
from lstmlab.forecasting.network import MEDIAN, QUANTILES, deviation, pinball, variance_of_sum
from lstmlab.forecasting.panel import Panel, Split, stratified
from lstmlab.forecasting.regression import Choice, Regression
from lstmlab.forecasting.windows import Windower, joined

_LEAST_GAIN = 0.005  # of the validation loss, however many forecasts show it
_RIDGE_WINDOWS = 6000  # enough for its few hundred weights
_CALIBRATED_VALUES = 20_000
_LOADINGS = torch.linspace(0, 1.4, 8)
_BLENDS = torch.linspace(0, 1, 11)
_WIDTHS = torch.tensor([0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1, 1.1, 1.2, 1.35, 1.5, 2])
_WIDTH_DISTANCES = _WIDTHS.log() * torch.where(_WIDTHS < 1, 1.6, 1)  # too narrow an interval does the more harm
# The pretrained network's own forecast and spread count for as much as this many held-out forecasts.
_PRIOR_FORECASTS = 10
_PRIOR_CORRELATION = 0.1  # between two series' errors, before any has been seen


class HeldOut(NamedTuple):
    """Forecasts of rows that the model had not been fitted on, and what happened, both without the effects."""

    parts: Components
    ridge: Tensor  # [origins, targets, horizon]
    truth: Tensor  # [origins, targets, horizon], NaN where not scored
    weight: Tensor  # [origins, targets]: one over each series' usual error

    @classmethod
    def of(cls, windower: Windower, origins: np.ndarray, margin: int, parts: Components | None = None) -> HeldOut:
        parts = parts or joined(windower.parts(origins))
        truth = torch.from_numpy(windower.panel.truth(origins, margin))
        truth = windower.model.effects.remove(truth.transpose(1, 2), parts.effect, parts.units).transpose(1, 2)
        return cls(
            parts, windower.model.ridge(parts.recent), truth, _weights(parts, truth, windower.panel.series[origins])
        )

    def thinned(self) -> HeldOut:
        """No more origins than it takes to settle a blend and a width."""
        return _taken(self, stratified(len(self.truth), _CALIBRATED_VALUES // self.truth[0].numel() + 100))


def _taken(batch: Any, places: np.ndarray) -> Any:
    return batch[places] if isinstance(batch, Tensor) else type(batch)(*(_taken(part, places) for part in batch))


def _weights(parts: Components, truth: Tensor, series: np.ndarray) -> Tensor:
    """Every series counts alike, whatever its size, and one with a huge error no more than a few others."""
    quantiles = parts.network.quantiles
    sizes = deviation(quantiles).mean(-1) + (truth - quantiles[..., MEDIAN]).abs().nanmean(-1).nan_to_num() / 3
    place = torch.from_numpy(np.unique(series, return_inverse=True)[1]).to(sizes.device)
    sums = torch.zeros_like(sizes).index_add_(0, place, sizes) / torch.bincount(place, minlength=len(sizes))[:, None]
    sizes = sums[place].maximum(sizes / 10)
    return torch.where(sizes > 0, 1 / sizes, 0)


def losses(model: Model, panel: Panel, origins: np.ndarray, margin: int, parts: Components) -> Tensor:
    """[origins, targets]: the network's quantile loss in the user's units, summed over the horizon."""
    restore = model.effects.restore
    effect, units = (part.to(model.width.device) for part in (parts.effect, parts.units))
    quantiles = restore(parts.network.quantiles.to(units).permute(3, 0, 2, 1), effect, units).permute(1, 3, 2, 0)
    return pinball(quantiles.cpu(), torch.from_numpy(panel.truth(origins, margin))).nansum(-1)


def relative(loss: Tensor, reference: Tensor, series: np.ndarray) -> Tensor:
    """[targets]: one loss over another, with every series counting alike."""
    place = torch.from_numpy(series).long().to(loss.device)
    own, other = (
        loss.new_zeros(int(place.max()) + 1, loss.shape[1]).index_add_(0, place, v) for v in (loss, reference)
    )
    total = (own + other).clamp(min=1e-30)
    return ((own / total).sum(0) + 1e-9) / ((other / total).sum(0) + 1e-9)


def choose_effects(
    regression: Regression, model: Model, origins: np.ndarray, split: Split
) -> tuple[list[Choice], Components | None]:
    """Fits the effects. Returns what each target has, and the validation forecasts with that.

    The shared effects stay unless another choice is clearly better, since the validation rows may hold none of the
    rare inputs, holidays and special dates.
    """
    panel, targets, known = regression.panel, model.layout.targets, bool(model.layout.known)
    choices = [Choice(shared=True), Choice()] + [Choice(local=True), Choice(shared=True, local=True)] * known
    choices += [Choice(shared=True, local=known, calendar=True)] * regression.dated
    if not len(origins):
        regression.fit(choices[:1] * targets)
        return choices[:1] * targets, None
    tried: list[Components] = []
    scores, states = [], []
    for choice in choices:
        regression.fit([choice] * targets)
        states.append(deepcopy(model.effects.state_dict()))
        windower = Windower(model, panel)
        if choice == choices[0]:
            has_shared = windower.effect.any()
        tried.append(tried[0] if choice == Choice() and not has_shared else joined(windower.parts(origins)))
        scores.append(losses(model, panel, origins, split.backtest, tried[-1]))
    ratios = torch.stack([relative(loss, scores[0], panel.series[origins]) for loss in scores])
    ratios[0] -= least_gain(split.independent(panel, origins))
    best = ratios.argmin(0).tolist()
    chosen = [choices[place] for place in best]
    if len(set(best)) == 1:
        model.effects.load_state_dict(states[best[0]])
        return chosen, tried[best[0]]
    regression.fit(chosen)
    return chosen, joined(Windower(model, panel).parts(origins))


def least_gain(independent: int) -> float:
    """The least change in the validation loss that is not taken for noise, given so many independent forecasts."""
    return _LEAST_GAIN + 0.3 / max(independent, 1)


def _ridge_solutions(windower: Windower, margin: int) -> Tensor:
    """The ridge regression's weights at each penalty, from the rows before each series' last `margin`."""
    panel, ridge = windower.panel, windower.model.ridge
    ages = np.arange(len(panel.series)) - panel.starts[panel.series]
    origins = np.flatnonzero((panel.rows_left(margin) >= panel.horizon) & (ages >= ridge.own))
    most = _RIDGE_WINDOWS * 400 // max(400, ridge.weights.shape[0] * (ridge.weights.shape[1] + panel.horizon) // 4)
    rows, _ = panel.rows_around(origins[stratified(len(origins), most)], ridge.own, panel.horizon)
    past, truth = (
        torch.from_numpy(windower.adjusted[rows]).to(ridge.weights.device).split([ridge.own, panel.horizon], 1)
    )
    return ridge.solutions(past, truth[..., : len(ridge.weights)].transpose(1, 2))


def fit_ridge(windower: Windower, margin: int, penalties: Tensor | None) -> None:
    """Fits the ridge regression at each target's place among the penalties, if it is to have a share."""
    if penalties is not None:
        windower.model.ridge.weights.copy_(_ridge_solutions(windower, margin)[penalties, torch.arange(len(penalties))])


def choose_ridge(windower: Windower, margin: int, held_out: HeldOut) -> tuple[Tensor, HeldOut]:
    """Each target's place among the penalties at which the ridge regression errs least, and its forecasts with that."""
    ridge, tried = windower.model.ridge, []
    for weights in _ridge_solutions(windower, margin):
        ridge.weights.copy_(weights)
        tried.append(ridge(held_out.parts.recent))
    errors = (torch.stack(tried) - held_out.truth).abs() * held_out.weight[..., None]
    penalties = errors.clamp(max=10).nansum((1, 3)).argmin(0)
    best = torch.stack([tried[place][:, target] for target, place in enumerate(penalties)], 1)
    return penalties, held_out._replace(ridge=best)


def calibrate(model: Model, held_out: HeldOut, independent: int, blend: bool) -> None:
    """Sets the ridge regression's share, and then the width, to what has the least quantile loss at each step."""
    truth, weight, one = held_out.truth, held_out.weight[..., None], torch.ones(()).to(held_out.truth)
    evidence = independent / (independent + _PRIOR_FORECASTS)

    def best(choices: Tensor, tables: list[Tensor], distances: Tensor) -> Tensor:
        """From each choice's loss [origins, targets, horizon]. A step leans on the other steps where it has few."""
        table = torch.stack([(loss * weight).nansum(0) for loss in tables]) / truth.isfinite().sum(0).clamp(min=1)
        own = independent / (independent + 10 * _PRIOR_FORECASTS)
        table = own * table + (1 - own) * table.mean(-1, keepdim=True)
        least = table.amin(0).clamp(min=1e-30)
        # The weaker the evidence, the more a choice must gain for each step that it takes from the prior.
        distance = distances.to(table).square()[:, None, None]
        return choices.to(table)[(table / least + (1 - evidence) * distance + _LEAST_GAIN * distance.sqrt()).argmin(0)]

    if blend:
        medians = (
            blended(held_out.parts.network, held_out.ridge, share * one, one)[0][..., MEDIAN] for share in _BLENDS
        )
        model.blend.copy_(best(_BLENDS, [(median - truth).abs() for median in medians], 0.7 * _BLENDS))
    quantiles, _ = blended(held_out.parts.network, held_out.ridge, model.blend, one)
    median, outer = quantiles[..., MEDIAN, None], [QUANTILES.index(level) for level in (0.05, 0.1, 0.9, 0.95)]
    levels, spread = torch.tensor(QUANTILES).to(truth)[outer], quantiles[..., outer] - median
    misses = (truth[..., None] - median - width * spread for width in _WIDTHS.tolist())
    model.width.copy_(
        best(_WIDTHS, [(miss * (levels - (miss < 0).double())).sum(-1) for miss in misses], _WIDTH_DISTANCES)
    )


def loading_factor(scores: np.ndarray, loading: Tensor, independent: int) -> Tensor:
    """[targets, 1]: the factor on the loadings under which the sums of these standard scores are likeliest."""
    seen, z = torch.from_numpy(np.isfinite(scores)).double(), torch.from_numpy(np.nan_to_num(scores).clip(-4, 4))
    sizes = seen * (z.square().sum((0, 2), True) / seen.sum((0, 2), True).clamp(min=1)).sqrt()
    variances = torch.stack([variance_of_sum(sizes, (factor * loading).clamp(max=1)) + 1e-9 for factor in _LOADINGS])
    misfit = (variances.log() + z.sum(-1).square() / variances).mean(1).nan_to_num()  # [factors, targets]
    return _LOADINGS[(independent * misfit + _PRIOR_FORECASTS * (_LOADINGS[:, None] - 1).square()).argmin(0), None]


def correlation(panel: Panel, origins: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[targets]: how far the errors of different series move together, from their standard scores at the same times."""
    rows, _ = panel.rows_around(origins, 0, panel.horizon)
    # Forecasts belong together if they start at the same time, or as far from the end where there are no dates.
    start = panel.seconds[origins] - (panel.ends[panel.series[origins]] - origins) * (not panel.seconds.any())
    group, found = np.unique(start, return_inverse=True)[1], []
    for z in scores.transpose(1, 0, 2):
        seen, z = np.isfinite(z), np.nan_to_num(z).clip(-4, 4)
        cells = (group[:, None] * panel.horizon + np.arange(rows.shape[1])).ravel()
        total, squares, count = (np.bincount(cells, values.ravel()) for values in (z, z**2, seen))
        shared = count > 1
        products = ((total**2 - squares) / np.maximum(count - 1, 1))[shared].sum()
        evidence = shared.sum() / min(panel.horizon, 3)  # one forecast's steps are far from independent
        estimate = max(products / max(squares[shared].sum(), 1e-30), 0.2 / count.max(initial=1))
        found.append(np.exp((evidence * np.log(estimate) + np.log(_PRIOR_CORRELATION)) / (evidence + 1)))
    return np.clip(found, 0, 1)
