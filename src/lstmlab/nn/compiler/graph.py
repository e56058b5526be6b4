"""The compiler's expression graph. A node is a row of floats for each sequence of the batch.

Slices are pushed down to the values that lie in memory, and concatenations up to the top of an expression.
What is left between them is arithmetic on rows of one width, which an emitter can write as one loop.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

FUNCTIONS = ("sigmoid", "tanh", "exp", "log", "log1p", "sqrt", "abs")
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
ELEMENTWISE = {*FUNCTIONS, *OPERATORS, "where", "batch_sum"}
REDUCTIONS = ("sum", "max")
ACROSS_UNITS = (*REDUCTIONS, "cumsum", "reverse_cumsum")
VIEWS = ("slice", "broadcast")
COSTLY = {"sigmoid", "tanh", "exp", "log", "log1p", "sqrt", "div", *ACROSS_UNITS}  # better stored than computed twice


class Unsupported(Exception):
    """Why a scan cannot be fused."""


class Node:
    """An operation named above, "cat", "constant", or a leaf: "input", "state", "vector", "matrix", "map" or "seed".

    `label` is a leaf's name, a constant's value or a slice's start. A comparison gives 1 or 0.
    A constant of width 0 fits any width.
    """

    def __init__(self, op: str, *args: Node, width: int = 0, label: Any = None) -> None:
        self.op, self.args, self.width, self.label = op, args, width, label
        self.slices: dict[tuple[int, int], Node] = {}
        self.summed: bool = op == "batch_sum" or any(argument.summed for argument in args)
        if self.summed and not self._is_linear():
            raise Unsupported("its step changes a weight's gradient after that is summed over the batch")

    def _is_linear(self) -> bool:
        """The kernels sum a weight's gradient over the batch last. Only linear operations may be done before that."""
        summed = [argument.summed for argument in self.args]
        match self.op:
            case "batch_sum":
                return not summed[0]
            case "mul":
                return sum(summed) == 1
            case "div":
                return not summed[1]
            case "where":
                return not summed[0] and all(term.summed or term.is_zero for term in self.args[1:])
        linear = "add", "sub", "cat", "sum", "cumsum", "reverse_cumsum", "flip", *VIEWS
        return self.op in linear and all(term.summed or term.is_zero for term in self.args)

    @property
    def is_zero(self) -> bool:
        return self.op == "constant" and self.label == 0

    @property
    def pieces(self) -> tuple[Node, ...]:
        return self.args if self.op == "cat" else (self,)

    def __add__(self, other: Node | float) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return self if other == 1 else apply("mul", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return self * (1 / other) if isinstance(other, int | float) and other else apply("div", self, other)

    def __lt__(self, other: Node | float) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Node | float) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Node | float) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: Node | float) -> Node:
        return apply("le", other, self)

    __radd__, __rmul__ = __add__, __mul__


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else Node("constant", label=float(value))


def apply(op: str, *operands: Node | float) -> Node:
    """An elementwise operation. Operands of width 1 are broadcast."""
    width = max(as_node(operand).width for operand in operands)
    args = [broadcast(node, width) if node.width else node for node in map(as_node, operands)]
    if any(node.op == "cat" for node in args):
        edges = sorted({edge for node in args for edge in accumulate((p.width for p in node.pieces), initial=0)})
        return cat(apply(op, *(cut(node, start, stop) for node in args)) for start, stop in pairwise(edges))
    if op == "add" and any(node.is_zero for node in args):  # as between the gradients of two slices
        return broadcast(args[args[0].is_zero], width)
    if op == "batch_sum" and args[0].is_zero:
        return args[0]
    return Node(op, *args, width=width)


def broadcast(value: Node | float, width: int) -> Node:
    node = as_node(value)
    if node.width == width:
        return node
    if node.op == "constant":
        return Node("constant", width=width, label=node.label)
    if not node.width:  # arithmetic on constants alone
        return Node(node.op, *(broadcast(argument, width) for argument in node.args), width=width)
    if node.width != 1:
        raise Unsupported(f"its step combines values of widths {node.width} and {width}")
    if node.op in ("add", "sub", "mul"):  # cheaper done for each unit than in a loop of its own
        return apply(node.op, *(broadcast(argument, width) for argument in node.args))
    return Node("broadcast", node, width=width)


def cat(nodes: Iterable[Node]) -> Node:
    pieces = [piece for node in nodes for piece in node.pieces if piece.width]
    return pieces[0] if len(pieces) == 1 else Node("cat", *pieces, width=sum(piece.width for piece in pieces))


def cut(node: Node, start: int, stop: int) -> Node:
    """The units from `start` up to `stop`. The same cut gives the same node."""
    if not node.width or stop - start == node.width:
        return node
    if (start, stop) not in node.slices:
        node.slices[start, stop] = _cut(node, start, stop)
    return node.slices[start, stop]


def _cut(node: Node, start: int, stop: int) -> Node:
    if start == stop:
        return as_node(0)
    if node.op == "cat":
        spans = zip(node.args, pairwise(accumulate((piece.width for piece in node.args), initial=0)), strict=True)
        return cat(cut(p, max(start, a) - a, min(stop, b) - a) for p, (a, b) in spans if a < stop and start < b)
    if node.op in ("constant", "broadcast"):
        return broadcast(node.args[0] if node.args else node, stop - start)
    if node.op == "slice":
        return cut(node.args[0], node.label + start, node.label + stop)
    if node.op in ELEMENTWISE:
        return Node(node.op, *(cut(argument, start, stop) for argument in node.args), width=stop - start)
    return Node("slice", node, width=stop - start, label=start)


def total(node: Node) -> Node:
    """The sum across units."""
    return reduce(Node.__add__, (Node("sum", piece, width=1) if piece.width > 1 else piece for piece in node.pieces))


def cumsum(node: Node, reverse: bool = False) -> Node:
    order, sums, before = -1 if reverse else 1, [], as_node(0)
    for piece in node.pieces[::order]:
        sums.append(Node("reverse_cumsum" if reverse else "cumsum", piece, width=piece.width) + before)
        before = before + total(piece)
    return cat(sums[::order])


def in_order(roots: Iterable[Node], known: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """All that the roots depend on, each after its arguments, looking no further back than a known node."""
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in order:
            for argument in () if known(node) else node.args:
                visit(argument)
            order[node] = None

    for root in roots:
        visit(root)
    return list(order)
