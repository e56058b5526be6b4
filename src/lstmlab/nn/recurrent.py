"""Any cell as a stack of recurrent layers, called as torch.nn.LSTM is."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from lstmlab.cells.catalog import make_cell
from lstmlab.cells.contract import Cell, Values
from lstmlab.errors import UserError
from lstmlab.nn.compiler.backends import Backend, chosen, scan, source
from lstmlab.nn.compiler.step import Step
from lstmlab.nn.cudnn import builtin_for, run_stack
from lstmlab.nn.dropout import dropout
from lstmlab.nn.layer import Layer
from lstmlab.nn.lengths import Lengths, active_steps, packed_like
from lstmlab.nn.torch_weights import cell_of, weights_of

RecurrentState = Tensor | tuple[Tensor, ...]  # each [layers * directions, batch, width]; a tuple if there are several


class Recurrent(nn.Module):
    """A replacement for torch.nn.LSTM that runs any cell.

    Args:
        cell: A name from `lstmlab list`, a Cell, or a Cell subclass.
        backend: "auto" runs fused kernels where it can and the reference loop elsewhere; "fused" insists on them.
            On CUDA, "auto" runs cuDNN for the cells that it has and the reference loop for the others.
            The variable LSTMLAB_BACKEND, if set, takes the place of "auto".
    """

    def __init__(
        self,
        cell: str | Cell | type[Cell],
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        backend: Backend = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        for name, size in {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}.items():
            if not isinstance(size, Integral) or size < 1:
                raise UserError(f"{name} must be a whole number, at least 1, not {size!r}.")
        if not 0 <= dropout <= 1:
            raise UserError(f"dropout is a probability and must lie between 0 and 1, not {dropout}.")
        self.cell = make_cell(cell)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout, self.bidirectional = bias, batch_first, dropout, bidirectional
        self.backend = chosen(backend)
        self.directions = 2 if bidirectional else 1
        self.output_size = self.directions * hidden_size
        self.layers = nn.ModuleList(
            Layer(
                self.cell, self.output_size if depth else input_size, hidden_size, bias, bool(depth and self.cell.below)
            )
            for depth in range(num_layers)
            for _ in range(self.directions)
        ).to(device, dtype)

    @classmethod
    def from_torch(cls, module: nn.RNNBase, backend: Backend = "auto") -> Self:
        """A copy of a torch.nn.LSTM, GRU or RNN that computes the same function."""
        cell = cell_of(module)
        options = ["input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional"]
        copy = cls(cell, backend=backend, **{name: getattr(module, name) for name in options})
        copy.to(next(module.parameters())).train(module.training)
        for layer, weights in zip(copy.layers, weights_of(module), strict=True):
            layer.load_state_dict(weights)
        return copy

    def forward(
        self, input: Tensor | PackedSequence, hx: RecurrentState | None = None, lengths: Lengths | None = None
    ) -> tuple[Any, RecurrentState]:
        """The last layer's output at every step, and the final state.

        Past a sequence's entry in `lengths` its input is ignored, its output is zero and its state stands still.
        """
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise UserError("A PackedSequence has its own lengths. Leave out `lengths`, or pass a padded tensor.")
            padded, lengths = pad_packed_sequence(input, self.batch_first)
            output, state = self.forward(padded, hx, lengths)
            return packed_like(input, output.transpose(0, 1) if self.batch_first else output), state
        output, final, _ = self._run(input, hx, lengths, inspect=False)
        return output, final[0] if len(final) == 1 else final

    def step(self, x: Tensor, state: RecurrentState | None = None) -> tuple[Tensor, RecurrentState]:
        """One step of a stream: x is [batch, features], and the state returned goes into the next call."""
        if self.bidirectional:
            raise UserError("A bidirectional layer needs the whole sequence, so it cannot run one step at a time.")
        if x.dim() > 2:
            raise UserError(f"One step is of shape [batch, {self.input_size}], not {list(x.shape)}.")
        time = 1 if self.batch_first and x.dim() == 2 else 0
        output, state = self(x.unsqueeze(time), state)
        return output.squeeze(time), state

    def inspect(self, input: Tensor, hx: RecurrentState | None = None, lengths: Lengths | None = None) -> Values:
        """Every gate and state at every step, by name, each [layers * directions, *shape of one layer's output]."""
        _, _, layers = self._run(input, hx, lengths, inspect=True)
        shared = [name for name in layers[0] if all(name in values for values in layers)]
        return {name: torch.stack([self._like(input, values[name]) for values in layers]) for name in shared}

    def source(self, emitted: bool = False) -> str:
        """The first layer's step and its derivative as the compiler sees them, or the code `emitted` from those."""
        weights = cast(Layer, self.layers[0]).weights()
        step = Step(self.cell, self.cell.states[:1], self.training)
        return source(step, weights, self.input_size, self.hidden_size, emitted)

    def reset_parameters(self) -> None:
        for layer in self.layers:
            cast(Layer, layer).reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing. Programs written for torch.nn.LSTM call it."""

    def extra_repr(self) -> str:
        return f"{self.cell}, {self.input_size}, {self.hidden_size}"

    def _run(
        self, input: Tensor, hx: RecurrentState | None, lengths: Lengths | None, inspect: bool
    ) -> tuple[Tensor, tuple[Tensor, ...], list[Values]]:
        x = self._time_major(input)
        initial = self._initial_states(x, hx, batched=input.dim() == 3)
        padding, active = {}, None
        if lengths is not None:
            active = active_steps(x, lengths)
            x = torch.where(active, x, 0)  # a NaN in the padding would reach the weights' gradients
            padding["active"] = active.to(x.dtype).expand(-1, -1, self.hidden_size)
        if self.backend == "auto" and not inspect and (builtin := builtin_for(self.cell, x)):
            run = torch.compiler.disable(run_stack) if torch.compiler.is_compiling() else run_stack
            weights = [cast(Layer, layer).weights() for layer in self.layers]
            x, states = run(builtin, weights, x, initial, active, self.dropout * self.training, self.directions)
            return self._like(input, x), states if input.dim() == 3 else tuple(s.squeeze(1) for s in states), []
        output_name, below = self.cell.states[0], self.cell.below
        values: list[Values] = []
        finals = []
        for index, layer in enumerate(cast("Sequence[Layer]", self.layers)):
            depth, direction = divmod(index, self.directions)
            inputs = {"x": x, "below": values[-self.directions][below]} if depth and below else {"x": x}
            feeds_above = below and depth + 1 < self.num_layers
            names = layer.value_names if inspect else (output_name, below) if below and feeds_above else (output_name,)
            step = Step(self.cell, names, self.training)
            outputs, final = scan(step, layer.weights(), inputs | padding, initial[index], direction == 1, self.backend)
            values.append(dict(zip(names, outputs, strict=True)))
            finals.append(final)
            if direction + 1 == self.directions:
                x = values[-1][output_name]
                if self.bidirectional:
                    x = torch.cat([values[-2][output_name], x], dim=2)
                if self.dropout and depth + 1 < self.num_layers:
                    x = dropout(x, self.dropout, self.training)
        join = torch.stack if input.dim() == 3 else torch.cat
        return self._like(input, x), tuple(map(join, zip(*finals, strict=True))), values

    def _time_major(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise UserError(f"Expected the input as a tensor, not as {type(input).__name__}.")
        if input.dim() not in (2, 3) or input.shape[-1] != self.input_size:
            order = "batch, steps" if self.batch_first else "steps, batch"
            raise UserError(f"Expected an input of shape [{order}, {self.input_size}], not {list(input.shape)}.")
        x = input.unsqueeze(1) if input.dim() == 2 else input.transpose(0, 1) if self.batch_first else input
        if x.shape[0] == 0:
            raise UserError("The input has no steps. A sequence needs at least one.")
        return x

    def _like(self, input: Tensor, sequence: Tensor) -> Tensor:
        return sequence.squeeze(1) if input.dim() == 2 else sequence.transpose(0, 1) if self.batch_first else sequence

    def _initial_states(self, x: Tensor, hx: RecurrentState | None, batched: bool) -> list[Sequence[Tensor]]:
        """For each layer and direction, its states [batch, width]."""
        names, count, batch = self.cell.states, self.num_layers * self.directions, x.shape[1]
        if hx is None:
            return [[x.new_zeros(batch, self.hidden_size)] * len(names)] * count
        states = (hx,) if isinstance(hx, Tensor) else hx
        shape = (count, batch, self.hidden_size) if batched else (count, self.hidden_size)
        if [state.shape for state in states if isinstance(state, Tensor)] != [shape] * len(names):
            found = [list(state.shape) if isinstance(state, Tensor) else type(state).__name__ for state in states]
            raise UserError(f"Expected the state ({', '.join(names)}), each of shape {list(shape)}, not {found}.")
        return list(zip(*[state.unbind() if batched else state.split(1) for state in states], strict=True))
