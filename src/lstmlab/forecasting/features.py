"""What the network reads: seasonal profiles of a window, and their errors and levels in units of its own noise.

A profile is a simple forecast of a row from the same point in earlier cycles. Everything is causal, so one window
serves forecasts from many origins.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

SHORT_CYCLES, LONG_CYCLES = 24, 8  # how many cycles of each season are averaged
PROFILES = 33
# Places among the profiles: none at all, the last cycle, and averages over the short and over the long season.
FLAT, LAST_CYCLE, SHORT_MEAN, DETRENDED, LONG_MEAN = 0, 1, 16, 23, 28
LEVEL_FREE = [FLAT, DETRENDED - 1, DETRENDED]  # these swing about zero, and the others about the series' level
SINGLE_CYCLES = slice(1, 15)
_LEAST_SEEN = 0.7  # of a moving average's rows; with fewer, part of the season would stay in it
STEPS = 96  # the newest rows, which the recurrent layer reads
TRACKED = 352  # the newest rows, over which levels and errors are averaged
LEVEL_RATES = (0.999, 0.5, 0.2, 0.06, 0.015, 0.002)  # of exponential smoothing, from the last value to the mean
ERROR_RATES = (0.15, 0.03, 0.004)
ERROR_LAGS = (1, 5, 19, 71)  # primes, so that no common season hides in them
RARE = 0.01  # as a share of rows: so few lone negative values are refunds or corrections
_SHOWN = [FLAT, LAST_CYCLE, SHORT_MEAN, DETRENDED, LONG_MEAN]  # the profiles whose errors the recurrent layer reads
_NOISE_RATE = 0.03
_CONTRAST = 25
STEP_FEATURES = 5 * len(_SHOWN) + 5
PROFILE_FEATURES = 3 * len(ERROR_LAGS) * len(ERROR_RATES) + 2
ORIGIN_FEATURES = 14
HORIZON_FEATURES = 8


class Masked(NamedTuple):
    """Values that are 0 wherever `seen` is 0."""

    values: Tensor
    seen: Tensor


def reach(seasons: Sequence[float]) -> int:
    """How many rows back the profiles look."""
    short, long = both(seasons)
    return round(max(SHORT_CYCLES * short, LONG_CYCLES * long))


def both(seasons: Sequence[float]) -> tuple[float, float]:
    """The short and the long season's length in rows, 1 where there is none."""
    return seasons[0] if seasons else 1, seasons[-1] if len(seasons) > 1 else 1


