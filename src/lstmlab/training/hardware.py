"""Which devices a run uses, how its processes start and stop, and the state of the process that it must put back."""

import os
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.plugins import ClusterEnvironment
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from lstmlab.errors import UserError

_TERMINATED = 143  # as a shell reports SIGTERM
_FIRST_WITH_BFLOAT16 = (8, 0)  # CUDA's compute capability
_SET_BY_LIGHTNING = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG", "OMP_NUM_THREADS")


def placed(arguments: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments, with what they leave open filled in from the machine and the cluster's launcher."""
    arguments = arguments | _accelerator(arguments)
    on_cpu = arguments["accelerator"] == "cpu"
    if arguments.get("precision") == "bf16-mixed" and not _has_bfloat16(arguments):
        arguments["precision"] = "32-true"  # emulated, it would be less exact and many times slower
    if not on_cpu:
        arguments.setdefault("deterministic", "warn")
    if arguments["accelerator"] == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
        torch.backends.cuda.matmul.allow_tf32 = True  # Lightning reads this older switch, which raises if it disagrees
    if arguments.get("devices") == "auto" and str(arguments.get("strategy")).startswith("ddp"):
        arguments |= _launched_shape() or {"devices": 2 if on_cpu else "auto"}
        arguments.setdefault("sync_batchnorm", not on_cpu)  # torch has it for GPUs only
    return arguments


def on_one_device(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a Trainer that evaluates: in one process every sample counts exactly once."""
    if "mixed" in str(arguments.get("precision")):  # score the model as `predict` runs it
        arguments = arguments | {"precision": "32-true"}
    first = _gpus(arguments)[:1] if arguments["accelerator"] == "cuda" else 1
    return arguments | {"strategy": "auto", "devices": first, "num_nodes": 1, "sync_batchnorm": False}


def describe_devices(trainer: Trainer) -> str:
    device = trainer.strategy.root_device
    name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    processes = [f"{trainer.world_size} processes"] if trainer.world_size > 1 else []
    return ", ".join([name, *processes, *([trainer.precision] if trainer.precision != "32-true" else [])])


def _accelerator(arguments: dict[str, Any]) -> dict[str, Any]:
    asked = arguments.get("accelerator", "auto")
    if asked not in ("auto", "cuda", "gpu"):
        return {}
    if not torch.cuda.is_available():
        if asked != "auto":
            raise UserError("These settings ask for a GPU, and torch sees none. Pass --config cpu.")
        return {"accelerator": "cpu"}  # never Apple's GPU, where the cells are not fused
    unusable = [gpu for gpu in _gpus(arguments) if not _has_kernels(gpu)]
    if not unusable:
        return {"accelerator": "cuda"}
    cause = (
        f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(unusable[0])}, whose compute "
        "capability is {}.{}. Install a build of torch that has".format(*torch.cuda.get_device_capability(unusable[0]))
    )
    if asked != "auto":
        raise UserError(f"{cause}, or pass --config cpu.")
    print(f"{cause}; until then lstmlab uses the CPU.", file=sys.stderr)
    return {"accelerator": "cpu", "devices": "auto" if arguments.get("devices") == "auto" else 1}


def _gpus(arguments: dict[str, Any]) -> list[int]:
    devices = arguments.get("devices", "auto")
    try:
        return CUDAAccelerator.parse_devices(-1 if devices == "auto" else devices) or []
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"`trainer.devices`: {error}") from error


def _has_kernels(gpu: int) -> bool:
    """A binary (sm_86) runs on the later cards of its major version, and PTX (compute_90) on every later card."""
    card = torch.cuda.get_device_capability(gpu)
    built = [
        (kind, divmod(int(code), 10))
        for kind, code in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))
    ]
    return not built or any(code <= card and (kind == "compute" or code[0] == card[0]) for kind, code in built)


def _has_bfloat16(arguments: dict[str, Any]) -> bool:
    if arguments["accelerator"] == "cuda":
        return all(torch.cuda.get_device_capability(gpu) >= _FIRST_WITH_BFLOAT16 for gpu in _gpus(arguments))
    instructions = torch.cpu.get_capabilities()
    return arguments["accelerator"] != "cpu" or any(map(instructions.get, ("avx512_bf16", "amx_bf16")))


def cluster_plugins(plugins: list[Any]) -> list[ClusterEnvironment]:
    """What to tell Lightning about SLURM, unless the user's plugins do.

    Left alone, it takes any allocation for processes that srun has started, and requeues a job as a new run.
    """
    is_told = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
    if is_told or "SLURM_NTASKS" not in os.environ or TorchElasticEnvironment.detect():
        return []
    if not (shape := _launched_shape()):
        return [LightningEnvironment()]
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(shape["devices"]))  # Lightning needs it; `srun -n` sets none
    return [SLURMEnvironment(auto_requeue=False)]


def _launched_shape() -> dict[str, Any]:
    """The processes a node and the nodes that torchrun or srun has started, if one of them has."""
    variables = os.environ
    if "LOCAL_WORLD_SIZE" in variables:
        devices = int(variables["LOCAL_WORLD_SIZE"])
        return {"devices": devices, "num_nodes": int(variables["WORLD_SIZE"]) // devices}
    in_batch_script = "SLURM_JOB_ID" in variables and "SLURM_STEP_ID" not in variables  # one process, whatever -n says
    if SLURMEnvironment.detect() and int(variables["SLURM_NTASKS"]) > 1 and not in_batch_script:
        nodes = int(variables.get("SLURM_NNODES", 1))
        return {"devices": int(variables["SLURM_NTASKS"]) // nodes, "num_nodes": nodes}
    return {}


def launch(trainer: Trainer) -> None:
    """Start the other processes and connect to them ahead of `fit`, since the data and the run folder come first."""
    launcher = trainer.strategy.launcher
    if launcher is None:
        LightningEnvironment().set_global_rank(0)  # alone in its run, whichever rank srun gave this process
        return
    if launcher.is_interactive_compatible:
        raise UserError("Strategies that spawn or fork are not supported. Pass --config ddp.")
    try:
        launcher.launch(trainer.strategy.setup_environment, trainer=trainer)
    except ValueError as error:  # the launcher started another number of processes
        raise UserError(f"`trainer`: {error}") from error

    def terminate(signum: int, _: Any) -> None:
        launcher.kill(signum)
        raise SIGTERMException

    # Lightning's handler broadcasts to ranks that are in the midst of another collective, and so hangs them all.
    trainer._signal_connector._sigterm_notifier_fn = terminate  # type: ignore[method-assign]


def broadcast[T](trainer: Trainer, make: Callable[[], T]) -> T:
    """Have the first process alone make something, and all of them return it."""
    return cast(T, trainer.strategy.broadcast(make() if trainer.is_global_zero else None))


def teardown(trainer: Trainer) -> None:
    """Disconnect the processes, so that the first can go on alone."""
    if trainer.strategy.launcher:
        trainer.strategy.barrier()
        torch.distributed.destroy_process_group()


@contextmanager
def stopping(advice: str) -> Iterator[None]:
    """Lightning exits with status 0 on SIGTERM, and turns Ctrl-C into the exit of the caller's whole program."""
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, MisconfigurationException) or "`val_check_interval`" in str(error):
            raise UserError(str(error).strip()) from error  # settings that only the data or the model show to be wrong
        raise
    except SIGTERMException:
        raise SystemExit(_TERMINATED) from None
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, KeyboardInterrupt) or isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt(advice) from None
        raise


@contextmanager
def forked_rng(gpus: bool = False) -> Iterator[None]:
    """Put back the random state of Python, numpy and torch afterwards. That of the GPUs starts CUDA, so is optional."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count() if gpus else 0), device_type="cuda"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextmanager
def isolated(gpus: bool = False) -> Iterator[None]:
    """Leave a caller's random state, sys.path, thread count, warning filters and torch's switches as they were."""
    path, threads, benchmark = list(sys.path), torch.get_num_threads(), torch.backends.cudnn.benchmark
    deterministic, variables = _deterministic(), {name: os.environ.get(name) for name in _SET_BY_LIGHTNING}
    try:
        with forked_rng(gpus), warnings.catch_warnings(), torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        sys.path[:], torch.backends.cudnn.benchmark = path, benchmark
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        if _deterministic() != deterministic:
            torch.use_deterministic_algorithms(deterministic[0], warn_only=deterministic[1])
        for name, value in variables.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _deterministic() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
