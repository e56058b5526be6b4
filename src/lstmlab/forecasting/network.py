"""The forecasting network: an LSTM that weighs seasonal profiles, levels and trends, and sizes the quantiles.

It never produces values of its own, so a forecast follows a series into ranges that training never saw.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import huber_loss, pad, silu

from lstmlab.cells.catalog import make_cell
from lstmlab.cells.contract import Cell
from lstmlab.forecasting import features
from lstmlab.forecasting.features import (
    FLAT,
    LAST_CYCLE,
    LEVEL_FREE,
    LONG_MEAN,
    PROFILES,
    SHORT_MEAN,
    SINGLE_CYCLES,
    Features,
    both,
    describe,
    squash,
)
from lstmlab.nn.recurrent import Recurrent

WEIGHTS = Path(__file__).with_name("weights.pt")
HIDDEN_SIZE, HEAD_SIZE = 128, 128  # of those weights
QUANTILES = (0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99)
MEDIAN = QUANTILES.index(0.5)
NORMAL_SCORES = [NormalDist().inv_cdf(level) for level in QUANTILES]
_HEADS = 2  # levels whose weights on the rows are learnt, beside those of exponential smoothing
_LEVELS = len(features.LEVEL_RATES) + _HEADS
_MEDIUM, _SLOWEST = 2, len(features.LEVEL_RATES) - 1  # places among the levels
_EXPERTS = 2 * _LEVELS + 1  # each level with an additive and a multiplicative season, and the profile alone
_KEY = 24
_DISTANCES = 4
_LARGEST_MISS = 50  # standard deviations
_SCALES = 6


class Distribution(NamedTuple):
    """Forecasts of some rows, in the series' own units."""

    quantiles: Tensor  # [..., QUANTILES], never crossing
    mean: Tensor
    loading: Tensor  # how far each row's error follows a factor that all rows ahead of one origin share, from 0 to 1


