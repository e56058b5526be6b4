"""The backward kernels.

Their table goes on with the gradients of the outputs, the final states, the inputs and the initial states (the last two
at address 0 if not wanted), then the addresses for those of the weights.
"""

from typing import Any

from lstmlab.nn.compiler.arithmetic import Node
from lstmlab.nn.compiler.cpu.code import Code, Int, Pointer
from lstmlab.nn.compiler.cpu.passes import Pass, Rows
from lstmlab.nn.compiler.program import Product, Program


class Backward(Pass):
    backward = True

    def __init__(self, code: Code, program: Program) -> None:
        super().__init__(code, program)
        self.d_outputs = self.read_arrays(program.d_outputs)
        self.d_final = self.read_arrays(program.states)
        self.d_inputs = self.read_arrays(program.inputs)
        self.d_initial = self.read_arrays(program.states)
        self.d_weights = {node: self.read(Pointer) for node in self.weights}

    def pack(self) -> None:
        code, layout, width = self.code, self.layout, self.sizes.width
        for job in self.jobs():
            for product, place, first_row, depth in self.parts():
                start, stop = self.share(job, layout.strips(depth))
                for strip in code.range(stop, start=start) if product.operands[place].tracked else ():
                    to = self.scratch + (strip * layout.strip[product, place] + layout.packed[product, place])
                    row = strip * code.lanes
                    for index, node in enumerate(product.maps):
                        source = self.weights[node] + (row + first_row) * width
                        code.call("pack_transposed", depth - row, width, to + width * index * code.lanes, source)

    def scan(self) -> None:
        code, sizes, layout = self.code, self.sizes, self.layout
        for job in self.jobs():
            code.call("fill_zero", self.private(job) + layout.d_vectors, layout.d_vectors_size)
            for first in self.blocks(job):
                self.carry = {node: Rows(self.own + at, layout.padded) for node, at in layout.carry.items()}
                for node, array in self.d_final.items():
                    self.copy(self.carry[node], array.at(0, first), sizes.width)
                for done in code.range(sizes.steps, step=sizes.chunk):
                    steps = (sizes.steps - done).at_most(sizes.chunk)
                    self._chunk(sizes.steps - done - steps, steps, begun=done + (first - job * sizes.block))
                for node, array in self.d_initial.items():
                    with code.when(array.address > 0):
                        self.copy(array.at(0, first), self.carry[node], sizes.width)

    def total(self) -> None:
        """Sums the jobs' weight gradients in a fixed order, so that results repeat exactly."""
        code, layout, width = self.code, self.layout, self.sizes.width
        for job in self.jobs():
            for other in code.range(self.sizes.jobs):
                for product, place, first_row, depth in self.parts():
                    start, stop = self.share(job, depth)
                    stride = layout.spread(layout.columns[product])
                    source = Rows(self.private(other) + (start * stride + layout.d_matrix[product, place]), stride)
                    for index, node in enumerate(product.maps):
                        to = Rows(self.d_weights[node] + (start + first_row) * width, width, add=other)
                        self.copy(to, source + width * index, width, rows=stop - start)
                with code.when(job.equals(0)):
                    for node, at in layout.d_vector.items():
                        source = Rows(self.private(other) + (layout.d_vectors + at), 0)
                        self.copy(Rows(self.d_weights[node], 0, add=other), source, width, rows=1)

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
        operands = self.taped(start) | gathered
        for product, place, _, depth in self.parts():
            left, right = operands[product.operands[place].node], self.maps(0) + layout.first_column[product]
            to = self.own + layout.d_matrix[product, place], layout.spread(layout.columns[product])
            shape = depth, rows, layout.strips(layout.columns[product])
            self.multiply(*shape, begun, 0, *to, left.start, 1, left.stride, *right[:2], code.lanes)

        for node, buffer in gathered.items():  # the inputs are spent, so their gradients can take their place
            with code.when(self.d_inputs[node].address > 0):
                written: set[Node] = set()
                self._return(self.program.products, {node: buffer}, self.maps(0), rows, 0, written)
                for t in code.range(steps) if written else ():
                    to_caller = (
                        self.d_inputs[node].at(start + t, self.first)._replace(add=node in self.program.gradients)
                    )
                    self.copy(to_caller, buffer + t * self.rows * buffer.stride, layout.width_of(node))

    def _step(self, t: Int, maps: Rows, sums: Rows) -> None:
        program, layout, now, after = self.program, self.layout, self.taped(t), self.taped(t + 1)
        known = {node: after[state] for node, state in program.updates if node.op != "constant"}
        known |= now | self.given(t)
        known |= {leaf: array.at(t, self.first) for leaf, array in self.d_outputs.items()}
        known |= {leaf: self.carry[state] for leaf, state in zip(program.d_new_states, program.states, strict=True)}
        known |= {leaf: self.carry[node] for node, leaf in program.d_operands.items()}

        homes = {node: maps._replace(padded=False) + column for node, column in layout.map_column.items()}
        states, operands = (
            {node: self.carry[node] for node in nodes} for nodes in (program.states, program.d_operands)
        )
        written: set[Node] = set(states)
        for products in filter(None, reversed(program.rounds[1:])):
            self.compute(known, [(program.gradients[node], homes.pop(node)) for p in products for node in p.maps])
            self._return(products, operands, maps, self.rows, t, written)
        homes |= states | {node: sums + at for node, at in layout.d_vector.items()}
        homes |= {node: self.d_inputs[node].at(t, self.first) for node in program.inputs if node in program.gradients}
        self.compute(known, [(program.gradients[node], home) for node, home in homes.items()])
        self._return(program.products, states, maps, self.rows, t, written)

    def _return(
        self, products: list[Product], homes: dict[Node, Rows], maps: Rows, rows: Int, t: Any, written: set[Node]
    ) -> None:
        """Sends the maps' gradients back to those operands. Homes that are already written are added to."""
        for product in products:
            for place, (node, tracked) in enumerate(product.operands):
                if tracked and node in homes:
                    to = homes[node]._replace(add=node in written)
                    self.multiply_packed(to, maps + self.layout.first_column[product], (product, place), rows, t)
                    written.add(node)
