"""From a window in the user's units to a forecast and its interval in the same units."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from lstmlab.cells import Cell
from lstmlab.networks.corrector import Corrector
from lstmlab.networks.linear_path import LinearPath
from lstmlab.networks.series_scaling import Scaling
from lstmlab.networks.upsets import settle


class Parts(NamedTuple):
    """Of a forecast, in scaled units."""

    draft: Tensor  # [B, horizon, targets]: the linear path's forecast
    correction: Tensor  # [B, horizon, targets]
    noise: Tensor  # [B, 1, targets]: the window's
    leap: Tensor  # [B, 1, targets]: by how much the newest row was a freak


class Forecaster(nn.Module):
    """forecast = linear path + trust * correction, and interval = forecast +- width * the window's noise.

    Args:
        sizes: The numbers of targets, inputs, known columns, calendar waves, and the linear path's variants and lags.
        scaling: The arguments of `Scaling`.
        noise_floor: Added to each target's noise, so that a flat window does not claim certainty.
        strategy: Correct the whole horizon at once, or step by step from the steps already forecast.
    """

    trust: Tensor
    widths: Tensor
    noise_floor: Tensor

    def __init__(
        self,
        window: int,
        horizon: int,
        seasons: list[int],
        sizes: dict[str, int],
        scaling: dict[str, Any],
        noise_floor: list[float],
        hidden_size: int,
        cell: str | Cell = "lstm",
        num_layers: int = 1,
        strategy: Literal["direct", "recursive"] = "direct",
    ) -> None:
        super().__init__()
        self.window, self.horizon, self.seasons, self.sizes = window, horizon, seasons, sizes
        targets, inputs, known, waves = (sizes[name] for name in ("targets", "inputs", "known", "waves"))
        self.scaling = Scaling(**scaling)
        self.linear = LinearPath(
            window, horizon, targets, targets + inputs, known + waves, sizes["variants"], sizes["other_lags"]
        )
        recursive = strategy == "recursive"
        self.corrector = Corrector(
            cell, hidden_size, num_layers, recursive, window, horizon, seasons, targets, inputs, known, waves
        )
        self.register_buffer("trust", torch.ones(targets))
        self.register_buffer("widths", torch.zeros(horizon, targets))
        self.register_buffer("noise_floor", torch.tensor(noise_floor))

    def forward(
        self, past: Tensor, known: Tensor, calendar: Tensor, series: Tensor | None = None, age: Tensor | None = None
    ) -> Tensor:
        """[B, 4, horizon, targets]: the forecast, the interval's lower and upper ends, and the linear path alone.

        Args:
            past: [B, window, targets + inputs], float64.
            known: [B, window + horizon, known], float64.
            calendar: [B, window + horizon, waves], from `Columns.calendar`.
            series: [B], each window's place among the series that were trained on, or -1 for a new one.
                Leave it out for a model of one series.
            age: [B], the rows that each series has, if some have fewer than the window.
        """
        centre, scale = self.scaling.units(past, series)
        scaled = self.scaling.encode(past, centre, scale)
        draft, correction, noise, leap = self.parts(scaled, self.scaling.encode_known(known), calendar, age)
        forecast, margin = draft + self.trust * correction, self.widths * noise
        # Only the next row will tell whether a leap was the start of a new level, so the interval allows for both.
        lower, upper = forecast - margin + leap.clamp(max=0), forecast + margin + leap.clamp(min=0)
        answers = torch.cat([forecast, lower, upper, draft], 1)
        return self.scaling.decode(answers, centre, scale, past).unflatten(1, (4, self.horizon))

    def parts(self, past: Tensor, known: Tensor, calendar: Tensor, age: Tensor | None = None) -> Parts:
        """From a window that is already scaled."""
        given, inputs = past[..., : self.sizes["targets"]], past[..., self.sizes["targets"] :]
        values, freaks, _, shift = settle(given, known[:, : self.window], self.linear.bounds, self.seasons)
        past = torch.cat([values, inputs], -1)
        with torch.autocast(past.device.type, enabled=False):  # half precision would round the level away
            draft = self.linear(past, known, calendar)
        lag, count = noise_span(self.window, self.horizon, self.seasons)
        recent = values[:, -(count + lag) :]
        changes = (recent[:, lag:] - recent[:, :-lag]).abs()
        noise = changes.mean(1, keepdim=True)
        correction = self.corrector(past, known, calendar, draft, noise + self.noise_floor)
        if age is not None:
            # Changes from made-up rows tell nothing. Together they count as up to one change of a whole unit.
            real = (torch.arange(count, 0, -1, device=age.device)[:, None] <= age[:, None, None] - lag).float()
            doubt = 1 - real.mean(1, keepdim=True)
            noise = ((changes * real).sum(1, keepdim=True) + doubt) / (real.sum(1, keepdim=True) + doubt)
        return Parts(draft + shift, correction, noise + self.noise_floor, freaks[:, -1:])


def noise_span(window: int, horizon: int, seasons: list[int]) -> tuple[int, int]:
    """A window's noise is the mean size of its newest changes: over how many rows each is, and how many count."""
    lag = min(seasons, default=1)
    return lag, min(max(*seasons, 2 * horizon, 24), window - lag)
