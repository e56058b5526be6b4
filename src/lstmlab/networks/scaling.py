"""Input scaling as a layer, so that checkpoints and exported models carry it."""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Centres and scales the last dimension. A missing value becomes the mean."""

    def __init__(self, mean: list[float] | None, scale: list[float] | None) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean or [0.0]))
        self.scale = nn.Buffer(torch.tensor(scale or [1.0]))

    def forward(self, values: Tensor) -> Tensor:
        return torch.where(values.isnan(), 0.0, (values - self.mean) / self.scale)
