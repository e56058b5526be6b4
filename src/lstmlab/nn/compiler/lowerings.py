"""torch's per-unit operations, in terms of the few that an emitter provides."""

import math
from collections.abc import Callable, Sequence

from lstmlab.nn.compiler.arithmetic import FUNCTIONS, Node, as_node

WHOLE = 2.0**23  # from here on, every float32 is a whole number


def _primitive(op: str) -> Callable[..., Node]:
    return lambda *args: Node(op, *args)


where, sigmoid, tanh, exp, log, log1p, absolute = map(
    _primitive, ["where", "sigmoid", "tanh", "exp", "log", "log1p", "abs"]
)


def _clamp(a: Node, min: Node | float | None = None, max: Node | float | None = None) -> Node:
    a = a if min is None else where(a < min, min, a)  # comparisons with NaN are false, so it passes
    return a if max is None else where(a > max, max, a)


def _divide(a: Node, b: Node | float) -> Node:
    """Only a power of two has an exact reciprocal: 41 * (1 / 41) is not 1, which `floor` and `==` would notice."""
    return a / b if isinstance(b, Node) or math.frexp(b)[0] == 0.5 else Node("div", a, b)


def _polynomial(a: Node, coefficients: Sequence[float]) -> Node:
    first, *rest = coefficients
    return _polynomial(a, rest) * a + first if rest else as_node(first)


def _round(a: Node) -> Node:
    size = absolute(a)
    return where(size < WHOLE, (size + WHOLE - WHOLE) * where(a < 0, -1, 1), a)


def _alternating(n: Node) -> Node:
    """(-1) ** n, for a whole n."""
    return 1 - 2 * absolute(n - 2 * _round(n / 2))


def _power(a: Node | float, exponent: Node | float) -> Node:
    a = as_node(a)
    if isinstance(exponent, Node) or (2 * exponent) % 1 or abs(exponent) > 16:
        e = as_node(exponent)
        sign = where(a < 0, where(Node("eq", _round(e), e), _alternating(e), math.nan), 1)
        return where(e, sign * exp(e * log(absolute(a))), 1)
    if exponent < 0:
        return Node("div", 1, _power(a, -exponent))
    if exponent <= 1:
        return {0: as_node(1), 0.5: Node("sqrt", a), 1: a}[exponent]
    return a * _power(a, exponent - 1)


def _expm1(a: Node) -> Node:
    half = tanh(a / 2)
    return where(absolute(a) < 1, 2 * half / (1 - half), exp(a) - 1)


def _sine(a: Node, lead: float = 0) -> Node:
    """sin(a + lead * pi). The multiple of pi is taken off in parts short enough to multiply without rounding."""
    n = _round(a / math.pi + lead)
    turns, parts = n - lead, [201 / 2**6, 507 / 2**19]
    r = _clamp(a - turns * parts[0] - turns * parts[1] - turns * (math.pi - sum(parts)), -2, 2)
    return _alternating(n) * r * _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])


