"""Writes the forward and the backward kernels of a Program.

A kernel takes one table of 64-bit entries: a job counter, OpenMP's entry, the Sizes, the program's sizes and constants,
the addresses of the scratch, the tape and the weights, then an address and two strides for each input.
Forward, it goes on with the initial states, the outputs and the final states.
Backward, it goes on with the gradients of the outputs, the final states, the inputs and the initial states (the last
two at address 0 if not wanted), then the addresses for those of the weights. Every thread calls it and claims jobs.
"""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

from lstmlab.nn.compiler.cpu.code import Code, Int, Pointer, Target, Variable, Vector
from lstmlab.nn.compiler.cpu.functions import PRIMITIVES, REDUCTIONS, across_lanes, running_sum
from lstmlab.nn.compiler.graph import ACROSS_UNITS, Node
from lstmlab.nn.compiler.program import Place, Product, Program, Sweep

Part = tuple[Product, int]  # one operand of a product, by its index


class Sizes(NamedTuple):
    steps: Any
    batch: Any
    jobs: Any  # each takes whole blocks of the batch through all steps, so no job ever waits for another
    team: Any  # with a single job, the threads that share its large products
    block: Any  # sequences in a block
    chunk: Any  # steps whose inputs, and whose weight gradients, are multiplied at once
    record: Any  # 1 to keep every step on the tape; 0 to keep only the last two
    packed: Any  # 0 to read the weights where they are


class Space:
    """Hands out consecutive offsets."""

    def __init__(self) -> None:
        self.size: Any = 0

    def take(self, size: Any) -> Any:
        start, self.size = self.size, self.size + size
        return start


class Layout:
    """Where everything lies in a scan's working memory, counted in floats.

    Python sizes the buffers with plain integers here, and the kernels find their way with the same sums as Ints.
    The scratch buffer is `shared`, then one `private` part for each job. The tape outlives the forward pass.
    """

    def __init__(self, program: Program, sizes: Sizes, widths: dict, target: Target, backward: bool) -> None:
        self.program, self.widths, self.lanes, self.terms = program, {0: 0, 1: 1} | widths, target.lanes, target.terms
        self.shared, self.private = shared, private = Space(), Space()
        chunk_rows = sizes.chunk * sizes.block

        # A row of the tape holds one sequence at one step: the states it met, then the values it saved.
        self.slot, self.tape_row = self.row_of(program.states + program.saved, compact=True)
        self.tape_size = (sizes.steps + 1) * sizes.batch * self.tape_row + self.lanes
        self.last_steps = private.take(2 * sizes.block * self.tape_row)
        self.temporary, self.temporary_row = self.row_of(program.temporaries(backward), compact=True)
        self.temporaries = private.take(sizes.block * self.temporary_row)

        # A row of `maps` holds every map's result, or its gradient. Maps of one product lie side by side, unpadded.
        row, self.columns, self.first_column = Space(), {}, {}
        self.column: dict[Node, Any] = {}
        for product in program.products:
            columns = Space()
            self.column |= {node: columns.take(self.words(self.width(node)) * self.terms) for node in product.maps}
            self.columns[product], self.first_column[product] = columns.size, row.take(self.pad(columns.size))
        self.map_column = {n: self.first_column[p] + self.column[n] for p in program.products for n in p.maps}
        self.maps_row = self.spread(row.size)
        self.maps = private.take(chunk_rows * self.maps_row)

        read = list(dict.fromkeys(operand.node for *_, operand in program.parts))
        self.operand_row = {node: self.spread(self.width(node)) for node in read if backward or node.op == "input"}
        self.gathered = {node: private.take(chunk_rows * size) for node, size in self.operand_row.items()}
        if target.bfloat16:
            self.rounded_maps = private.take((self.words(chunk_rows) + 1) * self.maps_row)
            self.rounded_operand = private.take(chunk_rows * (self.row_of(read)[1] + self.maps_row))

        self.packed, self.strip, self.d_matrix = {}, {}, {}  # by Part
        for product, index, operand in program.parts:
            depth, columns = self.width(operand.node), self.columns[product]
            if backward:
                self.d_matrix[product, index] = private.take(depth * self.spread(columns))
                depth, columns = columns, depth
            self.strip[product, index] = (self.words(depth) | 1) * self.lanes
            self.packed[product, index] = shared.take(self.strips(columns) * self.strip[product, index])

        if backward:
            self.carry, self.carry_row = self.row_of([*program.states, *program.d_operands])
            self.carries = private.take(2 * sizes.block * self.carry_row)
            self.d_vector, self.d_vectors_size = self.row_of(n for n in program.vectors if n in program.gradients)
            # Summing each chunk apart keeps the rounding error small on long sequences.
            self.d_vectors_chunk, self.d_vectors = private.take(self.d_vectors_size), private.take(self.d_vectors_size)
        private.take(self.lanes)  # a slice is read in whole vectors

    def width(self, node: Node) -> Any:
        return self.widths[self.program.size_key(node)]

    def row_of(self, nodes: Iterable[Node], compact: bool = False) -> tuple[dict[Node, Any], Any]:
        """A padded slot for each node, and the length of the row. If `compact`, single numbers share a vector."""
        row, nodes = Space(), list(nodes)
        single = [node for node in nodes if compact and self.program.size_key(node) == 1]
        slots = {node: row.take(self.pad(self.width(node))) for node in nodes if node not in single}
        return slots | {node: row.take(1) for node in single}, self.spread(row.size)

    def words(self, terms: Any) -> Any:
        return (terms + (self.terms - 1)) // self.terms

    def strips(self, columns: Any) -> Any:
        return (columns + (self.lanes - 1)) // self.lanes

    def pad(self, columns: Any) -> Any:
        return self.strips(columns) * self.lanes

    def spread(self, columns: Any) -> Any:
        """Pads to an odd number of vectors: rows a power of two apart would fight over the same cache sets."""
        return (self.strips(columns) | 1) * self.lanes


