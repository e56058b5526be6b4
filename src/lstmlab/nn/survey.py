"""Runs a cell's step once, to learn which weights it uses and to name its author's mistakes."""

import torch
from torch import Tensor, nn

from lstmlab.cells.contract import Cell, State, Values, Weights
from lstmlab.errors import UserError


@torch.inference_mode(False)  # so that tensors count their changes in place
@torch.no_grad()
def survey(
    cell: Cell, inputs: int, width: int, bias: bool, has_below: bool
) -> tuple[dict[str, torch.Size], tuple[str, ...]]:
    """The shapes of the weights that the step asks for, and the names of the values that it returns."""
    _check_attributes(cell)
    step, options = f"{type(cell).__name__}.step", dict(vars(cell))
    w, x = _Survey(width, bias), torch.zeros(1, inputs)
    states = {name: torch.zeros(1, width) for name in cell.states}
    s = State(**states, below=torch.zeros(1, width) if has_below else None, training=True)
    try:
        values = cell.step(w, x, s)
    except AttributeError as error:
        if error.obj is s:
            raise UserError(
                f"{step} reads s.{error.name}. Name it in the cell's `states`, now {cell.states}."
            ) from None
        if error.obj is cell and error.name == "training":
            raise UserError(f"{step} reads self.training. A step finds the layer's mode in s.training.") from None
        raise
    given = {"x": x, **{f"s.{name}": value for name, value in vars(s).items()}, **w._vectors}
    for name, value in given.items():
        if isinstance(value, Tensor) and value._version:
            raise UserError(f"{step} changes {name} in place. Make a new value, as in `c = c + z` for `c += z`.")
    for name, value in vars(cell).items():
        if name not in options or value is not options[name]:
            raise UserError(f"{step} sets self.{name}. Carry it in `states`, or return it for `inspect` to show.")
    _check_values(cell, values, width)
    return w._shapes, tuple(values)


class _Survey(Weights):
    """Stands in for the weights during one step, and notes the shape of each that the step asks for."""

    def __init__(self, width: int, bias: bool) -> None:
        self._width, self._bias = width, bias
        self._shapes: dict[str, torch.Size] = {}
        self._vectors: Values = {}

    def __getitem__(self, name: str) -> Tensor:
        shape = self._shapes.setdefault(name, torch.Size([self._width]))
        return self._vectors.setdefault(f'w["{name}"]', torch.zeros(shape))

    def _map(self, name: str, *operands: Tensor, bias: bool = True) -> Tensor:
        if not operands or not all(isinstance(operand, Tensor) and operand.dim() == 2 for operand in operands):
            raise UserError(f"w.{name} takes tensors of shape [batch, features], as in w.{name}(x, s.h).")
        shape = torch.Size([sum(operand.shape[1] for operand in operands), self._width])
        if self._shapes.setdefault(f"W_{name}", shape) != shape:
            raise UserError(
                f"The step applies w.{name} to operands of two different sizes. Give each map its own name."
            )
        result = torch.zeros(1, self._width)
        return result + self[f"b_{name}"] if bias and self._bias else result


def _check_attributes(cell: Cell) -> None:
    kind = type(cell).__name__
    if isinstance(cell.states, str) or not cell.states:
        raise UserError(f'{kind}.states must be a tuple of names, such as ("h",) with its comma, not {cell.states!r}.')
    for name, value in (vars(type(cell)) | vars(cell)).items():
        if isinstance(value, nn.Dropout):
            raise UserError(f"{kind}.{name} would drop out in evaluation too. Use F.dropout(a, p, s.training).")
        if isinstance(value, nn.Parameter) or (isinstance(value, nn.Module) and value.state_dict()):
            raise UserError(
                f"{kind}.{name} holds weights, which nothing would train or save. "
                'Ask the step\'s `w` for them: w.name(x, s.h) is a learned map and w["name"] a learned vector.'
            )


def _check_values(cell: Cell, values: Values, width: int) -> None:
    step = f"{type(cell).__name__}.step"
    if not isinstance(values, dict) or not set(cell.states) <= set(values):
        example = ", ".join(f'"{name}": {name}' for name in cell.states)
        raise UserError(f"{step} must return every state by name, as in `return {{{example}}}`.")
    for name, value in values.items():
        if not isinstance(value, Tensor) or value.shape != (1, width):
            raise UserError(f"{step} must return tensors of shape [batch, hidden_size], and {name!r} is not one.")
