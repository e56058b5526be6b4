"""The fitted forecaster: one module from a window of the user's rows to forecasts in the user's units."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from lstmlab.forecasting.calendars import DAY
from lstmlab.forecasting.effects import LOCAL, Effects, Rows
from lstmlab.forecasting.features import keeps_positive
from lstmlab.forecasting.network import MEDIAN, NORMAL_SCORES, Distribution, Forecaster, expectation

PENALTIES = (1e-5, 1e-3, 1e-2, 1e-1, 1.0)  # as shares of the features' mean variance
_MOST_LAGS, _MOST_OTHER = 400, 300  # features from the target's own past, and from all other columns together
_OUTLIER = 20  # robust deviations within a window, beyond which a value is cut back
Transform = Literal["auto", "none", "sqrt", "log"]
_LARGEST_LOG_RISE = 3  # above the window's highest value; a tail that is undone from logarithms would swamp the mean
_CAPACITY = 4  # separate times that a series must have reached its highest value, for that to be a limit
_EXTRAPOLATION_ERROR = (
    0.6  # the standard deviation of an effect that rests on inputs beyond their range, as a share of it
)


def choose_lags(seasons: list[float], horizon: int, rows: int, columns: int) -> list[int]:
    """How many rows of the target are read, and how many of each other column."""
    held = [round(season) for season in seasons if season < min(_MOST_LAGS, rows / 3)] or [1]
    own = int(max(min(max(held[-1] + held[0], 2 * held[0], 2 * horizon, 24), _MOST_LAGS, rows / 3), 2))
    return [own, max(min(own, max(horizon, 24), _MOST_OTHER // max(columns - 1, 1)), 1)]


class Ridge(nn.Module):
    """One linear map for each target. The first `targets` of the `columns` are the targets."""

    weights: Tensor  # [targets, features, horizon]

    def __init__(self, targets: int, columns: int, horizon: int, lags: list[int]) -> None:
        super().__init__()
        self.own, self.other = lags
        self.register_buffer("weights", torch.zeros(targets, self.own + (columns - 1) * self.other + 1, horizon))

    def forward(self, past: Tensor) -> Tensor:
        """[batch, targets, horizon] from [batch, time, columns], in which NaN is a missing value."""
        features, centre, size = self.features(past)
        return centre + size * (features.transpose(0, 1) @ self.weights).transpose(0, 1)

    def features(self, past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[batch, targets, features], each window less its recent mean and over its target's size; and those two."""
        past, targets = past[:, -self.own :].transpose(1, 2), len(self.weights)
        seen = ~past.isnan()
        values = torch.where(seen, past, 0)
        centre = values[..., -self.other :].sum(-1, True) / seen[..., -self.other :].sum(-1, True).clamp(min=1)
        values = (values - centre) * seen
        limit = _OUTLIER * values.abs().sqrt().mean(-1, True).square()
        values = values.maximum(-limit).minimum(limit)
        size = values[:, :targets].abs().mean(-1, True) + 1e-6 * centre[:, :targets].abs() + 1e-30
        recent, features = values[..., -self.other :], []
        for target in range(targets):
            others = torch.cat([recent[:, :target], recent[:, target + 1 :]], 1).flatten(1)
            features.append(torch.cat([values[:, target], others, size[:, target]], 1))
        return (torch.stack(features, 1) / size).clamp(-1e12, 1e12).float(), centre[:, :targets], size

    def solutions(self, past: Tensor, truth: Tensor) -> Tensor:
        """[PENALTIES, *weights.shape]: the weights that best give `truth` [batch, targets, horizon], NaN if unknown."""
        features, centre, size = self.features(past)
        answers, found = ((truth - centre) / size).float(), []
        for x, y in zip(features.unbind(1), answers.unbind(1), strict=True):
            whole = y.isfinite().all(1) & (y.abs() < 5 * _OUTLIER).all(1) & (x[:, : self.own] != 0).any(1)
            x, y = x[whole], y[whole]
            gram, pull = (x.T @ x).double(), (x.T @ y).double()
            variances = gram.diagonal() + 1e-12
            inverses = (torch.linalg.cholesky(gram + ((share + 1e-5) * variances).diag()) for share in PENALTIES)
            found.append(torch.stack([torch.cholesky_solve(pull, inverse) for inverse in inverses]))
        return torch.stack(found, 1).float()


@dataclass(frozen=True)
class Layout:
    """The sizes and settings that a forecaster takes from its table. Plain data, kept in the checkpoint."""

    horizon: int
    window: int
    seasons: list[float]
    targets: int
    inputs: int
    known: int
    series: int
    step: float  # days from one row to the next, or 0 without dates
    days: list[int]  # the table of dates' first day and length
    lags: list[int]  # of the ridge regression
    clock_changes: bool  # whether rows keep their true length when the local clock is put forward or back
    transform: Transform = "auto"
    floor: float | None = None
    cap: float | None = None