def profiles(series: Masked, seasons: Sequence[float], rows: Tensor, ahead: Tensor) -> Masked:
    """Each profile's value [batch, PROFILES, rows] at `rows`, from the series [time, batch] up to `rows - ahead`."""
    short, long = both(seasons)
    cycle = round(short)

    def lagged(source: Masked, period: float, cycles: Tensor) -> Tensor:
        index = (rows - (cycles * period).round().long() + 1).clamp(min=0)  # row 0 stands for all before the series
        stacked = pad(torch.stack(source, 1), (0, 0, 0, 0, 1, 0))
        return stacked.index_select(0, index.flatten().to(stacked.device)).unflatten(0, index.shape)

    def single(period: float, count: int) -> Masked:
        """Each of the last cycles on its own; it repeats itself where the horizon is longer than its lag."""
        lags = torch.arange(1, count + 1, device="cpu").float()[:, None]
        return Masked(*lagged(series, period, lags * (ahead / (lags * period)).ceil()).unbind(-2))

    def averaged(source: Masked, width: int, period: float, count: int, *rates: float) -> Masked:
        """Exponential averages over the last cycles, of a source that was smoothed over `width` rows."""
        age = torch.arange(min(count, int(len(source.values) / period) + 1), device="cpu")
        taken = lagged(source, period, age[:, None] + ((ahead + width // 2) / period).ceil())
        weights = (1 - torch.tensor(rates, device="cpu")[:, None]) ** age
        total, weight = (weights.to(taken) @ taken.flatten(1)).unflatten(1, taken.shape[1:]).unbind(-2)
        return Masked(total / weight.clamp(min=1e-20), weight.sign())

    def smoothed(width: int, period: float, count: int, *rates: float) -> Masked:
        return averaged(moving_average(series, width), width, period, count, *rates)

    trend = moving_average(series, cycle)
    detrended = Masked((series.values - trend.values) * series.seen * trend.seen, series.seen * trend.seen)
    season = averaged(detrended, cycle, short, SHORT_CYCLES, 0.3, 0.08)
    zeros = torch.zeros_like(season.values[:1])
    parts = [
        Masked(zeros, zeros + 1),
        single(short, 14),
        averaged(series, 1, short, SHORT_CYCLES, 0.5, 0.25, 0.1, 0.0),
        smoothed(2 * max(cycle // 40, 1) + 1, short, SHORT_CYCLES, 0.3, 0.05),
        smoothed(2 * max(cycle // 12, 1) + 1, short, SHORT_CYCLES, 0.1),
        season,
    ]
    if long > 1:
        narrow, wide = averaged(trend, cycle, long, LONG_CYCLES, 0.2), smoothed(4 * cycle, long, LONG_CYCLES, 0.1)
        parts += [
            single(long, 3),
            averaged(series, 1, long, LONG_CYCLES, 0.4, 0.1),
            smoothed(2 * max(round(long) // 200, 1) + 1, long, LONG_CYCLES, 0.15),
            wide,
            # The long season's slow course, with the short season on top of it.
            *(Masked((slow.values + season.values[1:]) * slow.seen, slow.seen) for slow in (narrow, wide)),
        ]
    values, seen = (torch.cat(part) for part in zip(*parts, strict=True))
    return Masked(
        *(pad(part.permute(2, 0, 1), (0, 0, 0, PROFILES - len(part))).contiguous() for part in (values, seen))
    )


def moving_average(series: Masked, width: int) -> Masked:
    """The centred mean of `width` rows along the first dimension. An even width takes half of each end."""
    half, stacked = width // 2, torch.stack(series, 1)
    padded = pad(stacked, (0, 0, 0, 0, half + 1, half)).double()
    running = padded.cumsum(0)
    sums = running[2 * half + 1 :] - running[: len(stacked)]
    if width % 2 == 0:
        sums = sums - (padded[1 : len(stacked) + 1] + padded[2 * half + 1 :]) / 2
    total, count = sums.to(stacked.dtype).unbind(1)
    seen = (count > _LEAST_SEEN * width).to(stacked.dtype)
    return Masked(total / count.clamp(min=0.5) * seen, seen)


class Features(NamedTuple):
    """For B windows, O origins in each, N rows ahead of each origin, and P profiles.

    Values are measured from `centre` in units of `unit`.
    """

    centre: Tensor  # [B], float64
    unit: Tensor  # [B], float64
    zero: Tensor  # [B]: where the series' own zero lies
    steps: Tensor  # [B, STEPS, STEP_FEATURES]
    residuals: Masked  # [B, STEPS, P]: the series less each profile
    noise: Tensor  # [B, O]: the usual change from one row to the next
    positive: Tensor  # [B, O]: whether the series keeps above zero
    origins: Tensor  # [B, O, ORIGIN_FEATURES]
    levels: Tensor  # [B, O, LEVEL_RATES, P]: the smoothed residuals
    errors: Tensor  # [B, O, P, PROFILE_FEATURES]: how well each profile has done, mostly as logarithms over `noise`
    ahead: Masked  # [B, O, N, P]: the profiles at the rows to be forecast
    horizons: Tensor  # [O, N, HORIZON_FEATURES]


def context(seasons: Sequence[float]) -> int:
    """The most rows that can change a forecast by much."""
    return reach(seasons) + TRACKED


@torch.no_grad()
def describe(window: Tensor, seasons: Sequence[float], origins: Tensor, ahead: Tensor) -> Features:
    """The features of windows [B, time], in which NaN is a missing value.

    `origins` [O] are the places of the last rows seen, among the newest STEPS, and `ahead` [O, N] counts rows from
    each. Both are on the CPU.
    """
    length, present = window.shape[1], ~window.isnan()
    raw = torch.where(present, window, 0).double()
    newest = (present * torch.arange(length, device=window.device)).argmax(1, keepdim=True)
    centre = raw.gather(1, newest)
    centred = (raw - centre) * present
    unit = centred.abs().mean(1, keepdim=True) + 1e-6 * centre.abs()
    unit = torch.where(unit > 0, unit, 1)
    y, seen, zero = (centred / unit).float(), present.float(), (-centre / unit).float()

    tracked, steps = min(TRACKED, length), min(STEPS, length)
    past = torch.arange(length - tracked, length, device="cpu")
    rows = torch.cat([past, (origins[:, None] + ahead).flatten()])
    found = profiles(Masked(y.T, seen.T), seasons, rows, torch.cat([torch.ones_like(past), ahead.flatten()]))
    valid = found.seen[..., :tracked] * seen[:, None, -tracked:]
    residuals = Masked((y[:, None, -tracked:] - found.values[..., :tracked]) * valid, valid)  # [B, P, tracked]
    at, in_steps = origins - (length - tracked), (origins - (length - steps)).to(window.device)

    def so_far(flags: Tensor) -> Tensor:
        return (flags * seen).cumsum(1)[:, -steps:]

    count = so_far(seen)
    whole, negative = (so_far(raw != raw.round()) == 0).float(), so_far(raw < 0) / count.clamp(min=1)
    size, is_zero = (y - zero).abs() * seen, (raw == 0) * seen
    magnitude, zeros = _running(Masked(torch.stack([size, is_zero], 1), seen[:, None]), steps, _NOISE_RATE).unbind(1)
    # A few equal rows do not prove a series constant, nor do a few zeros prove that nothing ever sells.
    least = magnitude * (1e-6 + 0.1 / (count + 1) ** 2) + 0.3 * whole / unit.float() / (count + 1) + 1e-20
    surprises, noise = _surprises(Masked(*(part[:, _SHOWN] for part in residuals)), least)
    own = [seen[:, -steps:], count.sign(), is_zero[:, -steps:], squash(size[:, -steps:] / noise) / 3, squash(count) / 4]

    count, noise, magnitude, whole, negative, zeros = (
        part[:, in_steps] for part in (count, noise, magnitude, whole, negative, zeros)
    )
    short, long = both(seasons)
    about = [
        count.log1p() / 4,
        short / (short + count),
        long / (long + count),
        squash(magnitude / noise) / 3,
        whole * squash(1 / (unit.float() * noise)),  # how large one item is beside the noise
        zeros,
        zeros.sqrt(),
        (negative > 0).float(),
        negative.sqrt(),
        *(torch.full_like(count, value) for value in (math.log(short) / 3, math.log(long) / 5, short == 1, long == 1)),
        whole,
    ]
    return Features(
        centre=centre[:, 0],
        unit=unit[:, 0],
        zero=zero[:, 0],
        steps=torch.cat([surprises, torch.stack(own, 1)], 1).transpose(1, 2),
        residuals=Masked(*(part[..., -steps:].transpose(1, 2) for part in residuals)),
        noise=noise,
        positive=keeps_positive(window)[:, origins.to(window.device)],
        origins=torch.stack(about, -1),
        levels=_smooth(residuals, at, LEVEL_RATES).permute(0, 2, 3, 1),
        errors=_errors(residuals, at, noise),
        ahead=Masked(*(part[..., tracked:].transpose(1, 2).contiguous().unflatten(1, ahead.shape) for part in found)),
        horizons=_horizons(ahead.to(y), short, long),
    )


def keeps_positive(series: Tensor) -> Tensor:
    """Whether each series [..., time] has so far had no negative values but rare ones that stand alone."""
    negative = (series < 0).float()
    in_pairs = negative * pad(negative, (1, 0))[..., :-1]
    return (negative.cumsum(-1) <= RARE * (~series.isnan()).float().cumsum(-1)) & (in_pairs.cumsum(-1) == 0)


def squash(x: Tensor) -> Tensor:
    """Linear near zero and logarithmic far from it. It passes no gradient."""
    return x.detach().abs().add_(1).log_().mul_(x.detach().sign())


def _sums(values: Tensor, at: Tensor, rates: Sequence[float]) -> Tensor:
    """[..., at, rates]: sums of the values [..., time] up to each of `at`, with weights that fade at each rate."""
    age = (at - torch.arange(values.shape[-1], device="cpu")[:, None])[..., None]
    # After a long gap the plain mean takes over. The floor also keeps slow denormal numbers out.
    weights = (torch.tensor([math.log(1 - rate) for rate in rates], device="cpu") * age).clamp(-30, 0).exp()
    return (values @ (weights * (age >= 0)).flatten(1).to(values)).unflatten(-1, (len(at), len(rates)))


def _smooth(series: Masked, at: Tensor, rates: Sequence[float]) -> Tensor:
    """[..., at, rates]: exponential smoothing of the seen values; 0 before the first."""
    return _sums(series.values, at, rates) / _sums(series.seen, at, rates).clamp(min=1e-20)


def _running(series: Masked, count: int, rate: float) -> Tensor:
    """[..., count]: exponential smoothing at each of the last rows, warmed up on as many as STEPS before them."""
    series = Masked(*(part[..., -count - STEPS :].contiguous() for part in series))
    return _smooth(series, torch.arange(series.seen.shape[-1], device="cpu")[-count:], [rate])[..., 0]


def _changes(series: Masked, lag: int) -> Masked:
    seen = series.seen * pad(series.seen, (lag, 0))[..., :-lag]
    return Masked((series.values - pad(series.values, (lag, 0))[..., :-lag]) * seen, seen)


def _surprises(residuals: Masked, least: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's error against the row before and against a slow level, in units of that error's usual size.

    Also returns the usual change of the series itself, which is `least` [B, steps] while it stands still.
    """
    steps, residuals = least.shape[1], Masked(*(part[..., -2 * STEPS :] for part in residuals))
    level = pad(_running(residuals, residuals.seen.shape[-1], 0.1), (1, 0))[..., :-1]
    change, has_level = _changes(residuals, 1), residuals.seen * (residuals.seen.cumsum(-1) > 1)
    errors = torch.cat([change.values, (residuals.values - level) * has_level], 1)
    seen = torch.cat([change.seen, has_level], 1)
    # The mean of square roots resists outliers. Dividing by the share of rows that moved keeps it right for counts.
    kinds = torch.stack([errors.abs().sqrt(), (errors != 0).float()])
    root, moved = _running(Masked(kinds, seen), steps, _NOISE_RATE)
    usual = root.square() / moved.clamp(min=1e-6)
    noise = (usual[:, FLAT] + 0.1 * usual[:, len(_SHOWN) + FLAT]) / 1.1 + least * ((1 - moved[:, FLAT]) ** 4 + 1e-6)
    usual = usual + 1e-3 * noise[:, None]
    errors, seen = errors[..., -steps:], seen[..., -steps:]
    sizes = (usual / noise[:, None]).log().clamp(-6, 6) * seen / 2
    return torch.cat([squash(errors / usual), sizes, seen[:, : len(_SHOWN)]], 1), noise


def _errors(residuals: Masked, at: Tensor, noise: Tensor) -> Tensor:
    """Each profile's errors over several lags and spans, whether it moves too little, and how long its record is."""
    unit, found, behind = noise.sqrt()[:, None, :, None], [], []
    for lag in ERROR_LAGS:
        change = _changes(residuals, lag)
        root = change.values.abs().sqrt_()
        total, count = _sums(root, at, ERROR_RATES), _sums(change.seen, at, ERROR_RATES)
        found.append(((total / unit + 0.1) / (count + 0.1) + 0.02).log())
        if lag == 1:
            own_change = change.values[:, FLAT, None] - change.values
            follows = _sums(own_change.mul_(change.values).sign_().mul_(root), at, ERROR_RATES)
            record = [follows / (total + 0.1 * unit), 1 / (1 + count[..., :1]), squash(count[..., -1:]) / 3]
        # Good profiles differ by a few percent, which a network would hardly notice beside the size of their errors.
        best = (found[-1] + 1e3 * (count < 0.5 * count.amax(1, True))).amin(1, True)
        behind.append(squash(_CONTRAST * (found[-1] - best)))
    persistence = [squash(_CONTRAST / 2 * (longer - shorter)) for shorter, longer in pairwise(found)]
    return torch.cat(found + behind + persistence + record, -1).transpose(1, 2)


def _horizons(ahead: Tensor, short: float, long: float) -> Tensor:
    turn = 2 * math.pi * ahead / short
    cycles = ((ahead - 1) / short).floor()
    features = [ahead.log() / 2, 1 / ahead, (ahead / short).log1p(), cycles.clamp(max=1), turn.cos(), turn.sin().abs()]
    return torch.stack([*features, (ahead / long).clamp(max=2), (-ahead / 6).exp()], -1)
