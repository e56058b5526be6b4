"""Where trials run: in this process, in joblib's worker processes, or on a Dask cluster.

Nothing here imports torch, so that the workers' import can begin before this process's own.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed, parallel_config
from joblib.externals.loky import BrokenProcessPool
from joblib.externals.loky.backend.context import set_start_method

from lstmlab.errors import UserError
from lstmlab.studies.plan import Trial
from lstmlab.studies.record import Record, has_begun, is_settled

_CONNECT_SECONDS = 10
_DIED = "Its worker process died. The usual causes are too little memory and a crash in compiled code."


@dataclass(frozen=True)
class Workers:
    jobs: int
    death: type[Exception]  # what joblib raises when a worker dies

    def run(self, trials: list[Trial], root: Path, announce: Callable[[Trial], None]) -> None:
        """Announce each trial once it has a record in the study's folder."""
        waiting = {trial.folder: trial for trial in trials}
        while waiting:
            try:
                self._spread(list(waiting.values()), root, lambda trial: announce(waiting.pop(trial.folder)))
            except self.death:
                # A death takes the other running trials with it. One by one, they show which is to blame.
                suspects = [trial for trial in waiting.values() if has_begun(root / trial.folder)]
                if not suspects:
                    raise UserError("The workers die before they begin a trial. Try --jobs 1 to see why.") from None
                for trial in suspects:
                    self._run_alone(trial, root)
                    announce(waiting.pop(trial.folder))

    def _run_alone(self, trial: Trial, root: Path) -> None:
        try:
            self._spread([trial], root, lambda _: None)
        except self.death:
            if not is_settled(root / trial.folder):
                Record("failed", error=_DIED).write(root / trial.folder)

    def _spread(self, trials: list[Trial], root: Path, announce: Callable[[Trial], None]) -> None:
        from lstmlab.studies.trial import run_trial

        parallel = Parallel(self.jobs, return_as="generator_unordered", batch_size=1)
        calls = (delayed(run_trial)(trial, root.absolute(), Path.cwd()) for trial in trials)
        with warnings.catch_warnings(), closing(parallel(calls)) as finished:
            warnings.filterwarnings("ignore", ".*adjusting the input task")  # joblib's advice on being interrupted
            for trial in finished:
                announce(trial)


@contextmanager
def local_workers(jobs: int) -> Iterator[Workers]:
    """On Linux they are forks of one server, which imports torch while this process does.

    The server never computes, so no fork inherits a thread pool or a CUDA context, as a fork of this process might.
    """
    method = "forkserver" if sys.platform == "linux" else "spawn"
    if jobs > 1 and method == "forkserver":
        forkserver.set_forkserver_preload(["lstmlab.studies.preload"])
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # for the server to inherit
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)
    set_start_method(method, force=True)
    try:
        with parallel_config("loky", initializer=_follow_parent):
            yield Workers(jobs, BrokenProcessPool)
    finally:
        set_start_method(None, force=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does: a killed study's workers would go on with their queue."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent: Any = multiprocessing.parent_process()

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def dask_workers(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise UserError("--dask needs Dask: in lstmlab's folder, run pip install '.[dask]'.") from error
    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
            client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler with workers answers at {address}: {error}") from error
        if not all(client.run(os.path.isdir, str(Path.cwd())).values()):
            raise UserError(f"Some Dask workers cannot see {Path.cwd()}. Run the study from a folder that all share.")
        stack.enter_context(parallel_config("dask"))
        yield Workers(-1, KilledWorker)
