"""What the forward and the backward kernels have in common.

A kernel takes one table of integers: a job counter, OpenMP's entry, the Sizes, the addresses of the scratch, the tape
and the weights, then an address and two strides for each input. Every thread calls it and claims jobs.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from lstmlab.nn.compiler.arithmetic import Node, in_order
from lstmlab.nn.compiler.cpu.code import Code, Int, Pointer, Vector
from lstmlab.nn.compiler.cpu.functions import PRIMITIVES
from lstmlab.nn.compiler.cpu.jobs import claimed_jobs
from lstmlab.nn.compiler.cpu.layout import Layout, Sizes
from lstmlab.nn.compiler.program import Product, Program


class Rows(NamedTuple):
    """A matrix with one row for each sequence of the block."""

    start: Pointer
    stride: Any
    add: Any = False  # a store adds to what is there
    padded: bool = True  # whole vectors may be touched at the end of a row
    step: Any = None  # the distance to the same place a step later, if that is elsewhere

    def __add__(self, offset: Any) -> "Rows":
        return self._replace(start=self.start + offset)

    def locate(self, row: Int, unit: Int, tail: Vector | None) -> tuple[Pointer, Vector | None]:
        """A vector's address, and the mask that it needs."""
        return self.start + (row * self.stride + unit), None if self.padded else tail


class Array(NamedTuple):
    """A caller's tensor, [steps, batch, features]."""

    address: Int
    step: Int
    row: Int

    def at(self, t: Any, first: Int) -> Rows:
        return Rows(
            self.address.as_pointer() + (self.step * t + self.row * first), self.row, padded=False, step=self.step
        )


class Pass:
    """One kernel being written. It reads the table's common part; subclasses read on."""

    backward: bool

    def __init__(self, code: Code, program: Program) -> None:
        self.code, self.program = code, program
        self._cursor = count(1)
        self.openmp = self.read()
        self.sizes = Sizes(*(self.read() for _ in Sizes._fields))
        self.layout = Layout(program, self.sizes, code.lanes, self.backward)
        self.scratch, self.tapes = self.read(Pointer), self.read(Pointer)
        self.weights = {node: self.read(Pointer) for node in program.weights}
        self.inputs = self.read_arrays(program.inputs)

    def read(self, kind: type[Int | Pointer] = Int) -> Any:
        return self.code.arguments[0].read(next(self._cursor), kind)

    def read_arrays(self, keys: Any) -> dict[Any, Array]:
        return {key: Array(self.read(), self.read(), self.read()) for key in keys}

    def jobs(self) -> Iterator[Int]:
        return claimed_jobs(self.code, self.code.arguments[0], self.sizes.jobs)

    def private(self, job: Int) -> Pointer:
        return self.scratch + (job * self.layout.private.size + self.layout.shared.size)

    def blocks(self, job: Int) -> Iterator[Int]:
        """Takes up each of the job's blocks in turn: `rows` sequences, from the `first`."""
        sizes, layout = self.sizes, self.layout
        self.own = self.private(job)
        for first in self.code.range(sizes.batch, start=job * sizes.block, step=sizes.jobs * sizes.block):
            self.first, self.rows = first, (sizes.batch - first).at_most(sizes.block)
            self.tape = self.tapes + (sizes.record > 0).choose(first // sizes.block, job) * layout.tape_block
            yield first

    def share(self, job: Int, total: Int) -> tuple[Int, Int]:
        """The start and the end of a job's part of a range."""
        return total * job // self.sizes.jobs, total * (job + 1) // self.sizes.jobs

    def parts(self) -> Iterator[tuple[Product, int, Any, Any]]:
        """Each product's operands: the place among them, and the first row and row count in the matrices."""
        for product in self.program.products:
            row = 0
            for place, operand in enumerate(product.operands):
                yield product, place, row, self.layout.width_of(operand.node)
                row = self.layout.width_of(operand.node) + row

    def taped(self, t: Int) -> dict[Node, Rows]:
        step = self.sizes.record * self.rows * self.layout.tape_row
        rows = Rows(self.tape + t * step, self.layout.tape_row, step=step)
        return {node: rows + offset for node, offset in self.layout.slot.items()}

    def maps(self, step_in_chunk: Any) -> Rows:
        return Rows(
            self.own + (self.rows * step_in_chunk * self.layout.maps_row + self.layout.maps), self.layout.maps_row
        )

    def given(self, t: Int) -> dict[Node, Rows]:
        """The step's inputs and vectors, where the caller keeps them."""
        vectors = {node: Rows(self.weights[node], 0, padded=False) for node in self.program.vectors}
        return vectors | {node: array.at(t, self.first) for node, array in self.inputs.items()}

    def gather(self, start: Int, steps: Int) -> dict[Node, Rows]:
        """Copies a chunk of the inputs that products read into evenly spaced rows."""
        layout = self.layout
        gathered = {node: Rows(self.own + at, layout.input_row[node]) for node, at in layout.gathered.items()}
        for node, rows in gathered.items():
            for t in self.code.range(steps):
                source = self.inputs[node].at(start + t, self.first)
                self.copy(rows + t * self.rows * rows.stride, source, layout.width_of(node))
        return gathered

    def copy(self, to: Rows, source: Rows, columns: Any, rows: Any = None) -> None:
        self.code.call("copy", self.rows if rows is None else rows, columns, to.add, *to[:2], *source[:2])

    def multiply(self, *arguments: Any) -> None:
        """The arguments are those of a `matrices.Multiplication`."""
        self.code.call("multiply_in_team", self.openmp, self.sizes.team, *arguments)

    def multiply_packed(self, to: Rows, left: Rows, part: tuple[Product, int], rows: Int, t: Any) -> None:
        """Multiplies by the packed weights of one operand of a product, which are transposed in the backward pass."""
        layout, (product, place) = self.layout, part
        shape = layout.width_of(product.operands[place].node), layout.columns[product]
        depth, columns = reversed(shape) if self.backward else shape
        right = self.scratch + layout.packed[part], self.code.lanes, layout.strip[part]
        self.multiply(rows, depth, layout.strips(columns), to.add, t & 1, *to[:2], *left[:2], 1, *right)

    def compute(self, known: dict[Node, Rows], wanted: list[tuple[Node, Rows]]) -> None:
        """One sweep of per-unit arithmetic over the block. All loads come before any store, so the two may overlap."""
        code = self.code
        order = in_order((node for node, _ in wanted), known.__contains__)
        # What the next step will touch for the first time is probably out in main memory.
        fresh = [known[node] for node in order if node in known and (self.backward or node.op == "input")]
        fresh = [rows for rows in fresh + [rows for _, rows in wanted] if rows.step is not None]
        for row in code.range(self.rows):
            for unit, tail in code.across(self.sizes.width):
                for rows in fresh:
                    (rows.locate(row, unit, tail)[0] + rows.step * (-1 if self.backward else 1)).prefetch()
                values: dict[Node, Vector] = {}
                for node in order:
                    if node in known:
                        address, mask = known[node].locate(row, unit, tail)
                        values[node] = address.load(mask)
                    elif node.op == "constant":
                        values[node] = code.vector(node.label)
                    else:
                        values[node] = PRIMITIVES[node.op](*(values[argument] for argument in node.args))
                for node, rows in wanted:
                    address, mask = rows.locate(row, unit, tail)
                    address.store(values[node] + address.load(mask) if rows.add else values[node], mask)
