"""lstmlab in a process of its own, without paying for the imports each time."""

import ctypes
import multiprocessing
import os
import resource
import shlex
import socket
import sys
from functools import partial
from pathlib import Path

from lstmlab.cli.main import main


def _main(line, folder, environment, prepare):
    os.chdir(folder)
    os.environ.update(environment)
    if prepare:
        prepare()
    sys.exit(main(shlex.split(line)))


def start(line, prepare=None, **environment):
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=_main, args=(line, Path.cwd(), dict(os.environ) | environment, prepare))
    process.start()
    return process


def status(process):
    process.join(600)
    assert not process.is_alive(), process.kill() or "the process hangs"
    return process.exitcode


def _confined(limit):
    os.dup2(os.open("stderr.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    limit()


def confined(line, limit, **environment):
    """The exit status and standard error of a command whose process first calls `limit`."""
    return status(start(line, partial(_confined, limit), **environment)), Path("stderr.txt").read_text()


def obey_permissions():
    """Root writes anywhere until it gives up its capabilities."""
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()  # the call's version 3; this process
    assert ctypes.CDLL(None).capset(header, none) == 0


def spare_memory():
    """Allows 1 GB of writable memory beyond what the process has."""
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30,) * 2)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


def two_nodes(line, launcher="torchrun"):
    """The exit statuses of two one-process nodes, started with the variables that the launcher sets."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    started = []
    for rank in "01":
        variables = {
            "torchrun": {"TORCHELASTIC_RUN_ID": "test", "RANK": rank, "GROUP_RANK": rank, "WORLD_SIZE": "2"}
            | {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"},
            "slurm": {"SLURM_PROCID": rank, "SLURM_NODEID": rank, "SLURM_LOCALID": "0", "SLURM_JOB_NAME": "test"}
            | {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"},
        }
        started.append(start(f"{line} --config ddp", **shared, **variables[launcher]))
    return [status(process) for process in started]
