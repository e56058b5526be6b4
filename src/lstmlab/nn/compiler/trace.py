"""Turns a step into a Program by watching torch run it, and autograd differentiate it, on a tiny batch.

Two watchers are at work. One sees the calls that the step's Python makes: it takes out the matrix products, and keeps
the list that a guard replays. The other sees the ATen operations behind those calls and behind their derivatives.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function

from lstmlab.cells.contract import Values, Weights, affine
from lstmlab.nn.compiler.graph import Node, Unsupported, apply, as_node, broadcast, cat, cut, in_order
from lstmlab.nn.compiler.lowerings import ALONG_UNITS, ELEMENTWISE, layer_norm, layer_norm_backward
from lstmlab.nn.compiler.program import Noise, Operand, Product, Program
from lstmlab.nn.compiler.step import Step
from lstmlab.nn.internals import DispatchMode

# What a step may ask of a tensor, if the answer is no tensor. Any other answer could depend on the tensor's values.
QUERIES = {"shape", "size", "numel", "__len__", "dim", "ndim", "dtype", "device", "is_floating_point", "__hash__"}
COMMANDS = {"__setitem__", "_set_grad_enabled"}
PRODUCTS = {torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__}
# ATen's random operations, and the method of Tensor that draws the same numbers.
DRAWS = {
    **dict.fromkeys(["rand", "rand_like", "uniform"], "uniform_"),
    **dict.fromkeys(["randn", "randn_like", "normal"], "normal_"),
    **{name: f"{name}_" for name in ["bernoulli", "exponential"]},
}


class Signature(NamedTuple):
    """The widths of a step's inputs, and the shapes of its states (without the batch) and of its weights."""

    inputs: dict[str, int]
    states: Sequence[Sequence[int]]
    weights: Mapping[str, Sequence[int]]


class Call(NamedTuple):
    function: Callable
    args: tuple
    kwargs: dict
    result: Any


class Trace(NamedTuple):
    program: Program
    arguments: tuple[Values, Values, list[Tensor]]  # the weights, inputs and states that the step was given
    results: list[Tensor]
    calls: list[Call]
    has_own_derivative: bool  # Python that runs in the backward pass, where `calls` does not reach


class WatchedWeights(Weights):
    """Shows each map to the active TorchFunctionMode as a single call."""

    def _affine(self, *arguments: Any) -> Tensor:
        return handle_torch_function(affine, (), *arguments)


def trace(step: Step, signature: Signature, batch: int = 2) -> Trace:
    """Raises Unsupported if the step does anything that a Program cannot say."""
    # A new thread has none of the caller's no_grad, inference mode, autocast or checkpointing hooks.
    with ThreadPoolExecutor(1) as thread:
        traced = thread.submit(_trace, step, signature, _Operations(batch))
    if (error := traced.exception()) and not isinstance(error, Unsupported):
        # If the step itself is at fault, the reference loop will say so.
        raise Unsupported(f"tracing its step failed with {error!r}")
    return traced.result()


