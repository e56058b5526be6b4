"""Finds the kernels for a step, and makes sure at every call that the step still does what was traced.

Nothing can list all that a Python function depends on. So a guard runs the step itself, with torch's calls answered
from the trace in place of being computed. If any call or any argument differs, the step is traced again.
"""

import operator
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from lstmlab.cells.contract import Cell, Values
from lstmlab.errors import UserError
from lstmlab.nn.compiler.cpu.kernels import CpuKernels
from lstmlab.nn.compiler.gpu.kernels import GpuKernels
from lstmlab.nn.compiler.graph import Unsupported
from lstmlab.nn.compiler.program import Kernels, Program
from lstmlab.nn.compiler.step import Step
from lstmlab.nn.compiler.trace import Signature, Trace, WatchedWeights, trace
from lstmlab.nn.internals import under_a_transform

EMITTERS: dict[str, Callable[[Program, bool], Kernels]] = {"cpu": CpuKernels, "cuda": GpuKernels}  # by device type
MOST_KEYS = 4096
MOST_VARIANTS = 8  # under one key: cells of one class with other options
TRIAL_REPLAYS = 100  # of a new trace. They show up a step that counts its calls, or tosses a coin of its own.
IMMUTABLE = (int, float, str, slice, type(None), type(...), torch.dtype, torch.device, torch.memory_format, torch.Size)
UNEDITED = {"lstmlab", "torch", *sys.stdlib_module_names}  # a function from elsewhere in our cell is a user's patch


class _Differs(BaseException):
    """Ends a replay. It is no Exception, so that a step's own `except` lets it pass."""


class Guard(TorchFunctionMode):
    """The calls of torch that a step made, with an empty tensor as a token for each of its tensors."""

    def __init__(self, traced: Trace) -> None:
        """Raises _Differs if a call has an argument that could change unseen."""
        super().__init__()
        tokens: dict[int, Tensor] = {}

        def swapped(value: Any, new: bool = False) -> Any:
            if isinstance(value, Tensor):
                if new and id(value) not in tokens:
                    tokens[id(value)] = torch.empty(0)
                if id(value) in tokens:
                    return tokens[id(value)]
            elif isinstance(value, IMMUTABLE):
                return value
            elif isinstance(value, dict):
                return {key: swapped(item, new) for key, item in value.items()}
            elif isinstance(value, list | tuple):
                return type(value)([swapped(item, new) for item in value])
            raise _Differs

        weights, self.inputs, self.states = swapped(traced.arguments, new=True)
        self.w = WatchedWeights(weights)
        self.calls = [
            (function, _identities(swapped(args)), _identities(swapped(kwargs).items()), swapped(result, new=True))
            for function, args, kwargs, result in traced.calls
        ]
        self.results = _identities(swapped(traced.results))
        self.tokens, self.lock = list(tokens.values()), threading.Lock()

    def holds(self, step: Step) -> bool:
        """Whether the step makes the same calls again, and keeps none of their results for itself."""
        with self.lock:
            references = sum(map(sys.getrefcount, self.tokens))
            self.remaining, self.grad_enabled = iter(self.calls), torch.is_grad_enabled()
            try:
                with self:
                    same = _identities(operator.add(*step(self.w, self.inputs, self.states))) == self.results
            except _Differs, Exception:
                return False
            return same and next(self.remaining, None) is None and sum(map(sys.getrefcount, self.tokens)) <= references

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        function, arguments, keywords, result = next(self.remaining, (None,) * 4)
        if func != function or _identities(args) != arguments or torch.is_grad_enabled() != self.grad_enabled:
            raise _Differs
        if (kwargs or keywords) and _identities((kwargs or {}).items()) != keywords:
            raise _Differs
        return result


def _identities(values: Iterable[Any]) -> list[Any]:
    return [id(v) if isinstance(v, Tensor) else _identities(v) if isinstance(v, list | tuple) else v for v in values]


class _Variant(NamedTuple):
    """Kernels, and what tells whether they still fit the step: a guard, the cell's definition, or only a new trace."""

    kernels: Kernels
    guard: Guard | None
    definition: list[object] | None
    batches: set[int]  # the sizes at which a trace has given the same program

    def holds(self, step: Step, batch: int) -> bool:
        if self.definition:
            return _is_defined_as(step.cell, self.definition)
        return batch in self.batches and self.guard is not None and self.guard.holds(step)


_variants: dict[tuple, list[_Variant]] = {}
_failures: dict[tuple, tuple[str, list[object]]] = {}  # a stale cause costs only time, so it needs no guard
_kind_of, _shape_of = attrgetter("__class__", "dtype", "device", "ndim"), attrgetter("shape")


