"""lstmlab in a process of its own, without paying for the imports each time."""

import multiprocessing
import os
import shlex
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
