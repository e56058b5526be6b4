"""The few per-unit operations that an emitter must provide, and torch's operations in terms of them."""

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


def _primitive(op: str) -> Callable[..., Node]:
    return lambda *args: Node(op, *args)


where, sigmoid, exp, log1p = map(_primitive, ["where", "sigmoid", "exp", "log1p"])


def _clamp(a: Node, min: Node | float | None = None, max: Node | float | None = None) -> Node:
    a = a if min is None else where(a < min, min, a)  # comparisons with NaN are false, so it passes
    return a if max is None else where(a > max, max, a)


def _power(a: Node, exponent: Node | float) -> Node:
    if isinstance(exponent, Node) or (2 * exponent) % 1 or abs(exponent) > 16:
        raise Unsupported("its step takes a power other than a small multiple of 1/2")
    if exponent < 0:
        return Node("div", 1, _power(a, -exponent))
    if exponent <= 1:
        return {0: as_node(1), 0.5: Node("sqrt", a), 1: a}[exponent]
    return a * _power(a, exponent - 1)


def _softplus(a: Node, beta: float = 1, threshold: float = 20) -> Node:
    return where(a * beta > threshold, a, log1p(exp(a * beta)) / beta)


def _elu_backward(g: Node, alpha: float, scale: float, rate: float, is_result: bool, a: Node) -> Node:
    return g * where(a <= 0, (a + alpha * scale if is_result else exp(a * rate) * (alpha * scale)) * rate, scale)


# By name in torch.ops.aten. Those ending in _backward are what autograd calls; it composes all other derivatives.
LOWERINGS: dict[str, Callable[..., Node]] = {
    **{op: _primitive(op) for op in [*FUNCTIONS, "lt", "le", "eq", "ne", "where"]},
    **dict.fromkeys(["alias", "clone", "_to_copy", "lift_fresh"], lambda a, **_: a),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "empty_like", "zero"], lambda *_, **__: as_node(0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda *_, **__: as_node(1)),
    **dict.fromkeys(["scalar_tensor", "full", "full_like", "new_full", "fill"], lambda *args, **_: as_node(args[-1])),
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "neg": lambda a: a * -1,
    "pow": _power,
    "reciprocal": lambda a: _power(a, -1),
    "rsqrt": lambda a: _power(a, -0.5),
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "addcmul": lambda a, b, c, value=1: a + b * c * value,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": lambda a: Node("ne", a, a),
    **dict.fromkeys(["logical_and", "bitwise_and"], lambda a, b: where(a, b, 0)),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda a, b: where(a, 1, b)),
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda a: where(a, 0, 1)),
    **dict.fromkeys(["sign", "sgn"], lambda a: (a > 0) - (a < 0)),
    "masked_fill": lambda a, mask, value: where(mask, value, a),
    "maximum": lambda a, b: where(Node("ne", b, b), b, _clamp(a, min=b)),
    "minimum": lambda a, b: where(Node("ne", b, b), b, _clamp(a, max=b)),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda a, max: _clamp(a, max=max),
    "sigmoid_backward": lambda g, y: g * (y * (1 - y)),
    "tanh_backward": lambda g, y: g * (1 - y * y),
    "relu": lambda a: _clamp(a, min=0),
    "threshold_backward": lambda g, a, threshold: where(a <= threshold, 0, g),
    "leaky_relu": lambda a, slope=0.01: where(a > 0, a, a * slope),
    "leaky_relu_backward": lambda g, a, slope, is_result: where(a > 0, g, g * slope),
    "hardtanh": lambda a, min=-1, max=1: _clamp(a, min, max),
    "hardtanh_backward": lambda g, a, min, max: where(a <= min, 0, where(a >= max, 0, g)),
    "hardsigmoid": lambda a: _clamp(a + 3, 0, 6) / 6,
    "hardsigmoid_backward": lambda g, a: where(Node("abs", a) < 3, g / 6, 0),
    "log_sigmoid_forward": lambda a: _clamp(a, max=0) - log1p(exp(Node("abs", a) * -1)),
    "log_sigmoid_backward": lambda g, a: g * sigmoid(a * -1),
    "softplus": _softplus,
    "softplus_backward": lambda g, a, beta, threshold: where(a * beta > threshold, g, g * sigmoid(a * beta)),
    "silu": lambda a: a * sigmoid(a),
    "silu_backward": lambda g, a: g * (s := sigmoid(a)) * (1 + a * (1 - s)),
    "elu": lambda a, alpha=1, scale=1, rate=1: where(a <= 0, (exp(a * rate) - 1) * alpha, a) * scale,
    "elu_backward": _elu_backward,
}
