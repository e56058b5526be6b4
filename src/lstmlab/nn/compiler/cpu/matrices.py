"""The routines that all cells share, compiled once.

A matrix is an address and the distance between its rows. The right-hand side of a product is read in strips, one vector
wide, so weights are first packed strip after strip. A product writes whole vectors: its rows must be padded.

With bfloat16, each 32-bit word of both sides holds two consecutive terms of the sum, and `depth` counts words.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir

from lstmlab.nn.compiler.cpu.code import INT, INT32, VOID, Code, Int, Pointer, Target, Variable, Vector
from lstmlab.nn.compiler.cpu.functions import twist

TILE_STRIPS = 3
WORK_FOR_A_TEAM = 100_000  # multiply-adds
LONG_TILE = 100  # terms; time enough to fetch the sums so far from a distant cache


class Multiplication(NamedTuple):
    """c = a @ b, or c += a @ b if `add`. Beside each matrix stand its strides."""

    rows: Any
    depth: Any
    strips: Any
    add: Any
    backwards: Any  # start from the last strip; weights that the previous step read last are still in the cache
    c: Any
    c_row: Any
    a: Any
    a_row: Any
    a_column: Any
    b: Any
    b_row: Any
    b_strip: Any


MULTIPLICATION_KINDS = [Pointer if name in "abc" else Int for name in Multiplication._fields]


def write_routines(module: ir.Module, target: Target) -> None:
    with Code(module, target, "multiply", MULTIPLICATION_KINDS) as code:
        multiply(code, Multiplication(*code.arguments))
    with Code(module, target, "multiply_part", [Pointer]) as code:
        multiply_part(code, *code.arguments)
    with Code(module, target, "multiply_in_team", [Int, Int, *MULTIPLICATION_KINDS]) as code:
        multiply_in_team(code, *code.arguments)
    routines: list[Callable[..., None]] = [copy, fill_zero, pack, pack_transposed, transpose, twist]
    for routine in routines + [pair_columns] * target.bfloat16:
        kinds = [kind for name, kind in routine.__annotations__.items() if name not in ("code", "return")]
        with Code(module, target, routine.__name__, kinds) as code:
            routine(code, *code.arguments)


def multiply(code: Code, m: Multiplication) -> None:
    """Covers the result with tiles, each of which has its own copy of the innermost loop."""
    tall = code.target.registers // 4
    # With one or two rows, only a wide tile has enough independent sums to keep the processor busy.
    shapes = {*product(range(1, tall + 1), range(1, TILE_STRIPS + 1)), *product((1, 2), range(1, tall + 1))}
    for strips_done, width in _pieces(code, m.strips, (m.rows < 3).choose(tall, TILE_STRIPS)):
        strip = (m.backwards > 0).choose(m.strips - strips_done - width, strips_done)
        for row, height in _pieces(code, m.rows, code.int(tall)):
            corner = m._replace(
                a=m.a + row * m.a_row, b=m.b + strip * m.b_strip, c=m.c + (row * m.c_row + strip * code.lanes)
            )
            for shape in code.switch(height * 16 + width, [16 * rows + strips for rows, strips in sorted(shapes)]):
                _tile(code, corner, *divmod(shape, 16))


def multiply_in_team(code: Code, openmp: Int, team: Int, *arguments: Any) -> None:
    """Shares out the strips of a large product, for a batch that is itself too small to share out."""
    m, emit = Multiplication(*arguments), code.builder
    shared = (openmp > 0) & (team > 1) & (m.rows * m.depth * m.strips * code.lanes > WORK_FOR_A_TEAM)
    with code.when(shared.choose(1, 0).equals(0)):
        code.call("multiply", *m)
    with code.when(shared):
        table = Int(code, emit.ptrtoint(code.stack_slot(ir.ArrayType(INT, 2 + len(m))), INT)).as_pointer()
        for index, value in enumerate([code.int(0), team, *m]):
            emit.store(value.ir, table.entry(index))
        arguments = code.module.globals["multiply_part"], table.ir, emit.trunc(team.ir, INT32), INT32(0)
        signature = ir.FunctionType(VOID, [argument.type for argument in arguments])
        emit.call(emit.inttoptr(openmp.ir, ir.PointerType(signature)), arguments)


def multiply_part(code: Code, table: Pointer) -> None:
    team = table.read(1, Int)
    m = Multiplication(*(table.read(2 + index, kind) for index, kind in enumerate(MULTIPLICATION_KINDS)))
    for job in code.claimed_jobs(table, team):
        start, stop = m.strips * job // team, m.strips * (job + 1) // team
        code.call("multiply", *m._replace(strips=stop - start, b=m.b + start * m.b_strip, c=m.c + start * code.lanes))


def _tile(code: Code, m: Multiplication, rows: int, strips: int) -> None:
    """Its sums stay in registers from the first term to the last."""
    places = {(i, j): m.c + (m.c_row * i + j * code.lanes) for i in range(rows) for j in range(strips)}
    sums = {place: Variable(code.vector(0)) for place in places}
    with code.when((m.add > 0) & (m.depth > LONG_TILE)):
        for address in places.values():
            address.prefetch()
    for k in code.range(m.depth):
        right = [(m.b + (m.b_strip * j + k * m.b_row)).load() for j in range(strips)]
        for i in range(rows):
            left = (m.a + (m.a_row * i + k * m.a_column)).broadcast()
            for j in range(strips):
                sums[i, j].set(_multiply_add(left, right[j], sums[i, j].get()))
    with code.when(m.add > 0):
        for place, address in places.items():
            sums[place].set(sums[place].get() + address.load())
    for place, address in places.items():
        address.store(sums[place].get())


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


def pack(
    code: Code, rows: Int, columns: Int, to: Pointer, to_strip: Int, to_row: Int, offset: Int, source: Pointer, row: Int
) -> None:
    """Places a matrix in strips from column `offset` on, which may lie inside a strip."""
    lanes, terms = code.lanes, code.target.terms
    for first in code.range(rows, step=8):
        for column in code.range(offset + columns, start=offset & -lanes, step=lanes):
            mask = code.mask(offset - column, offset + columns - column)
            for k in code.range((first + 8).at_most(rows), start=first, step=terms):
                address = source + k * row + (column - offset)
                value = address.load(mask)
                if code.target.bfloat16:
                    stop = (k + 1 < rows).choose(offset + columns - column, 0)
                    value = _pairs(value, (address + row).load(code.mask(offset - column, stop)), interleaved=True)
                (to + column // lanes * to_strip + k // terms * to_row).store(value, mask)


def pack_transposed(code: Code, rows: Int, columns: Int, to: Pointer, source: Pointer, row: Int) -> None:
    """Makes one strip of a matrix's transpose from its first rows, square by square."""
    lanes, terms = code.lanes, code.target.terms
    for column in code.range(columns, step=lanes * terms):
        starts = (source + ((rows - 1).at_most(i) * row + column) for i in range(lanes))
        for j, vector in enumerate(_transposed([_words(start, columns - column) for start in starts])):
            with code.when(column + j * terms < columns):
                (to + (column + j * terms) * (lanes // terms)).store(vector)


def transpose(
    code: Code, rows: Int, columns: Int, add: Int, to: Pointer, to_row: Int, source: Pointer, row: Int
) -> None:
    """As `copy`, but a row of the source, which is padded, becomes a column."""
    lanes = code.lanes
    for column in code.range(columns, step=lanes):
        for first in code.range(rows, step=lanes):
            mask, added = code.mask(0, rows - first), code.mask(0, (add > 0).choose(rows - first, 0))
            square = [(source + ((rows - 1).at_most(first + i) * row + column)).load() for i in range(lanes)]
            for j, vector in enumerate(_transposed(square)):
                with code.when(column + j < columns):
                    address = to + ((column + j) * to_row + first)
                    address.store(vector + address.load(added), mask)


def pair_columns(code: Code, rows: Int, columns: Int, to: Pointer, to_row: Int, source: Pointer, row: Int) -> None:
    """Rounds a product's left-hand side to bfloat16."""
    whole = columns & (-2 * code.lanes)
    for i in code.range(rows):
        for column in code.range(whole, step=2 * code.lanes):
            (to + (i * to_row + column // 2)).store(_words(source + (i * row + column)))
        with code.when(whole < columns):
            (to + (i * to_row + whole // 2)).store(_words(source + (i * row + whole), columns - whole))


def _transposed(square: list[Vector]) -> list[Vector]:
    lanes, half = len(square), len(square) // 2
    weave = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [a.shuffle(b, [lane + start for lane in weave]) for a, b in pairs for start in (0, half)]
    return square


def _words(source: Pointer, count: Int | None = None) -> Vector:
    """A vector of consecutive terms, with zeros after the first `count`."""
    code = source.code
    starts = range(0, code.lanes * code.target.terms, code.lanes)
    halves = [(source + start).load(None if count is None else code.mask(0, count - start)) for start in starts]
    return _pairs(halves[0], halves[1]) if code.target.bfloat16 else halves[0]


class _BFloat(ir.Type):
    def __str__(self) -> str:
        return "bfloat"

    _to_string = __str__


BFLOATS = ir.VectorType(_BFloat(), 32)


def _pairs(first: Vector, second: Vector, interleaved: bool = False) -> Vector:
    """Both vectors as bfloat16 in one register: one after the other, or lane by lane."""
    code, emit = first.code, first.code.builder
    rounded = code.call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", second, first, returns=BFLOATS)
    if interleaved:
        halves = emit.bitcast(rounded, ir.VectorType(ir.IntType(16), 32))
        rounded = emit.shuffle_vector(
            halves, halves, ir.VectorType(INT32, 32)([i // 2 + i % 2 * 16 for i in range(32)])
        )
    return Vector(code, emit.bitcast(rounded, code.floats))


def _multiply_add(a: Vector, b: Vector, total: Vector) -> Vector:
    code = a.code
    if not code.target.bfloat16:
        return a * b + total
    pairs = [code.builder.bitcast(factor.ir, BFLOATS) for factor in (a, b)]
    return Vector(code, code.call("llvm.x86.avx512bf16.dpbf16ps.512", total, *pairs, returns=code.floats))
