"""The weights of one cell in one layer and direction, and the shape inference that finds out which they are."""

import copy
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lstmlab.cells.contract import Cell, Init, State, Values, Weights
from lstmlab.errors import UserError
from lstmlab.nn.compiler.step import BY_ID, LENDING, Step, held_modules, tensors_of
from lstmlab.nn.internals import Movable, attributes, has_pre_hooks, was_changed_in_place

BATCH = 2  # of the trial step; batch norm refuses one sequence
MOST_TRIALS = 50  # each learns one width; a step that needs more is taken never to settle

Shape = tuple[int, ...]


class Shapes(NamedTuple):
    """What a trial of the step has shown. States and values are given without their batch dimension."""

    weights: dict[str, Shape]
    states: dict[str, Shape]
    values: dict[str, Shape]


class Layer(Movable):
    """Holds the parameters that the cell's step asks for, under the step's own names: W_i, b_i, p_i, ...

    A matrix is [rows of its operands, width], so `W_i[:inputs]` acts on x and `W_i[inputs:]` on h.
    A weight that the cell's `wiring` restricts is stored flat, as its free numbers alone.
    Each nn.Module that the cell holds is copied here, under the same name.
    """

    def __init__(self, cell: Cell, inputs: dict[str, int], width: int, bias: bool) -> None:
        """`inputs` has the width of x, and that of `below` if there is a layer below to read."""
        super().__init__()
        self.input_widths, self.width, self.has_bias = inputs, width, bias
        self.set_cell(cell)
        held = _modules_of(cell)
        self.holds_modules = bool(held)
        for name, module in copy.deepcopy(held).items():
            self.add_module(self._vacant(name), module)
        self.shapes, inits = infer_shapes(self.make_step(()), inputs, width, bias)
        self.wired: list[str] = []
        fixed = self._fixed()
        for name, shape in self.shapes.weights.items():
            if f"{name}_wiring" in fixed:
                self.wired.append(name)
                shape = (int(fixed[f"{name}_wiring"].max()),)
            if name not in fixed:
                self.register_parameter(self._vacant(name), nn.Parameter(torch.empty(shape)))
        for name, tensor in fixed.items():
            self.register_buffer(self._vacant(name), tensor.to(torch.get_default_device()), persistent=False)
        self.register_load_state_dict_post_hook(_after_loading)
        self._draw(inits)

    def __setstate__(self, state: dict) -> None:
        super().__setstate__(state)
        self.set_cell(self.cell)

    def set_cell(self, cell: Cell) -> None:
        self.cell = cell
        BY_ID.update({id(cell): cell, id(self): self})

    def make_step(self, outputs: tuple[str, ...]) -> Step:
        return Step(self.cell, outputs, self.training, self if self.holds_modules else None)

    def reset_parameters(self) -> None:
        self._draw(infer_shapes(self.make_step(()), self.input_widths, self.width, self.has_bias)[1])
        for held in held_modules(self).values():
            for module in held.modules():
                getattr(module, "reset_parameters", lambda: None)()

    def forward(self) -> None:
        """Does nothing but set off the hooks by which torch's `prune` and `weight_norm` renew a weight."""

    def weights(self) -> Values:
        """Every weight at the full shape that the step sees."""
        if has_pre_hooks(self):
            self()
        weights = attributes(self, self.shapes.weights)
        for name in self.wired:
            index = getattr(self, f"{name}_wiring")
            zero_then_free = nn.functional.pad(weights[name], (1, 0))
            weights[name] = zero_then_free.index_select(0, index.flatten()).view(index.shape)
        if self.holds_modules:
            with nullcontext() if torch.compiler.is_compiling() else LENDING:
                for prefix, module in self.named_children():
                    weights |= tensors_of(module, prefix)
        return weights

    def initial_state(self, weights: Values, x: Tensor) -> Sequence[Tensor]:
        zeros = {shape: x.new_zeros(x.shape[1], *shape) for shape in dict.fromkeys(self.shapes.states.values())}
        states = {name: zeros[shape] for name, shape in self.shapes.states.items()}
        started = self.cell.initial_state(Weights(weights), State(**states, training=self.training))
        return [started[name].expand_as(state) if name in started else state for name, state in states.items()]

    def moved(self, before: Values) -> None:
        """No state_dict holds the constants and the wiring, so `to_empty` must not wipe them."""
        for name, old in before.items():
            new = getattr(self, name)
            kept = self._fixed().get(name) if old.is_meta else old
            if new is not old and kept is not None:
                new.copy_(kept)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}{list(weight.shape)}" for name, weight in self.named_parameters(recurse=False))

    def _vacant(self, name: str) -> str:
        if hasattr(self, name):
            raise UserError(f"A layer already has an attribute {name!r}. Give that weight another name.")
        return name

    @torch.no_grad()
    def _draw(self, inits: dict[str, Init]) -> None:
        parameters = dict(self.named_parameters(recurse=False))
        for parameter in parameters.values():
            parameter.uniform_(-(self.width**-0.5), self.width**-0.5)
        for name, init in inits.items():
            if name in parameters:
                init(parameters[name]) if callable(init) else parameters[name].fill_(init)
        self.cell.initialise(parameters)  # type: ignore[arg-type]

    def _fixed(self) -> Values:
        """The cell's constants and, for each restricted weight, where its entries lie among zero and its free ones."""
        with torch.device("cpu"):
            constants, fixed = self.cell.constants(self.width), {}
            for name, shape in self.shapes.weights.items():
                if name in constants:
                    fixed[name] = constants[name].to(torch.get_default_dtype(), copy=True)
                elif (wiring := self.cell.wiring(name, torch.Size(shape), self.input_widths["x"])) is not None:
                    wiring = wiring.expand(shape).contiguous()
                    if wiring.dtype == torch.bool:
                        fixed[f"{name}_wiring"] = wiring.flatten().cumsum(0).view(shape) * wiring
                    else:
                        fixed[f"{name}_wiring"] = torch.searchsorted(wiring[wiring > 0].unique(), wiring, right=True)
        return fixed


