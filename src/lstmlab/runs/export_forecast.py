"""A forecaster with the inputs that its users have: values in their own units, and times."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from lstmlab.errors import UserError
from lstmlab.forecasting.columns import CYCLES
from lstmlab.tables.calendar import SECOND, Calendar
from lstmlab.tasks.forecasting import Forecasting


class ServedForecaster(nn.Module):
    """Takes only the inputs that this model uses, in the order of `examples`."""

    def __init__(self, task: Forecasting, facts: dict[str, Any]) -> None:
        super().__init__()
        if not task.concluded:
            raise UserError("These weights are from before the end of training. Finish the run with `lstmlab resume`.")
        self.net, sizes = task.delivered, task.delivered.sizes
        calendar = Calendar(**facts["reading"]["calendar"])
        self.by_month = calendar.kind == "month" and len(calendar.slots) == 1
        # The waves of `Columns.calendar`: for each cycle its sines, then its cosines.
        waves = [
            (harmonic / (12 if self.by_month else CYCLES[cycle][0] / SECOND), quarter / 4)
            for cycle, count in facts["encoding"]["harmonics"].items()
            for quarter in (0, 1)
            for harmonic in range(1, count + 1)
        ]
        self.frequency, self.phase = torch.tensor(waves, dtype=torch.float64).view(-1, 2).T.contiguous()
        used = {"past": True, "known": sizes["known"], "time": waves, "series": facts["reading"]["id"]}
        self.names = [name for name, is_used in used.items() if is_used]

    def examples(self, batch: int) -> dict[str, Tensor]:
        net, scaling, rows = self.net, self.net.scaling, self.net.window + self.net.horizon
        series = torch.zeros(batch, dtype=torch.long)
        scaled = 0.1 * torch.randn(batch, net.window, net.sizes["targets"] + net.sizes["inputs"])
        examples = {
            "past": scaling.decode(scaled, *scaling.stored(series), scaled),
            "known": scaling.known_centre + scaling.known_scale * torch.randn(batch, rows, net.sizes["known"]),
            "time": torch.randint(2**30, (batch, rows)),
            "series": series,
        }
        return {name: examples[name] for name in self.names}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The forecast and its interval's ends, each [batch, horizon, targets]."""
        given = dict(zip(self.names, inputs, strict=True))
        past = given["past"]
        nothing = past.new_zeros(past.shape[0], self.net.window + self.net.horizon, 0)
        calendar = nothing.float()
        if "time" in given:
            turns = given["time"][..., None].double() * self.frequency + self.phase
            calendar = (2 * math.pi * (turns - turns.floor()).float()).sin()
        series = given.get("series", past.new_zeros(past.shape[0], dtype=torch.long))
        return self.net(past, given.get("known", nothing), calendar, series).unbind(1)[:3]
