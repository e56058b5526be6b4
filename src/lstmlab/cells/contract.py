"""What a cell is: one pure step, and a few optional facts about its weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import ClassVar

import torch
from torch import Tensor

from lstmlab.errors import UserError

State = SimpleNamespace  # the previous step's states by name, each [batch, width]; also `below` and `training`
Values = dict[str, Tensor]


class Weights:
    """The `w` of a step. A weight exists because the step uses it.

    `w.i(x, h)` is the learned map `[x, h] @ W_i + b_i`, and `bias=False` leaves out `b_i`.
    `w["p"]` is a learned vector with one number for each unit, or one of the cell's constants.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._map, name)

    def _map(self, name: str, *operands: Tensor, bias: bool = True) -> Tensor:
        joined = torch.cat(operands, dim=1) if len(operands) > 1 else operands[0]
        matrix, offset = self._tensors[f"W_{name}"], self._tensors.get(f"b_{name}")
        return torch.addmm(offset, joined, matrix) if bias and offset is not None else joined @ matrix


class Cell(ABC):
    """A recurrent cell. It holds options only; `Recurrent` makes and owns the weights."""

    below: ClassVar[str | None] = None
    """A state of the layer below that the step reads as `s.below`, which is None in the first layer."""

    states: tuple[str, ...] = ("h",)
    """The values carried from step to step. All start at zero, and the first is the layer's output."""

    @abstractmethod
    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        """Every new state by name, and any other values worth inspecting, each [batch, width]."""

    def constants(self, width: int) -> Values:
        """Vectors that the step reads as `w[name]` and that are not learned."""
        return {}

    def wiring(self, name: str, shape: torch.Size, inputs: int) -> Tensor | None:
        """Restricts the weight of that name and shape; a matrix is [rows of its operands, width].

        Booleans say which entries exist. With integers, 0 is absent and equal numbers share one parameter.
        """
        return None

    def initialise(self, parameters: Values) -> None:  # noqa: B027
        """Changes, in place, parameters that have just been drawn uniformly within 1/sqrt(width)."""


@dataclass(frozen=True, kw_only=True)
class Gated(Cell):
    """A cell with a gate that decides how long it remembers.

    Args:
        forget_bias: The initial bias in favour of remembering.
        chrono: The longest dependency expected, in steps. Initial memory spans are spread evenly up to it.
    """

    forget_bias: float | None = None
    chrono: int | None = None

    memory: ClassVar[dict[str, int]] = {"f": +1, "i": -1}
    """Gates that keep (+1) or overwrite (-1) the state. The first takes the forget bias."""

    def __post_init__(self) -> None:
        if self.forget_bias is not None and self.chrono is not None:
            raise UserError("forget_bias and chrono both set the same bias. Give only one of them.")
        if self.chrono is not None and self.chrono < 2:
            raise UserError(f"chrono is the longest dependency in steps and must be at least 2, not {self.chrono}.")

    def initialise(self, parameters: Values) -> None:
        if self.forget_bias is None and self.chrono is None:
            return
        first, sign = next(iter(self.memory.items()))
        if f"b_{first}" not in parameters:
            raise UserError(f"{self} has no bias b_{first} to initialise. Leave out forget_bias and chrono.")
        if self.forget_bias is not None:
            parameters[f"b_{first}"].fill_(sign * self.forget_bias)
        if self.chrono is not None:
            log_span = torch.empty_like(parameters[f"b_{first}"]).uniform_(1, self.chrono - 1).log()
            for gate, sign in self.memory.items():
                if f"b_{gate}" in parameters:
                    parameters[f"b_{gate}"].copy_(sign * log_span)