def _after_loading(layer: Layer, _: object) -> None:
    """`load_state_dict(assign=True)` brings a layer off the meta device, but only what the state_dict holds."""
    like = next(layer.parameters(), None)
    for name, buffer in list(layer.named_buffers(recurse=False)):
        if buffer.is_meta and like is not None and (fixed := layer._fixed().get(name)) is not None:
            setattr(layer, name, fixed.to(like.device, like.dtype if fixed.is_floating_point() else None))


def _modules_of(cell: Cell) -> dict[str, nn.Module]:
    kind = type(cell).__name__
    if isinstance(cell.states, str) or not cell.states:
        raise UserError(f'{kind}.states must be a tuple of names, such as ("h",) with its comma, not {cell.states!r}.')
    attributes = {name: value for owner in (*reversed(type(cell).__mro__), cell) for name, value in vars(owner).items()}
    if isinstance(cell, nn.Module):
        raise UserError(f"{kind} must not be an nn.Module. A plain Cell can hold modules as its attributes.")
    for name, value in attributes.items():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else []
        if isinstance(value, nn.Parameter) or any(isinstance(item, nn.Parameter) for item in items):
            raise UserError(f'{kind}.{name} holds weights, which nothing would train or save. Use w["{name}"].')
        if any(isinstance(item, nn.Module) for item in items):
            raise UserError(
                f"{kind}.{name} holds modules that nothing would train. Use nn.ModuleList or nn.ModuleDict."
            )
    return {name: value for name, value in attributes.items() if isinstance(value, nn.Module)}


class _Learned(BaseException):
    """A trial found a better width, and must start again. It is no Exception, so that the step cannot catch it."""


