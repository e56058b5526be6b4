"""lstmlab in a process of its own, without paying for the imports each time."""

import multiprocessing
import os
import shlex
import socket
import sys

from lstmlab.cli.main import main


def _main(line, folder, environment):
    os.chdir(folder)
    os.environ.update(environment)
    sys.exit(main(shlex.split(line)))


def start(line, **environment):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lstmlab.runs.training", "sklearn.datasets"])
    process = context.Process(target=_main, args=(line, os.getcwd(), dict(os.environ) | environment))  # noqa: PTH109
    process.start()
    return process


def status(process):
    process.join(600)
    assert not process.is_alive(), process.kill() or "the process hangs"
    return process.exitcode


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
            | {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "1"},
        }
        started.append(start(f"{line} --config ddp", **shared, **variables[launcher]))
    return [status(process) for process in started]