class Forecaster(nn.Module):
    """Forecasts any one series from its own past.

    Args:
        cell: The recurrent cell. The shipped weights are the LSTM's; any other starts from random ones.
        hidden_size: The width of the recurrent layer.
        head_size: The width of the layers after it.
    """

    def __init__(self, cell: str | Cell = "lstm", hidden_size: int = HIDDEN_SIZE, head_size: int = HEAD_SIZE) -> None:
        super().__init__()
        self._widths = hidden_size, head_size
        # With no bias, the state stays zero over the blank rows before a series starts. One input is 1 from then on.
        self.recurrent = Recurrent(cell, features.STEP_FEATURES, hidden_size, bias=False, batch_first=True)
        self.row_keys = nn.Linear(hidden_size, 16)
        self.row_queries = nn.Linear(hidden_size, _HEADS * 17)
        per_profile = features.PROFILE_FEATURES + _LEVELS
        self.profile_keys = nn.Sequential(nn.Linear(per_profile, 2 * _KEY), nn.SiLU(), nn.Linear(2 * _KEY, _KEY))
        self.profile_names = nn.Parameter(0.3 * torch.randn(PROFILES, _KEY))
        self.from_profiles = nn.Linear(PROFILES * _KEY, head_size)
        self.from_origin = nn.Linear(hidden_size + features.STEP_FEATURES + features.ORIGIN_FEATURES, head_size)
        self.origin = _Block(head_size)
        self.from_horizon = nn.Linear(features.HORIZON_FEATURES + PROFILES + 2, head_size)
        self.choosing = _Block(head_size)
        self.choice = nn.Linear(head_size, _KEY + _DISTANCES)
        self.from_choice = nn.Linear(_KEY + _EXPERTS + 2 * _LEVELS + _SCALES + 2, head_size)
        self.sizing = nn.Sequential(_Block(head_size), _Block(head_size))
        self.sizes = (_EXPERTS, 2 * _LEVELS, 2, 2, _SCALES, 1, len(QUANTILES) - 1, _EXPERTS + 1, 1)
        self.output = nn.Linear(head_size, sum(self.sizes))
        with torch.no_grad():
            for layer in (self.row_queries, self.choice, self.output):
                layer.weight.mul_(0.1)
                layer.bias.zero_()

    @property
    def has_pretrained_weights(self) -> bool:
        return self.recurrent.cell == make_cell("lstm") and self._widths == (HIDDEN_SIZE, HEAD_SIZE)

    def load_pretrained(self) -> None:
        """Loads the shipped weights. Another cell gets those of the later layers, which at first ignore its state."""
        weights = torch.load(WEIGHTS, map_location="cpu", weights_only=True)
        if not self.has_pretrained_weights:
            weights["from_origin.weight"][:, :HIDDEN_SIZE] = 0
            shapes = {name: weight.shape for name, weight in self.state_dict().items()}
            kept = {name: w for name, w in weights.items() if not name.startswith(("recurrent", "row_"))}
            weights = self.state_dict() | (kept if all(w.shape == shapes[name] for name, w in kept.items()) else {})
        self.load_state_dict(weights)

    def forward(
        self, window: Tensor, seasons: Sequence[float], origins: Tensor, ahead: Tensor, signed: bool = False
    ) -> Distribution:
        """Forecasts [batch, origins, ahead]. `signed` lets a positive series cross zero; `describe` has the rest."""
        with torch.autocast(window.device.type, enabled=False):
            found = describe(window, seasons, origins, ahead)
        found = found._replace(positive=torch.zeros_like(found.positive)) if signed else found
        forecast = self._forecast(found, origins - window.shape[1], ahead.to(found.noise), both(seasons)[0])
        centre, unit = found.centre[:, None, None], found.unit[:, None, None]
        floor = torch.where(found.positive, 0, -torch.inf)[..., None]
        quantiles = (centre[..., None] + unit[..., None] * forecast.quantiles).maximum(floor[..., None])
        return Distribution(quantiles, (centre + unit * forecast.mean).maximum(floor), forecast.loading)

    def _forecast(self, found: Features, origins: Tensor, ahead: Tensor, season: float) -> Distribution:
        """`origins` count from the window's end. Sizes: B windows, O origins, N rows ahead, P profiles, L levels."""
        at = (origins + found.steps.shape[1]).to(ahead.device)
        states, _ = self.recurrent(found.steps)
        levels = torch.cat([found.levels, self._learnt_levels(states, found, at)], 2)  # [B, O, L, P]

        # From here on, values are measured from the series' medium level in units of its noise.
        base, noise = levels[:, :, _MEDIUM, FLAT, None, None], found.noise[..., None, None]
        free = torch.tensor([float(place in LEVEL_FREE) for place in range(PROFILES)], device=base.device)
        levels = (levels - base * free * (levels != 0)) / noise  # it is 0 for a profile that has no record yet
        profile = (found.ahead.values - base * (1 - free)) * found.ahead.seen / noise  # [B, O, N, P]
        zero = ((found.zero[:, None, None, None] - base) / noise)[..., 0]  # [B, O, 1]

        keys = self._profile_keys(found.errors, levels.detach())  # [B, O, P, key]
        about = torch.cat([states[:, at], found.steps[:, at], found.origins], -1)
        hidden = self.origin(self.from_origin(about) + self.from_profiles(keys.flatten(2)))[:, :, None]

        candidates = (profile + levels[:, :, None, _MEDIUM].detach()) * found.ahead.seen
        distances, spread, skew = _distances(candidates, found.ahead.seen)
        horizons = found.horizons.expand(*profile.shape[:3], -1)
        hidden = self.choosing(hidden + self.from_horizon(torch.cat([horizons, squash(candidates), spread, skew], -1)))
        query, on_distances = self.choice(hidden).split([_KEY, _DISTANCES], -1)
        logits = query @ keys.transpose(2, 3) + sum(on_distances[..., i, None] * d for i, d in enumerate(distances))
        weights = (logits + (found.ahead.seen - 1) * 1e4).softmax(-1)  # [B, O, N, P]

        experts = _experts(weights, profile, levels, zero)
        slopes = levels[:, :, None, :, LAST_CYCLE] / season  # [B, O, 1, L]
        scales = _log_scales(weights, candidates, found.errors, experts[..., _MEDIUM] - zero, spread)
        blend = experts[..., _MEDIUM, None]
        chosen = [
            weights @ keys,
            squash((experts - blend) / scales[..., :1].exp()),
            squash(slopes * ahead[..., None]),
            squash(levels[:, :, None, :, FLAT] - blend),
            scales / 2,
            squash(blend),
            squash(blend - zero[..., None]),
        ]
        outputs = self.output(self.sizing(hidden + self.from_choice(torch.cat(chosen, -1)))).float()
        on_experts, on_slopes, damping, extra, on_scales, size, gaps, on_means, loading = outputs.split(self.sizes, -1)

        scale = ((on_scales.softmax(-1) * scales).sum(-1) + size[..., 0]).clamp(-10, 10).exp()
        rises = (
            (on_slopes.unflatten(-1, (2, -1)).softmax(-1) * slopes[..., None, :]).sum(-1) * damping * ahead[..., None]
        )
        height = (blend[..., 0].detach() - zero).abs() + 1e-3
        compounded = torch.where(found.positive[..., None], _compound(rises[..., 1] / 2, height), rises[..., 1] / 2)
        trend = rises[..., 0] / 2 + compounded
        gain = extra[..., 0] * (blend[..., 0] - levels[:, :, None, _MEDIUM, FLAT]) / 4  # a season that grows or fades
        median = (on_experts.softmax(-1) * experts).sum(-1) + trend + gain + extra[..., 1] * scale / 2

        normal = torch.tensor(NORMAL_SCORES, device=scale.device)
        down, up = (gaps.clamp(-8, 6).exp() * (normal[1:] - normal[:-1]) * scale[..., None]).chunk(2, -1)
        quantiles = median[..., None] + torch.cat([-down.flip(-1).cumsum(-1).flip(-1), pad(up.cumsum(-1), (1, 0))], -1)
        floor = torch.where(found.positive[..., None], zero, -torch.inf)[..., None]
        means = torch.cat([experts + trend[..., None], expectation(quantiles.maximum(floor))[..., None]], -1).detach()
        mean = ((on_means + pad(torch.full_like(size, 4), (_EXPERTS, 0))).softmax(-1) * means).sum(-1)
        return Distribution(base + noise * quantiles, base[..., 0] + noise[..., 0] * mean, loading[..., 0].sigmoid())

    def _learnt_levels(self, states: Tensor, found: Features, at: Tensor) -> Tensor:
        """Attention over the rows, so that a level can pass over an outlier or start afresh after a level shift."""
        age = (at[:, None] - torch.arange(states.shape[1], device=at.device)).repeat_interleave(_HEADS, 0).to(states)
        own, following = self.row_keys(states).chunk(2, -1)  # the row after an outlier shows that it was one
        following = pad(following, (0, 0, 0, 1))[:, 1:]
        queries = self.row_queries(states[:, at]).unflatten(2, (_HEADS, -1)).flatten(1, 2)
        on_own, on_following, decay = queries.split([8, 8, 1], -1)
        rates = (decay + torch.tensor([-1.0, -3.0], device=at.device).repeat(len(at))[:, None]).clamp(max=2).exp()
        logits = on_own @ own.transpose(1, 2) + on_following @ following.transpose(1, 2) * (age > 0) - rates * age
        unseen = (age < 0) | (found.residuals.seen[:, None, :, FLAT] == 0)
        logits = logits.masked_fill(unseen, -1e4)
        weights = (logits - logits.amax(-1, keepdim=True).detach()).clamp(min=-20).exp() * ~unseen
        levels = _product(weights, found.residuals.values) / (_product(weights, found.residuals.seen) + 1e-12)
        return levels.unflatten(1, (len(at), _HEADS))

    def _profile_keys(self, errors: Tensor, levels: Tensor) -> Tensor:
        """A description of each profile's record, by one small network for all of them."""
        medium = levels[:, :, _MEDIUM, None]
        offsets = torch.cat([levels[:, :, :_MEDIUM] - medium, medium, levels[:, :, _MEDIUM + 1 :] - medium], 2)
        return self.profile_keys(torch.cat([errors, squash(offsets).transpose(2, 3)], -1)) + self.profile_names


