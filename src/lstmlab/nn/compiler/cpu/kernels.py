"""Calls a Program's compiled kernels on tensors: divides the work, provides the memory and starts the threads."""

import ctypes
import mmap
import os
import threading
import weakref
from array import array
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lstmlab.nn.compiler.cpu import build
from lstmlab.nn.compiler.cpu.passes import Layout, Sizes
from lstmlab.nn.compiler.program import Program
from lstmlab.nn.internals import TWISTER_WORDS, native_library, set_twister, twister_of

LARGEST_BLOCK = 64  # sequences; more would push a step's values out of the cache
CHUNK_ROWS = 128  # enough to repay reading a weight's gradient
FEW_ROWS = 16  # in a single step, too few to repay packing the weights
WORK_FOR_A_THREAD = 500_000  # multiply-adds; about what waking one costs
WORK_OF_A_UNIT = 200  # a unit's arithmetic in one step, in the time of a multiply-add
WEIGHTS_FOR_A_THREAD = 30_000
# With fewer sequences and more weights than these, each thread does better to take a part of the weights.
ROWS_FOR_A_JOB, WEIGHTS_FOR_A_TEAM = 7, 200_000
FEW_DRAWS = 30_000  # random numbers; too few to repay reading and writing the generator's state
SMALL_BUFFER = 2**19  # floats; below this the allocator recycles memory by itself
LARGEST_SPARE = 2**26  # floats

Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
Twist = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)

_FIRST_PROCESS = os.getpid()
_thread, _drawing = threading.local(), threading.Lock()
_spares: deque[mmap.mmap] = deque(maxlen=8)


class Plan(NamedTuple):
    """How a pass of some size is run."""

    header: list[int]  # the table's entries up to the addresses
    steps: int
    scratch: int
    tape: int
    launches: list[tuple[Any, int]]  # each kernel, and its number of threads


