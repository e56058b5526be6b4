"""Turns a step into a Program by watching torch run it, and autograd differentiate it, on a tiny batch."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lstmlab.cells.contract import Weights
from lstmlab.nn.compiler.arithmetic import Node, Unsupported, as_node, in_order
from lstmlab.nn.compiler.lowerings import LOWERINGS
from lstmlab.nn.compiler.program import Operand, Product, Program
from lstmlab.nn.compiler.step import Step


def trace(
    step: Step, input_widths: dict[str, int], weight_names: tuple[str, ...], width: int, batch: int = 2
) -> Program:
    """The step's program. Raises Unsupported if the step is more than products and per-unit arithmetic."""
    # A new thread has none of the caller's no_grad, inference mode, autocast or checkpointing hooks.
    with ThreadPoolExecutor(1) as thread:
        traced = thread.submit(_trace, step, input_widths, weight_names, _Recorder(batch, width))
    if (error := traced.exception()) and not isinstance(error, Unsupported):
        # The stand-ins differ from real tensors. If the step itself is at fault, the reference loop will say so.
        raise Unsupported(f"tracing its step failed with {error!r}")
    return traced.result()


def _trace(step: Step, input_widths: dict[str, int], weight_names: tuple[str, ...], recorder: "_Recorder") -> Program:
    inputs = {name: recorder.leaf("input", name, size) for name, size in input_widths.items()}
    states = [recorder.leaf("state", name) for name in step.cell.states]
    w = _TracedWeights(recorder, weight_names)
    with recorder:
        outputs, new_states = step(w, inputs, states)

    # The products' results are leaves, so autograd sees only the arithmetic between them.
    d_outputs = [recorder.leaf("seed", f"d_output{index}") for index in range(len(outputs))]
    d_new_states = [recorder.leaf("seed", f"d_{name}") for name in step.cell.states]
    d_operands = [recorder.leaf("seed", f"d_operand{index}") for index in range(len(w._computed))]
    total = _Seed.apply([*d_outputs, *d_new_states, *d_operands], *outputs, *new_states, *w._computed.values())
    leaves = [*w._maps, *states, *inputs.values(), *w._vectors.values()]
    if any(leaf._backward_hooks for leaf in leaves):
        raise Unsupported("its step puts a hook on one of its arguments")
    with recorder:
        found = torch.autograd.grad(total, leaves, allow_unused=True) if total.requires_grad else [None] * len(leaves)

    def nodes(tensors: Any) -> list[Node]:
        return [recorder.node(tensor) for tensor in tensors]

    gradients = {node: as_node(0) for node in nodes([*w._maps, *states])}
    gradients |= {node: recorder.node(g) for node, g in zip(nodes(leaves), found, strict=True) if g is not None}
    return Program(
        inputs=nodes(inputs.values()),
        states=nodes(states),
        vectors=nodes(w._vectors.values()),
        products=list(w._products.values()),
        outputs=nodes(outputs),
        new_states=nodes(new_states),
        d_outputs=nodes(d_outputs),
        d_new_states=nodes(d_new_states),
        d_operands=dict(zip(w._computed, nodes(d_operands), strict=True)),
        gradients=gradients,
    )