class _Block(nn.Module):
    """A residual layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + silu(self.linear(x))


def _product(a: Tensor, b: Tensor) -> Tensor:
    """A matrix product that stays in float32 under mixed precision, as levels and their differences must."""
    with torch.autocast(a.device.type, enabled=False):
        return a @ b


def _compound(rise: Tensor, height: Tensor) -> Tensor:
    """A rise as growth by a percentage, which a fall never takes below zero."""
    growth = rise / height
    return height * (growth.clamp(max=1).exp() - 1) + (rise - height).relu()


def _distances(candidates: Tensor, seen: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """How far each profile's forecast lies from the usual ones, and the spread and skew of the single cycles."""
    short = candidates[..., SHORT_MEAN, None]
    long = torch.where(seen[..., LONG_MEAN, None] > 0, candidates[..., LONG_MEAN, None], short)
    from_short = squash(candidates - short)
    singles, count = (from_short * seen)[..., SINGLE_CYCLES], seen[..., SINGLE_CYCLES].sum(-1, True) + 0.1
    spread, skew = singles.abs().sum(-1, True) / count, singles.amax(-1, True) + singles.amin(-1, True)
    return [from_short, from_short.abs(), squash(candidates - long).abs(), squash(candidates).abs()], spread, skew


def _experts(weights: Tensor, profile: Tensor, levels: Tensor, zero: Tensor) -> Tensor:
    """[B, O, N, _EXPERTS]: the weighted profile, moved or scaled to each of the series' levels, and as it is."""
    shape, offsets = (weights * profile).sum(-1, True), _product(weights, levels.transpose(2, 3))
    own = levels[:, :, None, :, FLAT]
    flat = weights[..., LEVEL_FREE].sum(-1, True) * own
    additive, height = shape + offsets, own - zero[..., None]
    ratio = ((height.abs() + 0.1) / ((height - offsets + flat).abs() + 0.1)).clamp(max=4)
    return torch.cat([additive, own + (additive - own) * ratio, shape + flat[..., _SLOWEST, None]], -1)


