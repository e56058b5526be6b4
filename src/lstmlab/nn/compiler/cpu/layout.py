"""Where everything lies in a scan's working memory, counted in floats.

Python sizes the buffers with plain integers here, and the kernels find their way with the same sums as Ints.
"""

from typing import Any, NamedTuple

from lstmlab.nn.compiler.arithmetic import Node
from lstmlab.nn.compiler.program import Program


class Sizes(NamedTuple):
    steps: Any
    batch: Any
    inputs: Any
    width: Any
    jobs: Any  # each takes whole blocks of the batch through all steps, so no job ever waits for another
    team: Any  # with a single job, the threads that share its large products
    block: Any  # sequences in a block
    chunk: Any  # steps whose inputs, and whose weight gradients, are multiplied at once
    record: Any  # 1 to keep every step on the tape; 0 to write each over the last
    packed: Any  # 0 to read the weights where they are


class Space:
    """Hands out consecutive offsets."""

    def __init__(self) -> None:
        self.size: Any = 0

    def take(self, size: Any) -> Any:
        start, self.size = self.size, self.size + size
        return start


class Layout:
    """The scratch buffer is `shared`, then one `private` part for each job. The tape outlives the forward pass."""

    def __init__(self, program: Program, sizes: Sizes, lanes: int, backward: bool) -> None:
        self.program, self.sizes, self.lanes = program, sizes, lanes
        self.padded = padded = self.pad(sizes.width)
        self.shared, self.private = shared, private = Space(), Space()
        chunk_rows = sizes.chunk * sizes.block

        # A row of the tape holds one sequence at one step: the states it met, then the values it saved.
        self.slot = {node: index * padded for index, node in enumerate(program.states + program.saved)}
        self.tape_row = self.spread(len(self.slot) * padded)
        self.tape_block = (sizes.steps * sizes.record + 1) * sizes.block * self.tape_row

        # A row of `maps` holds every map's result, or its gradient. Maps of one product lie side by side, unpadded.
        row = Space()
        self.columns = {product: len(product.maps) * sizes.width for product in program.products}
        self.first_column = {product: row.take(self.pad(columns)) for product, columns in self.columns.items()}
        self.map_column = {
            node: self.first_column[product] + index * sizes.width
            for product in program.products
            for index, node in enumerate(product.maps)
        }
        self.maps_row = self.spread(row.size)
        self.maps = private.take(chunk_rows * self.maps_row + lanes)  # the last map is read in whole vectors

        read = {operand.node for *_, operand in program.parts}
        self.input_row = {node: self.spread(self.width_of(node)) for node in program.inputs if node in read}
        self.gathered = {node: private.take(chunk_rows * size) for node, size in self.input_row.items()}

        self.packed, self.strip, self.d_matrix = {}, {}, {}  # by product and place among its operands
        for product, place, operand in program.parts:
            depth, columns = self.width_of(operand.node), self.columns[product]
            if backward:
                self.d_matrix[product, place] = private.take(depth * self.spread(columns))
                depth, columns = columns, depth
            self.strip[product, place] = (depth | 1) * lanes
            self.packed[product, place] = shared.take(self.strips(columns) * self.strip[product, place])

        if backward:
            self.carry = {node: private.take(sizes.block * padded) for node in [*program.states, *program.d_operands]}
            learned = [node for node in program.vectors if node in program.gradients]
            self.d_vector = {node: index * padded for index, node in enumerate(learned)}
            self.d_vectors_size = len(learned) * padded
            # Summing each chunk apart keeps the rounding error small on long sequences.
            self.d_vectors_chunk, self.d_vectors = private.take(self.d_vectors_size), private.take(self.d_vectors_size)

    def width_of(self, node: Node) -> Any:
        return self.program.width_of(node, self.sizes.inputs, self.sizes.width)

    def strips(self, columns: Any) -> Any:
        return (columns + (self.lanes - 1)) // self.lanes

    def pad(self, columns: Any) -> Any:
        return self.strips(columns) * self.lanes

    def spread(self, columns: Any) -> Any:
        """Pads to an odd number of vectors: rows a power of two apart would fight over the same cache sets."""
        return (self.strips(columns) | 1) * self.lanes
