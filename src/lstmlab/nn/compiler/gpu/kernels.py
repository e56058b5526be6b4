"""Calls a Program's Triton kernels on tensors. What does not wait for the step before is a large product in torch."""

import hashlib
import linecache
from collections.abc import Iterator, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lstmlab.nn.compiler.gpu.source import SIZES, Layout, Source, write
from lstmlab.nn.compiler.graph import Node, Unsupported
from lstmlab.nn.compiler.program import Operand, Product, Program

WIDEST_IN_ONE_LAUNCH = 256  # beyond this, reading all weights in every program costs more than a launch a turn

Arrays = dict[str, Tensor]


class Tile(NamedTuple):
    """What a program computes at once: `rows` sequences by `units`, taking `depth` rows of a matrix at a time."""

    rows: int
    units: int
    depth: int


# In one launch each program reads all the weights at every step, so few rows spread a batch over many multiprocessors.
# These sizes were chosen from the compiler's reports, and have not been tuned on a card.
NARROW, MIDDLE, WIDE = Tile(4, 64, 16), Tile(4, 128, 16), Tile(16, 32, 16)


class GpuKernels:
    """Implements `program.Kernels`, always in float32. The kernels know one direction; the other is flipped."""

    def __init__(self, program: Program, bfloat16: bool = False) -> None:
        if not find_spec("triton"):
            raise Unsupported("the CUDA kernels need the package triton, which is not installed")
        self.program, self.layout = program, Layout(program)
        self.forward_source, self.backward_source = write(self.layout, False), write(self.layout, True)

    def source(self) -> str:
        return f"{self.forward_source.text}\n\n{self.backward_source.text}"

    def uniform(self, count: int, device: torch.device) -> Tensor:
        return torch.rand(count, dtype=torch.float32, device=device)

    def forward(
        self, inputs: Sequence[Tensor], states: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool, record: bool
    ) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
        program, x = self.program, inputs[0]
        steps, batch, _ = x.shape
        kept = steps + 1 if record else 2
        arrays = self._given(inputs, weights, reverse) | self._empty(x, [batch], "map", "temporary")
        arrays |= self._empty(x, [kept, batch], "tape") | self._empty(x, [steps, batch], "projected")
        arrays["projected"].zero_()
        for product, index, operand, matrix in self._parts(weights):
            if operand.node.op == "input":
                self._slot(arrays, "projected", *product.maps).add_(self._slot(arrays, "input", operand.node) @ matrix)
            else:
                arrays[self.layout.matrix(product, index)] = matrix
        self._slot(arrays, "tape", *program.states)[0] = torch.cat(list(states), dim=1)
        outputs = [x.new_empty(steps, batch, node.width) for node in program.outputs]
        arrays |= {f"output{index}": output for index, output in enumerate(outputs)}
        self._launch(self.forward_source, arrays, steps, batch, kept)
        final = [self._slot(arrays, "tape", node)[steps % kept].clone() for node in program.states]
        return [_in_order(output, reverse) for output in outputs], final, arrays["tape"] if record else None

    def backward(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        reverse: bool,
        tape: Tensor | None,
        d_results: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        program, x = self.program, inputs[0]
        steps, batch, _ = x.shape
        assert tape is not None
        arrays = self._given(inputs, weights, reverse) | self._empty(x, [steps, batch], "d_map", "d_vector")
        arrays |= self._empty(x, [batch], "temporary", "d_state", "d_next", "d_operand") | {"tape": tape}
        for index, (node, seed) in enumerate(zip(program.outputs, d_results, strict=False)):
            arrays[f"d_output{index}"] = (
                x.new_zeros(steps, batch, node.width) if seed is None else _in_order(seed, reverse)
            )
        for node, seed in zip(program.states, d_results[len(program.outputs) :], strict=True):
            self._slot(arrays, "d_next", node)[:] = 0 if seed is None else seed
        for index, (node, tensor) in enumerate(zip(program.inputs, inputs, strict=True)):
            if node in program.gradients:
                arrays[f"d_input{index}"] = x.new_empty(tensor.shape)
        parts = list(self._parts(weights))
        arrays |= {self.layout.matrix(product, index): matrix.T for product, index, _, matrix in parts}
        self._launch(self.backward_source, arrays, steps, batch, steps + 1)

        leaves = [*program.inputs, *program.states, *program.weights]
        with torch.autocast(x.device.type, enabled=False):  # a caller may run the backward pass inside autocast
            found = self._finish(arrays, parts, {node for node, wants in zip(leaves, wanted, strict=True) if wants})
        found |= {node: _in_order(found[node], reverse) for node in program.inputs if node in found}
        found |= {n: found[n].view_as(w) for n, w in zip(program.weights, weights, strict=True) if n in found}
        return [found.get(node) for node in leaves]

    def _finish(
        self, arrays: Arrays, parts: list[tuple[Product, int, Operand, Tensor]], wanted: set[Node]
    ) -> dict[Node, Tensor]:
        """The wanted gradients, from what the backward kernel left for every step."""
        program, biases, found = self.program, self.layout.biases, {}
        for node in wanted.intersection(program.gradients):
            if node.op == "vector":
                area, owner = ("d_map", biases[node]) if node in biases else ("d_vector", node)
                found[node] = self._slot(arrays, area, owner).sum((0, 1))
            else:
                found[node] = self._slot(arrays, "d_next" if node.op == "state" else "d_input", node).clone()
        blocks: dict[Node, list[Tensor]] = {}
        for product, index, (node, tracked), matrix in parts:
            d_maps = self._slot(arrays, "d_map", *product.maps)
            if tracked and node.op == "input" and node in wanted:
                found[node] = d_maps @ matrix.T + found.get(node, 0)
            if any(each.label[index] in wanted for each in product.maps):
                left = self._slot(arrays, "input" if node.op == "input" else "tape", node)[: len(d_maps)]
                columns = (left.flatten(0, 1).T @ d_maps.flatten(0, 1)).split([m.width for m in product.maps], dim=1)
                for each, block in zip(product.maps, columns, strict=True):
                    blocks.setdefault(each.label[index], []).append(block)
        for product in program.products:
            for matrix_node in {matrix for each in product.maps for matrix in each.label} & wanted:
                whole = torch.cat(blocks[matrix_node])
                found[matrix_node] = whole.T.contiguous() if product.transposed else whole
        return found

    def _launch(self, source: Source, arrays: Arrays, steps: int, batch: int, kept: int) -> None:
        """Runs every step. The tape holds only the latest `kept` of them."""
        width, turns = max(node.width for node in self.program.states), steps * source.turns
        tile = WIDE if width > WIDEST_IN_ONE_LAUNCH else MIDDLE if width > NARROW.units else NARROW
        spread, turns_a_launch = (-(-width // tile.units), 1) if width > WIDEST_IN_ONE_LAUNCH else (1, turns)
        precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"
        tensors = [arrays[name].contiguous() for name in source.arrays]
        constants = torch.tensor([node.label for node in self.program.constants], device="cpu").float().tolist()
        launch = partial(jit(source.name, source.text)[-(-batch // tile.rows), spread], enable_fp_fusion=True)
        with torch.cuda.device_of(tensors[0]):  # Triton launches on the current device's current stream
            for begin in range(0, turns, turns_a_launch):
                launch(*tensors, *constants, steps, batch, kept, begin, begin + turns_a_launch, *tile, precision)

    def _empty(self, like: Tensor, rows: list[int], *areas: str) -> Arrays:
        return {area: like.new_empty(*rows, self.layout.slots[area].width) for area in areas}

    def _slot(self, arrays: Arrays, area: str, *nodes: Node) -> Tensor:
        """The columns of adjacent nodes, as a view."""
        array, start, _ = self.layout.locate(area, nodes[0])
        return arrays[array].narrow(-1, start, sum(node.width for node in nodes))

    def _given(self, inputs: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool) -> Arrays:
        program = self.program
        vectors = weights[len(weights) - len(program.vectors) :]
        tensors = zip(
            program.inputs + program.vectors, [*(_in_order(x, reverse) for x in inputs), *vectors], strict=True
        )
        return {self.layout.locate(node.op, node)[0]: tensor for node, tensor in tensors}

    def _parts(self, weights: Sequence[Tensor]) -> Iterator[tuple[Product, int, Operand, Tensor]]:
        """Each product's operands: the index among them, and their rows of the maps' matrices, side by side."""
        matrices = dict(zip(self.program.weights, weights, strict=True))
        for product, index, operand in self.program.parts:
            blocks = []
            for node in product.maps:
                matrix, before = matrices[node.label[index]], sum(n.width for n in product.sharing(node, index)[0])
                blocks.append((matrix.T if product.transposed else matrix).narrow(0, before, operand.node.width))
            yield product, index, operand, torch.cat(blocks, dim=1)


@cache
def jit(name: str, text: str) -> Any:
    """Triton compiles it on first use for each precision, and never again for a new batch size or length."""
    import triton  # only here, since it is slow to import and absent from some platforms

    # Triton reads a function's text through `inspect`, which looks here before it looks for a file.
    file = f"<lstmlab {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace: dict[str, Any] = {"__name__": __name__, "tl": triton.language}
    exec(compile(text, file, "exec"), namespace)
    return triton.jit(namespace[name], do_not_specialize=SIZES)


def _in_order(sequence: Tensor, reverse: bool) -> Tensor:
    return sequence.flip(0) if reverse else sequence
