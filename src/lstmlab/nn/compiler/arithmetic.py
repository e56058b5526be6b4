"""The few per-unit operations that an emitter must provide."""

from collections.abc import Callable, Iterable
from typing import Any

FUNCTIONS = ("sigmoid", "tanh", "exp", "log", "log1p", "sqrt", "abs")
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
COSTLY = {"sigmoid", "tanh", "exp", "log", "log1p", "sqrt", "div"}  # better remembered than computed again


class Unsupported(Exception):
    """Why a scan cannot be fused."""


class Node:
    """One float for each unit. `op` is a function, an operator, "where", "constant" or the kind of a leaf.

    A comparison gives 1 or 0. A leaf has no arguments, and `label` is its name, or a constant's value.
    """

    def __init__(self, op: str, *args: "Node | float", label: Any = None) -> None:
        self.op, self.label = op, label
        self.args: tuple[Node, ...] = tuple(map(as_node, args))

    def __add__(self, other: "Node | float") -> "Node":
        return Node("add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return Node("sub", self, other)

    def __rsub__(self, other: float) -> "Node":
        return Node("sub", other, self)

    def __mul__(self, other: "Node | float") -> "Node":
        return self if other == 1 else Node("mul", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return self * (1 / other) if isinstance(other, int | float) and other else Node("div", self, other)

    def __lt__(self, other: "Node | float") -> "Node":
        return Node("lt", self, other)

    def __le__(self, other: "Node | float") -> "Node":
        return Node("le", self, other)

    def __gt__(self, other: "Node | float") -> "Node":
        return Node("lt", other, self)

    def __ge__(self, other: "Node | float") -> "Node":
        return Node("le", other, self)

    __radd__, __rmul__ = __add__, __mul__


def as_node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else Node("constant", label=float(value))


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