def _trace(step: Step, signature: Signature, ops: _Operations) -> Trace:
    if any(len(shape) != 1 for shape in signature.states):
        raise Unsupported("one of its states is not [batch, width]")
    inputs = {name: ops.leaf("input", name, width) for name, width in signature.inputs.items()}
    states = [ops.leaf("state", name, shape[0]) for name, shape in zip(step.cell.states, signature.states, strict=True)]
    weights = {name: ops.weight(name, shape) for name, shape in signature.weights.items()}
    given = {ops.node(t): t for t in (*states, *inputs.values(), *weights.values()) if ops.knows(t)}
    calls = _Calls(ops, {id(tensor): name for name, tensor in weights.items() if tensor.dim() == 2}, given)
    with ops, calls:
        outputs, new_states = step(WatchedWeights(weights), inputs, states)
    if any(ops.node(tensor) is not node for node, tensor in given.items()):
        raise Unsupported("its step changes one of its arguments in place")
    results = [*outputs, *new_states]
    if any(t.shape != (ops.batch, ops.node(t).width) or t.dtype != torch.float32 for t in results):
        raise Unsupported("its step returns something that is not float32 and [batch, width]")
    if [tensor.shape for tensor in new_states] != [tensor.shape for tensor in states]:
        raise Unsupported("its step changes the width of a state")

    # The products' results are leaves, so autograd sees only the arithmetic between them.
    operands = {node: tensor for node, tensor in calls.computed.items() if tensor.requires_grad}
    names = [f"d_output{index}" for index in range(len(outputs))] + [f"d_{name}" for name in step.cell.states]
    names += [f"d_operand{index}" for index in range(len(operands))]
    seeded = [*results, *operands.values()]
    seeds = [ops.leaf("seed", name, tensor.shape[1]) for name, tensor in zip(names, seeded, strict=True)]
    result_nodes, seed_nodes = list(map(ops.node, results)), list(map(ops.node, seeds))
    gradients = _differentiate(ops, _Seed.apply(seeds, *seeded), calls.maps | given)
    used = set(in_order([*result_nodes, *calls.computed, *gradients.values()]))
    if any(node.op == "flip" for node in used):
        raise Unsupported("its step uses flip, which the kernel compiler does not know")
    program = Program(
        inputs=[node for node in given if node.op == "input"] + [noise.node for noise in ops.noise],
        noise=ops.noise,
        states=[node for node in given if node.op == "state"],
        vectors=[node for node in given if node.op == "vector" and (node in used or node in gradients)],
        products=list(calls.products.values()),
        outputs=result_nodes[: len(outputs)],
        new_states=result_nodes[len(outputs) :],
        d_outputs=seed_nodes[: len(outputs)],
        d_new_states=seed_nodes[len(outputs) : len(results)],
        d_operands=dict(zip(operands, seed_nodes[len(results) :], strict=True)),
        gradients=gradients,
    )
    return Trace(program, (weights, inputs, states), results, calls.made, calls.without_grad)


def _differentiate(ops: _Operations, loss: Tensor, leaves: dict[Node, Tensor]) -> dict[Node, Node]:
    gradients = {node: broadcast(0, node.width) for node in leaves if node.op in ("map", "state")}
    leaves = {node: tensor for node, tensor in leaves.items() if tensor.requires_grad}
    if loss.requires_grad:
        ops.backward = True
        with ops:
            found = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
        gradients |= {node: ops.node(g) for node, g in zip(leaves, found, strict=True) if g is not None}
    if any(g.summed != (node.op == "vector") and not g.is_zero for node, g in gradients.items()):
        raise Unsupported("a derivative in its step mixes the sequences of a batch")
    return gradients


class _Seed(torch.autograd.Function):
    """A scalar whose gradients are the given tensors. Passing them as grad_outputs would import sympy."""

    @staticmethod
    def forward(ctx: Any, seeds: list[Tensor], *values: Tensor) -> Tensor:
        ctx.seeds = seeds
        return torch.zeros((), dtype=torch.float32, device="cpu")

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.seeds


