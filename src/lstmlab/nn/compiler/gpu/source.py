"""Writes a Program's passes as the text of two Triton kernels, for its very sizes.

A Triton program takes ROWS sequences through the turns from `begin` to `end`. A turn is one sweep, or the products
of one phase, of one step. It reads what many threads wrote in earlier turns, so a barrier follows each.
Programs along the second axis share the units between them. They cannot wait for each other, so they get one turn.

Each area of a Place is an array whose rows hold its slots side by side.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from textwrap import indent
from typing import NamedTuple

from lstmlab.nn.compiler.graph import ACROSS_UNITS, OPERATORS, REDUCTIONS, Node
from lstmlab.nn.compiler.program import Place, Product, Program, Sweep

SIZES = "steps", "batch", "kept", "begin", "end"
CONSTANTS = "ROWS", "UNITS", "DEPTH", "PRECISION"
# The row that a step sees in each area; all others have a row for each step and sequence.
ROWS = {
    "tape": "before",
    "next": "after",
    **dict.fromkeys(["map", "temporary", "d_state", "d_next", "d_operand"], "sequence"),
}

# Only the loop inside a product may load ahead: a load moved across the barrier would miss the last turn's store.
KERNEL = """\
def {name}({parameters}):
    sequence = tl.program_id(0).to(tl.int64) * ROWS
    row, across, down = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH)[None, :], tl.arange(0, DEPTH)[:, None]
    present = sequence + row < batch
    for turn in tl.range(begin, end, num_stages=1):
        t = {t}
        now = tl.cast(t, tl.int64) * batch + sequence
        before = tl.cast(t % kept, tl.int64) * batch + sequence
        after = tl.cast((t + 1) % kept, tl.int64) * batch + sequence
{turns}
        tl.debug_barrier()
"""

SHARED_LOOP = """\
for first in tl.range(tl.program_id(1) * UNITS, {width}, tl.num_programs(1) * UNITS, num_stages=1):
    unit = first + tl.arange(0, UNITS)[None, :]
    inside = present & (unit < {width})
{body}"""

# An operation across units needs the whole row in one program.
WHOLE_LOOP = """\
if tl.program_id(1) == 0:
{before}
    for first in tl.range(0, {width}, UNITS, num_stages=1):
        unit = {first} + tl.arange(0, UNITS)[None, :]
        inside = present & (unit < {width})
{body}
{after}"""

TERM = """\
for k in tl.range(0, {depth}, DEPTH):
    left = tl.load({left}, present & (across < {depth} - k), 0.0)
    right = tl.load({right}, (down < {depth} - k) & (unit < {width}), 0.0)
    {v} = tl.dot(left, right, {v}, input_precision=PRECISION)"""

CUMSUM = """\
{v}_terms = tl.where(inside, {0}, 0.0)
{v} = tl.cumsum({v}_terms, 1, reverse={reverse}) + {v}_total
{v}_total += tl.sum({v}_terms, 1, keep_dims=True)"""

# Triton's maximum passes over NaN. The sum of the NaNs, or of none, brings them back.
MAX = """\
{v}_terms = tl.where(inside, {0}, float("-inf"))
{v}_nan = tl.sum(tl.where({v}_terms != {v}_terms, {v}_terms, 0.0), 1, keep_dims=True)
{v}_most = tl.max({v}_terms, 1, keep_dims=True) + {v}_nan
{v}_total = tl.where(({v}_most > {v}_total) | ({v}_most != {v}_most), {v}_most, {v}_total)"""

CARRIED = {
    "sum": "{v}_total += tl.sum(tl.where(inside, {0}, 0.0), 1, keep_dims=True)",
    "max": MAX,
    **dict.fromkeys(["cumsum", "reverse_cumsum"], CUMSUM),
}

# Near 0, where 1 - exp(-2a) would cancel, Lambert's continued fraction. Elsewhere the exponent is never positive.
TANH = """\
{v}_square = {0} * {0}
{v}_near = {v}_square < 0.5
{v}_exp = tl.exp(tl.abs({0}) * -2.0)
{v}_far = tl.where({0} < 0.0, {v}_exp - 1.0, 1.0 - {v}_exp)
{v}_above = tl.where({v}_near, {0} * (({v}_square + 105.0) * {v}_square + 945.0), {v}_far)
{v} = {v}_above / tl.where({v}_near, ({v}_square * 15.0 + 420.0) * {v}_square + 945.0, {v}_exp + 1.0)"""

# The quotient undoes the rounding of 1 + a.
LOG1P = """\
{v}_sum = {0} + 1.0
{v} = tl.where(({v}_sum == 1.0) | ({0} == float("inf")), {0}, tl.log({v}_sum) * ({0} / ({v}_sum - 1.0)))"""

PRIMITIVES = {
    **{op: f"{{v}} = {{0}} {OPERATORS[op]} {{1}}" for op in ["add", "sub", "mul", "div"]},
    **{op: f"{{v}} = ({{0}} {OPERATORS[op]} {{1}}).to(tl.float32)" for op in ["lt", "le", "eq", "ne"]},
    **{op: f"{{v}} = tl.{op}({{0}})" for op in ["exp", "log", "sqrt", "abs"]},
    "where": "{v} = tl.where({0} != 0.0, {1}, {2})",
    "sigmoid": "{v} = 1.0 / (tl.exp({0} * -1.0) + 1.0)",
    "tanh": TANH,
    "log1p": LOG1P,
    "batch_sum": "{v} = {0}",  # torch sums what is stored
}


class Source(NamedTuple):
    """A kernel's parameters are its `arrays`, the program's constants, the SIZES and the CONSTANTS."""

    name: str
    text: str
    arrays: list[str]
    turns: int  # in a step


class Slots(dict[Node, int]):
    """The first column of each node in an array's row."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        nodes = list(nodes)
        *starts, self.width = accumulate((node.width for node in nodes), initial=0)
        super().__init__(zip(nodes, starts, strict=True))