class Windows(NamedTuple):
    """What is at hand at some origins."""

    past: Tensor  # [B, time, targets + inputs], NaN where missing
    known: Tensor  # [B, time + horizon, LOCAL]
    effect: Tensor  # [B, time + horizon, targets]
    extrapolated: Tensor  # [B, horizon, targets]: the part of the effect that rests on inputs beyond their range
    seconds: Tensor  # [B, time + horizon]
    series: Tensor  # [B]


class Components(NamedTuple):
    """The network's forecast [B, targets, horizon] of the series without its effects, and what the rest needs."""

    network: Distribution
    recent: Tensor  # [B, rows, targets + inputs]: what the ridge regression reads
    effect: Tensor  # [B, horizon, targets], as are the next
    extrapolated: Tensor
    units: Tensor  # [B, 1, targets], as are the next
    floor: Tensor
    cap: Tensor
    whole: Tensor  # whether the series has held only whole numbers


class Model(nn.Module):
    """Removes the effects, forecasts the rest with the network and a ridge regression, and puts the effects back."""

    blend: Tensor  # [targets, horizon]: the ridge regression's share
    width: Tensor  # [targets, horizon]: a factor on the network's spread

    def __init__(self, net: Forecaster, layout: Layout) -> None:
        super().__init__()
        self.net, self.layout = net, layout
        self.effects = Effects(layout.targets, layout.known, layout.series, layout.step, layout.days)
        self.ridge = Ridge(layout.targets, layout.targets + layout.inputs, layout.horizon, layout.lags)
        self.register_buffer("blend", torch.zeros(layout.targets, layout.horizon))
        self.register_buffer("width", torch.ones(layout.targets, layout.horizon))

    def forward(
        self, past: Tensor, known: Tensor, seconds: Tensor, series: Tensor, levels: Sequence[float] = ()
    ) -> Distribution:
        """From whole windows: `known` [B, time + horizon, known], and the others as in `Windows`."""
        age = torch.arange(seconds.shape[1], device=seconds.device).expand_as(seconds)
        rows = Rows(known.flatten(0, 1), seconds.flatten(), age.flatten())
        effect, extrapolated = (part.view(seconds.shape[0], seconds.shape[1], -1) for part in self.effects(rows))
        windows = Windows(past, known[..., :LOCAL], effect, extrapolated[:, past.shape[1] :], seconds, series)
        return self.combine(self.parts(windows), levels)

    def parts(self, windows: Windows) -> Components:
        length, layout = windows.past.shape[1], self.layout
        targets, inputs = windows.past.double().split([layout.targets, layout.inputs], -1)
        units = self.units(targets, windows.series)
        effect, extrapolated = windows.effect, windows.extrapolated
        if layout.known:
            lag = round(layout.seasons[0]) if len(layout.seasons) > 1 and layout.seasons[0] <= layout.window / 4 else 1
            correction, more = self.effects.adapted(targets, windows.known, effect, units, lag)
            effect, extrapolated = effect + correction, extrapolated + more
        adjusted = self.effects.remove(targets, effect[:, :length], units)
        return Components(
            self._network(adjusted, windows.seconds),
            torch.cat([adjusted, inputs], -1)[:, -self.ridge.own :].clone(),
            effect[:, length:].clone(),
            extrapolated,
            units,
            *_bounds(targets),
            ~((targets - targets.round()).abs() > 0).any(1, True),
        )

    def units(self, targets: Tensor, series: Tensor) -> Tensor:
        """[B, 1, targets]: what an additive effect is a multiple of. An unseen series takes its own mean change."""
        changes = (targets[:, 1:] - targets[:, :-1]).abs()
        own = torch.where(changes.isnan(), 0, changes).sum(1) / (~changes.isnan()).sum(1).clamp(min=1)
        stored = self.effects.units[series].double()
        return torch.where(stored > 0, stored, 0.7 * own)[:, None]  # a change holds the noise of two rows

    def combine(self, parts: Components, levels: Sequence[float] = ()) -> Distribution:
        """Forecasts [B, targets, horizon] in the user's units. Quantiles at `levels` follow the network's own."""
        quantiles, mean = blended(parts.network, self.ridge(parts.recent), self.blend, self.width)
        scores = torch.tensor(NORMAL_SCORES, device=mean.device)[:, None, None, None]
        effect = parts.effect + _EXTRAPOLATION_ERROR * scores * parts.extrapolated
        quantiles = self.effects.restore(quantiles.permute(3, 0, 2, 1), effect, parts.units)
        quantiles = quantiles.permute(1, 2, 3, 0).sort(-1).values  # a factor on negative values can make them cross
        mean = self.effects.restore(mean.transpose(1, 2), parts.effect, parts.units)

        floor, cap = (bound[..., None] for bound in self.bounds(parts))
        mean = mean + expectation(quantiles.maximum(floor).minimum(cap) - quantiles)
        quantiles = torch.cat([quantiles, *(_at_level(quantiles, level) for level in levels)], -1)
        quantiles = torch.where(parts.whole[..., None], quantiles.round(), quantiles).maximum(floor).minimum(cap)
        # Only an item that very seldom sells has a mean above its highest quantile.
        lowest, highest = quantiles[..., 0], quantiles[..., len(NORMAL_SCORES) - 1]
        mean = mean.maximum(lowest).minimum(torch.where(highest == 0, cap[..., 0], highest))
        return Distribution(quantiles.transpose(1, 2), mean.transpose(1, 2), parts.network.loading)

    def bounds(self, parts: Components) -> tuple[Tensor, Tensor]:
        """The floor and the cap [B, 1, targets]: the user's, or else those that the series shows."""
        floor = parts.floor if self.layout.floor is None else torch.full_like(parts.floor, self.layout.floor)
        cap = parts.cap if self.layout.cap is None else torch.full_like(parts.cap, self.layout.cap)
        return (floor.minimum(cap), cap) if self.layout.floor is None else (floor, cap.maximum(floor))

    def transformed(self, values: Tensor) -> Tensor:
        if self.layout.transform == "sqrt":
            return values.sign() * values.abs().sqrt()
        return values.sign() * (values.abs() + 1).log() if self.layout.transform == "log" else values

    def _network(self, adjusted: Tensor, seconds: Tensor) -> Distribution:
        layout, (batch, length, targets) = self.layout, adjusted.shape
        spare = round(1 / 24 / layout.step + 0.49) if layout.clock_changes else 0  # the rows in an hour
        if spare:  # the network counts rows, so they are moved to where their local time puts them
            places = torch.arange(seconds.shape[1], device=seconds.device) - (length - 1)
            local = ((seconds - seconds[:, length - 1, None]).double() / (layout.step * DAY)).round().long()
            shift = (local - places).clamp(-spare, spare)
            source = (places + length - 1 - shift)[:, :length, None].clamp(0, length - 1)
            adjusted = adjusted.gather(1, source.expand_as(adjusted))
        origin, ahead = torch.tensor([length - 1], device="cpu"), torch.arange(layout.horizon + spare, device="cpu") + 1
        values, signed = self.transformed(adjusted).transpose(1, 2), (layout.floor or 0) < 0
        found = self.net(values.flatten(0, 1), layout.seasons, origin, ahead[None], signed)
        quantiles, mean, loading = (part.view(batch, targets, *part.shape[2:]) for part in found)
        if spare:
            steps = (places + shift - 1)[:, None, length:].clamp(min=0).expand(-1, targets, -1)
            quantiles = quantiles.gather(2, steps[..., None].expand(-1, -1, -1, quantiles.shape[-1]))
            mean, loading = mean.gather(2, steps), loading.gather(2, steps)
        if layout.transform in ("sqrt", "log"):
            largest = torch.where(values.isnan(), 0, values.abs()).amax(-1)[..., None, None]
            size = (
                quantiles.abs().minimum(largest + _LARGEST_LOG_RISE) if layout.transform == "log" else quantiles.abs()
            )
            quantiles = quantiles.sign() * (size.square() if layout.transform == "sqrt" else size.exp() - 1)
            mean = expectation(quantiles)
        return Distribution(quantiles, mean, loading)


