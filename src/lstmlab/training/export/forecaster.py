"""A forecaster with the inputs that its users have: values in their own units, and times."""

from typing import Any

import torch
from torch import Tensor, nn

from lstmlab.forecasting.columns import time_unit
from lstmlab.tables import Calendar
from lstmlab.tasks.forecasting import Forecasting


class ServedForecaster(nn.Module):
    """Takes only the inputs that this model uses, in the order of `examples`."""

    def __init__(self, task: Forecasting, facts: dict[str, Any]) -> None:
        super().__init__()
        task.require_concluded()
        self.net, self.columns, sizes = task.delivered, task.outlook.columns, task.delivered.sizes
        self.time_unit = time_unit(Calendar(**facts["reading"]["calendar"]))
        used = {"past": True, "known": sizes["known"], "time": sizes["waves"], "series": facts["reading"]["id"]}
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
        calendar = self.columns.waves(given["time"], self.time_unit) if "time" in given else nothing.float()
        return self.net(past, given.get("known", nothing), calendar, given.get("series")).unbind(1)[:3]