def _log_scales(weights: Tensor, candidates: Tensor, errors: Tensor, height: Tensor, spread: Tensor) -> Tensor:
    """[B, O, N, _SCALES]: yardsticks for the error. The profiles' records and disagreement, and the level."""
    weights = weights.detach()
    records = 2 * _product(weights, errors[..., [1, 5, 8]])
    disagreement = (weights * (candidates - (weights * candidates).sum(-1, True)).abs()).sum(-1, True)
    others = torch.cat([disagreement, spread.exp() - 1, 0.1 * height.detach().abs()[..., None]], -1)
    return torch.cat([records, (others + 0.2 * records[..., :1].exp()).log()], -1)


def expectation(quantiles: Tensor) -> Tensor:
    """The mean of a distribution whose quantile function runs straight between the given points."""
    levels = torch.tensor(
        [-QUANTILES[0], *QUANTILES, 2 - QUANTILES[-1]], dtype=quantiles.dtype, device=quantiles.device
    )
    return (quantiles * (levels[2:] - levels[:-2]) / 2).sum(-1)


def deviation(quantiles: Tensor) -> Tensor:
    """That distribution's standard deviation."""
    return expectation((quantiles - expectation(quantiles)[..., None]).square()).sqrt()


def variance_of_sum(deviations: Tensor, loading: Tensor) -> Tensor:
    """Over the last dimension, for errors that share one factor."""
    return (deviations * loading).sum(-1).square() + (deviations.square() * (1 - loading.square())).sum(-1)


def pinball(quantiles: Tensor, truth: Tensor) -> Tensor:
    """The quantile loss, averaged over the quantiles."""
    miss = truth[..., None] - quantiles
    return (miss * (torch.tensor(QUANTILES, device=miss.device) - (miss < 0).float())).mean(-1)


def training_loss(forecast: Distribution, truth: Tensor) -> Tensor:
    """The loss of forecasts [batch, origins, ahead] against a truth in which NaN is not scored.

    Each origin's errors are divided by the spread that was forecast for it. So every series counts alike, and, since
    the weights do not depend on the outcome, the best forecast is still the true distribution.
    """
    scored = ~truth.isnan()
    truth = torch.where(scored, truth, forecast.mean.detach())
    quantiles = forecast.quantiles.detach()
    deviations = deviation(quantiles)
    # Only a launch, or the end of a closure, is so far outside the forecast that the outcome must bound its weight.
    misses = (truth - forecast.mean.detach()).abs() + (truth - quantiles[..., MEDIAN]).abs()
    unit = deviations.mean(-1, True).maximum(misses.mean(-1, True) / _LARGEST_MISS)
    count, scored, unit = scored.sum(), scored & (unit > 0), torch.where(unit > 0, unit, 1)
    miss = (truth - forecast.mean) / unit
    # The mean is to pass over only such errors as a typing mistake makes.
    each = pinball(forecast.quantiles, truth) / unit + 0.03 * huber_loss(miss, 0 * miss.detach(), "none", delta=12)
    total = (miss.detach().clamp(-5, 5) * scored).sum(-1)
    variance = variance_of_sum(deviations / unit * scored, forecast.loading) + 0.5
    together = 0.02 * (variance.log() + total.square() / variance) * scored.sum(-1).sign()
    return ((each * scored).sum() + together.sum()).float() / count.clamp(min=1)
