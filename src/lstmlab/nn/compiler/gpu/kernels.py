"""Calls a Program's Triton kernels on tensors. What does not wait for the step before is a large product in torch."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import torch
from torch import Tensor

from lstmlab.nn.compiler.arithmetic import Node, Unsupported
from lstmlab.nn.compiler.fused import Tape
from lstmlab.nn.compiler.gpu.source import write
from lstmlab.nn.compiler.gpu.sweeps import Schedule, Slots
from lstmlab.nn.compiler.program import Operand, Product, Program


class GpuKernels:
    """Implements `fused.Kernels`. The kernels know one direction; the other is flipped on the way."""

    def __init__(self, program: Program) -> None:
        if not find_spec("triton"):
            raise Unsupported("the CUDA kernels need the package triton, which is not installed")
        from lstmlab.nn.compiler.gpu.launch import Kernel

        self.program, self.schedule = program, Schedule(program)
        self.forward_kernel = Kernel(write(self.schedule.forward(), backward=False))
        self.backward_kernel = Kernel(write(self.schedule.backward(), backward=True))

    def source(self) -> str:
        return f"{self.forward_kernel.source.text}\n\n{self.backward_kernel.source.text}"

    def forward(
        self, inputs: Sequence[Tensor], states: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool, record: bool
    ) -> tuple[list[Tensor], list[Tensor], Tape]:
        program, schedule, x = self.program, self.schedule, inputs[0]
        steps, (batch, width) = len(x), states[0].shape
        arrays = self._given(inputs, weights, reverse)
        for product, place, operand, matrix in self._parts(weights, x.shape[2], width):
            if operand.node.op == "input":
                name = schedule.projection(product)
                arrays[name] = _add_product(arrays.get(name), arrays[operand.node.label], matrix)
            else:
                arrays[schedule.matrix(product, place)] = matrix
        kept = steps + 1 if record else 2
        tape = arrays["tape"] = x.new_empty(kept, batch, schedule.tape.count, width)
        tape[0, :, : len(states)] = torch.stack(list(states), dim=1)
        outputs = [x.new_empty(steps, batch, width) for _ in program.outputs]
        arrays |= {f"output{index}": output for index, output in enumerate(outputs)}
        self.forward_kernel(arrays, steps, batch, width, kept)
        final = [tape[steps % kept, :, slot].clone() for slot in range(len(states))]
        return [_in_order(output, reverse) for output in outputs], final, Tape([tape] if record else [])

    def backward(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        reverse: bool,
        tape: Tape,
        d_results: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        program, slots, x, (taped,) = self.program, self.schedule.gradients, inputs[0], tape.tensors
        (steps, batch, features), width = x.shape, taped.shape[3]
        gradients = x.new_empty(steps + 1, batch, slots.count, width)
        gradients[steps] = 0
        for node, seed in zip(program.states, d_results[len(program.outputs) :], strict=True):
            if seed is not None:
                gradients[steps, :, slots[node]] = seed
        arrays = self._given(inputs, weights, reverse) | {"tape": taped, "gradients": gradients}
        for index, seed in enumerate(d_results[: len(program.outputs)]):
            arrays[f"d_output{index}"] = x.new_zeros(steps, batch, width) if seed is None else _in_order(seed, reverse)
        parts = list(self._parts(weights, features, width))
        arrays |= {self.schedule.matrix(product, place): matrix.T for product, place, _, matrix in parts}
        self.backward_kernel(arrays, steps, batch, width, steps + 1)

        leaves = [*program.inputs, *program.states, *program.weights]
        with torch.autocast(x.device.type, enabled=False):  # a caller may run the backward pass inside autocast
            found = self._finish(arrays, parts, {node for node, wants in zip(leaves, wanted, strict=True) if wants})
        for node, tensor in zip(program.inputs, inputs, strict=True):
            if node in found:
                found[node] = _in_order(found[node].reshape(tensor.shape), reverse)
        return [found.get(node) for node in leaves]

    def _finish(
        self, arrays: dict[str, Tensor], parts: list[tuple[Product, int, Operand, Tensor]], wanted: set[Node]
    ) -> dict[Node, Tensor]:
        """The wanted gradients, from what the backward kernel left for every step."""
        program, slots = self.program, self.schedule.gradients
        tape, gradients = arrays["tape"][:-1], arrays["gradients"][:-1]
        batch = tape.shape[1]
        found = {
            node: _columns(gradients, slots, [node]) for node in program.inputs if node in wanted and node in slots
        }
        found |= {node: gradients[0, :, slots[node]].clone() for node in program.states if node in wanted}
        blocks: dict[Product, list[Tensor]] = {}
        for product, _, (node, tracked), matrix in parts:
            d_maps = _columns(gradients, slots, product.maps)
            if tracked and node in wanted:  # an initial state is read by the first step alone
                found[node] = _add_product(found.get(node), d_maps[: batch if node.op == "state" else None], matrix.T)
            if wanted.intersection(product.maps):
                left = arrays[node.label] if node.op == "input" else _columns(tape, self.schedule.tape, [node])
                blocks.setdefault(product, []).append(left.T @ d_maps)
        for product, rows in blocks.items():
            found |= zip(product.maps, torch.cat(rows).chunk(len(product.maps), dim=1), strict=True)
        if learned := [node for node in program.vectors if node in wanted and node in slots]:
            totals = gradients.sum((0, 1))  # stacked afresh, since two vectors may share a slot but not a .grad
            found |= zip(learned, torch.stack([totals[slots[node]] for node in learned]), strict=True)
        return found

    def _given(self, inputs: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool) -> dict[str, Tensor]:
        """The inputs as [steps * batch, features], and the vectors."""
        pairs = zip(self.program.inputs, inputs, strict=True)
        arrays = {node.label: _in_order(tensor, reverse).flatten(0, 1) for node, tensor in pairs}
        if self.program.vectors:
            arrays["vectors"] = torch.stack(list(weights[len(self.program.maps) :]))
        return arrays

    def _parts(
        self, weights: Sequence[Tensor], features: int, width: int
    ) -> Iterator[tuple[Product, int, Operand, Tensor]]:
        """Each product's operands: the place among them, and their rows of the maps' matrices, side by side."""
        matrices = dict(zip(self.program.maps, weights, strict=False))
        for product in self.program.products:
            depths = [self.program.width_of(operand.node, features, width) for operand in product.operands]
            blocks = torch.cat([matrices[node] for node in product.maps], dim=1).split(depths)
            for place, operand in enumerate(product.operands):
                yield product, place, operand, blocks[place]


def _in_order(sequence: Tensor, reverse: bool) -> Tensor:
    return sequence.flip(0) if reverse else sequence


def _columns(array: Tensor, slots: Slots, nodes: list[Node]) -> Tensor:
    """The adjacent slots of these nodes, as a view [steps * batch, nodes * width]."""
    return array.flatten(0, 1).narrow(1, slots[nodes[0]], len(nodes)).flatten(1)


def _add_product(total: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    return left @ right if total is None else torch.addmm(total, left, right)
