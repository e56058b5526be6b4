"""The forecasting network of format 1, for inference only: a ridge model plus a recurrent residual network.

Stored weights depend on every number here, so none may change.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.nn.recurrent import Recurrent

_PAST_PATCHES, _GIST_WIDTH, _ROW_WIDTH = 8, 8, 48
_RARE = 3  # standard deviations: a known input this unusual, such as a holiday, may explain any value


class Forecaster(nn.Module):
    """forecast = ridge + blend weight * residual, and interval = forecast +- width * the window's noise."""

    blend_weight: Tensor
    widths: Tensor
    noise_floor: Tensor

    def __init__(
        self,
        window: int,
        horizon: int,
        seasons: list[int],
        sizes: dict[str, int],
        scaling: dict[str, Any],
        hidden_size: int,
        cell: str | Cell = "lstm",
        num_layers: int = 1,
        strategy: Literal["direct", "recursive"] = "direct",
    ) -> None:
        super().__init__()
        self.window, self.horizon, self.seasons, self.sizes = window, horizon, seasons, sizes
        self.scaling = _Scaling(scaling)
        self.ridge = _Ridge(window, horizon, sizes)
        recursive = strategy == "recursive"
        self.residual = _Residual(cell, hidden_size, num_layers, recursive, window, horizon, seasons, sizes)
        self.register_buffer("blend_weight", torch.ones(sizes["targets"]))
        self.register_buffer("widths", torch.zeros(horizon, sizes["targets"]))
        self.register_buffer("noise_floor", torch.zeros(sizes["targets"]))

    def forward(self, past: Tensor, known: Tensor, calendar: Tensor, series: Tensor, age: Tensor) -> Tensor:
        """[B, 3, horizon, targets]: the forecast and the interval's ends, in the user's units.

        Args:
            past: [B, window, targets + inputs], float64.
            known: [B, window + horizon, known], float64.
            calendar: [B, window + horizon, Fourier terms].
            series: [B], each window's place among the series that were trained on, or -1 for a new one.
            age: [B], how many of the window's rows are real; those before them are padding.
        """
        centre, scale = self.scaling.units(past, series)
        scaled = _without_blanks((self.scaling.transform(past) - centre) / scale)
        known = _without_blanks((known - self.scaling.known_centre) / self.scaling.known_scale)
        given, inputs = scaled[..., : self.sizes["targets"]], scaled[..., self.sizes["targets"] :]
        ordinary = (known[:, : self.window].abs() > _RARE).sum(-1, keepdim=True) == 0
        masked = _mask_outliers(given, ordinary, self.ridge.bounds, self.seasons)
        lag = min(self.seasons, default=1)
        moved, shift = _level_shift(masked, ordinary, self.ridge.bounds, lag)
        values = masked - moved * shift
        scaled = torch.cat([values, inputs], -1)

        draft = self.ridge(scaled, known, calendar)
        count = min(max(*self.seasons, 2 * self.horizon, 24), self.window - lag)
        changes = (values[:, -count:] - values[:, -count - lag : -lag]).abs()
        residual = self.residual(scaled, known, calendar, draft, changes.mean(1, keepdim=True) + self.noise_floor)
        forecast = draft + shift + self.blend_weight * residual

        real = (torch.arange(count, 0, -1)[:, None] <= age[:, None, None] - lag).float()
        doubt = 1 - real.mean(1, keepdim=True)  # the padding's changes together count as up to one of a whole unit
        noise = ((changes * real).sum(1, keepdim=True) + doubt) / (real.sum(1, keepdim=True) + doubt)
        margin = self.widths * (noise + self.noise_floor)
        leap = (given - masked)[:, -1:]  # an outlier in the newest row may yet turn out to be a level shift
        answers = torch.cat([forecast, forecast - margin + leap.clamp(max=0), forecast + margin + leap.clamp(min=0)], 1)
        return self.scaling.decode(answers, centre, scale, past).unflatten(1, (3, self.horizon))