def infer_shapes(step: Step, inputs: dict[str, int], width: int, bias: bool) -> tuple[Shapes, dict[str, Init]]:
    """Runs the step on zeros, to learn its weights and their initial values, and to name its author's mistakes.

    Whatever states no width is first taken to be `width` wide. If that fails, widths are learned from their use:
    a map that is cut into k chunks is k times as wide, a weight is as wide as what it is combined with,
    and a state has the shape that the step returns for it.
    """
    declared = dict.fromkeys(step.cell.states, (width,)) | step.cell.state_shapes(inputs["x"], width)
    widths: dict[str, int] = {}
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]), torch.device("cpu"):
        try:
            return _Trial(step, width, bias, {}, dict(declared), learning=False)._run(inputs)
        except _Learned, RuntimeError:
            pass
        for _ in range(MOST_TRIALS):
            try:
                return _Trial(step, width, bias, widths, declared, learning=True)._run(inputs)
            except _Learned:
                continue
            except RuntimeError as error:
                advice = "A map takes `width=`, w(name) takes `shape=`, and `state_shapes` gives the states' shapes."
                raise UserError(f"{type(step.cell).__name__}.step fails on a trial batch: {error}. {advice}") from error
    raise UserError(f"The shapes of {type(step.cell).__name__}'s states never settle. State them in `state_shapes`.")


class _Trial(Weights):
    """Takes the place of the weights during one step, and notes each that the step asks for."""

    def __init__(
        self, step: Step, width: int, bias: bool, widths: dict[str, int], states: dict[str, Shape], learning: bool
    ) -> None:
        held = tensors_of(held_modules(step.holder)) if step.holder else {}
        super().__init__({name: torch.zeros_like(tensor, device="cpu") for name, tensor in held.items()})
        self._step, self._width, self._bias, self._states = step._replace(training=True), width, bias, states
        self._mode = _WidthLearner(widths, learning)
        self._weights: Values = {}
        self._inits: dict[str, Init] = {}

    def __getitem__(self, name: str) -> Tensor:
        return self(name)

    def __call__(self, name: str, init: Init | None = None, shape: int | Sequence[int] | None = None) -> Tensor:
        if name in self._tensors:
            return self._tensors[name]
        if init is not None:
            self._inits[name] = init
        if name not in self._weights:
            self._weights[name] = self._mode.open(name, self._width) if shape is None else torch.zeros(shape)
        return self._weights[name]

    def _map(  # type: ignore[override]
        self,
        name: str,
        *operands: Tensor,
        bias: bool = True,
        width: int | None = None,
        init: Init | None = None,
        bias_init: Init | None = None,
    ) -> Tensor:
        if not operands or not all(isinstance(operand, Tensor) and operand.dim() == 2 for operand in operands):
            raise UserError(f"w.{name} takes tensors of shape [batch, features], as in w.{name}(x, s.h).")
        result = self._mode.open(f"W_{name}", self._width, BATCH) if width is None else torch.zeros(BATCH, width)
        shape = sum(operand.shape[1] for operand in operands), result.shape[1]
        if self(f"W_{name}", init, shape).shape != shape:
            raise UserError(f"The step applies w.{name} at two different sizes. Give each map its own name.")
        if bias and self._bias:
            self(f"b_{name}", bias_init, shape[1])
        return result

    def _run(self, inputs: dict[str, int]) -> tuple[Shapes, dict[str, Init]]:
        cell, step = self._step.cell, f"{type(self._step.cell).__name__}.step"
        given = {name: torch.zeros(BATCH, width) for name, width in (inputs | dict(cell.extra_inputs)).items()}
        s = self._step.previous(given, [torch.zeros(BATCH, *self._states[name]) for name in cell.states])
        options = dict(vars(cell))
        try:
            with self._mode:
                values = self._step.values(self, given["x"], s)
                started = cell.initial_state(self, s)
        except AttributeError as error:
            if error.obj is s:
                raise UserError(f"{step} reads s.{error.name}. Name it in `states`, now {cell.states}.") from None
            if error.obj is cell and error.name == "training":
                raise UserError(f"{step} reads self.training. A step finds the layer's mode in s.training.") from None
            raise
        arguments = {"x": given["x"]} | {f"s.{name}": value for name, value in vars(s).items()}
        for name, value in (arguments | {f'w["{name}"]': weight for name, weight in self._weights.items()}).items():
            if isinstance(value, Tensor) and was_changed_in_place(value):
                raise UserError(f"{step} changes {name} in place. Make a new value, as in `c = c + z` for `c += z`.")
        for name, value in vars(cell).items():
            if name not in options or value is not options[name]:
                raise UserError(f"{step} sets self.{name}. Carry it in `states`, or return it for `inspect` to show.")
        if strangers := started.keys() - set(cell.states):
            raise UserError(f"initial_state returns {sorted(strangers)}, but the states are {cell.states}.")
        shapes = _shapes_of(values, cell, step)
        if changed := {name: shapes[name] for name in cell.states if shapes[name] != self._states[name]}:
            self._states |= changed
            raise _Learned
        weights = {name: tuple(weight.shape) for name, weight in self._weights.items()}
        return Shapes(weights, {name: shapes[name] for name in cell.states}, shapes), self._inits


