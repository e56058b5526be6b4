"""Writes LLVM functions in ordinary Python notation.

Arithmetic on an Int, a Pointer or a Vector emits an instruction, and `for i in code.range(n)` emits a loop.
Plain Python loops and conditions run while the code is written, so they unroll and specialise it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

FLOAT, INT, INT32, POINTER, VOID = ir.FloatType(), ir.IntType(64), ir.IntType(32), ir.PointerType(), ir.VoidType()
FLUSH_SUBNORMALS = 0x8040  # two bits of x86's MXCSR register


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a vector register
    registers: int
    bfloat16: bool = False  # matrix products use AVX-512's dot products of bfloat16 pairs

    @property
    def terms(self) -> int:
        """The terms of a matrix product that one 32-bit word holds."""
        return 2 if self.bfloat16 else 1


class Value:
    def __init__(self, code: Code, ir_value: ir.Value) -> None:
        self.code, self.ir = code, ir_value


def _on_ints(instruction: str, *predicate: str) -> Callable[..., Int]:
    return lambda a, b: Int(a.code, getattr(a.code.builder, instruction)(*predicate, a.ir, a.code.int(b).ir))


class Int(Value):
    """A 64-bit integer, or the result of a comparison."""

    __add__ = __radd__ = _on_ints("add")
    __mul__ = __rmul__ = _on_ints("mul")
    __sub__, __floordiv__, __or__, __and__ = map(_on_ints, ["sub", "sdiv", "or_", "and_"])
    __lt__, __gt__, equals = (_on_ints("icmp_signed", predicate) for predicate in ["<", ">", "=="])

    def choose(self, if_true: Int | int, if_false: Int | int) -> Int:
        return Int(self.code, self.code.builder.select(self.ir, self.code.int(if_true).ir, self.code.int(if_false).ir))

    def at_most(self, limit: Int | int) -> Int:
        return (self < limit).choose(self, limit)

    def as_pointer(self) -> Pointer:
        return Pointer(self.code, self.code.builder.inttoptr(self.ir, POINTER))


def _on_vectors(instruction: str) -> Callable[..., Vector]:
    def emit(a: Vector, b: Vector | float) -> Vector:
        # "contract" lets a product and a sum fuse. No flag may assume that values are finite.
        return Vector(a.code, getattr(a.code.builder, instruction)(a.ir, a.code.vector(b).ir, flags=["contract"]))

    return emit


class Vector(Value):
    """A register full of floats, or a mask over them."""

    __add__ = __radd__ = _on_vectors("fadd")
    __mul__ = __rmul__ = _on_vectors("fmul")
    __sub__, __truediv__ = _on_vectors("fsub"), _on_vectors("fdiv")

    def compare(self, predicate: str, other: Vector | float) -> Vector:
        emit = self.code.builder.fcmp_unordered if predicate == "!=" else self.code.builder.fcmp_ordered
        return Vector(self.code, emit(predicate, self.ir, self.code.vector(other).ir))

    def choose(self, if_true: Vector | float, if_false: Vector | float) -> Vector:
        code = self.code
        return Vector(code, code.builder.select(self.ir, code.vector(if_true).ir, code.vector(if_false).ir))

    def intrinsic(self, name: str) -> Vector:
        return Vector(self.code, self.code.call(f"llvm.{name}.v{self.code.lanes}f32", self, returns=self.ir.type))

    def shuffle(self, other: Vector, lanes: Sequence[int]) -> Vector:
        return Vector(self.code, self.code.builder.shuffle_vector(self.ir, other.ir, self.code.integers(lanes)))


class Pointer(Value):
    """The address of a float. A mask keeps a load or a store from touching the other lanes' memory."""

    def __add__(self, floats: Int | int) -> Pointer:
        return Pointer(self.code, self.code.builder.gep(self.ir, [self.code.int(floats).ir], source_etype=FLOAT))

    def load(self, mask: Vector | None = None) -> Vector:
        code = self.code
        if mask is None:
            return Vector(code, code.builder.load(self.ir, align=4, typ=code.floats))
        name = f"llvm.masked.load.v{code.lanes}f32.p0"
        return Vector(code, code.call(name, self, INT32(4), mask, code.vector(0), returns=code.floats))

    def store(self, value: Vector, mask: Vector | None = None) -> None:
        if mask is None:
            self.code.builder.store(value.ir, self.ir, align=4)
        else:
            self.code.call(f"llvm.masked.store.v{self.code.lanes}f32.p0", value, self, INT32(4), mask)

    def broadcast(self) -> Vector:
        return Vector(self.code, self.code.splat(self.code.builder.load(self.ir, align=4, typ=FLOAT)))

    def entry(self, index: int) -> ir.Value:
        """The address of an entry, if this is a table of integers and addresses."""
        return (self + 2 * index).ir

    def read(self, index: int, kind: type[Value]) -> Any:
        return kind(self.code, self.code.builder.load(self.entry(index), typ=INT if kind is Int else POINTER))

    def prefetch(self) -> None:
        self.code.call("llvm.prefetch.p0", self, INT32(0), INT32(3), INT32(1))  # to read, into every level, data


