"""The back-propagation network: fully connected layers."""

from itertools import pairwise
from typing import Literal

from torch import nn

from lstmlab.networks.scaling import Standardise

_ACTIVATIONS = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU}


class MLP(nn.Sequential):
    """[batch, ...] with `input_size` numbers a sample, to class logits."""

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
