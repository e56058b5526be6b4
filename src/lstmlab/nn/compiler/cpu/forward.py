"""The forward kernels. Their table goes on with the initial states, the outputs and the final states."""

from typing import Any

from lstmlab.nn.compiler.arithmetic import Node, in_order
from lstmlab.nn.compiler.cpu.code import Code, Int
from lstmlab.nn.compiler.cpu.passes import Pass, Rows
from lstmlab.nn.compiler.program import Product, Program


class Forward(Pass):
    backward = False

    def __init__(self, code: Code, program: Program) -> None:
        super().__init__(code, program)
        self.initial = self.read_arrays(program.states)
        self.outputs = self.read_arrays(range(len(program.outputs)))
        self.final = self.read_arrays(program.states)

    def pack(self) -> None:
        layout, width = self.layout, self.sizes.width
        for job in self.jobs():
            for product, place, first_row, depth in self.parts():
                start, stop = self.share(job, depth)
                to = self.scratch + (start * self.code.lanes + layout.packed[product, place])
                for index, node in enumerate(product.maps):
                    source = self.weights[node] + (start + first_row) * width
                    self.code.call("pack", stop - start, width, to, layout.strip[product, place], width * index, source)

    def scan(self) -> None:
        code, sizes = self.code, self.sizes
        for job in self.jobs():
            for first in self.blocks(job):
                for node, array in self.initial.items():
                    self.copy(self.taped(code.int(0))[node], array.at(0, first), sizes.width)
                for start in code.range(sizes.steps, step=sizes.chunk):
                    steps = (sizes.steps - start).at_most(sizes.chunk)
                    self.started: set[Product] = set()
                    self._apply(self.program.products, self.gather(start, steps), self.maps(0), steps * self.rows, 0)
                    for t in code.range(steps):
                        self._step(start + t, self.maps(t))
                for node, array in self.final.items():
                    self.copy(array.at(0, first), self.taped(sizes.steps)[node], sizes.width)

    def _step(self, t: Int, maps: Rows) -> None:
        program, now, after = self.program, self.taped(t), self.taped(t + 1)
        known = self.given(t) | {node: now[node] for node in program.states}
        known |= {node: maps + column for node, column in self.layout.map_column.items()}
        unsaved = list(program.saved)
        for products in program.rounds:
            operands = [operand.node for product in products for operand in product.operands if operand.computed]
            if due := [node for node in in_order(operands, known.__contains__) if node in unsaved]:
                self.compute(known, [(node, now[node]) for node in due])
                known |= {node: now[node] for node in due}
                unsaved = [node for node in unsaved if node not in due]
            self._apply(products, now, maps, self.rows, t)
        wanted = [(node, now[node]) for node in unsaved]
        wanted += [(node, after[state]) for node, state in program.updates]
        wanted += [(node, self.outputs[index].at(t, self.first)) for index, node in enumerate(program.outputs)]
        self.compute(known, wanted)

    def _apply(self, products: list[Product], operands: dict[Node, Rows], maps: Rows, rows: Int, t: Any) -> None:
        """Adds the share of those operands to the products that read them."""
        code, width = self.code, self.sizes.width
        for product, place, first_row, depth in self.parts():
            left = operands.get(product.operands[place].node)
            if product not in products or left is None:
                continue
            to = maps._replace(add=product in self.started) + self.layout.first_column[product]
            self.started.add(product)
            with code.when(self.sizes.packed > 0):
                self.multiply_packed(to, left, (product, place), rows, t)
            with code.when(self.sizes.packed.equals(0)):
                for index, node in enumerate(product.maps):
                    shape = rows, depth, self.layout.strips(width)
                    right = self.weights[node] + width * first_row, width, code.lanes
                    self.multiply(*shape, to.add, 0, *(to + width * index)[:2], *left[:2], 1, *right)
