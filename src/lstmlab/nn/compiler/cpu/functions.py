"""The primitive operations on vectors. Each is accurate to a few units in the last place, and passes NaN on."""

import math
import operator
from collections.abc import Callable, Sequence

from llvmlite import ir

from lstmlab.nn.compiler.cpu.code import INT32, Code, Int, Pointer, Vector
from lstmlab.nn.compiler.graph import OPERATORS
from lstmlab.nn.internals import TWISTER_WORDS

MANTISSA_BITS, EXPONENT_BIAS = 23, 127
EXP_SERIES = [1 / math.factorial(power) for power in range(7)]


def exp(x: Vector) -> Vector:
    scale, r = _split_exponent(_clamp(x, -88, 89))  # at these ends the scale is 0 and infinity
    return scale * _polynomial(r, EXP_SERIES)


def sigmoid(x: Vector) -> Vector:
    return x.code.vector(1) / (exp(x * -1) + 1)


def tanh(x: Vector) -> Vector:
    scale, r = _split_exponent(_clamp(x + x, -20, 20))
    grown = scale * r * _polynomial(r, EXP_SERIES[1:]) + (scale - 1)  # exp(2x) - 1, with no cancellation near 0
    return grown / (grown + 2)


def log(x: Vector, x_minus_one: Vector | None = None) -> Vector:
    """Writes x as 2^n (1 + f) with 1 + f near 1, where the series of artanh converges fast."""
    code, emit = x.code, x.code.builder
    bits, sqrt_half = _bits(x), _bits(code.vector(math.sqrt(0.5)))
    exponent = emit.ashr(emit.sub(bits, sqrt_half), code.integers([MANTISSA_BITS] * code.lanes))
    n = Vector(code, emit.sitofp(exponent, code.floats))
    f = Vector(code, emit.bitcast(emit.sub(bits, _as_exponent(x, exponent)), code.floats)) - 1
    if x_minus_one is not None:
        f = n.compare("==", 0).choose(x_minus_one, f)
    s = f / (f + 2)
    result = s * _polynomial(s * s, [2 / power for power in range(1, 10, 2)]) + n * math.log(2)
    result = x.compare("<", math.inf).choose(result, x)
    return x.compare("<=", 0).choose(x.compare("==", 0).choose(-math.inf, math.nan), result)


def maximum(a: Vector, b: Vector) -> Vector:
    return b.compare("!=", b).choose(b, a.compare("<", b).choose(b, a))


def across_lanes(combine: Callable[[Vector, Vector], Vector], x: Vector) -> Vector:
    """The sum or the maximum of the lanes, in every lane."""
    lanes = x.code.lanes
    for bit in range(lanes.bit_length() - 1):
        x = combine(x, x.shuffle(x, [lane ^ 2**bit for lane in range(lanes)]))
    return x


def running_sum(x: Vector, carried: Vector, backwards: bool) -> tuple[Vector, Vector]:
    """The cumulative sum along the lanes, and the total to carry into the next vector."""
    lanes, zero = x.code.lanes, x.code.vector(0)
    for bit in range(lanes.bit_length() - 1):
        sources = [lane + 2**bit if backwards else lane - 2**bit for lane in range(lanes)]
        x = x + x.shuffle(zero, [source if 0 <= source < lanes else lanes for source in sources])
    return x + carried, x.shuffle(x, [0 if backwards else lanes - 1] * lanes) + carried


def twist(code: Code, words: Pointer, count: Int) -> None:
    """Runs the Mersenne Twister on from its block at `words`. Each of `count` spent words becomes a float in [0, 1)."""
    emit = code.builder

    def each(number: int) -> ir.Constant:
        return code.integers([number] * code.lanes)

    for k in code.range(count, step=code.lanes):
        word, following, far = (_bits((words + (k + offset)).load()) for offset in (0, 1, 397))
        joined = emit.or_(emit.and_(word, each(0x80000000)), emit.and_(following, each(0x7FFFFFFF)))
        if_odd = emit.and_(emit.neg(emit.and_(following, each(1))), each(0x9908B0DF))
        new = emit.xor(far, emit.xor(emit.lshr(joined, each(1)), if_odd))
        (words + (k + TWISTER_WORDS)).store(Vector(code, emit.bitcast(new, code.floats)))
        tempering = (emit.lshr, 11, -1), (emit.shl, 7, 0x9D2C5680), (emit.shl, 15, 0xEFC60000), (emit.lshr, 18, -1)
        for shift, bits, mask in tempering:
            word = emit.xor(word, emit.and_(shift(word, each(bits)), each(mask)))
        (words + k).store(Vector(code, emit.sitofp(emit.and_(word, each(2**24 - 1)), code.floats)) * 2**-24)


def _split_exponent(x: Vector) -> tuple[Vector, Vector]:
    """2^n and r, such that x = n ln 2 + r with r small."""
    rounder = 1.5 * 2**MANTISSA_BITS + EXPONENT_BIAS  # adding it leaves n, biased, in the lowest bits
    shifted = x * math.log2(math.e) + rounder
    n = shifted - rounder
    scale = Vector(x.code, x.code.builder.bitcast(_as_exponent(x, _bits(shifted)), x.code.floats))
    return scale, x - n * math.log(2)


def _bits(x: Vector) -> ir.Value:
    return x.code.builder.bitcast(x.ir, ir.VectorType(INT32, x.code.lanes))


def _as_exponent(like: Vector, integers: ir.Value) -> ir.Value:
    return like.code.builder.shl(integers, like.code.integers([MANTISSA_BITS] * like.code.lanes))


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = x.code.vector(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _clamp(x: Vector, low: float, high: float) -> Vector:
    x = x.compare("<", low).choose(low, x)
    return x.compare(">", high).choose(high, x)


def _comparison(predicate: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.compare(predicate, b).choose(1, 0)


PRIMITIVES: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    **{op: _comparison(OPERATORS[op]) for op in ["lt", "le", "eq", "ne"]},
    "where": lambda condition, a, b: condition.compare("!=", 0).choose(a, b),
    "sigmoid": sigmoid,
    "tanh": tanh,
    "exp": exp,
    "log": log,
    "log1p": lambda x: log(x + 1, x),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "abs": lambda x: x.intrinsic("fabs"),
    "batch_sum": lambda x: x,  # the store adds
}
REDUCTIONS: dict[str, tuple[Callable[[Vector, Vector], Vector], float]] = {  # each with its neutral value
    "sum": (operator.add, 0),
    "max": (maximum, -math.inf),
}
