"""Writes a pass as the text of a Triton kernel.

A program takes ROWS sequences through the turns from `begin` to `end`, a turn being one sweep of one step.
Programs along the second axis share the units between them. They cannot wait for each other, so they get one turn.
"""

from collections.abc import Iterator
from textwrap import indent
from typing import NamedTuple

from lstmlab.nn.compiler.arithmetic import OPERATORS, Node, in_order
from lstmlab.nn.compiler.gpu.sweeps import Pass, Place, Sweep

SIZES = "steps", "batch", "width", "kept", "begin", "end"
CONSTANTS = "ROWS", "UNITS", "DEPTH", "ALIGNMENT", "PRECISION"

# Only the loop inside a product may load ahead: a load moved across the barrier would miss the last sweep's store.
KERNEL = """\
def {name}({parameters}):
    width = width // ALIGNMENT * ALIGNMENT  # shows the compiler how many floats it may load at once
    sequence = tl.program_id(0).to(tl.int64) * ROWS
    row, across, down = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH)[None, :], tl.arange(0, DEPTH)[:, None]
    present = sequence + row < batch
    for turn in tl.range(begin, end, num_stages=1):
        t = {t}
        now = tl.cast(t, tl.int64) * batch + sequence
        before = tl.cast(t % kept, tl.int64) * batch + sequence
        after = tl.cast((t + 1) % kept, tl.int64) * batch + sequence
        for first in tl.range(tl.program_id(1) * UNITS, width, tl.num_programs(1) * UNITS, num_stages=1):
            unit = first + tl.arange(0, UNITS)[None, :]
            inside = present & (unit < width)
{sweeps}
        tl.debug_barrier()
"""

TERM = """\
for k in tl.range(0, {depth}, DEPTH):
    top = tl.cast(k, tl.int64)
    left = tl.load({left}, present & (across < {depth} - k), 0.0)
    right = tl.load({right}, (down < {depth} - k) & (unit < width), 0.0)
    {v} = tl.dot(left, right, {v}, input_precision=PRECISION)"""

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
}


class Source(NamedTuple):
    """A kernel's parameters are its `arrays`, the SIZES and the CONSTANTS."""

    name: str
    text: str
    arrays: list[str]
    sweeps: int


def write(step: Pass, backward: bool) -> Source:
    writer, count, blocks = _Writer(step.known), len(step.sweeps), []
    for index, sweep in enumerate(step.sweeps):
        block = "\n".join(writer.sweep(sweep))
        blocks.append(f"if turn % {count} == {index}:\n{indent(block, ' ' * 4)}" if count > 1 else block)
    name, arrays = "backward" if backward else "forward", sorted(writer.arrays)
    text = KERNEL.format(
        name=name,
        parameters=", ".join([*arrays, *SIZES, *(f"{constant}: tl.constexpr" for constant in CONSTANTS)]),
        t=f"steps - 1 - turn // {count}" if backward else f"turn // {count}",
        sweeps=indent("\n".join(blocks), " " * 12),
    )
    return Source(name, text, arrays, count)


class _Writer:
    def __init__(self, known: dict[Node, Place]) -> None:
        self.known = dict(known)
        self.arrays: set[str] = set()
        self.values = 0

    def address(self, place: Place, row: str = "row", column: str = "unit") -> str:
        """A tile's corner is found in 64 bits, and its entries from there in 32, which spares registers."""
        self.arrays.add(place.array)
        if place.row is None:
            return f"{place.array} + ({place.slot} * width + {column})"
        corner = f"({place.row} * {place.slots} + {place.slot}) * width"
        return f"{place.array} + {corner} + ({row} * ({place.slots} * width) + {column})"

    def sweep(self, sweep: Sweep) -> Iterator[str]:
        order = in_order((node for node, _ in sweep.stores), self.known.__contains__)
        names = {node: f"v{self.values + index}" for index, node in enumerate(order)}
        self.values += len(names)
        sums = {node: sweep.sums[node] for node in order if node in sweep.sums}
        loads = {node: sums[node].start if node in sums else self.known.get(node) for node in order}
        for node, place in loads.items():  # first, so that they arrive during the products
            if place:
                yield f"{names[node]} = tl.load({self.address(place)}, inside, 0.0)"
        for node, (start, terms) in sums.items():
            if terms:
                total = names[node] + "_product" * bool(start)
                yield f"{total} = tl.full((ROWS, UNITS), 0.0, tl.float32)"
                for left, depth, right in terms:
                    operands = {
                        "left": self.address(left, column="k + across"),
                        "right": self.address(right, row="down"),
                    }
                    yield TERM.format(v=total, depth=f"{depth} * width", **operands)
                if start:
                    yield f"{names[node]} = {names[node]} + {total}"
        for node in order:
            if node in sums or node in self.known:
                continue
            if node.op == "constant":
                yield f'{names[node]} = tl.full((ROWS, UNITS), float("{node.label}"), tl.float32)'
            else:
                yield PRIMITIVES[node.op].format(*(names[argument] for argument in node.args), v=names[node])
        for node, place in sweep.stores:
            yield f"tl.store({self.address(place)}, {names[node]}, inside)"
        self.known |= dict(sweep.stores)
