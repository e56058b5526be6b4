"""Fits `Effects` by Bayesian ridge regression on what is left of each series once its level and season are removed."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.forecasting.calendars import DAY, YEAR, Terms, fourier_terms, holiday_terms, special_dates
from lstmlab.forecasting.effects import KNOTS, Effects, Rows
from lstmlab.forecasting.features import RARE, keeps_positive
from lstmlab.forecasting.panel import Panel, stratified

FITTED_ROWS = 30_000  # the shared coefficients are settled long before this
CHUNK = 50_000  # rows whose terms exist at one time
LEAST_YEARS = 1.1  # part of the year must come round again before its effect can be told from a trend
_LEVEL_ROWS = 13  # a level is taken as steady over this many rows, or as many short seasons if there are two
_CYCLES = 6  # that a season's profile is averaged over, at least
_ITERATIONS = 4
_HUBER = 1.5  # usual residuals, beyond which a row pulls no harder
_FAR = 4  # widths of an input's robust range, beyond which a value is taken for a mistake
_MOST_CORRELATION = 0.9  # of neighbouring residuals; with more, hardly any effect could be shown


def panel_rows(panel: Panel, start: int, stop: int) -> Rows:
    series = panel.series[start:stop]
    age = np.arange(start, stop) - np.maximum(panel.starts[series], start)
    return Rows(*map(torch.from_numpy, (panel.known[start:stop], panel.seconds[start:stop], age)))


def each_row(effects: Effects, panel: Panel) -> tuple[Tensor, Tensor]:
    """`effects` of every row of a panel."""
    parts = []
    for start in range(0, len(panel.series), CHUNK):
        lead = min(start, max(effects.spans))
        rows = panel_rows(panel, start - lead, min(start + CHUNK, len(panel.series)))
        found = effects(Rows(*(part.to(effects.weights.device) for part in rows)))
        parts.append([part[lead:].cpu() for part in found])
    effect, extrapolated = map(torch.cat, zip(*parts, strict=True))
    return effect, extrapolated


class _Blocks:
    """Fixed effects that stand for what the network will handle: a level for each stretch of rows, and a season."""

    def __init__(self, panel: Panel, rows: np.ndarray, seasons: list[float]) -> None:
        series = panel.series[rows].astype(np.int64)
        back, length = panel.ends[series] - rows, panel.usual_length
        short = round(seasons[0]) if len(seasons) > 1 else 1
        span = int(np.clip(_LEVEL_ROWS * short, 2, max(length // 4, 4)))
        keys = [series * len(panel.series) + back // span]
        whole = [round(s) for s in seasons if s == round(s) and _CYCLES * s <= length]
        if whole:
            stretch = max(_CYCLES * whole[-1], 2 * span)
            keys.append(series * 2 * len(panel.series) + back // stretch * stretch + back % whole[-1])
        self.groups = [torch.from_numpy(pd.factorize(key)[0]) for key in keys]
        self.series = torch.from_numpy(series)

    def remove(self, values: Tensor, weight: Tensor | None = None) -> Tensor:
        for group in self.groups:
            values = values - mean_by(group, values, weight)
        return values

    def expected(self, values: Tensor, factors: Tensor, weight: Tensor | None = None) -> Tensor:
        """The factors times a level and a season that are fitted to the values."""
        for group in self.groups:
            factors = factors * mean_by(group, values, weight) / mean_by(group, factors, weight).clamp(min=1e-30)
        return factors

    def residual(self, y: Tensor, effect: Tensor, multiplicative: bool, weight: Tensor | None = None) -> Tensor:
        """What the effect, the level and the season leave: as a share of them, or as a difference."""
        if not multiplicative:
            return self.remove(y - effect, weight)
        expected = self.expected(y.clamp(min=0), effect.exp(), weight)
        return torch.where(expected > 0, y.clamp(min=0) / expected - 1, 0)

    def weights(self, residual: Tensor) -> Tensor:
        """Huber's weights, over the variance of each stretch of rows, so that spikes and wild times count less."""
        size = residual.abs()
        usual = mean_by(self.series, size.sqrt()).square() / mean_by(self.series, size.sign()).clamp(min=1e-9)
        usual = (usual + mean_by(self.groups[0], size.minimum(5 * usual))) / 2 + 0.05 * usual.mean() + 1e-12
        return 1 / (usual * usual.maximum(size / _HUBER))


def mean_by(group: Tensor, values: Tensor, weight: Tensor | None = None) -> Tensor:
    """For each row, the weighted mean of its group's values."""
    weight = torch.ones(len(group)) if weight is None else weight
    share = (weight / torch.bincount(group, weight)[group]).to(values.dtype).view(-1, *[1] * (values.dim() - 1))
    return values.new_zeros(int(group.max()) + 1, *values.shape[1:]).index_add_(0, group, values * share)[group]


