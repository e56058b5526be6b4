"""The weights of one cell, in one layer and one direction."""

from typing import Any

import torch
from torch import Tensor, nn

from lstmlab.cells.contract import Cell, Values
from lstmlab.errors import UserError
from lstmlab.nn.survey import survey


class Layer(nn.Module):
    """Holds the parameters that the cell's step asks for, under the step's own names: W_i, b_i, p_i, ...

    A matrix is [rows of its operands, width], so `W_i[:inputs]` acts on x and `W_i[inputs:]` on h.
    A weight that the cell's `wiring` restricts is stored flat, as its free numbers alone.
    """

    def __init__(self, cell: Cell, inputs: int, width: int, bias: bool, has_below: bool) -> None:
        super().__init__()
        self.cell, self.width = cell, width
        shapes, self.value_names = survey(cell, inputs, width, bias, has_below)
        self.weight_names = tuple(shapes)
        self.wired: list[str] = []
        constants = cell.constants(width)
        for name, shape in shapes.items():
            if hasattr(self, name):
                raise UserError(f'A layer already has an attribute {name!r}. Give w["{name}"] another name.')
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

    def forward(self) -> None:
        """Only sets off the hooks by which torch's `prune`, `weight_norm` and `spectral_norm` renew a weight."""

    def weights(self) -> Values:
        """Every weight at the full shape that the step sees."""
        if self._forward_pre_hooks:
            self()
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
