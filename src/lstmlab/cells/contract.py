"""What a cell is: one pure step, and a few optional facts about its weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from lstmlab.errors import UserError

Values = dict[str, Tensor]
Init = float | Callable[[Tensor], Any]  # an initial value, or a function that fills a tensor, such as nn.init.eye_


class State:
    """The `s` of a step: the previous states by name, and also `training`, `below` and the cell's extra inputs."""

    def __init__(self, **values: Any) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def affine(operands: Sequence[Tensor], matrices: Sequence[Tensor], bias: Tensor | None, transposed: bool) -> Tensor:
    """The joined operands times one matrix or, if `transposed`, each operand times its own matrix as in nn.Linear."""
    joined = torch.cat(tuple(operands), dim=1) if len(operands) > 1 else operands[0]
    matrix = torch.cat(tuple(matrices), dim=1).T if transposed else matrices[0]
    return joined @ matrix if bias is None else torch.addmm(bias, joined, matrix)


class Weights:
    """The `w` of a step. A weight exists because the step uses it.

    `w.i(x, h)` is the learned map `[x, h] @ W_i + b_i`. It takes `bias=False` to leave out `b_i`, a `width` other than
    hidden_size, and initial values as `init` and `bias_init`.
    `w["p"]` is a learned vector with one number for each unit, or one of the cell's constants.
    `w("p", init=1.0, shape=(4, 3))` is the same with an initial value or another shape.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __call__(self, name: str, init: Init | None = None, shape: int | Sequence[int] | None = None) -> Tensor:
        return self._tensors[name]

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._map, name)

    def _map(self, name: str, *operands: Tensor, bias: bool = True, **_: Any) -> Tensor:
        offset = self._tensors.get(f"b_{name}") if bias else None
        return self._affine(operands, (self._tensors[f"W_{name}"],), offset, False)

    def _affine(self, *arguments: Any) -> Tensor:
        return affine(*arguments)


class Cell(ABC):
    """A recurrent cell. It holds options, and perhaps nn.Modules; each layer has its own weights and copies."""

    below: ClassVar[str | None] = None
    """A state of the layer below that the step reads as `s.below`, which is None in the first layer."""

    extra_inputs: ClassVar[Mapping[str, int]] = {}
    """Further input sequences and their widths. `{"dt": 1}` is passed as `layer(x, dt=dt)`, and read as `s.dt`."""

    states: tuple[str, ...] = ("h",)
    """The values carried from step to step. The first is the layer's output."""

    @abstractmethod
    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        """Every new state by name, and any other values worth inspecting."""

    def state_shapes(self, inputs: int, width: int) -> dict[str, tuple[int, ...]]:
        """The shapes, without the batch, of the states that are not `width` units wide."""
        return {}

    def initial_state(self, w: Weights, s: State) -> Values:
        """The states that do not start at zero, such as a learned one, or a dropout mask for the whole sequence."""
        return {}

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