class Layout:
    """The arrays of a Program. Inputs, vectors, outputs and their gradients are arrays of their own."""

    def __init__(self, program: Program) -> None:
        self.program = program
        maps, tape, states = Slots(program.maps), Slots(program.states + program.saved), Slots(program.states)
        # A bias has its map's gradient, which need not be stored twice.
        of_map = {program.gradients[node].pieces: node for node in program.maps}
        summands = {
            node: tuple(piece.args[0] if piece.op == "batch_sum" else piece for piece in gradient.pieces)
            for node, gradient in program.gradients.items()
            if node.op == "vector"
        }
        self.biases = {node: of_map[pieces] for node, pieces in summands.items() if pieces in of_map}
        self.slots = {
            **dict.fromkeys(["map", "projected", "d_map"], maps),
            **dict.fromkeys(["tape", "next"], tape),
            **dict.fromkeys(["d_state", "d_next"], states),
            "temporary": Slots(dict.fromkeys(program.temporaries(False) + program.temporaries(True))),
            "d_operand": Slots(program.d_operands),
            "d_vector": Slots(node for node in summands if node not in self.biases),
        }

    def locate(self, area: str, owner: Node | int) -> tuple[str, int, int]:
        """A slot's array, its first column, and the length of the array's rows."""
        if isinstance(owner, int):
            return f"{area}{owner}", 0, self.program.outputs[owner].width
        if area not in self.slots:
            return f"{area}{(self.program.inputs + self.program.vectors).index(owner)}", 0, owner.width
        return "tape" if area == "next" else area, self.slots[area][owner], self.slots[area].width

    def matrix(self, product: Product, index: int) -> str:
        """The array with one operand's rows of a product's matrices, side by side; transposed for the way back."""
        return f"matrix{self.program.products.index(product)}_{index}"


def write(layout: Layout, backward: bool) -> Source:
    writer = _Writer(layout)
    turns = list(filter(None, writer.backward() if backward else writer.forward()))
    name, arrays, count = "backward" if backward else "forward", sorted(writer.arrays), len(turns)
    blocks = [f"if turn % {count} == {index}:\n{_indented(turn)}" for index, turn in enumerate(turns)]
    constants = [f"{constant}: tl.constexpr" for constant in CONSTANTS]
    text = KERNEL.format(
        name=name,
        parameters=", ".join([*arrays, *writer.constants.values(), *SIZES, *constants]),
        t=f"steps - 1 - turn // {count}" if backward else f"turn // {count}",
        turns=_indented(*blocks, levels=2),
    )
    return Source(name, text, arrays, count)


def _indented(*lines: str, levels: int = 1) -> str:
    return indent("\n".join(lines), " " * 4 * levels)


