"""Compiles a Program's kernels for this processor, and keeps the machine code on disk."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
from llvmlite import binding, ir

from lstmlab.nn.compiler.cpu.code import Code, Pointer, Target
from lstmlab.nn.compiler.cpu.matrices import write_routines
from lstmlab.nn.compiler.cpu.passes import Backward, Forward
from lstmlab.nn.compiler.program import Program

KERNELS: dict[str, tuple[type, Callable]] = {
    "forward_pack": (Forward, Forward.pack),
    "forward_scan": (Forward, Forward.scan),
    "backward_pack": (Backward, Backward.pack),
    "backward_scan": (Backward, Backward.scan),
    "backward_total": (Backward, Backward.total),
}
CHECKSUM_BYTES = 32

_engines: dict[tuple[Target, str], binding.ExecutionEngine] = {}


@cache
def host_target() -> Target:
    """This processor, or the one that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe, as they do for numba."""
    triple, cpu = binding.get_process_triple(), os.environ.get("NUMBA_CPU_NAME", binding.get_host_cpu_name())
    features = os.environ.get(
        "NUMBA_CPU_FEATURES", "" if cpu == "generic" else binding.get_host_cpu_features().flatten()
    )
    if "+avx512f" in features:
        return Target(triple, cpu, features, lanes=16, registers=32)
    registers = 16 if triple.startswith("x86_64") else 32
    return Target(triple, cpu, features, lanes=8 if "+avx" in features else 4, registers=registers)


def write_kernels(module: ir.Module, target: Target, program: Program) -> None:
    for name, (writer, kernel) in KERNELS.items():
        with Code(module, target, name, [Pointer]) as code:
            kernel(writer(code, program))


def llvm_source(target: Target, program: Program | None) -> str:
    """The program's kernels or, without one, the routines that they call."""
    module = ir.Module()
    module.triple = target.triple
    if program is None:
        write_routines(module, target)
    else:
        write_kernels(module, target, program)
    return str(module)


def load(target: Target, program: Program) -> binding.ExecutionEngine:
    """The engine that holds the kernels in memory."""
    if (key := (target, program.text)) not in _engines:
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine(target))
        for part in (None, program):
            engine.add_object_file(binding.ObjectFileRef.from_data(_machine_code(target, part)))
        engine.finalize_object()
        return _engines.setdefault(key, engine)
    return _engines[key]


def target_machine(target: Target) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(target.triple).create_target_machine(target.cpu, target.features, jit=True)


def compile_source(target: Target, source: str) -> bytes:
    machine, module = target_machine(target), binding.parse_assembly(source)
    module.data_layout = str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


def _machine_code(target: Target, program: Program | None) -> bytes:
    key = hashlib.sha256(f"{_compiler_version()} {target} {program and program.text}".encode()).hexdigest()
    path = _cache_folder() / "kernels" / key
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[CHECKSUM_BYTES:]).digest() == stored[:CHECKSUM_BYTES]:
            return stored[CHECKSUM_BYTES:]
    code = compile_source(target, llvm_source(target, program))
    with suppress(OSError):  # without a cache, the next process only compiles again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, key)
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
    return code


def _cache_folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - Path's may raise
    return Path(os.environ.get("LSTMLAB_CACHE") or Path(caches, "lstmlab"))


@cache
def _compiler_version() -> str:
    here = Path(__file__).parent
    sources = b"".join(
        path.read_bytes() for path in sorted([*here.glob("*.py"), here.parent / "graph.py", here.parent / "program.py"])
    )
    return f"{llvmlite.__version__} {hashlib.sha256(sources).hexdigest()}"
