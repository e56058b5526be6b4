"""Which devices a run uses, and how its processes meet."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from pytorch_lightning import Trainer

from lstmlab.errors import UserError

T = TypeVar("T")


def placed(arguments: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments, with what they leave open filled in from the machine and the cluster's launcher."""
    arguments = dict(arguments)
    if arguments.get("accelerator", "auto") == "auto":  # never Apple's GPU, where the cells are not fused
        arguments["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if arguments["accelerator"] in ("cuda", "gpu") and not torch.cuda.is_available():
        raise UserError("These settings ask for a GPU, and torch sees none. Pass --config cpu.")
    on_cpu = arguments["accelerator"] == "cpu"
    if on_cpu and arguments.get("precision") == "bf16-mixed" and not _cpu_has_bfloat16():
        arguments["precision"] = "32-true"  # emulated, it would be less exact and many times slower
    if not on_cpu:
        arguments.setdefault("deterministic", "warn")
    if arguments.get("devices") == "auto" and str(arguments.get("strategy")).startswith("ddp"):
        arguments |= _launched_shape() or {"devices": 2 if on_cpu else "auto"}
        arguments.setdefault("sync_batchnorm", not on_cpu)  # torch has it for GPUs only
    return arguments


@contextmanager
def torch_left_as_found() -> Iterator[None]:
    """A Trainer switches torch's deterministic mode for the whole process, which may be the user's own program."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        yield
    finally:
        if torch.are_deterministic_algorithms_enabled() != enabled:  # the call itself imports torch's compiler
            torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def on_one_device(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a Trainer that evaluates: in one process every sample counts exactly once."""
    if "mixed" in str(arguments.get("precision")):  # score the model as `predict` runs it
        arguments = arguments | {"precision": "32-true"}
    devices = arguments.get("devices")
    first = devices[:1] if isinstance(devices, list) else 1
    return arguments | {"strategy": "auto", "devices": first, "num_nodes": 1, "sync_batchnorm": False}


def meet(trainer: Trainer) -> None:
    """Start the other processes and connect to them now, ahead of `fit`, so that all can agree on a run folder."""
    if launcher := trainer.strategy.launcher:
        if launcher.is_interactive_compatible:
            raise UserError("Strategies that spawn or fork are not supported. Pass --config ddp.")
        launcher.launch(trainer.strategy.setup_environment, trainer=trainer)


def agree(trainer: Trainer, make: Callable[[], T]) -> T:
    """Have the first process alone make something, and all of them return it."""
    return cast(T, trainer.strategy.broadcast(make() if trainer.is_global_zero else None))


def part(trainer: Trainer) -> None:
    if trainer.strategy.launcher:
        trainer.strategy.barrier()
        torch.distributed.destroy_process_group()


def _cpu_has_bfloat16() -> bool:
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


def _launched_shape() -> dict[str, Any]:
    """The processes a node and the nodes that torchrun or SLURM has started, if one of them has."""
    environment = os.environ
    if "LOCAL_WORLD_SIZE" in environment:
        devices = int(environment["LOCAL_WORLD_SIZE"])
        return {"devices": devices, "num_nodes": int(environment["WORLD_SIZE"]) // devices}
    if int(environment.get("SLURM_NTASKS", 1)) > 1:
        nodes = int(environment["SLURM_NNODES"])
        return {"devices": int(environment["SLURM_NTASKS"]) // nodes, "num_nodes": nodes}
    return {}