class _Recorder(TorchDispatchMode):
    """Keeps a Node for every tensor, by address, so that aliases and changes in place come out right."""

    def __init__(self, batch: int, width: int) -> None:
        super().__init__()
        self.batch, self.width = batch, width
        self.seen: dict[int, tuple[Node, Tensor]] = {}  # holding the tensor keeps its address from being reused
        self.joined: dict[int, tuple[list[Tensor], Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes a second

    def leaf(self, kind: str, name: str, width: int | None = None) -> Tensor:
        tensor = torch.ones(self.batch, width or self.width, dtype=torch.float32, device="cpu")
        self.seen[tensor.data_ptr()] = Node(kind, label=name), tensor
        return tensor.requires_grad_(kind != "seed")

    def node(self, tensor: Tensor) -> Node:
        if tensor.data_ptr() not in self.seen:
            raise Unsupported(
                "its step uses a tensor from outside, or a torch.cat that does not go straight into a map"
            )
        return self.seen[tensor.data_ptr()][0]

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = func.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        if name == "detach":  # the result has the same address
            return func(*args)
        if name == "cat" and args[1:] in ((1,), (-1,)):  # of use only as a map's operand
            joined = func(*args)
            self.joined[joined.data_ptr()] = args[0], joined
            return joined
        if name not in LOWERINGS or kwargs.keys() & {"rounding_mode", "out"}:
            raise Unsupported(f"its step uses {func}, which the kernel compiler does not know")
        results = func(*args, **kwargs)
        result = results[0] if isinstance(results, tuple) else results
        if name == "lift_fresh" and result.dim() == 0:  # torch.tensor(0.5)
            self.seen[result.data_ptr()] = as_node(result.tolist()), result
        if name.endswith("_like") or name.startswith("new_"):
            args = args[1:]  # the first only lends its shape or type
        if name == "log_sigmoid_backward":
            args = args[:2]  # the third is torch's scratch space
        for tensor in filter(torch.is_tensor, (*args, result)):
            if tensor.shape not in ((), (self.width,), (self.batch, self.width)):
                raise Unsupported(f"its step applies {func} to something that is not [batch, hidden_size]")
            if tensor.dtype not in (torch.bool, torch.float32):
                raise Unsupported(f"its step computes in {tensor.dtype}")
        arguments = [self.node(argument) if isinstance(argument, Tensor) else argument for argument in args]
        node = LOWERINGS[name](*arguments, **kwargs)
        if node in arguments:  # a copy has the same value, but may have another gradient
            node = Node("mul", node, 1)
        if result.dtype == torch.bool and node.op not in ("lt", "le", "eq", "ne"):
            node = Node("ne", node, 0)
        self.seen[result.data_ptr()] = node, result
        return results

    def parts(self, operand: Tensor) -> list[Tensor]:
        """The operand itself, or the tensors that torch.cat made it from."""
        if operand.data_ptr() not in self.joined or operand._version:
            return [operand]
        tensors, _ = self.joined[operand.data_ptr()]
        return [part for tensor in tensors for part in self.parts(tensor if operand.requires_grad else tensor.detach())]


class _TracedWeights(Weights):
    def __init__(self, recorder: _Recorder, names: tuple[str, ...]) -> None:
        self._recorder, self._names = recorder, names
        self._vectors: dict[str, Tensor] = {}
        self._maps: list[Tensor] = []
        self._products: dict[tuple[Operand, ...], Product] = {}
        self._computed: dict[Node, Tensor] = {}  # operands that were computed in the step and want a gradient

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._vectors:
            self._vectors[name] = self._recorder.leaf("vector", name)
        return self._vectors[name]

    def _map(self, name: str, *operands: Tensor, bias: bool = True) -> Tensor:
        operands = tuple(part for operand in operands for part in self._recorder.parts(operand))
        key = tuple(Operand(self._recorder.node(tensor), tensor.requires_grad) for tensor in operands)
        for operand, tensor in zip(key, operands, strict=True):
            if operand.computed and operand.tracked:
                self._computed.setdefault(operand.node, tensor)
        if key not in self._products:
            computed = [operand.node for operand in key if operand.computed]
            behind = set(in_order(computed))
            awaited = [product.round for product in self._products.values() if behind.intersection(product.maps)]
            self._products[key] = Product(key, round=1 + max(awaited, default=0) if computed else 0)
        result = self._recorder.leaf("map", f"W_{name}")
        self._maps.append(result)
        self._products[key].maps.append(self._recorder.node(result))
        return result + self[f"b_{name}"] if bias and f"b_{name}" in self._names else result.clone()


class _Seed(torch.autograd.Function):
    """A scalar whose gradients are the given tensors. Passing them as grad_outputs would import sympy."""

    @staticmethod
    def forward(ctx: Any, seeds: list[Tensor], *values: Tensor) -> Tensor:
        ctx.seeds = seeds
        return torch.zeros((), dtype=torch.float32, device="cpu")

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.seeds
