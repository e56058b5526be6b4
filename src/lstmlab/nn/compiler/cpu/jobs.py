"""How a thread takes up work inside a kernel."""

from collections.abc import Iterator
from contextlib import contextmanager

from lstmlab.nn.compiler.cpu.code import INT, INT32, Code, Int, Pointer, Variable

FLUSH_SUBNORMALS = 0x8040  # two bits of x86's MXCSR register


def claimed_jobs(code: Code, counter: Pointer, jobs: Int) -> Iterator[Int]:
    """A loop over the jobs that no other thread took first. A job's result never depends on who runs it."""
    job = Variable(code.int(0))

    def claim() -> Int:
        job.set(Int(code, code.builder.atomic_rmw("add", counter.ir, INT(1), "monotonic")))
        return job.get() < jobs

    with _subnormals_flushed(code):
        for _ in code.repeat(claim):
            yield job.get()


@contextmanager
def _subnormals_flushed(code: Code) -> Iterator[None]:
    """Vanishing gradients pass through subnormal numbers, which x86 handles up to a hundred times more slowly."""
    if not code.target.triple.startswith("x86_64"):
        yield
        return
    before, during = code.stack_slot(INT32), code.stack_slot(INT32)
    code.call("llvm.x86.sse.stmxcsr", before)
    code.builder.store(code.builder.or_(code.builder.load(before), INT32(FLUSH_SUBNORMALS)), during)
    code.call("llvm.x86.sse.ldmxcsr", during)
    yield
    code.call("llvm.x86.sse.ldmxcsr", before)
