"""The LSTM as Hochreiter and Schmidhuber published it, with the additions that Gers made to it."""

from dataclasses import dataclass

import torch
from torch import Tensor, sigmoid, tanh

from lstmlab.cells.contract import Gated, State, Values, Weights
from lstmlab.errors import UserError, unknown


@dataclass(frozen=True)
class LSTM1997(Gated):
    """The original LSTM: blocks of cells behind an input and an output gate, and nothing ever forgotten.

    Args:
        block_size: Cells that share their gates. A gate's value is repeated for each cell of its block.
        forget_gate: Add the forget gate of 2000.
        peepholes: Add Gers's peepholes, for blocks of one cell.
        gate_recurrence: Feed the previous gate values back, beside the previous output.
        truncated: Use the paper's gradient, which flows back in time along the cell state only.
        squash: Squash the cell's input into [-2, 2] and its output into [-1, 1].
        cell_bias: Give the cell's input a bias, as the gates have.
        block_bias: The initial bias of a gate in the first block, by gate. Block k starts at k times that.
    """

    block_size: int = 1
    forget_gate: bool = False
    peepholes: bool = False
    gate_recurrence: bool = True
    truncated: bool = False
    squash: bool = True
    cell_bias: bool = True
    block_bias: dict[str, float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.peepholes and self.block_size != 1:
            raise UserError("lstm1997 has peepholes only for blocks of one cell. Set block_size to 1.")
        object.__setattr__(self, "states", ("h", "c", *(self.gates if self.gate_recurrence else "")))

    @property
    def gates(self) -> str:
        return "ifo" if self.forget_gate else "io"

    def step(self, w: Weights, x: Tensor, s: State) -> Values:
        def cut(value: Tensor) -> Tensor:
            return value.detach() if self.truncated else value

        def gate(name: str, c: Tensor) -> Tensor:
            a = getattr(w, name)(*u)
            return sigmoid(a + w[f"p_{name}"] * cut(c) if self.peepholes else a)

        u = x, *(cut(getattr(s, name)) for name in self.states if name != "c")
        gates = {name: gate(name, s.c) for name in self.gates if name != "o"}
        a_z = w.z(*u, bias=self.cell_bias)
        z = 2 * tanh(0.5 * a_z) if self.squash else a_z
        c = (gates["f"] * s.c if self.forget_gate else s.c) + gates["i"] * z
        o = gate("o", c)
        return {"h": o * (tanh(0.5 * c) if self.squash else c), "c": c, **gates, "z": z, "o": o}

    def wiring(self, name: str, shape: torch.Size, inputs: int) -> Tensor | None:
        width = shape[-1]
        if self.block_size < 1 or width % self.block_size:
            raise UserError(
                f"{width} cells do not split into blocks of {self.block_size}. Choose a divisor of hidden_size."
            )
        if self.block_size == 1:
            return None
        unit = torch.arange(width)
        column = 1 + (unit if name.endswith("_z") else unit // self.block_size)
        if len(shape) == 1:
            return column
        row = torch.arange(shape[0])[:, None]
        repeated_gate = (row >= inputs + width) & ((row - inputs) % self.block_size != 0)
        return (row * width + column).masked_fill(repeated_gate, 0)

    def initialise(self, parameters: Values) -> None:
        super().initialise(parameters)
        for gate, bias in (self.block_bias or {}).items():
            if f"b_{gate}" not in parameters:
                raise unknown("gate with a bias", gate, [name[2:] for name in parameters if name.startswith("b_")])
            blocks = parameters[f"b_{gate}"]
            blocks.copy_(bias * torch.arange(1, len(blocks) + 1))
