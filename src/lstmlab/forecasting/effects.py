"""The effects of known inputs and of the date. They are taken out of a series before the network sees it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lstmlab.forecasting.calendars import DAY, YEAR
from lstmlab.forecasting.features import squash

KNOTS = 5  # where an input's effect may bend
_CURVED = 8  # the first so many inputs get lags and interactions; any more would make the regression slow
LOCAL = 6  # and the first so many get a slope of their own in each window
_LOCAL_ROWS, _LOCAL_SPAN = 1000, 250  # the rows of that regression, and over how many their weight fades
_PRIOR_ROWS = 20  # that a local slope of zero counts for, where the inputs explain nothing
_CLOSED = -2.5  # a row whose effect leaves under a twelfth says too little about the series' level


class Rows(NamedTuple):
    """Consecutive rows of one series or of many."""

    known: Tensor  # [rows, known inputs]
    seconds: Tensor  # [rows]: local time since 1970
    age: Tensor  # [rows]: how many of the rows before each are of the same series


class Effects(nn.Module):
    """A regression on curves of the known inputs, plus a table of each date's effect.

    An effect is the logarithm of a factor where `multiplicative` is set, else a multiple of the series' `units`.

    Args:
        step: The days from one row to the next, or 0 without dates.
        days: The first day of the table of dates, counted from 1970, and its length.
    """

    low: Tensor  # [known]: each input's range and mean in training, after the logarithm where `logs` is set
    high: Tensor
    mean: Tensor
    logs: Tensor
    knots: Tensor  # [known, KNOTS], from 0 to 1 over the range
    weights: Tensor  # [terms, targets]
    slopes: Tensor  # [known, targets]: how the effect goes on beyond the range
    by_day: Tensor  # [days, targets]
    units: Tensor  # [series + 1, targets]; the last row, for an unseen series, is zero
    multiplicative: Tensor  # [targets]
    local: Tensor  # [targets]: whether `adapted` has a say

    def __init__(self, targets: int, known: int, series: int, step: float, days: list[int]) -> None:
        super().__init__()
        self.step, self.first_day = step, days[0]
        self.spans = [round(days / step) for days in (1 / 8, 1, 3)] if 0 < step <= 1 / 16 else [2, 7]  # of averages
        self.named: list[dict[str, float]] = [{} for _ in range(targets)]  # holidays and dates, for the report
        for name in ("low", "high", "mean"):
            self.register_buffer(name, torch.full((known,), float(name == "high"), dtype=torch.float64))
        self.register_buffer("logs", torch.zeros(known, dtype=torch.bool))
        self.register_buffer("knots", torch.zeros(known, KNOTS))
        one_row = self.inputs(Rows(torch.zeros(1, known), *torch.zeros(2, 1, dtype=torch.long)))[0]
        terms = sum(group.shape[1] for group, _ in self.terms(one_row, torch.zeros(1, dtype=torch.long)))
        shapes = {
            "weights": (terms, targets),
            "slopes": (known, targets),
            "by_day": (days[1], targets),
            "units": (series + 1, targets),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("multiplicative", torch.ones(targets, dtype=torch.bool))
        self.register_buffer("local", torch.zeros(targets, dtype=torch.bool))

    def get_extra_state(self) -> Any:
        return self.named

    def set_extra_state(self, state: Any) -> None:
        self.named = state

    def forward(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Each row's effect [rows, targets], and the part of it that rests on inputs beyond their range."""
        effect = self.by_day[self.day(rows.seconds)]
        if not len(self.low):
            return effect, torch.zeros_like(effect)
        inputs, beyond = self.inputs(rows)
        terms = torch.cat([group for group, _ in self.terms(inputs, rows.seconds)], 1)
        extrapolated = beyond @ self.slopes
        extrapolated = torch.where(
            self.multiplicative, squash(extrapolated), extrapolated
        )  # a factor must not run away
        return effect + terms @ self.weights + extrapolated, extrapolated.abs()

    def day(self, seconds: Tensor) -> Tensor:
        return ((seconds.double() / DAY).floor().long() - self.first_day).clamp(0, len(self.by_day) - 1)

    def inputs(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """[rows, known, 1 + spans]: each input within its range and its trailing means; and how far it is outside."""
        known = rows.known.double()
        known = torch.where(self.logs, known.clamp(min=1e-30).log().maximum(2 * self.low - self.high - 1), known)
        scaled = (torch.where(rows.known.isnan(), self.mean, known) - self.low) / (self.high - self.low)
        within = scaled.clamp(0, 1)
        sums, end = pad(within, (0, 0, 1, 0)).cumsum(0), torch.arange(within.shape[0], device=within.device) + 1
        counts = [(rows.age + 1).clamp(max=span) for span in self.spans]
        means = [(sums[end] - sums[end - count]) / count[:, None] for count in counts]
        return torch.stack([within, *means], -1).float(), (scaled - within).float()

    def terms(self, inputs: Tensor, seconds: Tensor) -> Iterator[tuple[Tensor, bool]]:
        """Groups of columns [rows, columns], each with whether it is a matter of the calendar alone."""
        days = seconds.double() / DAY
        cycles = [_waves(days, 3)] if 0 < self.step < 1 / 4 else []
        cycles += [_waves(days / 7, 3)] if 0 < self.step <= 1 else []
        for place in range(inputs.shape[1]):
            now, bends = inputs[:, place, :1], (inputs[:, place, :, None] - self.knots[place]).relu()
            yield now, False
            if place < _CURVED:
                yield bends[:, 0], False
                yield inputs[:, place, 1:], False
                yield bends[:, 1:].flatten(1), False
                for cycle in cycles:
                    yield now * cycle, False
                    yield _pairs(bends[:, 1, 1::2], cycle), False
                for other in range(place):
                    yield now * inputs[:, other, :1], False
        if len(cycles) == 2 and inputs.shape[1]:  # the course of a day changes over the year
            yield _pairs(_waves(days / YEAR, 2), _waves(days, 6)), True

    def adapted(self, targets: Tensor, known: Tensor, effect: Tensor, units: Tensor, lag: int) -> tuple[Tensor, Tensor]:
        """A correction to the effect [B, time + horizon, targets] from the window itself, and its extrapolated part.

        Each series has its own response to an input, and it changes. So the newest changes over `lag` rows are
        regressed on those of the inputs [B, time + horizon, LOCAL] and of the shared effect, with Huber's weights.
        """
        length, count = targets.shape[1], targets.shape[2]
        low, high = (torch.where(self.logs, end.exp(), end)[:LOCAL] for end in (self.low, self.high))
        scaled = (known.double() - low) / (high - low)
        inputs = torch.where(scaled.isnan(), 0.5, scaled).clamp(-0.5, 1.5)
        shared = effect.double().clamp(min=torch.where(self.multiplicative, _CLOSED, -torch.inf).double())
        terms = torch.cat([inputs[:, :, None].expand(-1, -1, count, -1), shared[..., None]], -1).transpose(1, 2)
        size = torch.where(targets.isnan(), 0, targets.abs()).mean(1, True)
        linear = torch.where(
            self.multiplicative, (targets.clamp(min=0) + 0.05 * size + 1e-30).log(), targets / (units + 1e-30)
        )
        rest = torch.where(shared[:, :length] > effect[:, :length], torch.nan, linear - effect[:, :length]).transpose(
            1, 2
        )

        first = max(length - _LOCAL_ROWS, lag)
        y = rest[..., first:] - rest[..., first - lag : -lag]  # [B, targets, rows]
        x = terms[:, :, first:length] - terms[:, :, first - lag : length - lag]  # [B, targets, rows, terms]
        fading = (torch.arange(first - length, 0, device=y.device) / _LOCAL_SPAN).exp().double() * ~y.isnan()
        residual = y = torch.where(y.isnan(), 0, y)
        rows = fading.sum(-1, True) + 1e-9
        sizes = []
        for _ in range(3):
            sizes.append(usual := ((residual.abs().sqrt() * fading).sum(-1, True) / rows).square() + 1e-9)
            weighted = (x * (fading / residual.abs().maximum(usual))[..., None]).transpose(2, 3)
            penalty = _PRIOR_ROWS * usual / sizes[0] * (weighted * x.transpose(2, 3)).sum(-1) / rows + 1e-9
            slopes = _solve(weighted @ x + penalty[..., None] * torch.eye(x.shape[-1]).to(x), weighted @ y[..., None])
            residual = y - (x @ slopes)[..., 0]
        slopes = slopes * self.local[:, None, None]
        correction = ((terms - terms[:, :, length - 1, None]) @ slopes)[..., 0].transpose(1, 2)
        extrapolated = (inputs - inputs.clamp(0, 1)).abs()[:, length:] @ slopes[:, :, :-1, 0].abs().transpose(1, 2)
        return correction.float(), extrapolated.float()

    def remove(self, values: Tensor, effect: Tensor, units: Tensor) -> Tensor:
        """Values [..., targets] without the effect."""
        divided = torch.where(effect < _CLOSED, torch.nan, values / effect.exp())
        return torch.where(self.multiplicative, divided, values - effect * units)

    def restore(self, values: Tensor, effect: Tensor, units: Tensor) -> Tensor:
        return torch.where(self.multiplicative, values * effect.exp(), values + effect * units)


def _solve(matrix: Tensor, right: Tensor) -> Tensor:
    """Gauss-Jordan elimination of small positive definite systems, since ONNX has no solver."""
    both, unit = torch.cat([matrix, right], -1), torch.eye(matrix.shape[-1]).to(matrix)
    for place in range(matrix.shape[-1]):
        row = both[..., place, None, :] / both[..., place, None, place, None]
        both = both - (both[..., place, None] - unit[:, place, None]) * row
    return both[..., -1:]


def _waves(turns: Tensor, count: int) -> Tensor:
    """[rows, 2 * count]: Fourier terms."""
    angles = 2 * math.pi * (turns - turns.floor()).float()[:, None] * torch.arange(1, count + 1, device=turns.device)
    return torch.cat([angles.sin(), angles.cos()], 1)


def _pairs(first: Tensor, second: Tensor) -> Tensor:
    return (first[:, :, None] * second[:, None]).flatten(1)