class Choice(NamedTuple):
    """Which effects a target has."""

    shared: bool = False  # of the inputs, holidays and special dates, fitted on all series
    local: bool = False  # of the inputs, fitted anew in each window
    calendar: bool = False  # smooth curves over the year and the month, among the shared ones


class _Fit(NamedTuple):
    coefficients: Tensor
    error: float  # in the target's own units, every series weighing the same


class Regression:
    """The rows before each series' last `margin`, ready to be fitted with or without the calendar's smooth terms."""

    def __init__(self, effects: Effects, panel: Panel, margin: int, seasons: list[float], holidays: str | None) -> None:
        self.effects, self.panel, self.seasons = effects, panel, seasons
        left = panel.rows_left(margin)
        self.usable = left > 0
        count = max(FITTED_ROWS // panel.usual_length, 1)
        sampled = np.isin(panel.series, stratified(len(panel.ids), max(count, 10)))
        self.sample = sampled & self.usable & (left <= FITTED_ROWS // min(len(panel.ids), 10))
        self.days = np.arange(len(effects.by_day)) + effects.first_day
        seconds = panel.seconds[self.sample]
        self.dated = (
            0 < effects.step < YEAR / 5 and len(seconds) > 0 and int(np.ptp(seconds)) >= LEAST_YEARS * YEAR * DAY
        )
        self.holidays = holiday_terms(self.days, panel.table.calendar, holidays) if holidays else []
        self.smooth = list(fourier_terms(self.days, effects.step)) if self.dated else []
        _set_ranges(effects, panel.known[self.usable], many=len(panel.ids) > 1)
        self.inputs, _ = effects.inputs(panel_rows(panel, 0, len(panel.series)))

    def fit(self, choices: list[Choice]) -> None:
        """Fits what was chosen for each target."""
        effects = self.effects
        for buffer in (effects.weights, effects.slopes, effects.by_day):
            buffer.zero_()
        effects.named = [{} for _ in choices]
        for target, choice in enumerate(choices):
            rows = np.flatnonzero(self.sample & np.isfinite(self.panel.past[:, target]))
            effects.local[target] = choice.local
            if choice.shared and len(rows) > KNOTS and (self.dated or self.holidays or self.inputs.shape[1]):
                self._fit_shared(target, rows, choice.calendar)
            else:  # a local regression is robust to spikes without logarithms
                effects.multiplicative[target] = not choice.local or _rests_on_zero(self.panel.past[rows, target])

    def _fit_shared(self, target: int, rows: np.ndarray, smooth: bool) -> None:
        effects, blocks = self.effects, _Blocks(self.panel, rows, self.seasons)
        y, seconds = torch.from_numpy(self.panel.past[rows, target]), torch.from_numpy(self.panel.seconds[rows])
        units = mean_by(blocks.series, blocks.remove(y).abs()).clamp(min=1e-30)
        starts = {} if _rests_on_zero(y.numpy()) else {False: blocks.remove(y) / units}
        if keeps_positive(y)[-1]:
            starts[True] = blocks.remove((y.clamp(min=0) + 0.1 * mean_by(blocks.groups[0], y.abs()) + 1e-30).log())
        day = effects.day(seconds).numpy()
        dates = self.holidays + (self.smooth if smooth else [])
        if self.dated and effects.step <= 1:
            dates += special_dates(self.days, pd.Series(starts[max(starts)].numpy()).groupby(self.days[day]).mean())
        groups = [group * (smooth or not calendar) for group, calendar in effects.terms(self.inputs[rows], seconds)]
        groups += [torch.from_numpy(terms.values[day]).float() for terms in dates]
        if not groups:
            return
        x = torch.cat(groups, 1)
        sizes = torch.tensor([group.shape[1] for group in groups])
        fits = {link: _solve(x, sizes, y, units, start, blocks, link) for link, start in starts.items()}
        multiplicative = min(fits, key=lambda link: fits[link].error)
        on_inputs, *on_dates = fits[multiplicative].coefficients.split(
            [len(effects.weights), *sizes[len(sizes) - len(dates) :]]
        )
        effects.multiplicative[target], effects.weights[:, target] = multiplicative, on_inputs
        self._set_dates(target, dates, on_dates)
        self._set_slopes(target, rows, seconds)
        every = np.flatnonzero(self.usable & np.isfinite(self.panel.past[:, target]))
        if not multiplicative:
            blocks, y = _Blocks(self.panel, every, self.seasons), torch.from_numpy(self.panel.past[every, target])
            effects.units[blocks.series, target] = mean_by(blocks.series, blocks.remove(y).abs()).float()

    def _set_dates(self, target: int, dates: list[Terms], coefficients: list[Tensor]) -> None:
        smooth, sudden = np.zeros((2, len(self.days)))
        for terms, part in zip(dates, coefficients, strict=True):
            (smooth if len(part) > 1 else sudden)[:] += terms.values @ part.numpy()
        self.effects.by_day[:, target] = torch.from_numpy(smooth + sudden)
        named = (terms for terms in dates if terms.name and terms.values.any())
        self.effects.named[target] = {terms.name: float(sudden[terms.values[:, 0]].mean()) for terms in named}

    def _set_slopes(self, target: int, rows: np.ndarray, seconds: Tensor) -> None:
        """Beyond its range, an input goes on with its mean slope over the range."""
        chosen = stratified(len(rows), 200)
        inputs = self.inputs[rows[chosen]]
        for place in range(inputs.shape[1]):
            ends = [inputs.index_fill(1, torch.tensor(place), end) for end in (0, 1)]
            low, high = (torch.cat([group for group, _ in self.effects.terms(end, seconds[chosen])], 1) for end in ends)
            self.effects.slopes[place, target] = (high - low).mean(0) @ self.effects.weights[:, target]


def _rests_on_zero(y: np.ndarray) -> bool:
    """Whether effects must be factors: subtracting one would hide the zeros, and make each sale an outlier."""
    return bool((y == 0).sum() > RARE * len(y) and keeps_positive(torch.from_numpy(y))[-1])


def _set_ranges(effects: Effects, known: np.ndarray, many: bool) -> None:
    for place, column in enumerate(known.T):
        values = column[np.isfinite(column)]
        if not len(values):
            continue
        # Among many series, an input's logarithm means the same in a small one as in a large one.
        effects.logs[place] = logs = bool(many and values.min() > 0)
        values = np.log(values) if logs else values
        low, high = np.quantile(values, [0.02, 0.98])
        if high > low:
            values = values[np.abs(values - (low + high) / 2) < (_FAR + 0.5) * (high - low)]
        low, width = values.min(), np.ptp(values) or 1
        effects.low[place], effects.high[place], effects.mean[place] = low, low + width, values.mean()
        knots = np.unique((np.quantile(values, np.arange(0.5, KNOTS) / KNOTS) - low) / width)
        knots = knots[(knots > 0) & (knots < 1)]
        effects.knots[place] = torch.from_numpy(np.pad(knots, (0, KNOTS - len(knots)), constant_values=1))


def _inflation(residual: Tensor) -> float:
    """How many neighbouring rows are worth one independent one."""
    correlation = float((residual[1:] @ residual[:-1] / (residual @ residual + 1e-30)).clamp(0, _MOST_CORRELATION))
    return (1 + correlation) / (1 - correlation)


def _solve(
    x: Tensor, sizes: Tensor, y: Tensor, units: Tensor, start: Tensor, blocks: _Blocks, multiplicative: bool
) -> _Fit:
    """Iteratively reweighted least squares, with each group's penalty set by MacKay's evidence updates."""
    live = blocks.remove(x).abs().amax(0) > 1e-5
    x, group = x[:, live], torch.arange(len(sizes)).repeat_interleave(sizes)[live]
    scaled, coefficients = y if multiplicative else y / units, y.new_zeros(len(group))
    # The first pass is not robust: it must find the large effects of rare rows, which would look like outliers.
    weight = 1 / (mean_by(blocks.series, start.square()) + 0.1 * start.square().mean() + 1e-30)
    working, penalty = start, None
    for _ in range(_ITERATIONS if len(group) else 0):
        both = (
            blocks.remove(torch.cat([x, working.float()[:, None]], 1), weight)
            * (weight / weight.mean()).sqrt().float()[:, None]
        )
        products = (both.T @ both).double()
        gram, pull = products[:-1, :-1], products[:-1, -1]
        penalty = 0.01 * mean_by(group, gram.diagonal()) + 1e-9 if penalty is None else penalty
        for _ in range(3):
            inverse = torch.linalg.inv(gram + penalty.diag())
            coefficients = inverse @ pull
            used = (1 - penalty * inverse.diagonal()).clamp(min=1e-9)  # each coefficient's degree of freedom
            rest = (both[:, -1] - both[:, :-1] @ coefficients.float()).double()
            noise = rest @ rest * _inflation(rest) / (len(y) - used.sum() - len(blocks.groups[0].unique())).clamp(min=1)
            penalty = (noise * mean_by(group, used) / (mean_by(group, coefficients.square()) + 1e-12)).clamp(max=1e12)
            penalty = penalty.maximum(1e-5 * gram.diagonal() + 1e-12)
        fitted = (x @ coefficients.float()).double()
        residual = blocks.residual(scaled, fitted, multiplicative, weight)
        working, weight = fitted + residual, blocks.weights(residual)
    fitted = (x @ coefficients.float()).double()
    miss = y - blocks.expected(y, fitted.exp(), weight) if multiplicative else blocks.remove(y - fitted * units, weight)
    return _Fit(y.new_zeros(len(live)).masked_scatter(live, coefficients), float((miss / units).abs().mean()))