class _Scaling:
    """A Box-Cox transform that goes on as a straight line below `floor`, then a centre and a scale for each series."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.centre, self.scale, power, self.shift, self.floor, self.known_centre, self.known_scale = (
            torch.tensor(stored[name], dtype=torch.float64)
            for name in ("centre", "scale", "power", "shift", "floor", "known_centre", "known_scale")
        )
        self.plain, self.logged, self.nonnegative = power == 1, power == 0, torch.tensor(stored["nonnegative"])
        self.power = torch.where(self.logged, 1, power)

    def transform(self, values: Tensor) -> Tensor:
        ratio = (values + self.shift) / self.floor
        above = ratio.clamp(min=1)
        bent = torch.where(self.logged, above.log(), (above**self.power - 1) / self.power)
        return torch.where(self.plain, values, bent + (ratio - 1).clamp(max=0))

    def units(self, past: Tensor, series: Tensor) -> tuple[Tensor, Tensor]:
        """The centre and the scale, each [B, 1, columns]. A new series takes them from its window."""
        values, new, number = self.transform(past), (series < 0)[:, None, None], series.clamp(min=0)
        values = torch.where(values.isnan(), values[:, -1:], values)
        mean = values.mean(1, keepdim=True)
        deviation = (values - mean).square().mean(1, keepdim=True).sqrt()
        scale = torch.where(new & ~self.logged & (deviation > 0), deviation, self.scale[number, None])
        return torch.where(new, mean, self.centre[number, None]), scale

    def decode(self, forecast: Tensor, centre: Tensor, scale: Tensor, past: Tensor) -> Tensor:
        targets = slice(forecast.shape[-1])
        values = forecast.double() * scale[..., targets] + centre[..., targets]
        above, power = values.clamp(min=0), self.power[targets]
        ratio = torch.where(self.logged[targets], above.clamp(max=300).exp(), (above * power + 1) ** (1 / power))
        unbent = (ratio + values.clamp(max=0)) * self.floor[targets] - self.shift[targets]
        values = torch.where(self.plain[targets], values, unbent)
        stops_at_zero = self.nonnegative[targets] & ~(past[..., targets] < 0).any(1, keepdim=True)
        return torch.where(stops_at_zero, values.clamp(min=0), values)


class _Ridge(nn.Module):
    """Takes the effects of the calendar and known inputs out of the window, filters the rest, and puts them back."""

    effects: Tensor
    own: Tensor
    share: Tensor
    others: Tensor
    bias: Tensor
    bounds: Tensor

    def __init__(self, window: int, horizon: int, sizes: dict[str, int]) -> None:
        super().__init__()
        targets, variants = sizes["targets"], sizes["variants"]
        self.register_buffer("effects", torch.zeros(targets, variants, sizes["known"] + sizes["waves"]))
        self.register_buffer("own", torch.zeros(targets, variants, window, horizon))
        self.register_buffer("share", torch.zeros(targets, variants))
        self.register_buffer("others", torch.zeros(targets, sizes["other_lags"], targets + sizes["inputs"], horizon))
        self.register_buffer("bias", torch.zeros(targets, horizon))
        self.register_buffer("bounds", torch.zeros(targets, 2))  # the robust range of the training rows

    def forward(self, past: Tensor, known: Tensor, calendar: Tensor) -> Tensor:
        targets, variants, window, horizon = self.own.shape
        level = past[:, -max(horizon, 12) :, :targets].mean(1, keepdim=True)
        beyond = level - level.maximum(self.bounds[:, 0]).minimum(self.bounds[:, 1])
        forecast = self.bias.T + beyond
        rest = (past[..., :targets] - beyond)[..., None].expand(-1, -1, -1, variants)  # [B, window, targets, variants]
        if variants > 1:
            effects = (torch.cat([known, calendar], -1) @ self.effects.flatten(0, 1).T).unflatten(-1, self.share.shape)
            rest = rest - effects[:, :window]
            forecast = forecast + (effects[:, window:] * self.share).sum(-1)
        if lags := self.others.shape[1]:
            forecast = forecast + torch.einsum("blc,tlch->bht", past[:, -lags:], self.others)
        return forecast + torch.einsum("bltv,tvlh->bht", rest, self.own)


class _Residual(nn.Module):
    """Reads the window and then the ridge model's draft, a patch of rows to a step, and gives the draft's error."""

    def __init__(
        self,
        cell: str | Cell,
        hidden_size: int,
        num_layers: int,
        recursive: bool,
        window: int,
        horizon: int,
        seasons: list[int],
        sizes: dict[str, int],
    ) -> None:
        super().__init__()
        self.patch = min(math.ceil(horizon / (24 if recursive else 2)), window)
        self.behind = min(_PAST_PATCHES * (2 if self.patch < 3 else 1), window // self.patch)
        self.patches = self.behind + math.ceil(horizon / self.patch)
        self.at_once = self.behind + 1 if recursive else self.patches  # each later patch reads the corrected ones
        self.lags = sorted({*(seasons or [1]), *([self.patch] if recursive else [])})
        targets = sizes["targets"]
        per_row, per_patch = targets * (1 + len(self.lags)) + sizes["known"], sizes["waves"] + 3 * targets + 1
        size = self.patch * (per_row + sizes["inputs"]) + per_patch
        self.recurrent = Recurrent(cell, size, hidden_size, num_layers, batch_first=True)
        self.by_patch = _head(hidden_size + size, 2 * hidden_size, self.patch * targets)
        self.gist = nn.Linear(hidden_size, _GIST_WIDTH)
        self.by_row = _head(_GIST_WIDTH + per_row + per_patch, _ROW_WIDTH, targets)

    def forward(self, past: Tensor, known: Tensor, calendar: Tensor, draft: Tensor, noise: Tensor) -> Tensor:
        window, (_, horizon, targets) = past.shape[1], draft.shape
        first = window - self.behind * self.patch
        all_rows = torch.arange(first, first + self.patches * self.patch).view(self.patches, self.patch)
        all_rows = all_rows.clamp(max=window + horizon - 1)  # the last patch may pass the horizon
        recent = past[:, None, first:]
        level = recent.mean(2, keepdim=True)
        offsets, level, noise = recent - level, level[..., :targets], noise[:, None]
        spread = offsets[..., :targets].abs().mean(2, keepdim=True) + 0.1 * noise
        summary = torch.cat([_squash(level), spread.log() / 2, (noise / spread).log()], -1)
        # The inputs' future is not known, and reads as their level.
        offsets = nn.functional.pad(_squash(offsets[:, 0]), (0, 0, 0, (self.patches - self.behind) * self.patch))
        inputs = offsets.unflatten(1, (self.patches, self.patch))[..., targets:]

        values, state, residuals = torch.cat([past[..., :targets], draft], 1), None, []
        for steps in [slice(self.at_once), *(slice(step, step + 1) for step in range(self.at_once, self.patches))]:
            rows = all_rows[steps]
            now, waves = values[:, rows], calendar[:, rows]  # [B, steps, patch, ...]
            changes = [(now - values[:, (rows - lag).clamp(min=0)]) / noise for lag in self.lags]
            own = _squash(torch.cat([(now - level) / spread, *changes, known[:, rows]], -1))
            ahead = ((rows + 1 - window).clamp(min=0) / horizon).sqrt()[..., None]
            place = torch.cat([part.expand(*own.shape[:-1], -1) for part in (summary, ahead)], -1)
            x = torch.cat([torch.cat([own, inputs[:, steps]], -1).flatten(2), waves[:, :, 0], place[:, :, 0]], -1)
            hidden, state = self.recurrent(x, state)
            by_patch = self.by_patch(torch.cat([hidden, x], -1)).unflatten(-1, (self.patch, targets))
            gist = self.gist(hidden)[:, :, None].expand(-1, -1, self.patch, -1)
            residual = (by_patch + self.by_row(torch.cat([own, gist, waves, place], -1))) * noise
            values = values.index_add(1, rows[-1], residual[:, -1])
            residuals.append(residual)
        return torch.cat(residuals, 1)[:, self.behind :].flatten(1, 2)[:, :horizon]


def _mask_outliers(values: Tensor, ordinary: Tensor, bounds: Tensor, seasons: list[int]) -> Tensor:
    """An outlier lies outside the robust range by that range's width, and takes the value of the row before it."""
    low, high = bounds.unbind(1)
    for lag in (1, *seasons):  # whatever two rows reach, side by side or a season apart, is in range too
        newer, older = values[:, lag:], values[:, :-lag]
        low = low.minimum(newer.maximum(older).amin(1, keepdim=True))
        high = high.maximum(newer.minimum(older).amax(1, keepdim=True))
    outlier = (values > 2 * high - low) | (values < 2 * low - high)
    before = torch.cat([values[:, 1:2], values[:, :-1]], 1).maximum(low).minimum(high)
    return torch.where(outlier & ordinary, before, values)