class _Calls(TorchFunctionMode):
    """Lists the step's calls of torch, and replaces the result of each matrix product by a leaf."""

    def __init__(self, ops: _Operations, matrices: dict[int, str], given: dict[Node, Tensor]) -> None:
        super().__init__()
        self.ops, self.matrices, self.given = ops, matrices, given
        self.made: list[Call] = []
        self.maps: dict[Node, Tensor] = {}
        self.computed: dict[Node, Tensor] = {}
        self.products: dict[object, Product] = {}
        self.without_grad = False

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = (func.__self__ if func.__name__ == "__get__" else func).__name__, kwargs or {}
        if "hook" in name or name in ("requires_grad", "grad_fn"):
            raise Unsupported("its step puts a hook on a tensor, or asks for its place in autograd's graph")
        self.without_grad |= not torch.is_grad_enabled()  # as inside a torch.autograd.Function
        if func is affine:
            result = self._map(*args)
        elif func is torch.nn.functional.linear and len(args) > 1:
            result = self._map(args[:1], args[1:2], args[2] if len(args) > 2 else kwargs.get("bias"), True)
        elif func in PRODUCTS and not kwargs:
            result = self._map(args[:1], args[1:], None, False)
        else:
            result = func(*args, **kwargs)
        tensors = result if isinstance(result, tuple | list) and result else [result]
        if name not in QUERIES | COMMANDS and not all(isinstance(tensor, Tensor) for tensor in tensors):
            raise Unsupported(f"its step reads a tensor's values in Python, with {name}")
        args = tuple(list(argument) if isinstance(argument, list) else argument for argument in args)
        self.made.append(Call(func, args, kwargs, result))
        return result

    def _map(self, inputs: Sequence[Tensor], matrices: Sequence[Tensor], bias: Tensor | None, transposed: bool) -> Any:
        if any(id(matrix) not in self.matrices for matrix in matrices) or not torch.is_grad_enabled():
            raise Unsupported("its step has a matrix product that is not a plain map by one of its weights")
        if torch.is_autocast_enabled("cpu"):
            raise Unsupported("its step turns autocast on")
        operands: list[Operand] = []
        blocks: list[Node] = []
        for group, matrix in zip([inputs] if len(matrices) == 1 else zip(inputs), matrices, strict=True):
            parts = [self._operand(part) for tensor in group for part in self._parts(tensor)]
            depth, width = reversed(matrix.shape) if transposed else matrix.shape
            if depth != sum(part.node.width for part in parts) or matrix.shape[1 - transposed] != width:
                raise Unsupported(f"{self.matrices[id(matrix)]} has the shape {list(matrix.shape)}, which does not fit")
            operands += parts
            blocks += [Node("matrix", label=self.matrices[id(matrix)])] * len(parts)
        if len({matrix.shape[1 - transposed] for matrix in matrices}) > 1:
            raise Unsupported("the matrices of one map differ in width")
        key = len(self.maps) if transposed else tuple(operands)
        if key not in self.products:
            behind = set(in_order(operand.node for operand in operands if operand.computed))
            awaited = [product.stage for product in self.products.values() if behind.intersection(product.maps)]
            self.products[key] = Product(tuple(operands), transposed, 1 + max(awaited, default=0) if behind else 0)
        result = self.ops.leaf("map", tuple(blocks), width)
        self.maps[self.ops.node(result)] = result
        self.products[key].maps.append(self.ops.node(result))
        return result.clone() if bias is None else result + bias

    def _parts(self, tensor: Tensor) -> list[Tensor]:
        """The tensor itself, or those that torch.cat made it from, if nothing has come between."""
        call = next((call for call in self.made if call.result is tensor and call.function is torch.cat), None)
        if call is None or not call.args or self.without_grad:
            return [tensor]
        if cat(map(self.ops.node, call.args[0])).pieces != self.ops.node(tensor).pieces:
            return [tensor]
        return [part for joined in call.args[0] for part in self._parts(joined)]

    def _operand(self, tensor: Tensor) -> Operand:
        node = self.ops.node(tensor)
        if tensor.shape != (self.ops.batch, node.width) or tensor.dtype != torch.float32:
            raise Unsupported("its step applies a map to something that is not float32 and [batch, features]")
        if node.op in ("input", "state") and (self.given.get(node) is tensor or not tensor.requires_grad):
            return Operand(node, tensor.requires_grad)
        same = (known for known, other in self.computed.items() if other is tensor and known.args == node.pieces)
        operand = next(same, None) or Node("cat", *node.pieces, width=node.width)
        self.computed[operand] = tensor
        return Operand(operand, tensor.requires_grad)


class _Memory(NamedTuple):
    node: Node
    per_sequence: bool  # a row for each sequence of the batch, and not one for all
    tensor: Tensor  # keeps the address from being reused