def _erf(a: Node) -> Node:
    """Its series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(6)]
    t = Node("div", 1, 1 + 0.3275911 * absolute(a))
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(a * a * -1)
    return where(absolute(a) < 0.5, a * _polynomial(a * a, series), where(a < 0, tail - 1, 1 - tail))


def _normal(a: Node, approximate: str) -> tuple[Node, Node]:
    """The distribution function by which GELU multiplies, and its slope."""
    if approximate == "none":
        return 0.5 + 0.5 * _erf(a / math.sqrt(2)), exp(a * a * -0.5) / math.sqrt(2 * math.pi)
    scale, cubic = math.sqrt(8 / math.pi), 0.044715
    share = sigmoid(scale * a * (1 + cubic * a * a))
    return share, share * (1 - share) * scale * (1 + 3 * cubic * a * a)


def _gelu_backward(g: Node, a: Node, approximate: str = "none") -> Node:
    share, slope = _normal(a, approximate)
    return g * (share + a * slope)


def _logaddexp(a: Node, b: Node) -> Node:
    gap = where(Node("eq", a, b), 0, absolute(a - b))  # two equal infinities have no gap
    return where(a < b, b, a) + log1p(exp(gap * -1))


def _softplus(a: Node, beta: float = 1, threshold: float = 20) -> Node:
    return where(a * beta > threshold, a, log1p(exp(a * beta)) / beta)


def _elu_backward(g: Node, alpha: float, scale: float, rate: float, is_result: bool, a: Node) -> Node:
    return g * where(a <= 0, (a + alpha * scale if is_result else exp(a * rate) * (alpha * scale)) * rate, scale)


# By name in torch.ops.aten. Those ending in _backward are what autograd calls; it composes all other derivatives.
LOWERINGS: dict[str, Callable[..., Node]] = {
    **{op: _primitive(op) for op in [*FUNCTIONS, "lt", "le", "eq", "ne", "where"]},
    **dict.fromkeys(["clone", "_to_copy", "lift_fresh"], lambda a, **_: a),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "empty_like", "zero"], lambda *_, **__: as_node(0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda *_, **__: as_node(1)),
    **dict.fromkeys(["scalar_tensor", "full", "full_like", "new_full", "fill"], lambda *args, **_: as_node(args[-1])),
    "copy": lambda a, source: source,
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": lambda a, b: a * b,
    "div": _divide,
    "neg": lambda a: a * -1,
    "pow": _power,
    "reciprocal": lambda a: _power(a, -1),
    "rsqrt": lambda a: _power(a, -0.5),
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "addcmul": lambda a, b, c, value=1: a + b * c * value,
    "addcdiv": lambda a, b, c, value=1: a + b / c * value,
    "expm1": _expm1,
    "exp2": lambda a: exp(a * math.log(2)),
    "log2": lambda a: log(a) / math.log(2),
    "log10": lambda a: log(a) / math.log(10),
    "logaddexp": _logaddexp,
    "sin": _sine,
    "cos": lambda a: _sine(a, lead=0.5),
    "sinh": lambda a: (_expm1(a) - _expm1(a * -1)) / 2,
    "cosh": lambda a: (exp(a) + exp(a * -1)) / 2,
    "erf": _erf,
    "round": _round,
    "floor": lambda a: (whole := _round(a)) - (whole > a),
    "ceil": lambda a: (whole := _round(a)) + (whole < a),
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
    "threshold": lambda a, threshold, value: where(a <= threshold, value, a),
    "threshold_backward": lambda g, a, threshold: where(a <= threshold, 0, g),
    "leaky_relu": lambda a, slope=0.01: where(a > 0, a, a * slope),
    "leaky_relu_backward": lambda g, a, slope, is_result: where(a > 0, g, g * slope),
    "hardtanh": lambda a, min=-1, max=1: _clamp(a, min, max),
    "hardtanh_backward": lambda g, a, min, max: where(a <= min, 0, where(a >= max, 0, g)),
    "hardsigmoid": lambda a: _clamp(a + 3, 0, 6) / 6,
    "hardsigmoid_backward": lambda g, a: where(absolute(a) < 3, g / 6, 0),
    "hardswish": lambda a: a * _clamp(a + 3, 0, 6) / 6,
    "hardswish_backward": lambda g, a: where(a <= -3, 0, where(a < 3, g * (a / 3 + 0.5), g)),
    "log_sigmoid_forward": lambda a: _clamp(a, max=0) - log1p(exp(absolute(a) * -1)),
    "log_sigmoid_backward": lambda g, a: g * sigmoid(a * -1),
    "softplus": _softplus,
    "softplus_backward": lambda g, a, beta, threshold: where(a * beta > threshold, g, g * sigmoid(a * beta)),
    "silu": lambda a: a * sigmoid(a),
    "silu_backward": lambda g, a: g * (s := sigmoid(a)) * (1 + a * (1 - s)),
    "elu": lambda a, alpha=1, scale=1, rate=1: where(a <= 0, _expm1(a * rate) * alpha, a) * scale,
    "celu": lambda a, alpha=1: where(a <= 0, _expm1(a / alpha) * alpha, a),
    "elu_backward": _elu_backward,
    "gelu": lambda a, approximate="none": a * _normal(a, approximate)[0],
    "gelu_backward": _gelu_backward,
    "mish": lambda a: a * tanh(_softplus(a)),
    "mish_backward": lambda g, a: g * ((t := tanh(_softplus(a))) + a * sigmoid(a) * (1 - t * t)),
}
