"""Calls a Program's compiled kernels on tensors."""

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lstmlab.nn.compiler.cpu import build, memory
from lstmlab.nn.compiler.cpu.layout import Layout, Sizes
from lstmlab.nn.compiler.cpu.threads import Kernel, launch
from lstmlab.nn.compiler.fused import Tape
from lstmlab.nn.compiler.program import Program

LARGEST_BLOCK = 64  # sequences
CHUNK_ROWS = 128
FEW_ROWS = 16  # in a single step, too few to repay packing the weights
WORK_FOR_A_THREAD = 500_000  # multiply-adds; about what waking one costs
WEIGHTS_FOR_A_THREAD = 30_000
# With fewer sequences and more weights than these, each thread does better to take a part of the weights.
ROWS_FOR_A_JOB, WEIGHTS_FOR_A_TEAM = 7, 200_000


class Plan(NamedTuple):
    sizes: Sizes
    scratch: int
    tape: int
    launches: list[tuple[Any, int]]  # each kernel, and its number of threads


class CpuKernels:
    """Implements `lstmlab.nn.compiler.fused.Kernels`."""

    def __init__(self, program: Program) -> None:
        self.program, self.target = program, build.host_target()
        self.engine = build.load(self.target, program)
        self.kernels = {name: Kernel(self.engine.get_function_address(name)) for name in build.KERNELS}
        self.without_gradient = [index for index, node in enumerate(program.weights) if node not in program.gradients]

    def source(self) -> str:
        return build.llvm_source(self.target, self.program)

    def forward(
        self, inputs: Sequence[Tensor], states: Sequence[Tensor], weights: Sequence[Tensor], reverse: bool, record: bool
    ) -> tuple[list[Tensor], list[Tensor], Tape]:
        x, width = inputs[0], states[0].shape[1]
        steps, batch, features = x.shape
        threads, record = torch.get_num_threads(), record and self.program.needs_tape
        plan = _plan(self, steps, batch, features, width, threads, record, False)
        outputs = [x.new_empty(steps, batch, width) for _ in self.program.outputs]
        final = [x.new_empty(batch, width) for _ in states]
        tape = Tape([memory.tape(plan.tape)] if record else [], note=(width, threads))  # these fix its layout
        table, _alive = _table(plan, tape, weights, [*inputs, *states, *outputs, *final], reverse)
        launch(table, *plan.launches)
        return outputs, final, tape

    def backward(
        self,
        inputs: Sequence[Tensor],
        weights: Sequence[Tensor],
        reverse: bool,
        tape: Tape,
        d_results: Sequence[Tensor | None],
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        program, x, (width, threads) = self.program, inputs[0], tape.note
        steps, batch, features = x.shape
        plan = _plan(self, steps, batch, features, width, threads, program.needs_tape, True)
        d_inputs = [
            x.new_empty(tensor.shape) if node in program.gradients or (wants and node in program.multiplied) else None
            for node, tensor, wants in zip(program.inputs, inputs, wanted, strict=False)
        ]
        d_states = [
            x.new_empty(batch, width) if wants else None for wants in wanted[len(inputs) :][: len(program.states)]
        ]
        zeros = memory.zeros(width)
        seeds = [zeros if gradient is None else gradient for gradient in d_results]
        table, alive = _table(plan, tape, weights, [*inputs, *seeds, *d_inputs, *d_states], reverse)
        d_weights: list[Any] = list(map(torch.empty_like, alive[: len(weights)]))
        table.extend(map(Tensor.data_ptr, d_weights))
        launch(table, *plan.launches)
        for index in self.without_gradient:
            d_weights[index] = None
        return [*d_inputs, *d_states, *d_weights]


@lru_cache(maxsize=1024)
def _plan(
    kernels: CpuKernels, steps: int, batch: int, features: int, width: int, threads: int, record: bool, backward: bool
) -> Plan:
    program = kernels.program
    weights = sum(map(math.prod, program.weight_shapes(features, width).values()))
    work = steps * batch * (weights + 200 * width)
    team = threads if batch < ROWS_FOR_A_JOB and weights > WEIGHTS_FOR_A_TEAM else 1
    jobs = 1 if team > 1 else min(threads, batch, 1 + work // WORK_FOR_A_THREAD)
    block = _divide_up(batch, jobs * _divide_up(batch, jobs * LARGEST_BLOCK))
    blocks = _divide_up(batch, block)
    chunk = min(steps, _divide_up(CHUNK_ROWS, block))
    packed = backward or width % kernels.target.lanes != 0 or steps > 1 or block > FEW_ROWS
    sizes = Sizes(steps, batch, features, width, min(jobs, blocks), team, block, chunk, int(record), int(packed))
    layout = Layout(program, sizes, kernels.target.lanes, backward)
    scratch = layout.shared.size + sizes.jobs * layout.private.size
    tape = (blocks if record else sizes.jobs) * layout.tape_block
    movers = min(sizes.jobs, 1 + weights // WEIGHTS_FOR_A_THREAD)  # for the kernels that only move weights
    if backward:
        launches = {"backward_pack": movers, "backward_scan": sizes.jobs, "backward_total": movers}
    else:
        launches = ({"forward_pack": movers} if packed else {}) | {"forward_scan": sizes.jobs}
    return Plan(sizes, scratch, tape, [(kernels.kernels[name], count) for name, count in launches.items()])


def _divide_up(total: int, parts: int) -> int:
    return -(-total // parts)


def _table(
    plan: Plan, tape: Tape, weights: Sequence[Tensor], arrays: Sequence[Tensor | None], reverse: bool
) -> tuple[array, list[Tensor]]:
    """The kernels' argument, and the tensors that must live while it is in use: first the weights, contiguous."""
    alive = list(map(Tensor.contiguous, weights))
    if tape.tensors:
        entries = [0, 0, *plan.sizes, memory.scratch(plan.scratch), tape.tensors[0].data_ptr()]
    else:  # one step's worth of scratch serves as the tape
        scratch = memory.scratch(plan.scratch + plan.tape)
        entries = [0, 0, *plan.sizes, scratch, scratch + 4 * plan.scratch]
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
            entries += tensor.data_ptr() + 4 * (plan.sizes.steps - 1) * strides[0], -strides[0], strides[1]
        else:
            entries += tensor.data_ptr(), strides[0], strides[1]
    return array("q", entries), alive