class _Operations(DispatchMode):
    """Keeps a Node for each tensor's storage. A view is read from its strides, so no view needs a rule of its own."""

    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch, self.backward = batch, False
        self.memory: dict[int, _Memory] = {}
        self.noise: list[Noise] = []

    def leaf(self, kind: str, label: Any, width: int) -> Tensor:
        tensor = torch.ones(self.batch, width, dtype=torch.float32, device="cpu")
        self.memory[tensor.data_ptr()] = _Memory(Node(kind, width=width, label=label), True, tensor)
        return tensor.requires_grad_(kind != "seed" and label != "active")

    def weight(self, name: str, shape: Sequence[int]) -> Tensor:
        if len(shape) > 1 and tuple(shape[:-1]) != (1,):  # a matrix is never read, so it needs no memory
            return torch.ones((), dtype=torch.float32, device="cpu").expand(*shape)
        tensor = torch.ones(tuple(shape), dtype=torch.float32, device="cpu")
        self.memory[tensor.data_ptr()] = _Memory(Node("vector", width=tensor.numel(), label=name), False, tensor)
        return tensor.requires_grad_()

    def knows(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() in self.memory

    def node(self, tensor: Tensor) -> Node:
        memory, start, stop, width = self._locate(tensor)
        return broadcast(cut(memory.node, start, stop), width)

    def per_sequence(self, tensor: Tensor) -> bool:
        return len(tensor) > 1 if tensor.dim() == 2 else self._locate(tensor)[0].per_sequence

    def _locate(self, tensor: Tensor) -> tuple[_Memory, int, int, int]:
        """A tensor's storage, the units of it that the tensor covers, and the tensor's width."""
        if not self.knows(tensor):
            raise Unsupported("its step uses a tensor from outside, or a matrix other than in a map")
        memory = self.memory[tensor.untyped_storage().data_ptr()]
        shape, strides, start = [*tensor.shape], [*tensor.stride()], int(tensor.storage_offset())
        if memory.per_sequence:
            (rows, width, *_), (row_stride, stride, *_) = [*shape, 1, 1], [*strides, 1, 1]
            regular = rows == self.batch and row_stride == memory.node.width
        else:
            (*_, rows, width), (*_, row_stride, stride) = [1, 1, *shape], [0, 1, *strides]
            regular = rows == 1 or (rows == self.batch and row_stride == 0)
        stop = start + (width if stride else 1)
        regular &= tensor.dim() <= 2 and (width == 1 or stride in (0, 1)) and start < stop <= memory.node.width
        if not regular or tensor.dtype != memory.tensor.dtype:
            raise Unsupported("its step has a value that is not a row of adjacent units for each sequence")
        return memory, start, stop, width

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        name, kwargs = func.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        if name == "lift_fresh" and args[0].numel() == 1:  # torch.tensor(0.5)
            self._store(args[0], as_node(args[0].tolist() if args[0].dim() == 0 else args[0].item()), False)
        if func.is_view or name == "_unsafe_view":
            return func(*args, **kwargs)
        if name in DRAWS:
            return self._draw(name, func, args, kwargs)
        rule = getattr(self, f"_lower_{name}", None)
        known = rule or name in ELEMENTWISE or name in ALONG_UNITS
        if not known or "out" in kwargs or kwargs.get("rounding_mode") or kwargs.get("reduce"):
            raise Unsupported(f"its step uses {func}, which the kernel compiler does not know")
        results = func(*args, **kwargs)
        tensors = results if isinstance(results, tuple) else (results,)
        if rule:
            nodes, per_sequence = rule(*args)
        elif name in ALONG_UNITS:
            nodes, per_sequence = self._along_one_dimension(name, args, kwargs)
        else:
            nodes, per_sequence = self._elementwise(name, args, kwargs, tensors[0])
        for tensor, node in zip(tensors, nodes if isinstance(nodes, tuple) else (nodes,), strict=False):
            if tensor is not None:
                counts = name in ("sum", "max", "min")  # whole numbers that float32 holds exactly
                if tensor.dtype not in (torch.bool, torch.float32, *[torch.int64] * counts):
                    raise Unsupported(f"its step computes in {tensor.dtype}")
                self._store(tensor, node, per_sequence and not node.summed)
        return results

    def _store(self, tensor: Tensor, node: Node, per_sequence: bool) -> None:
        if tensor.dtype == torch.bool and node.op not in ("lt", "le", "eq", "ne"):
            node = apply("ne", node, 0)
        if self.knows(tensor):  # changed in place, and perhaps only in part
            memory, start, stop, width = self._locate(tensor)
            old = memory.node
            new = cat([cut(old, 0, start), broadcast(node, width), cut(old, stop, old.width)])
            self.memory[tensor.untyped_storage().data_ptr()] = memory._replace(node=new)
            return
        per_sequence = len(tensor) > 1 if tensor.dim() == 2 else per_sequence
        rows = self.batch if per_sequence else 1
        if tensor.dim() > 2 or not tensor.is_contiguous() or not tensor.numel() or (rows > 1 and len(tensor) != rows):
            raise Unsupported("its step has a value that is not [batch, width]")
        self.memory[tensor.data_ptr()] = _Memory(broadcast(node, tensor.numel() // rows), per_sequence, tensor)

    def _nodes(self, args: Sequence[Any]) -> list[Any]:
        return [self.node(argument) if isinstance(argument, Tensor) else argument for argument in args]

    def _elementwise(self, name: str, args: tuple, kwargs: dict, result: Tensor) -> tuple[Node, bool]:
        per_sequence = any(torch.is_tensor(a) and a.dim() and self.per_sequence(a) for a in args)
        if name.endswith("_like") or name.startswith("new_"):
            per_sequence, args = per_sequence and name.endswith("_like"), args[1:]  # the first lends its shape or type
        if name == "log_sigmoid_backward":
            args = args[:2]  # the third is torch's scratch space
        for tensor in filter(torch.is_tensor, args):  # one dimension may be the batch or the units, but not both
            if (
                tensor.dim() == 1
                and len(tensor) > 1
                and self.per_sequence(tensor) != (per_sequence and result.dim() < 2)
            ):
                raise Unsupported("its step mixes the sequences of a batch")
        return ELEMENTWISE[name](*self._nodes(args), **kwargs), per_sequence

    def _along_one_dimension(self, name: str, args: tuple, kwargs: dict) -> tuple[Any, bool]:
        position, lowering = ALONG_UNITS[name]
        rank = len(args[1]) if name in ("slice_backward", "select_backward") else args[0].dim()
        named = args[position] if len(args) > position else -1 if name == "glu" else None
        dims = {dim % max(rank, 1) for dim in ([named] if isinstance(named, int) else named or range(rank))}
        per_sequence = self.per_sequence(args[0])
        result, *rest = self._nodes([*args[:position], *args[position + 1 :]])
        across_batch = per_sequence and 0 in dims
        if rank == 0 or (rank - 1 in dims and (rank == 2 or not per_sequence)):
            result = lowering(result, *rest, **{key: kwargs[key] for key in kwargs.keys() & {"correction"}})
        elif name != "sum" and not (name == "slice_backward" and args[0].shape == tuple(args[1])):
            raise Unsupported(f"its step takes {name} across the sequences of a batch")
        if across_batch and name != "slice_backward":
            if name != "sum" or not self.backward:
                raise Unsupported(f"its step takes {name} across the sequences of a batch")
            return apply("batch_sum", result), False
        return result, per_sequence

    def _lower_cat(self, tensors: Sequence[Tensor], dim: int = 0) -> tuple[Node, bool]:
        rank = tensors[0].dim()
        if dim % rank != rank - 1 or (rank == 1 and any(map(self.per_sequence, tensors))):
            raise Unsupported("its step joins tensors along the batch")
        return cat(self.node(tensor) for tensor in tensors if tensor.numel()), False

    def _lower_constant_pad_nd(self, a: Tensor, padding: Sequence[int], value: float = 0) -> tuple[Node, bool]:
        if any(padding[2:]) or (a.dim() == 1 and self.per_sequence(a)):
            raise Unsupported("its step pads along the batch")
        node, (left, right) = self.node(a), padding[:2]
        kept = cut(node, max(0, -left), node.width + min(0, right))
        return cat([broadcast(value, max(0, left)), kept, broadcast(value, max(0, right))]), False

    def _lower_native_layer_norm(self, a: Tensor, shape: Sequence[int], *rest: Any) -> tuple[Any, bool]:
        if len(shape) != 1 or a.dim() != 2 or not self.per_sequence(a):
            raise Unsupported("its step takes a layer norm of something other than each sequence's units")
        return layer_norm(*self._nodes([a, *rest])), True

    def _lower_native_layer_norm_backward(self, g: Tensor, a: Tensor, _: Any, *rest: Any) -> tuple[Any, bool]:
        d_input, *d_weights = layer_norm_backward(*self._nodes([g, a, *rest[:3]]))
        return (d_input, *(apply("batch_sum", node) for node in d_weights)), True

    def _draw(self, name: str, func: Any, args: tuple, kwargs: dict) -> Tensor:
        """Random numbers become an input. None is drawn here, so that tracing leaves torch's generator alone."""
        like, *arguments = args
        shape = tuple(like.shape if isinstance(like, Tensor) else like) if not isinstance(like, float) else ()
        in_place = func.overloadpacket.__name__.endswith("_")
        plain = (in_place or name != "normal") and not any(map(torch.is_tensor, arguments))
        dtype = kwargs.get("dtype") or getattr(like, "dtype", torch.float32)
        if not plain or self.backward or kwargs.get("generator") or dtype != torch.float32:
            raise Unsupported(f"its step draws random numbers with {func} in a way that the kernels cannot repeat")
        if len(shape) != 2 or shape[0] != self.batch:
            raise Unsupported("its step draws random numbers that are not [batch, width]")
        node = Node("input", width=shape[1], label=f"noise{len(self.noise)}")
        by_probabilities = func is torch.ops.aten.bernoulli.default
        self.noise.append(Noise(node, "uniform_" if by_probabilities else DRAWS[name], tuple(arguments)))
        result = like if in_place else torch.ones(shape, dtype=torch.float32, device="cpu")
        self._store(result, node < self.node(like) if by_probabilities else node, True)
        return result