class CpuKernels:
    """Implements `program.Kernels`."""

    def __init__(self, program: Program, bfloat16: bool = False) -> None:
        host = build.host_target()
        self.program, self.target = program, host._replace(bfloat16=bfloat16 and "+avx512bf16" in host.features)
        self.engine = build.load(self.target, program)
        self.kernels = {name: Kernel(self.engine.get_function_address(name)) for name in build.KERNELS}
        self.twist = Twist(self.engine.get_function_address("twist"))
        self.unlearned = [i for i, n in enumerate(program.weights) if n.op == "vector" and n not in program.gradients]

    def source(self) -> str:
        return build.llvm_source(self.target, self.program)

    def uniform(self, count: int, device: torch.device) -> Tensor:
        """The very numbers of `torch.rand`, whose generator makes them one at a time, ten times more slowly."""
        if count < FEW_DRAWS:
            return torch.rand(count, dtype=torch.float32, device=device)
        with _drawing:
            state = torch.get_rng_state()
            block, spent = twister_of(state)
            last = (spent + count - 1) // TWISTER_WORDS * TWISTER_WORDS  # where the block in use at the end starts
            numbers = recycled(last + 2 * TWISTER_WORDS)
            words = numbers.view(torch.int32)
            words[:TWISTER_WORDS] = block
            self.twist(words.data_ptr(), last)
            set_twister(state, words[last : last + TWISTER_WORDS], spent + count - last)
            self.twist(words[last:].data_ptr(), TWISTER_WORDS)
        return numbers[spent : spent + count]

    def forward(
        self, inputs: Sequence[Tensor], states: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool, record: bool
    ) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
        x, record = inputs[0], record and self.program.needs_tape
        steps, batch, _ = x.shape
        plan = _plan(self, steps, batch, torch.get_num_threads(), record, False)
        outputs = [x.new_empty(steps, batch, node.width) for node in self.program.outputs]
        final = [x.new_empty(batch, node.width) for node in self.program.states]
        tape = recycled(plan.tape) if record else None
        table, _alive = _table(plan, tape, weights, [*inputs, *states, *outputs, *final], reverse)
        _launch(table, plan.launches)
        return outputs, final, tape

    def backward(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        reverse: bool,
        tape: Tensor | None,
        d_results: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        program, x = self.program, inputs[0]
        steps, batch, _ = x.shape
        plan = _plan(self, steps, batch, torch.get_num_threads(), program.needs_tape, True)
        d_inputs = [
            x.new_empty(tensor.shape) if node in program.gradients or (wants and node in program.multiplied) else None
            for node, tensor, wants in zip(program.inputs, inputs, wanted, strict=False)
        ]
        d_states = [
            x.new_empty(batch, node.width) if wants else None
            for node, wants in zip(program.states, wanted[len(inputs) :], strict=False)
        ]
        results = zip(program.outputs + program.states, d_results, strict=True)
        seeds = [_zeros(node.width) if gradient is None else gradient for node, gradient in results]
        table, alive = _table(plan, tape, weights, [*inputs, *seeds, *d_inputs, *d_states], reverse)
        d_weights: list[Any] = list(map(torch.empty_like, alive[: len(weights)]))
        table.extend(map(Tensor.data_ptr, d_weights))
        _launch(table, plan.launches)
        for index in self.unlearned:
            d_weights[index] = None
        return [*d_inputs, *d_states, *d_weights]


@lru_cache(maxsize=1024)
def _plan(kernels: CpuKernels, steps: int, batch: int, threads: int, record: bool, backward: bool) -> Plan:
    program, target = kernels.program, kernels.target
    weights = sum(operand.node.width * node.width for product, _, operand in program.parts for node in product.maps)
    work = steps * batch * (weights + WORK_OF_A_UNIT * program.states[0].width)
    team = threads if batch < ROWS_FOR_A_JOB and weights > WEIGHTS_FOR_A_TEAM else 1
    jobs = 1 if team > 1 else min(threads, batch, 1 + work // WORK_FOR_A_THREAD)
    block = _divide_up(batch, jobs * _divide_up(batch, jobs * LARGEST_BLOCK))
    jobs, chunk = min(jobs, _divide_up(batch, block)), min(steps, _divide_up(CHUNK_ROWS, block))
    irregular = any(p.transposed or node.width % target.lanes for p in program.products for node in p.maps)
    packed = backward or irregular or target.bfloat16 or steps > 1 or block > FEW_ROWS
    sizes = Sizes(steps, batch, jobs, team, block, chunk, int(record), int(packed))
    layout = Layout(program, sizes, program.sizes, target, backward)
    movers = min(jobs, 1 + weights // WEIGHTS_FOR_A_THREAD)  # for the kernels that only move weights
    if backward:
        launches = {"backward_pack": movers, "backward_scan": jobs, "backward_total": movers}
    else:
        launches = ({"forward_pack": movers} if packed else {}) | {"forward_scan": jobs}
    constants = array("I", array("f", [node.label for node in program.constants]).tobytes())
    return Plan(
        header=[0, 0, *sizes, *program.sizes.values(), *constants],
        steps=steps,
        scratch=layout.shared.size + jobs * layout.private.size,
        tape=layout.tape_size,
        launches=[(kernels.kernels[name], count) for name, count in launches.items()],
    )


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)


def _table(
    plan: Plan, tape: Tensor | None, weights: Sequence[Tensor], arrays: Sequence[Tensor | None], reverse: bool
) -> tuple[array, list[Tensor]]:
    """The kernels' argument, and the tensors that must live while it is in use: first the weights, contiguous."""
    alive = list(map(Tensor.contiguous, weights))
    entries = [*plan.header, scratch(plan.scratch), 0 if tape is None else tape.data_ptr()]
    entries += map(Tensor.data_ptr, alive)
    for tensor in arrays:
        if tensor is None:
            entries += 0, 0, 0
            continue
        strides = tensor.stride()
        if strides[-1] != 1:
            alive.append(tensor := tensor.contiguous())
            strides = tensor.stride()
        if len(strides) < 3:  # the same at every step, and a single row for every sequence too
            entries += tensor.data_ptr(), 0, strides[0] if len(strides) == 2 else 0
        elif reverse:
            entries += tensor.data_ptr() + 4 * (plan.steps - 1) * strides[0], -strides[0], strides[1]
        else:
            entries += tensor.data_ptr(), strides[0], strides[1]
    return array("q", entries), alive


def _launch(table: array, kernels: list[tuple[Any, int]]) -> None:
    """Runs each kernel on its number of threads. The table starts with the job counter and OpenMP's entry."""
    # OpenMP's threads do not survive a fork, and waiting for them would never end.
    parallel, table[1] = _openmp() if os.getpid() == _FIRST_PROCESS else (None, 0)
    address = table.buffer_info()[0]
    for kernel, threads in kernels:
        table[0] = 0
        if threads == 1:
            kernel(address)
        elif parallel:
            # All of torch's threads, though some may find no job: OpenMP ends those that a smaller team leaves out.
            parallel(kernel, address, torch.get_num_threads(), 0)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(kernel, [address] * threads))


@cache
def _openmp() -> tuple[Any, int]:
    """The entry to torch's own OpenMP pool, and its address. A second pool would fight that one's spinning threads."""
    parallel = getattr(native_library(), "GOMP_parallel", None)
    if parallel is None:
        return None, 0
    parallel.argtypes, parallel.restype = [Kernel, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel, ctypes.cast(parallel, ctypes.c_void_p).value or 0


@lru_cache(maxsize=64)
def _zeros(floats: int) -> Tensor:
    """A row that stands for a whole missing gradient. Nothing writes to it."""
    return torch.zeros(floats, dtype=torch.float32, device="cpu")


def scratch(floats: int) -> int:
    """The address of at least that many floats, which are the calling thread's until it asks again."""
    if getattr(_thread, "floats", -1) < floats:
        _thread.floats, _thread.buffer = floats, torch.frombuffer(_pages(floats), dtype=torch.float32)
        _thread.address = _thread.buffer.data_ptr()
    return _thread.address


def recycled(floats: int) -> Tensor:
    """A tensor whose memory serves again once it is freed: fresh pages cost as much as the arithmetic on them."""
    if floats < SMALL_BUFFER:
        return torch.empty(floats, dtype=torch.float32, device="cpu")
    try:
        while not floats <= len(pages := _spares.pop()) // 4 <= 4 * floats:
            pass  # spares that do not fit are dropped, so that they never add to the peak
    except IndexError:
        pages = _pages(floats)
    loan = memoryview(pages)  # lives exactly as long as any tensor on it does
    if floats <= LARGEST_SPARE:
        weakref.finalize(loan, _spares.append, pages)
    return torch.frombuffer(loan, dtype=torch.float32, count=floats)


def _pages(floats: int) -> mmap.mmap:
    """Private memory, in huge pages where Linux grants them."""
    try:
        pages = mmap.mmap(-1, 4 * floats, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"Could not allocate {4 * floats:,} bytes for a recurrent layer.") from error
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