def kernels_for(
    step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], bfloat16: bool, insist: bool = True
) -> Kernels:
    """Raises Unsupported if there are none. Unless `insist`, a step that has failed is not traced at every call.

    With `bfloat16`, matrix products may round their operands to that type.
    """
    if under_a_transform():
        raise Unsupported("the kernels support neither torch.func nor forward-mode derivatives")
    # The kernels trust all that this key holds, and `_compile` checks it.
    batch, tensors = states[0].shape[0], (*inputs.values(), *states, *weights.values())
    shapes = *[x.shape[2] for x in inputs.values()], *[s.shape[-1] for s in states], *map(_shape_of, weights.values())
    purpose = type(step.cell), step.outputs, step.training, bfloat16
    key = *purpose, *step.cell.states, *inputs, *weights, *shapes, *map(_kind_of, tensors)
    variants = _variants.get(key, [])
    for variant in variants:
        if variant.holds(step, batch):
            return variant.kernels
    if not insist and key in _failures and _is_defined_as(step.cell, _failures[key][1]):
        raise Unsupported(_failures[key][0])
    if len(_variants) + len(_failures) >= MOST_KEYS:
        _variants.clear()
        _failures.clear()
    try:
        variant = _compile(step, weights, inputs, states, bfloat16, variants)
    except Unsupported as cause:
        _failures[key] = str(cause), _definition(step.cell)
        raise
    _variants[key] = [variant, *(other for other in variants if other is not variant)][:MOST_VARIANTS]
    return variant.kernels


def require_like(weights: Values, inputs: Iterable[Tensor], states: Iterable[Tensor]) -> None:
    """Raises a UserError unless the inputs and the states have the weights' type and device."""
    named = [*(("input", x) for x in inputs), *(("state", state) for state in states)]
    weight = next(iter(weights.values()), named[0][1])
    for name, tensor in named:
        for found, needed in [(tensor.dtype, weight.dtype), (tensor.device, weight.device)]:
            if found != needed:
                target = needed if isinstance(needed, torch.dtype) else repr(str(needed))
                raise UserError(f"The {name} is {found} but the weights are {needed}. Convert it with .to({target}).")


def checked_trace(step: Step, signature: Signature, batch: int) -> tuple[Program, Guard | None]:
    """Traces a step, and makes sure that the one trace stands for every step of a batch of that size."""
    before = _python_generators()
    traced = trace(step, signature)
    if _is_ours(step.cell):
        return traced.program, None
    if _python_generators() != before:
        raise Unsupported("its step draws random numbers outside torch")
    try:
        guard = None if traced.has_own_derivative else Guard(traced)
    except _Differs:
        guard = None
    if guard and not all(guard.holds(step) for _ in range(TRIAL_REPLAYS)):
        raise Unsupported("its step keeps a tensor for later, or differs from one call to the next")
    if _listing_at(batch, step, signature) != str(traced.program):
        raise Unsupported("its step depends on the batch size, or differs from one call to the next")
    return traced.program, guard


def _listing_at(batch: int, step: Step, signature: Signature) -> str:
    """A batch of 1 cannot be told from a row that all sequences share, and 2 is that of the first trace."""
    return str(trace(step, signature, max(3, batch)).program)


def _compile(
    step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], bfloat16: bool, earlier: list[_Variant]
) -> _Variant:
    require_like(weights, inputs.values(), states)
    batch, device = states[0].shape[0], states[0].device
    for tensor in (*inputs.values(), *states, *weights.values()):
        if tensor.dtype != torch.float32:
            raise Unsupported(f"the kernels compute in float32, not {tensor.dtype}")
        if tensor.device != device or type(tensor) not in (Tensor, torch.nn.Parameter):
            raise Unsupported("the kernels take plain tensors on one device")
    if device.type not in EMITTERS:
        raise Unsupported(f"there are no kernels for {device.type} tensors")
    widths, shapes = {name: x.shape[2] for name, x in inputs.items()}, {name: w.shape for name, w in weights.items()}
    signature = Signature(widths, [state.shape[1:] for state in states], shapes)
    # The batch size may be new. And no guard sees into a torch.autograd.Function, so such a step comes here each time.
    if candidates := [v for v in earlier if not v.definition and (v.guard is None or v.guard.holds(step))]:
        listing = _listing_at(batch, step, signature)
        for variant in candidates:
            if str(variant.kernels.program) == listing:
                variant.batches.add(batch)
                return variant
    program, guard = checked_trace(step, signature, batch)
    definition = _definition(step.cell) if _is_ours(step.cell) else None
    return _Variant(EMITTERS[device.type](program, bfloat16), guard, definition, {batch})


def _is_ours(cell: Cell) -> bool:
    """lstmlab's own steps read nothing but their `_definition`, which is quicker to compare than a replay."""
    functions = [part for part in _definition(cell) if isinstance(part, FunctionType)]
    homes = {type(cell).__module__, *(function.__globals__.get("__name__", "") for function in functions)}
    return type(cell).__module__.startswith("lstmlab.") and {home.partition(".")[0] for home in homes} <= UNEDITED


def _definition(cell: Cell) -> list[object]:
    """The step's code, the attributes of the cell and its classes and, for one of lstmlab's, its module's globals."""
    kind = type(cell)
    parts = [getattr(cell.step, "__code__", None), *vars(cell).values()]
    for base in kind.__mro__[: kind.__mro__.index(Cell)]:
        parts += vars(base).values()
    ours = kind.__module__.startswith("lstmlab.") and kind.__module__ in sys.modules
    return [*parts, *vars(sys.modules[kind.__module__]).values()] if ours else [*parts, cell]


def _is_defined_as(cell: Cell, definition: list[object]) -> bool:
    now = _definition(cell)
    return len(now) == len(definition) and all(map(operator.is_, now, definition, strict=True))


def _python_generators() -> bytes:
    numpy = sys.modules.get("numpy.random")
    return pickle.dumps([random.getstate(), numpy and numpy.get_state()])