class _Writer:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.program = layout, layout.program
        self.constants = {node: f"k{index}" for index, node in enumerate(self.program.constants)}
        self.arrays: set[str] = set()
        self.values = 0

    def forward(self) -> Iterator[str]:
        for sweeps, products in self.program.forward:
            yield from map(self.sweep, sweeps)
            yield "\n".join(map(self.product, products))

    def backward(self) -> Iterator[str]:
        program = self.program
        for sweeps, products in program.backward:
            yield from map(self.sweep, sweeps)
            # An operand's gradient is whole after the earliest product that reads it.
            first_read = {
                operand.node: product for product, _, operand in sorted(program.parts, key=lambda p: -p[0].stage)
            }
            due = [node for node in program.d_operands if first_read[node] in products]
            yield "\n".join(self.returned(node, None, Place("d_operand", node)) for node in due)
        starts = {node: Place("d_state", node) for node in program.states if node not in program.only_multiplied}
        yield "\n".join(self.returned(node, starts.get(node), Place("d_next", node)) for node in program.states)

    def address(self, place: Place, column: str = "unit") -> str:
        """A tile's corner is found in 64 bits, and its entries from there in 32, which spares registers."""
        array, start, stride = self.layout.locate(place.area, place.owner)
        self.arrays.add(array)
        start, stride = start + sum(place.offsets), 0 if place.area == "vector" else stride
        return f"{array} + ({ROWS.get(place.area, 'now')} * {stride} + {start}) + (row * {stride} + {column})"

    def name(self) -> str:
        self.values += 1
        return f"v{self.values}"

    def product(self, product: Product) -> str:
        """All the product's maps at once. The share of the inputs was computed for every step beforehand."""
        width, first = sum(node.width for node in product.maps), product.maps[0]
        terms = [
            (Place("tape", operand.node), operand.node.width, self.layout.matrix(product, index))
            for index, operand in enumerate(product.operands)
            if operand.node.op != "input"
        ]
        start = Place("projected", first) if len(terms) < len(product.operands) else None
        return self.sum_of_products(width, start, terms, Place("map", first))

    def returned(self, node: Node, start: Place | None, to: Place) -> str:
        """What the products send back to an operand."""
        terms = [
            (Place("d_map", product.maps[0]), sum(m.width for m in product.maps), self.layout.matrix(product, index))
            for product, index, operand in self.program.parts
            if operand.node is node and operand.tracked
        ]
        return self.sum_of_products(node.width, start, terms, to)

    def sum_of_products(self, width: int, start: Place | None, terms: list[tuple[Place, int, str]], to: Place) -> str:
        v = self.name()
        lines = [f"{v} = tl.full((ROWS, UNITS), 0.0, tl.float32)"]
        for left, depth, matrix in terms:
            self.arrays.add(matrix)
            right = f"{matrix} + tl.cast(k, tl.int64) * {width} + (down * {width} + unit)"
            lines.append(TERM.format(v=v, depth=depth, width=width, left=self.address(left, "k + across"), right=right))
        total = f"{v} + tl.load({self.address(start)}, inside, 0.0)" if start else v
        return SHARED_LOOP.format(width=width, body=_indented(*lines, f"tl.store({self.address(to)}, {total}, inside)"))

    def sweep(self, sweep: Sweep) -> str:
        names = {node: self.name() for node in sweep.order}
        across = [node for node in sweep.order if node.op in ACROSS_UNITS and node not in sweep.loads]
        body, after = [self.value(node, names, sweep) for node in sweep.order], []
        for node, place in sweep.stores:
            if node in across and node.op in REDUCTIONS:
                after.append(f"tl.store({self.address(place, '0')}, {names[node]}_total, present)")
            elif place.area != "d_vector" or place.owner not in self.layout.biases:
                body.append(f"tl.store({self.address(place)}, {names[node]}, inside)")
        if not across:
            return SHARED_LOOP.format(width=sweep.width, body=_indented(*body))
        starts = {names[node]: "-inf" if node.op == "max" else "0" for node in across}
        return WHOLE_LOOP.format(
            width=sweep.width,
            first=f"({sweep.width} - 1) // UNITS * UNITS - first" if sweep.backwards else "first",
            before=_indented(*(f'{v}_total = tl.full((ROWS, 1), float("{x}"), tl.float32)' for v, x in starts.items())),
            body=_indented(*body, levels=2),
            after=_indented(*after),
        )

    def value(self, node: Node, names: dict[Node, str], sweep: Sweep) -> str:
        v = names[node]
        if place := sweep.loads.get(node):
            return f"{v} = tl.load({self.address(place, '0 * unit' if place.broadcast else 'unit')}, inside, 0.0)"
        if node.op == "constant":
            return f"{v} = tl.full((ROWS, UNITS), {self.constants.get(node, node.label)}, tl.float32)"
        template = CARRIED.get(node.op) or PRIMITIVES[node.op]
        return template.format(*(names[argument] for argument in node.args), v=v, reverse=sweep.backwards)
