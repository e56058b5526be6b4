"""Takes values from the user's units to a forecaster's, and back."""

import torch
from torch import Tensor


class Scaling:
    """A Box-Cox transform, then a centre and a scale for each series and column.

    It works in float64, so a level of a billion keeps its small changes. That is also why it holds no buffers:
    the trainer would cast them, and some devices have no float64.

    Args:
        centre, scale: [series, columns].
        power: Each column's: 1 leaves it as it is, 0.5 takes its square root and 0 its logarithm.
        shift: Added to each column first.
        floor: The transform goes on as a straight line below this, so no value is out of range.
        nonnegative: Whether a column's forecasts stop at zero, unless its window holds a negative value.
    """

    def __init__(
        self,
        centre: list[list[float]],
        scale: list[list[float]],
        power: list[float],
        shift: list[float],
        floor: list[float],
        nonnegative: list[bool],
        known_centre: list[float],
        known_scale: list[float],
    ) -> None:
        self.centre, self.scale, powers, self.shift, self.floor, self.known_centre, self.known_scale = (
            torch.tensor(values, dtype=torch.float64)
            for values in (centre, scale, power, shift, floor, known_centre, known_scale)
        )
        self.plain, self.logged, self.nonnegative = powers == 1, powers == 0, torch.tensor(nonnegative)
        self.power, self.all_plain = torch.where(self.logged, 1, powers), set(power) == {1}

    def transform(self, values: Tensor) -> Tensor:
        if self.all_plain:
            return values
        ratio = (values + self.shift) / self.floor
        above = ratio.clamp(min=1)
        bent = torch.where(self.logged, above.log(), (above**self.power - 1) / self.power)
        return torch.where(self.plain, values, bent + (ratio - 1).clamp(max=0))

    def stored(self, series: Tensor) -> tuple[Tensor, Tensor]:
        """The centre and scale of series that were trained on, each [B, 1, columns]."""
        return self.centre[series, None], self.scale[series, None]

    def units(self, past: Tensor, series: Tensor | None) -> tuple[Tensor, Tensor]:
        """The same, but a new series, numbered -1, takes them from its window. None stands for the only series."""
        if series is None:
            return self.centre, self.scale
        centre, scale = self.stored(series.clamp(min=0))
        values, new = self.transform(past), (series < 0)[:, None, None]
        values = torch.where(values.isnan(), values[:, -1:], values)
        mean = values.mean(1, keepdim=True)
        deviation = (values - mean).square().mean(1, keepdim=True).sqrt()
        own_scale = new & ~self.logged & (deviation > 0)
        return torch.where(new, mean, centre), torch.where(own_scale, deviation, scale)

    def encode(self, past: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
        return _without_blanks((self.transform(past) - centre) / scale)

    def encode_known(self, known: Tensor) -> Tensor:
        return _without_blanks((known - self.known_centre) / self.known_scale) if known.shape[-1] else known.float()

    def decode(self, forecast: Tensor, centre: Tensor, scale: Tensor, past: Tensor) -> Tensor:
        """[B, horizon, targets] in the user's units. The targets are the first columns."""
        count = forecast.shape[-1]
        values = forecast.double() * scale[..., :count] + centre[..., :count]
        if not self.all_plain:
            above, power = values.clamp(min=0), self.power[:count]
            ratio = torch.where(self.logged[:count], above.clamp(max=300).exp(), (above * power + 1) ** (1 / power))
            unbent = (ratio + values.clamp(max=0)) * self.floor[:count] - self.shift[:count]
            values = torch.where(self.plain[:count], values, unbent)
        stops = self.nonnegative[:count] & ~(past[..., :count] < 0).any(1, keepdim=True)
        return torch.where(stops, values.clamp(min=0), values)


def _without_blanks(scaled: Tensor) -> Tensor:
    """Blanks before a column's first value have no past to be filled from, and count as its centre."""
    return torch.where(scaled.isnan(), 0, scaled).float()
