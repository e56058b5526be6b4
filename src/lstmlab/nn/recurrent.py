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
from lstmlab.nn.compiler.graph import Unsupported
from lstmlab.nn.compiler.guards import kernels_for
from lstmlab.nn.compiler.scan import Backend, chosen, scan
from lstmlab.nn.compiler.step import check_lengths
from lstmlab.nn.cudnn import builtin_for, cell_of, run_stack, weights_of
from lstmlab.nn.dropout import dropout
from lstmlab.nn.internals import under_a_dispatch_mode
from lstmlab.nn.layer import Layer

RecurrentState = Tensor | tuple[Tensor, ...]  # each [layers * directions, batch, width]; a tuple if there are several
Lengths = Tensor | Sequence[int]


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
        layers: list[Layer] = []
        for depth in range(num_layers):
            first = layers[-1].shapes.states if depth else {}
            inputs = {"x": self.directions * first[self.cell.states[0]][0] if depth else input_size}
            inputs |= {"below": layers[-1].shapes.values[self.cell.below][0]} if depth and self.cell.below else {}
            layers += [Layer(self.cell, inputs, hidden_size, bias) for _ in range(self.directions)]
        self.layers = nn.ModuleList(layers).to(device, dtype)
        self.output_size = self.directions * layers[-1].shapes.states[self.cell.states[0]][0]
        # A state that is as wide as a layer's input differs between layers. It is padded with zeros to the widest.
        shapes = zip(*(layer.shapes.states.values() for layer in layers), strict=True)
        self.state_shapes = dict(zip(self.cell.states, map(max, shapes), strict=True))
        self.ragged = any(layer.shapes.states != self.state_shapes for layer in layers)

    def __setattr__(self, name: str, value: Any) -> None:
        """Another cell with the same weights and states may be put in, as after editing its class in a notebook."""
        super().__setattr__(name, value)
        for layer in getattr(self, "layers", ()) if name == "cell" else ():
            layer.set_cell(value)

    @classmethod
    def from_torch(cls, module: nn.RNNBase, backend: Backend = "auto") -> Self:
        """A copy of a torch.nn.LSTM, GRU or RNN that computes the same function, and is frozen where that is."""
        cell = cell_of(module)
        options = ["input_size", "hidden_size", "num_layers", "bias", "batch_first", "dropout", "bidirectional"]
        copy = cls(cell, backend=backend, **{name: getattr(module, name) for name in options})
        copy.to(next(module.parameters())).train(module.training)
        for layer, weights in zip(copy.layers, weights_of(module), strict=True):
            layer.load_state_dict(weights)
            for name, weight in weights.items():
                layer.get_parameter(name).requires_grad_(weight.requires_grad)
        return copy

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: RecurrentState | None = None,
        lengths: Lengths | None = None,
        **extra: Any,
    ) -> tuple[Any, RecurrentState]:
        """The last layer's output at every step, and the final state. `extra` are the cell's `extra_inputs`.

        Past a sequence's entry in `lengths` its input is ignored, its output is zero and its state stands still.
        """
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise UserError("A PackedSequence has its own lengths. Leave out `lengths`, or pass a padded tensor.")
            padded, lengths = pad_packed_sequence(input, self.batch_first)
            for name, sequence in extra.items():
                if isinstance(sequence, PackedSequence):
                    extra[name] = pad_packed_sequence(sequence, self.batch_first)[0]
            output, state = self.forward(padded, hx, lengths, **extra)
            return packed_like(input, output.transpose(0, 1) if self.batch_first else output), state
        output, final, _ = self._run(input, hx, lengths, extra, inspect=False)
        return output, final[0] if len(final) == 1 else final

    def step(self, x: Tensor, state: RecurrentState | None = None, **extra: Tensor) -> tuple[Tensor, RecurrentState]:
        """One step of a stream: x is [batch, features], and the state returned goes into the next call."""
        if self.bidirectional:
            raise UserError("A bidirectional layer needs the whole sequence, so it cannot run one step at a time.")
        if x.dim() > 2:
            raise UserError(f"One step is of shape [batch, {self.input_size}], not {list(x.shape)}.")
        time = 1 if self.batch_first and x.dim() == 2 else 0
        output, state = self(x.unsqueeze(time), state, **{name: now.unsqueeze(time) for name, now in extra.items()})
        return output.squeeze(time), state

    def inspect(
        self, input: Tensor, hx: RecurrentState | None = None, lengths: Lengths | None = None, **extra: Tensor
    ) -> Values:
        """Every gate and state at every step, by name, each [layers * directions, *shape of one layer's output]."""
        _, _, layers = self._run(input, hx, lengths, extra, inspect=True)
        shared = [n for n, v in layers[0].items() if all(n in other and other[n].shape == v.shape for other in layers)]
        return {name: torch.stack([self._like(input, values[name]) for values in layers]) for name in shared}

    def source(self, emitted: bool = False) -> str:
        """The first layer's step and its derivative as the compiler sees them, or the code `emitted` from those."""
        layer = cast(Layer, self.layers[0])
        like, widths = next(self.parameters(), torch.empty(0)), {"x": self.input_size, **self.cell.extra_inputs}
        inputs = {name: like.new_empty(1, 1, width) for name, width in widths.items()}
        states = [like.new_empty(1, *shape) for shape in layer.shapes.states.values()]
        try:
            kernels = kernels_for(
                layer.make_step(self.cell.states[:1]), layer.weights(), inputs, states, bfloat16=False
            )
        except Unsupported as cause:
            raise UserError(f"{type(self.cell).__name__} has no generated source: {cause}.") from None
        return kernels.source() if emitted else str(kernels.program)

    def reset_parameters(self) -> None:
        for layer in self.layers:
            cast(Layer, layer).reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing. Programs written for torch.nn.LSTM call it."""

    def extra_repr(self) -> str:
        return f"{self.cell}, {self.input_size}, {self.hidden_size}"

    def _run(
        self, input: Tensor, hx: RecurrentState | None, lengths: Lengths | None, extra: Values, inspect: bool
    ) -> tuple[Tensor, tuple[Tensor, ...], list[Values]]:
        x = self._time_major(input, "an input", self.input_size)
        others = self._extra_inputs(x, extra) if extra or self.cell.extra_inputs else {}
        layers, batched = cast("list[Layer]", list(self.layers)), input.dim() == 3
        weights = [layer.weights() for layer in layers]
        if hx is None:
            initial = [layer.initial_state(own, x) for layer, own in zip(layers, weights, strict=True)]
        else:
            initial = self._given_state(layers, hx, x.shape[1], batched)
        active = None if lengths is None else active_steps(x, lengths)
        if active is not None:  # a NaN in the padding would reach the weights' gradients
            x, others = x.where(active, 0), {name: other.where(active, 0) for name, other in others.items()}
            others["active"] = active.to(x.dtype)
        if self.backend == "auto" and not inspect and (builtin := builtin_for(self.cell, x)):
            run = torch.compiler.disable(run_stack) if torch.compiler.is_compiling() else run_stack
            x, states = run(builtin, weights, x, initial, active, self.dropout * self.training, self.directions)
            return self._like(input, x), states if batched else tuple(s.squeeze(1) for s in states), []
        output_name, below = self.cell.states[0], self.cell.below
        values: list[Values] = []
        finals: list[Sequence[Tensor]] = []
        for index, layer in enumerate(layers):
            depth, direction = divmod(index, self.directions)
            inputs = {"x": x, "below": values[-self.directions][below]} if depth and below else {"x": x}
            names = (output_name, below) if below and depth + 1 < self.num_layers else (output_name,)
            step = layer.make_step(tuple(layer.shapes.values) if inspect else names)
            outputs, final = scan(step, weights[index], inputs | others, initial[index], direction == 1, self.backend)
            values.append(dict(zip(step.outputs, outputs, strict=True)))
            finals.append(_resized(final, self.state_shapes) if self.ragged else final)
            if direction + 1 == self.directions:
                x = values[-1][output_name]
                if self.bidirectional:
                    x = torch.cat([values[-2][output_name], x], dim=2)
                if self.dropout and depth + 1 < self.num_layers:
                    x = dropout(x, self.dropout, self.training)
        join = torch.stack if batched else torch.cat
        return self._like(input, x), tuple(map(join, zip(*finals, strict=True))), values

    def _time_major(self, input: Tensor, name: str, width: int) -> Tensor:
        if not isinstance(input, Tensor):
            raise UserError(f"Expected {name} as a tensor, not as {type(input).__name__}.")
        if input.dim() not in (2, 3) or input.shape[-1] != width:
            order = "batch, steps" if self.batch_first else "steps, batch"
            raise UserError(f"Expected {name} of shape [{order}, {width}], not {list(input.shape)}.")
        x = input.unsqueeze(1) if input.dim() == 2 else input.transpose(0, 1) if self.batch_first else input
        if x.shape[0] == 0:
            raise UserError("The input has no steps. A sequence needs at least one.")
        return x

    def _like(self, input: Tensor, sequence: Tensor) -> Tensor:
        return sequence.squeeze(1) if input.dim() == 2 else sequence.transpose(0, 1) if self.batch_first else sequence

    def _extra_inputs(self, x: Tensor, extra: Values) -> Values:
        widths = self.cell.extra_inputs
        if extra.keys() != widths.keys():
            raise UserError(f"{type(self.cell).__name__} takes the extra inputs {list(widths)}, not {list(extra)}.")
        sequences = {name: self._time_major(extra[name], name, width) for name, width in widths.items()}
        for name, sequence in sequences.items():
            if sequence.shape[:2] != x.shape[:2]:
                raise UserError(
                    f"{name} must have the input's steps and batch, not the shape {list(extra[name].shape)}."
                )
        return sequences

    def _given_state(
        self, layers: list[Layer], hx: RecurrentState, batch: int, batched: bool
    ) -> list[Sequence[Tensor]]:
        """For each layer and direction, its states [batch, ...]."""
        states = (hx,) if isinstance(hx, Tensor) else hx
        shapes = [(len(layers), *[batch] * batched, *shape) for shape in self.state_shapes.values()]
        if [state.shape for state in states if isinstance(state, Tensor)] != shapes:
            found = [list(state.shape) if isinstance(state, Tensor) else type(state).__name__ for state in states]
            names = ", ".join(self.cell.states)
            raise UserError(f"Expected the state ({names}) in the shapes {[list(s) for s in shapes]}, not {found}.")
        by_layer = zip(*[state.unbind() if batched else state.split(1) for state in states], strict=True)
        if self.ragged:
            return [_resized(own, layer.shapes.states) for own, layer in zip(by_layer, layers, strict=True)]
        return list(by_layer)


def _resized(states: Sequence[Tensor], shapes: dict[str, tuple[int, ...]]) -> list[Tensor]:
    """Each state padded with zeros, or cut, to its width in `shapes`."""
    pairs = zip(states, shapes.values(), strict=True)
    return [nn.functional.pad(state, (0, shape[-1] - state.shape[-1])) for state, shape in pairs]


def active_steps(x: Tensor, lengths: Lengths) -> Tensor:
    """Whether each step lies within its sequence, as [steps, batch, 1]."""
    steps, batch, _ = x.shape
    lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        pass  # there are no values to check
    elif torch.compiler.is_compiling() or under_a_dispatch_mode():
        from lstmlab.nn.compiler.custom_op import captured_lengths  # imports torch's compiler

        lengths = cast(Tensor, captured_lengths(lengths, steps, batch))
    else:
        check_lengths(lengths, steps, batch)
    return (torch.arange(steps, device=x.device)[:, None] < lengths.to(x.device))[..., None]


def packed_like(packed: PackedSequence, padded: Tensor) -> PackedSequence:
    """Packs a time-major tensor exactly as `packed` is packed."""
    if packed.sorted_indices is not None:
        padded = padded.index_select(1, packed.sorted_indices)
    present = torch.arange(padded.shape[1]) < packed.batch_sizes[:, None]
    return PackedSequence(padded[present], packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices)
