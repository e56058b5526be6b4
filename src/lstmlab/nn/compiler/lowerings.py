"""torch's operations, in terms of the few primitives that an emitter provides."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from lstmlab.nn.compiler.graph import FUNCTIONS, Node, Unsupported, apply, as_node, broadcast, cat, cumsum, cut, total

WHOLE = 2.0**23  # from here on, every float32 is a whole number


where, sigmoid, tanh, exp, log, log1p, absolute = (
    partial(apply, op) for op in ["where", "sigmoid", "tanh", "exp", "log", "log1p", "abs"]
)


def _clamp(a: Node, min: Node | float | None = None, max: Node | float | None = None) -> Node:
    a = a if min is None else where(a < min, min, a)  # comparisons with NaN are false, so it passes
    return a if max is None else where(a > max, max, a)


def _maximum(a: Node, b: Node) -> Node:
    return where(apply("ne", b, b), b, _clamp(a, min=b))


def _divide(a: Node, b: Node | float) -> Node:
    """Only a power of two has an exact reciprocal: 41 * (1 / 41) is not 1, which `floor` and `==` would notice."""
    return a / b if isinstance(b, Node) or math.frexp(b)[0] == 0.5 else apply("div", a, b)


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
        sign = where(a < 0, where(apply("eq", _round(e), e), _alternating(e), math.nan), 1)
        return where(e, sign * exp(e * log(absolute(a))), 1)
    if exponent < 0:
        return apply("div", 1, _power(a, -exponent))
    if exponent <= 1:
        return {0: as_node(1), 0.5: apply("sqrt", a), 1: a}[exponent]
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
    t = apply("div", 1, 1 + 0.3275911 * absolute(a))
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
    gap = where(apply("eq", a, b), 0, absolute(a - b))  # two equal infinities have no gap
    return where(a < b, b, a) + log1p(exp(gap * -1))


def _softplus(a: Node, beta: float = 1, threshold: float = 20) -> Node:
    return where(a * beta > threshold, a, log1p(exp(a * beta)) / beta)


def _elu_backward(g: Node, alpha: float, scale: float, rate: float, is_result: bool, a: Node) -> Node:
    return g * where(a <= 0, (a + alpha * scale if is_result else exp(a * rate) * (alpha * scale)) * rate, scale)


# By name in torch.ops.aten. Those ending in _backward are what autograd calls; it composes all other derivatives.
ELEMENTWISE: dict[str, Callable[..., Node]] = {
    **{op: partial(apply, op) for op in [*FUNCTIONS, "lt", "le", "eq", "ne", "where"]},
    **dict.fromkeys(["clone", "_to_copy"], lambda a, **_: a),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"], lambda *_, **__: as_node(0)),
    **dict.fromkeys(["empty", "empty_like", "new_empty", "new_empty_strided"], lambda *_, **__: as_node(0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda *_, **__: as_node(1)),
    **dict.fromkeys(["scalar_tensor", "full", "full_like", "new_full", "fill"], lambda *args, **_: as_node(args[-1])),
    "copy": lambda a, source, *_: source,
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
    "isnan": lambda a: apply("ne", a, a),
    **dict.fromkeys(["logical_and", "bitwise_and"], lambda a, b: where(a, b, 0)),
    **dict.fromkeys(["logical_or", "bitwise_or"], lambda a, b: where(a, 1, b)),
    **dict.fromkeys(["logical_not", "bitwise_not"], lambda a: where(a, 0, 1)),
    **dict.fromkeys(["sign", "sgn"], lambda a: (a > 0) - (a < 0)),
    "masked_fill": lambda a, mask, value: where(mask, value, a),
    "maximum": _maximum,
    "minimum": lambda a, b: where(apply("ne", b, b), b, _clamp(a, max=b)),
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


def _mean(a: Node) -> Node:
    return total(a) / a.width


def _largest(a: Node) -> Node:
    return reduce(_maximum, (Node("max", piece, width=1) for piece in a.pieces))


def _first_largest(a: Node) -> tuple[Node, Node]:
    """The largest value and its index."""
    largest = _largest(a)
    return largest, total(apply("eq", cumsum(apply("eq", a, largest)), 0))


def _first_smallest(a: Node) -> tuple[Node, Node]:
    negated, index = _first_largest(a * -1)
    return negated * -1, index


def _scatter(a: Node, index: Node, source: Node) -> Node:
    if index.width != 1:
        raise Unsupported("its step scatters several values in a row")
    return where(apply("eq", cumsum(broadcast(1, a.width)), index + 1), source, a)


def _variance(a: Node, correction: float | None = None) -> Node:
    centred = a - _mean(a)
    return total(centred * centred) / max(0, a.width - (1 if correction is None else correction))


def _norm(a: Node, order: float = 2) -> Node:
    if not 0 < order < math.inf:
        raise Unsupported(f"its step takes a norm of order {order}")
    return _power(total(_power(absolute(a), order)), 1 / order)


def _softmax(a: Node, half_to_float: bool) -> Node:
    weight = exp(a - _largest(a))
    return weight * apply("div", 1, total(weight))


def _log_softmax(a: Node, half_to_float: bool) -> Node:
    shifted = a - _largest(a)
    return shifted - log(total(exp(shifted)))


def _logsumexp(a: Node) -> Node:
    largest = _largest(a)
    shift = where(absolute(largest) < math.inf, largest, 0)
    return log(total(exp(a - shift))) + shift


def _flip(a: Node) -> Node:
    """Autograd writes the derivative of cumsum as flip, cumsum, flip. No other flip reaches an emitter."""
    if a.op == "cumsum" and a.args[0].op == "flip":
        return cumsum(a.args[0].args[0], reverse=True)
    return Node("flip", a, width=a.width)


def _among_zeros(g: Node, sizes: Sequence[int], start: int, stop: int | None = None, step: int = 1) -> Node:
    if step != 1:
        raise Unsupported("its step takes a slice with a stride")
    before = slice(start, stop).indices(sizes[-1])[0]
    return cat([broadcast(0, before), g, broadcast(0, sizes[-1] - before - g.width)])


def _glu(a: Node) -> Node:
    return cut(a, 0, a.width // 2) * sigmoid(cut(a, a.width // 2, a.width))


def _glu_backward(g: Node, a: Node) -> Node:
    gate = sigmoid(cut(a, g.width, a.width))
    return cat([g * gate, g * cut(a, 0, g.width) * gate * (1 - gate)])


def layer_norm(a: Node, gain: Node | None, bias: Node | None, eps: float) -> tuple[Node, Node, Node]:
    mean = _mean(a)
    centred = a - mean
    scale = _power(_mean(centred * centred) + eps, -0.5)
    result = centred * scale if gain is None else centred * scale * gain
    return result if bias is None else result + bias, mean, scale


def layer_norm_backward(g: Node, a: Node, mean: Node, scale: Node, gain: Node | None) -> tuple[Node, Node, Node]:
    """The gradients of the input, the gain and the bias; the last two before their sum over the batch."""
    normal, d_normal = (a - mean) * scale, g if gain is None else g * gain
    return (d_normal - _mean(d_normal) - normal * _mean(d_normal * normal)) * scale, g * normal, g


# Operations along one dimension, which must be that of the units. With each stands the place of `dim` among its
# arguments. Neither `dim` nor `keepdim` is passed on.
ALONG_UNITS: dict[str, tuple[int, Callable[..., Any]]] = {
    "sum": (1, lambda a, *_: total(a)),
    "mean": (1, lambda a, *_: _mean(a)),
    "amax": (1, lambda a, *_: _largest(a)),
    "amin": (1, lambda a, *_: _largest(a * -1) * -1),
    "max": (1, lambda a, *_: _first_largest(a)),
    "min": (1, lambda a, *_: _first_smallest(a)),
    "scatter": (1, _scatter),
    "var": (1, _variance),
    "var_mean": (1, lambda a, correction=None: (_variance(a, correction), _mean(a))),
    "roll": (2, lambda a, shifts: cat([cut(a, edge := -shifts[0] % a.width, a.width), cut(a, 0, edge)])),
    "std": (1, lambda a, correction=None: apply("sqrt", _variance(a, correction))),
    "linalg_vector_norm": (2, lambda a, order=2, *_: _norm(a, order)),
    "logsumexp": (1, lambda a, *_: _logsumexp(a)),
    "_softmax": (1, _softmax),
    "_softmax_backward_data": (2, lambda g, y, dtype: y * (g - total(g * y))),
    "_log_softmax": (1, _log_softmax),
    "_log_softmax_backward_data": (2, lambda g, y, dtype: g - exp(y) * total(g)),
    "cumsum": (1, cumsum),
    "glu": (1, _glu),
    "glu_backward": (2, _glu_backward),
    "flip": (1, _flip),
    "slice_backward": (2, _among_zeros),
    "select_backward": (2, _among_zeros),
}