def _shapes_of(values: Values, cell: Cell, step: str) -> dict[str, Shape]:
    if not isinstance(values, dict) or not set(cell.states) <= set(values):
        example = ", ".join(f'"{name}": {name}' for name in cell.states)
        raise UserError(f"{step} must return every state by name, as in `return {{{example}}}`.")
    for name, value in values.items():
        feeds_a_layer = name in (cell.states[0], cell.below)
        if (
            not isinstance(value, Tensor)
            or value.dim() < 2
            or len(value) != BATCH
            or (feeds_a_layer and value.dim() > 2)
        ):
            shape = "[batch, width]" if feeds_a_layer else "[batch, ...]"
            raise UserError(f"{step} must return tensors of shape {shape}, and {name!r} is not one.")
    return {name: tuple(value.shape[1:]) for name, value in values.items()}


class _WidthLearner(TorchFunctionMode):
    """Follows the values whose width nobody has stated back to their weights, and learns widths from their use."""

    def __init__(self, widths: dict[str, int], learning: bool) -> None:
        super().__init__()
        self.widths, self.learning = widths, learning
        self.sources: dict[Tensor, set[str]] = {}

    def open(self, name: str, width: int, *batch: int) -> Tensor:
        """A weight, or a map's result, whose width is open unless it has been learned."""
        tensor = torch.zeros(*batch, self.widths.get(name, width))
        if name not in self.widths:
            self.sources[tensor] = {name}
        return tensor

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        tensors = [a for a in (*args, *(kwargs or {}).values()) if isinstance(a, Tensor) and a.dim()]
        opened = [tensor for tensor in tensors if tensor in self.sources]
        if func in (torch.chunk, Tensor.chunk) and opened:
            width, chunks = opened[0].shape[-1], args[1] if len(args) > 1 else (kwargs or {})["chunks"]
            if self.learning or width <= chunks:  # chunks of one unit would broadcast, and hide the mistake
                self._learn(opened, chunks * width)
        try:
            result = func(*args, **kwargs or {})
        except RuntimeError:
            stated = {tensor.shape[-1] for tensor in tensors if tensor not in self.sources} - {1}
            if self.learning and opened and len(stated) == 1:
                self._learn(opened, stated.pop())
            raise
        if opened and isinstance(result, Tensor) and result.shape[-1:] == opened[0].shape[-1:]:
            self.sources[result] = {name for tensor in opened for name in self.sources[tensor]}
        return result

    def _learn(self, tensors: Iterable[Tensor], width: int) -> None:
        self.widths |= {name: width for tensor in tensors for name in self.sources[tensor]}
        raise _Learned