def _level_shift(values: Tensor, ordinary: Tensor, bounds: Tensor, season: int) -> tuple[Tensor, Tensor]:
    """Which of the newest rows have jumped out of the robust range by half its width, and by how much."""
    low, high = bounds.unbind(1)
    half, offsets = (high - low) / 2, values - (high + low) / 2
    far = offsets * offsets[:, -1:].sign() > 2 * half
    place = torch.arange(values.shape[1])[:, None]
    last_near = torch.where(far & ordinary, 0, place).amax(1, keepdim=True)
    jump = torch.where(place[1:] == last_near + 1, values[:, 1:] - values[:, :-1], 0).sum(1, keepdim=True)
    moved = (place > last_near) & (last_near >= season) & (last_near < len(place) - 2) & (jump.abs() > half)
    across = (moved[:, season:] & ~moved[:, :-season]).float()  # pairs of rows a season apart, around the jump
    changes = (values[:, season:] - values[:, :-season]) * across
    return moved, changes.sum(1, keepdim=True) / across.sum(1, keepdim=True).clamp(min=1)


def _head(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


def _squash(x: Tensor) -> Tensor:
    return x * (1 + x.abs() / 2).rsqrt()


def _without_blanks(scaled: Tensor) -> Tensor:
    return torch.where(scaled.isnan(), 0, scaled).float()
