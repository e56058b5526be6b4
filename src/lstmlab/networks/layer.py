"""The weights of one cell, in one layer and one direction."""

from typing import Any

import torch
from torch import Tensor, nn

from lstmlab.cells.contract import Cell, State, Values, Weights
from lstmlab.errors import UserError


class Layer(nn.Module):
    """Holds the parameters that the cell's step asks for, under the step's own names: W_i, b_i, p_i, ...

    A matrix is [rows of its operands, width], so `W_i[:inputs]` acts on x and `W_i[inputs:]` on h.
    A weight that the cell's `wiring` restricts is stored flat, as its free numbers alone.
    """

    def __init__(self, cell: Cell, inputs: int, width: int, bias: bool, has_below: bool) -> None:
        super().__init__()
        _check_weightless(cell)
        self.cell, self.width = cell, width
        constants = cell.constants(width)
        survey = _Survey(width, bias)
        with torch.no_grad():
            previous = {name: torch.zeros(1, width) for name in cell.states}
            below = torch.zeros(1, width) if has_below else None
            values = cell.step(survey, torch.zeros(1, inputs), State(**previous, below=below))
        _check_step(cell, values, width)
        self.value_names = tuple(values)
        self.weight_names = tuple(survey.shapes)
        self.wired: list[str] = []
        for name, shape in survey.shapes.items():
            if name in constants:
                self.register_buffer(name, constants[name].to(torch.get_default_dtype()), persistent=False)
            elif (wiring := cell.wiring(name, shape, inputs)) is not None:
                self._wire(name, wiring.expand(shape))
            else:
                self.register_parameter(name, nn.Parameter(torch.empty(shape)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        with torch.no_grad():
            for parameter in self.parameters():
                parameter.uniform_(-(self.width**-0.5), self.width**-0.5)
            self.cell.initialise(dict(self.named_parameters()))

    def weights(self) -> Values:
        """Every weight at the full shape that the step sees."""
        plain = self._parameters  # quicker than getattr, which is still needed for constants and parametrizations
        weights: dict[str, Any] = {n: plain[n] if n in plain else getattr(self, n) for n in self.weight_names}
        for name in self.wired:
            index = getattr(self, f"{name}_wiring")
            zero_then_free = nn.functional.pad(weights[name], (1, 0))
            weights[name] = zero_then_free.index_select(0, index.flatten()).view(index.shape)
        return weights

    def _wire(self, name: str, wiring: Tensor) -> None:
        if wiring.dtype == torch.bool:
            index = wiring.flatten().cumsum(0).view(wiring.shape) * wiring
        else:
            index = torch.searchsorted(wiring[wiring > 0].unique(), wiring.contiguous(), right=True)
        self.register_buffer(f"{name}_wiring", index, persistent=False)
        self.register_parameter(name, nn.Parameter(torch.empty(int(index.max()))))
        self.wired.append(name)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}{list(parameter.shape)}" for name, parameter in self.named_parameters())


class _Survey(Weights):
    """Stands in for the weights during one step, and notes the shape of each that the step asks for."""

    def __init__(self, width: int, bias: bool) -> None:
        self._width, self._bias = width, bias
        self.shapes: dict[str, torch.Size] = {}

    def __getitem__(self, name: str) -> Tensor:
        return torch.zeros(self.shapes.setdefault(name, torch.Size([self._width])))

    def _map(self, name: str, *operands: Tensor, bias: bool = True) -> Tensor:
        shape = torch.Size([sum(operand.shape[1] for operand in operands), self._width])
        if self.shapes.setdefault(f"W_{name}", shape) != shape:
            raise UserError(
                f"The step applies w.{name} to operands of two different sizes. Give each map its own name."
            )
        result = torch.zeros(1, self._width)
        return result + self[f"b_{name}"] if bias and self._bias else result


def _check_weightless(cell: Cell) -> None:
    for name, value in vars(cell).items():
        if isinstance(value, nn.Parameter) or (isinstance(value, nn.Module) and list(value.parameters())):
            raise UserError(
                f"{type(cell).__name__}.{name} holds weights, which nothing would train or save. "
                'Ask the step\'s `w` for them: w.name(x, s.h) is a learned map and w["name"] a learned vector.'
            )


def _check_step(cell: Cell, values: Values, width: int) -> None:
    step = f"{type(cell).__name__}.step"
    if not isinstance(values, dict) or not set(cell.states) <= set(values):
        example = ", ".join(f'"{name}": {name}' for name in cell.states)
        raise UserError(f"{step} must return every state by name, as in `return {{{example}}}`.")
    for name, value in values.items():
        if not isinstance(value, Tensor) or value.shape != (1, width):
            raise UserError(f"{step} must return tensors of shape [batch, hidden_size], and {name!r} is not one.")
