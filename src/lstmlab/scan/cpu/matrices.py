"""The matrix routines that all cells share, compiled once.

A matrix is an address and the distance between its rows. The right-hand side of a product is read in strips, one vector
wide, so weights are first packed strip after strip. A product writes whole vectors: its rows must be padded.
"""

from collections.abc import Iterator
from itertools import product

from llvmlite import ir

from lstmlab.scan.cpu.code import Code, Int, Pointer, Target, Variable

TILE_STRIPS = 3
LONG_TILE = 100  # terms; time enough to fetch the sums so far from a distant cache


def write_routines(module: ir.Module, target: Target) -> None:
    for routine in (multiply, copy, fill_zero, pack, pack_transposed):
        kinds = [kind for name, kind in routine.__annotations__.items() if name not in ("code", "return")]
        with Code(module, target, routine.__name__, kinds) as code:
            routine(code, *code.arguments)


# fmt: off
def multiply(
    code: Code, rows: Int, depth: Int, strips: Int, add: Int,
    c: Pointer, c_row: Int,
    a: Pointer, a_row: Int, a_column: Int,
    b: Pointer, b_row: Int, b_strip: Int,
) -> None:
    # fmt: on
    """c = a @ b, or c += a @ b, in tiles that stay in registers from the first term to the last."""
    tall = code.target.registers // 4
    # With one or two rows, only a wide tile has enough independent sums to keep the processor busy.
    shapes = {*product(range(1, tall + 1), range(1, TILE_STRIPS + 1)), *product((1, 2), range(1, tall + 1))}
    for strip, width in _pieces(code, strips, (rows < 3).choose(tall, TILE_STRIPS)):
        for row, height in _pieces(code, rows, code.int(tall)):
            done = code.builder.append_basic_block()
            switch = code.builder.switch((height * 16 + width).ir, done)
            for m, n in sorted(shapes):
                code.builder.position_at_end(code.builder.append_basic_block())
                switch.add_case(m * 16 + n, code.builder.block)
                tile = {(i, j): c + (row + i) * c_row + (strip + j) * code.lanes for i in range(m) for j in range(n)}
                sums = {place: Variable(code.vector(0)) for place in tile}
                with code.when((add > 0) & (depth > LONG_TILE)):
                    for address in tile.values():
                        address.prefetch()
                for k in code.range(depth):
                    right = [(b + (strip + j) * b_strip + k * b_row).load() for j in range(n)]
                    for i in range(m):
                        left = (a + (row + i) * a_row + k * a_column).broadcast()
                        for j in range(n):
                            sums[i, j].set(left * right[j] + sums[i, j].get())
                with code.when(add > 0):
                    for place, address in tile.items():
                        sums[place].set(sums[place].get() + address.load())
                for place, address in tile.items():
                    address.store(sums[place].get())
                code.builder.branch(done)
            code.builder.position_at_end(done)


def _pieces(code: Code, total: Int, most: Int) -> Iterator[tuple[Int, Int]]:
    """Starts and sizes that cover the total. The last two share what is left, because a thin tile is slow."""
    start = Variable(code.int(0))
    for _ in code.repeat(lambda: start.get() < total):
        left = total - start.get()
        size = (left > most).choose(((left + 1) // 2).at_most(most), left)
        yield start.get(), size
        start.set(start.get() + size)


def copy(code: Code, rows: Int, columns: Int, add: Int, to: Pointer, to_row: Int, source: Pointer, row: Int) -> None:
    for i in code.range(rows):
        for j, mask in code.across(columns):
            value = Variable((source + i * row + j).load(mask))
            with code.when(add > 0):
                value.set(value.get() + (to + i * to_row + j).load(mask))
            (to + i * to_row + j).store(value.get(), mask)


def fill_zero(code: Code, to: Pointer, count: Int) -> None:
    for j, mask in code.across(count):
        (to + j).store(code.vector(0), mask)


def pack(code: Code, rows: Int, columns: Int, to: Pointer, to_strip: Int, offset: Int, source: Pointer) -> None:
    """Places a matrix in strips from column `offset` on, which may lie inside a strip."""
    lanes = code.lanes
    for first in code.range(rows, step=8):
        for column in code.range(offset + columns, start=offset & -lanes, step=lanes):
            mask = code.mask(offset - column, offset + columns - column)
            for k in code.range((first + 8).at_most(rows), start=first):
                value = (source + k * columns + (column - offset)).load(mask)
                (to + column // lanes * to_strip + k * lanes).store(value, mask)


def pack_transposed(code: Code, rows: Int, columns: Int, to: Pointer, source: Pointer) -> None:
    """Makes one strip of a matrix's transpose from its first rows, square by square."""
    lanes, half = code.lanes, code.lanes // 2
    weave = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    for column, mask in code.across(columns):
        square = [(source + (rows - 1).at_most(i) * columns + column).load(mask) for i in range(lanes)]
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [a.shuffle(b, [lane + start for lane in weave]) for a, b in pairs for start in (0, half)]
        for j, vector in enumerate(square):
            with code.when(column + j < columns):
                (to + (column + j) * lanes).store(vector)