def blended(network: Distribution, ridge: Tensor, blend: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    """The network's quantiles and mean, moved towards the ridge regression and stretched about their median."""
    quantiles, mean, _ = network
    median, spread = quantiles[..., MEDIAN], quantiles[..., -1] - quantiles[..., 0]
    # An outlier in its window can throw a linear forecast anywhere, so one far outside the network's range is ignored.
    gap = ridge - median
    shift = blend * gap / (1 + (gap / (2 * spread + 1e-30)).clamp(-1e3, 1e3) ** 4)
    centre = median + shift
    moved = centre[..., None] + width[..., None] * (quantiles - median[..., None])
    return torch.where(quantiles == 0, 0, moved), mean + shift * (median != 0)  # a chance of nothing at all stays


def _bounds(targets: Tensor) -> tuple[Tensor, Tensor]:
    """The floor and the cap [B, 1, targets] that the windows show, or infinity."""
    seen = ~targets.isnan()
    positive = keeps_positive(targets.transpose(1, 2))[:, None, :, -1]
    highest = torch.where(seen, targets, -torch.inf).amax(1, True)
    second = torch.where(targets < highest, targets, -torch.inf).amax(1, True)
    top, under = (((targets[:, 1:] == value) & (targets[:, :-1] < value)).sum(1, True) for value in (highest, second))
    piled_up = (top >= _CAPACITY) & (top > 2 * under)  # counts tie at their highest value too, but more often under it
    piled_up = piled_up | ((highest == 0) & positive)  # nothing but zeros gives no unit to forecast in
    infinity = torch.full_like(highest, torch.inf)
    return torch.where(positive, 0, -infinity), torch.where(piled_up, highest, infinity)


def _at_level(quantiles: Tensor, level: float) -> Tensor:
    """[..., 1]: another quantile, on a straight line between the network's own against their normal scores."""
    score = NormalDist().inv_cdf(level)
    left = min(max(bisect(NORMAL_SCORES, score) - 1, 0), len(NORMAL_SCORES) - 2)
    share = (score - NORMAL_SCORES[left]) / (NORMAL_SCORES[left + 1] - NORMAL_SCORES[left])
    return quantiles[..., left, None] + share * (quantiles[..., left + 1, None] - quantiles[..., left, None])
