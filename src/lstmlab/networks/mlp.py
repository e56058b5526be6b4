"""The back-propagation network: fully connected layers, after a layer that scales their inputs."""

from itertools import pairwise
from typing import Literal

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


_ACTIVATIONS = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}


class MLP(nn.Sequential):
    """[batch, ...] with `input_size` numbers a sample, to a logit for each class, or to one number."""

    def __init__(
        self,
        input_size: int,
        num_classes: int,
        hidden_sizes: tuple[int, ...] = (100,),
        activation: Literal["sigmoid", "tanh", "relu"] = "sigmoid",
        input_mean: list[float] | None = None,
        input_scale: list[float] | None = None,
    ) -> None:
        if min(hidden_sizes, default=1) < 1:
            raise ValueError(f"hidden_sizes must be at least 1; got {hidden_sizes}.")
        sizes = [input_size, *hidden_sizes]
        hidden = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), _ACTIVATIONS[activation]())]
        super().__init__(nn.Flatten(), Standardise(input_mean, input_scale), *hidden, nn.Linear(sizes[-1], num_classes))