class Variable:
    """A value that changes from one pass of a loop to the next. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.code, self.kind = initial.code, type(initial)
        self.slot = self.code.stack_slot(initial.ir.type)
        self.set(initial)

    def get(self) -> Any:
        return self.kind(self.code, self.code.builder.load(self.slot))

    def set(self, value: Value) -> None:
        self.code.builder.store(value.ir, self.slot)


class Code:
    """One function being written, as `with Code(...) as code`. Its `arguments` are of the kinds given."""

    def __init__(self, module: ir.Module, target: Target, name: str, kinds: Sequence[type[Value]]) -> None:
        self.module, self.target, self.lanes = module, target, target.lanes
        self.floats = ir.VectorType(FLOAT, target.lanes)
        function = ir.Function(module, ir.FunctionType(VOID, [INT if k is Int else POINTER for k in kinds]), name)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments: list[Any] = [kind(self, value) for kind, value in zip(kinds, function.args, strict=True)]

    def __enter__(self) -> Code:
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.ret_void()

    def int(self, value: Any) -> Int:
        return value if isinstance(value, Int) else Int(self, INT(+value))

    def vector(self, value: Vector | float) -> Vector:
        return value if isinstance(value, Vector) else Vector(self, self.floats([float(value)] * self.lanes))

    def integers(self, values: Sequence[Any]) -> ir.Constant:
        return ir.VectorType(INT32, self.lanes)(list(values))

    def splat(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(ir.VectorType(scalar.type, self.lanes)(None), scalar, INT32(0))
        return self.builder.shuffle_vector(first, first, self.integers([0] * self.lanes))

    def mask(self, start: Any, stop: Any) -> Vector:
        """The lanes from start up to stop."""
        lane, emit = self.integers(range(self.lanes)), self.builder
        low, high = (self.splat(emit.trunc(self.int(bound).ir, INT32)) for bound in (start, stop))
        return Vector(self, emit.and_(emit.icmp_signed(">=", lane, low), emit.icmp_signed("<", lane, high)))

    def stack_slot(self, kind: ir.Type) -> ir.Value:
        with self.builder.goto_entry_block():
            return self.builder.alloca(kind)

    def call(self, name: str, *arguments: Any, returns: ir.Type = VOID) -> ir.Value:
        values = [a.ir if isinstance(a, Value) else a if isinstance(a, ir.Value) else INT(+a) for a in arguments]
        signature = ir.FunctionType(returns, [value.type for value in values])
        return self.builder.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), values)

    def when(self, condition: Int) -> AbstractContextManager:
        return self.builder.if_then(condition.ir)

    def switch(self, value: Int, cases: Sequence[Any]) -> Iterator[Any]:
        """The body is written once for each case, and runs for the one that equals the value."""
        after = self.builder.append_basic_block()
        switch = self.builder.switch(value.ir, after)
        for case in cases:
            self.builder.position_at_end(self.builder.append_basic_block())
            switch.add_case(case, self.builder.block)
            yield case
            self.builder.branch(after)
        self.builder.position_at_end(after)

    def repeat(self, condition: Callable[[], Int]) -> Iterator[None]:
        """A while loop."""
        head, body, after = (self.builder.append_basic_block() for _ in "123")
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(head)
        self.builder.position_at_end(after)

    def range(self, stop: Any, start: Any = 0, step: Any = 1) -> Iterator[Int]:
        index = Variable(self.int(start))
        for _ in self.repeat(lambda: index.get() < stop):
            yield index.get()
            index.set(index.get() + step)

    def across(self, width: Any, backwards: bool = False) -> Iterator[tuple[Int, Vector | None]]:
        """The offset of each vector in a row of floats, with a mask for a last one that is not full."""
        if not isinstance(width, Int) and width < self.lanes:
            yield self.int(0), self.mask(0, width)
            return
        whole = width & -self.lanes
        for part in ("tail", "body") if backwards else ("body", "tail"):
            if part == "body":
                for offset in self.range(whole, step=self.lanes):
                    yield whole - self.lanes - offset if backwards else offset, None
            else:
                with self.when(whole < width):
                    yield whole, self.mask(0, width - whole)

    def claimed_jobs(self, counter: Pointer, jobs: Int) -> Iterator[Int]:
        """Work queue: a loop over the jobs that no other thread took first. No result depends on who runs a job."""
        job = Variable(self.int(0))

        def claim() -> Int:
            job.set(Int(self, self.builder.atomic_rmw("add", counter.ir, INT(1), "monotonic")))
            return job.get() < jobs

        with self._subnormals_flushed():
            for _ in self.repeat(claim):
                yield job.get()

    @contextmanager
    def _subnormals_flushed(self) -> Iterator[None]:
        """Vanishing gradients pass through subnormal numbers, which x86 handles up to a hundred times more slowly."""
        if not self.target.triple.startswith("x86_64"):
            yield
            return
        before, during = self.stack_slot(INT32), self.stack_slot(INT32)
        self.call("llvm.x86.sse.stmxcsr", before)
        self.builder.store(self.builder.or_(self.builder.load(before), INT32(FLUSH_SUBNORMALS)), during)
        self.call("llvm.x86.sse.ldmxcsr", during)
        yield
        self.call("llvm.x86.sse.ldmxcsr", before)