class Rows(NamedTuple):
    """A matrix with one row for each sequence of the block."""

    start: Pointer
    stride: Any
    add: Any = False  # a store adds to what is there
    padded: bool = True  # whole vectors may be touched at the end of a row
    step: Any = None  # the distance to the same place a step later, if that is elsewhere

    def __add__(self, offset: Any) -> Rows:
        return self._replace(start=self.start + offset)

    def at(self, row: Int, unit: Any) -> Pointer:
        return self.start + (row * self.stride + unit)

    def store(self, value: Vector, row: Int, unit: Any, tail: Vector | None) -> None:
        address, mask = self.at(row, unit), None if self.padded else tail
        address.store(value + address.load(mask) if self.add else value, mask)


class Array(NamedTuple):
    """A caller's tensor, [steps, batch, features]."""

    address: Int
    step: Int
    row: Int

    def at(self, t: Any, first: Int) -> Rows:
        start = self.address.as_pointer() + (self.step * t + self.row * first)
        return Rows(start, self.row, padded=False, step=self.step)


Areas = dict[str, dict[Any, Rows]]  # the slots of one step, by the area and the owner of a Place


class Pass:
    """One kernel being written. It reads the table's common part; subclasses read on."""

    backward: bool

    def __init__(self, code: Code, program: Program) -> None:
        self.code, self.program, self.table = code, program, code.arguments[0]
        self._cursor = count(1)
        self.openmp = self.read()
        self.sizes = Sizes(*(self.read() for _ in Sizes._fields))
        widths = {key: self.read() for key in program.sizes}
        self.layout = Layout(program, self.sizes, widths, code.target, self.backward)
        self.constants = {node: Pointer(code, self.table.entry(next(self._cursor))) for node in program.constants}
        self.scratch, self.tape = self.read(Pointer), self.read(Pointer)
        self.weights = {node: self.read(Pointer) for node in program.weights}
        self.inputs = self.read_arrays(program.inputs)

    def read(self, kind: type[Int | Pointer] = Int) -> Any:
        return self.table.read(next(self._cursor), kind)

    def read_arrays(self, keys: Any) -> dict[Any, Array]:
        return {key: Array(self.read(), self.read(), self.read()) for key in keys}

    def jobs(self) -> Iterator[Int]:
        return self.code.claimed_jobs(self.table, self.sizes.jobs)

    def private(self, job: Int) -> Pointer:
        return self.scratch + (job * self.layout.private.size + self.layout.shared.size)

    def blocks(self, job: Int) -> Iterator[Int]:
        """Takes up each of the job's blocks in turn: `rows` sequences, from the `first`."""
        sizes, self.own = self.sizes, self.private(job)
        for first in self.code.range(sizes.batch, start=job * sizes.block, step=sizes.jobs * sizes.block):
            self.first, self.rows = first, (sizes.batch - first).at_most(sizes.block)
            yield first

    def share(self, job: Int, total: Any) -> tuple[Int, Int]:
        """The start and the end of a job's part of a range."""
        return total * job // self.sizes.jobs, total * (job + 1) // self.sizes.jobs

    def parts(self) -> Iterator[tuple[Product, int, Int]]:
        """Each product's operands: the index among them, and the width."""
        return ((p, index, self.code.int(self.layout.width(o.node))) for p, index, o in self.program.parts)

    def block_of(self, addresses: dict[Node, Pointer], part: Part, node: Node) -> Rows:
        """What a map's matrix, or that matrix's gradient, has for one operand."""
        (product, index), width = part, self.layout.width
        before, depth = (sum(map(width, operands)) for operands in product.sharing(node, index))
        start = addresses[node.label[index]]
        return Rows(start + before, depth) if product.transposed else Rows(start + before * width(node), width(node))

    def pack(self) -> None:
        """Lays the weights out in strips: across the maps' units forward, and across the operands' backward."""
        code, layout, lanes, terms = self.code, self.layout, self.code.lanes, self.layout.terms
        for job in self.jobs():
            for product, index, depth in self.parts():
                to, strip = self.scratch + layout.packed[product, index], layout.strip[product, index]
                for node in product.maps if product.operands[index].tracked or not self.backward else ():
                    source, width = self.block_of(self.weights, (product, index), node), code.int(layout.width(node))
                    rows, columns = (width, depth) if product.transposed else (depth, width)
                    if product.transposed == self.backward:
                        start, stop = self.share(job, layout.words(rows))
                        count = (stop * terms).at_most(rows) - start * terms
                        target = to + start * lanes, strip, lanes, layout.column[node]
                        code.call("pack", count, columns, *target, source.at(start * terms, 0), source.stride)
                        continue
                    start, stop = self.share(job, layout.strips(rows))
                    for row in code.range(stop * lanes, start=start * lanes, step=lanes):
                        corner = to + (row // lanes * strip + layout.column[node] * (lanes // terms))
                        code.call("pack_transposed", rows - row, columns, corner, source.at(row, 0), source.stride)

    def taped(self, t: Any) -> dict[Node, Rows]:
        sizes, row = self.sizes, self.layout.tape_row
        kept, passing = self.tape + (t * sizes.batch + self.first) * row, self.own + self.layout.last_steps
        start = self.code.builder.select((sizes.record > 0).ir, kept.ir, (passing + (t & 1) * sizes.block * row).ir)
        rows = Rows(Pointer(self.code, start), row, step=sizes.record * sizes.batch * row)
        return {node: rows + offset for node, offset in self.layout.slot.items()}

    def maps(self, step_in_chunk: Any) -> Rows:
        layout = self.layout
        return Rows(self.own + (self.rows * step_in_chunk * layout.maps_row + layout.maps), layout.maps_row)

    def areas(self, t: Int) -> Areas:
        """Those that both passes have."""
        temporaries = Rows(self.own + self.layout.temporaries, self.layout.temporary_row)
        return {
            "input": {node: array.at(t, self.first) for node, array in self.inputs.items()},
            "vector": {node: Rows(self.weights[node], 0, padded=False) for node in self.program.vectors},
            "tape": self.taped(t),
            "next": self.taped(t + 1),
            "temporary": {node: temporaries + offset for node, offset in self.layout.temporary.items()},
        }

    def gather(self, start: Int, steps: Int) -> dict[Node, Rows]:
        """Copies a chunk of the products' operands into evenly spaced rows. Forward, those are only the inputs."""
        layout = self.layout
        gathered = {node: Rows(self.own + at, layout.operand_row[node]) for node, at in layout.gathered.items()}
        for node, rows in gathered.items():
            for t in self.code.range(steps):
                source = (
                    self.inputs[node].at(start + t, self.first) if node in self.inputs else self.taped(start + t)[node]
                )
                self.copy(rows + t * self.rows * rows.stride, source, layout.width(node))
        return gathered

    def copy(self, to: Rows, source: Rows, columns: Any, rows: Any = None) -> None:
        self.code.call("copy", self.rows if rows is None else rows, columns, to.add, *to[:2], *source[:2])

    def multiply(self, *arguments: Any) -> None:
        """The arguments are those of a `matrices.Multiplication`."""
        self.code.call("multiply_in_team", self.openmp, self.sizes.team, *arguments)

    def multiply_packed(self, to: Rows, left: Rows, part: Part, rows: Int, t: Any) -> None:
        """Multiplies by the packed weights of one operand of a product, which are transposed in the backward pass."""
        layout, (product, index) = self.layout, part
        shape = layout.width(product.operands[index].node), layout.columns[product]
        depth, columns = reversed(shape) if self.backward else shape
        if self.code.target.bfloat16:
            left, exact = Rows(self.own + layout.rounded_operand, layout.spread(layout.words(depth))), left
            self.code.call("pair_columns", rows, depth, *left[:2], *exact[:2])
        right = self.scratch + layout.packed[part], self.code.lanes, layout.strip[part]
        self.multiply(rows, layout.words(depth), layout.strips(columns), to.add, t & 1, *to[:2], *left[:2], 1, *right)

    def sweep(self, sweep: Sweep, areas: Areas) -> None:
        """Writes one loop over the block's units."""

        def find(place: Place) -> Rows:
            return areas[place.area][place.owner] + sum(self.layout.widths[offset] for offset in place.offsets)

        code = self.code
        loads = {node: find(place) for node, place in sweep.loads.items()}
        stores = [
            (node, find(place) if place.whole and node.width > 1 else find(place)._replace(padded=False))
            for node, place in sweep.stores
        ]
        across = [node for node in sweep.order if node.op in ACROSS_UNITS and node not in loads]
        reductions = [node for node in across if node.op in REDUCTIONS]
        # What the next step will touch for the first time is probably out in main memory.
        fresh = [loads[n] for n, p in sweep.loads.items() if not p.broadcast and (self.backward or p.area == "input")]
        fresh = [rows for rows in fresh + [rows for _, rows in stores] if rows.step is not None]
        for row in code.range(self.rows):
            same = {node: loads[node].at(row, 0).broadcast() for node, place in sweep.loads.items() if place.broadcast}
            carried = {node: Variable(code.vector(REDUCTIONS.get(node.op, (None, 0))[1])) for node in across}
            for unit, tail in code.across(self.layout.widths[sweep.width], sweep.backwards):
                for rows in fresh:
                    (rows.at(row, unit) + rows.step * (-1 if self.backward else 1)).prefetch()
                values = dict(same)
                for node in (node for node in sweep.order if node not in same):
                    if node in loads:
                        values[node] = loads[node].at(row, unit).load(None if loads[node].padded else tail)
                    elif node in carried:
                        values[node] = _carry_on(node.op, values[node.args[0]], carried[node], tail)
                    elif node.op == "constant":
                        values[node] = (
                            self.constants[node].broadcast() if node in self.constants else code.vector(node.label)
                        )
                    else:
                        values[node] = PRIMITIVES[node.op](*(values[argument] for argument in node.args))
                for node, rows in stores:
                    if node not in reductions:
                        rows.store(values[node], row, unit, tail)
            for node, rows in stores:
                if node in reductions:
                    rows.store(across_lanes(REDUCTIONS[node.op][0], carried[node].get()), row, 0, code.mask(0, 1))


def _carry_on(op: str, x: Vector, carried: Variable, tail: Vector | None) -> Vector:
    """Takes the next vector of a row into a reduction or a cumulative sum."""
    combine, neutral = REDUCTIONS.get(op, (None, 0))
    x = tail.choose(x, neutral) if tail else x
    result, total = [combine(carried.get(), x)] * 2 if combine else running_sum(x, carried.get(), op != "cumsum")
    carried.set(total)
    return result


class Forward(Pass):
    backward = False

    def __init__(self, code: Code, program: Program) -> None:
        super().__init__(code, program)
        self.initial = self.read_arrays(program.states)
        self.outputs = self.read_arrays(range(len(program.outputs)))
        self.final = self.read_arrays(program.states)

    def scan(self) -> None:
        code, sizes, width = self.code, self.sizes, self.layout.width
        for job in self.jobs():
            for first in self.blocks(job):
                for node, array in self.initial.items():
                    self.copy(self.taped(code.int(0))[node], array.at(0, first), width(node))
                for start in code.range(sizes.steps, step=sizes.chunk):
                    steps = (sizes.steps - start).at_most(sizes.chunk)
                    self.started: set[Product] = set()
                    self._apply(self.program.products, self.gather(start, steps), self.maps(0), steps * self.rows, 0)
                    for t in code.range(steps):
                        self._step(start + t, self.maps(t))
                for node, array in self.final.items():
                    self.copy(array.at(0, first), self.taped(sizes.steps)[node], width(node))

    def _step(self, t: Int, maps: Rows) -> None:
        areas = self.areas(t) | {
            "map": {node: maps + column for node, column in self.layout.map_column.items()},
            "output": {index: array.at(t, self.first) for index, array in self.outputs.items()},
        }
        for sweeps, products in self.program.forward:
            for sweep in sweeps:
                self.sweep(sweep, areas)
            self._apply(products, areas["tape"], maps, self.rows, t)

    def _apply(self, products: list[Product], operands: dict[Node, Rows], maps: Rows, rows: Int, t: Any) -> None:
        """Adds the share of those operands to the products that read them."""
        code, layout = self.code, self.layout
        for product, index, depth in self.parts():
            left = operands.get(product.operands[index].node)
            if product not in products or left is None:
                continue
            to = maps._replace(add=product in self.started) + layout.first_column[product]
            self.started.add(product)
            with code.when(self.sizes.packed > 0):
                self.multiply_packed(to, left, (product, index), rows, t)
            with code.when(self.sizes.packed.equals(0)):
                for node in product.maps:
                    shape, right = (
                        (rows, depth, layout.strips(layout.width(node))),
                        self.block_of(self.weights, (product, index), node),
                    )
                    self.multiply(
                        *shape, to.add, 0, *(to + layout.column[node])[:2], *left[:2], 1, *right[:2], code.lanes
                    )


class Backward(Pass):
    backward = True

    def __init__(self, code: Code, program: Program) -> None:
        super().__init__(code, program)
        self.d_outputs = self.read_arrays(range(len(program.outputs)))
        self.d_final = self.read_arrays(program.states)
        self.d_inputs = self.read_arrays(program.inputs)
        self.d_initial = self.read_arrays(program.states)
        self.d_weights = {node: self.read(Pointer) for node in self.weights}

    def scan(self) -> None:
        code, sizes, layout = self.code, self.sizes, self.layout
        for job in self.jobs():
            code.call("fill_zero", self.private(job) + layout.d_vectors, layout.d_vectors_size)
            if code.target.bfloat16:  # a map of odd width has one more column, which must add nothing
                code.call("fill_zero", self.private(job) + layout.maps, sizes.chunk * sizes.block * layout.maps_row)
            for first in self.blocks(job):
                for node, array in self.d_final.items():
                    self.copy(self._carry(sizes.steps)[node], array.at(0, first), layout.width(node))
                for done in code.range(sizes.steps, step=sizes.chunk):
                    steps = (sizes.steps - done).at_most(sizes.chunk)
                    self._chunk(sizes.steps - done - steps, steps, begun=done + (first - job * sizes.block))
                for node, array in self.d_initial.items():
                    with code.when(array.address > 0):
                        self.copy(array.at(0, first), self._carry(0)[node], layout.width(node))

    def total(self) -> None:
        """Sums the jobs' weight gradients in a fixed order, so that results repeat exactly."""
        code, layout = self.code, self.layout
        for job in self.jobs():
            for other in code.range(self.sizes.jobs):
                for product, index, depth in self.parts():
                    (start, stop), stride = self.share(job, depth), layout.spread(layout.columns[product])
                    sums = Rows(self.private(other) + (start * stride + layout.d_matrix[product, index]), stride)
                    for node in product.maps:
                        to = self.block_of(self.d_weights, (product, index), node)
                        routine, to = (
                            ("transpose", to + start) if product.transposed else ("copy", to + start * to.stride)
                        )
                        source = sums + layout.column[node]
                        code.call(routine, stop - start, layout.width(node), other, *to[:2], *source[:2])
                with code.when(job.equals(0)):
                    for node, at in layout.d_vector.items():
                        source = Rows(self.private(other) + (layout.d_vectors + at), 0)
                        self.copy(Rows(self.d_weights[node], 0, add=other), source, layout.width(node), rows=1)

    def _carry(self, t: Any) -> dict[Node, Rows]:
        """The gradients of the states that step t met, and of its computed operands."""
        layout = self.layout
        rows = Rows(self.own + ((t & 1) * self.sizes.block * layout.carry_row + layout.carries), layout.carry_row)
        return {node: rows + offset for node, offset in layout.carry.items()}

    def _chunk(self, start: Int, steps: Int, begun: Int) -> None:
        """Goes back through a few steps, then spends their maps' gradients while these are still in the cache."""
        code, layout, rows = self.code, self.layout, steps * self.rows
        sums = Rows(self.own + layout.d_vectors_chunk, 0, add=True)
        code.call("fill_zero", sums.start, layout.d_vectors_size)
        for back in code.range(steps):
            t = steps - 1 - back
            self._step(start + t, self.maps(t), sums)
        self.copy(Rows(self.own + layout.d_vectors, 0, add=True), sums, layout.d_vectors_size, rows=1)

        gathered = self.gather(start, steps)
        self._add_matrix_gradients(gathered, rows, begun)
        for node in filter(gathered.get, self.inputs):
            buffer = gathered[node]  # the input is spent, so its gradient can take its place
            with code.when(self.d_inputs[node].address > 0):
                written: set[Node] = set()
                self._return(self.program.products, {node: buffer}, self.maps(0), rows, 0, written)
                for t in code.range(steps) if written else ():
                    to = self.d_inputs[node].at(start + t, self.first)._replace(add=node in self.program.gradients)
                    self.copy(to, buffer + t * self.rows * buffer.stride, layout.width(node))

    def _step(self, t: Int, maps: Rows, sums: Rows) -> None:
        program, layout, carry = self.program, self.layout, self._carry(t)
        areas = self.areas(t) | {
            "d_output": {index: array.at(t, self.first) for index, array in self.d_outputs.items()},
            "d_input": {node: array.at(t, self.first) for node, array in self.d_inputs.items()},
            "d_map": {node: maps._replace(padded=False) + column for node, column in layout.map_column.items()},
            "d_vector": {node: sums + at for node, at in layout.d_vector.items()},
            **{"d_next": self._carry(t + 1), "d_state": carry, "d_operand": carry},
        }
        written = set(program.states) - program.only_multiplied
        for sweeps, products in program.backward:
            for sweep in sweeps:
                self.sweep(sweep, areas)
            self._return(products, {node: carry[node] for node in program.d_operands}, maps, self.rows, t, written)
        self._return(program.products, {node: carry[node] for node in program.states}, maps, self.rows, t, written)

    def _return(
        self, products: list[Product], homes: dict[Node, Rows], maps: Rows, rows: Int, t: Any, written: set[Node]
    ) -> None:
        """Sends the maps' gradients back to those operands. Homes that are already written are added to."""
        for product in products:
            for index, (node, tracked) in enumerate(product.operands):
                if tracked and node in homes:
                    to = homes[node]._replace(add=node in written)
                    self.multiply_packed(to, maps + self.layout.first_column[product], (product, index), rows, t)
                    written.add(node)

    def _add_matrix_gradients(self, operands: dict[Node, Rows], rows: Int, begun: Int) -> None:
        """Each operand of a chunk, transposed, times its maps' gradients."""
        code, layout, lanes, depth = self.code, self.layout, self.code.lanes, self.layout.words(rows)
        for product in self.program.products:
            columns, d_maps = layout.columns[product], self.maps(0) + layout.first_column[product]
            right = *d_maps[:2], lanes
            if code.target.bfloat16:
                right = self.own + layout.rounded_maps, lanes, (depth | 1) * lanes
                code.call("pack", rows, columns, right[0], right[2], lanes, 0, *d_maps[:2])
            for index, (node, _) in enumerate(product.operands):
                left, width = operands[node], layout.width(node)
                if code.target.bfloat16:
                    left, exact = Rows(self.own + layout.rounded_operand, layout.spread(width)), left
                    code.call("pack", rows, width, left.start, lanes, left.stride, 0, *exact[:2])
                to = self.own + layout.d_matrix[product, index], layout.spread(columns)
                self.multiply(width, depth, layout.strips(columns), begun, 0, *to, left.start, 1, left.stride, *right)
