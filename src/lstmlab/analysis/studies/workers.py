"""Where trials run: in this process, in joblib's worker processes, or on a Dask cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from joblib import Parallel, delayed, parallel_config
from joblib.externals.loky import BrokenProcessPool

from lstmlab.analysis.studies.orphans import end_with
from lstmlab.analysis.studies.plan import Trial
from lstmlab.analysis.studies.trial import Record, has_begun, is_settled, run_trial
from lstmlab.errors import UserError

_CONNECT_SECONDS = 10
_DIED = "Its worker process died. The usual causes are too little memory and a crash in compiled code."


class Workers:
    """They live for the whole study, so each imports torch once."""

    def __init__(self, jobs: int, deaths: tuple[type[Exception], ...]) -> None:
        self.jobs, self.deaths = jobs, deaths

    def run(self, trials: list[Trial], root: Path) -> Iterator[Trial]:
        """Yield each trial once it has a record in the study's folder."""
        waiting = {trial.folder: trial for trial in trials}
        while waiting:
            try:
                for trial in self._spread(list(waiting.values()), root):
                    yield waiting.pop(trial.folder)
            except self.deaths:
                # A death takes the other running trials with it. One by one, they show which is to blame.
                suspects = [trial for trial in waiting.values() if has_begun(root / trial.folder)]
                if not suspects:
                    raise UserError("The workers die before they begin a trial. Try --jobs 1 to see why.") from None
                for trial in suspects:
                    self._run_alone(trial, root)
                    yield waiting.pop(trial.folder)

    def _run_alone(self, trial: Trial, root: Path) -> None:
        try:
            list(self._spread([trial], root))
        except self.deaths:
            if not is_settled(root / trial.folder):
                Record("failed", error=_DIED).write(root / trial.folder)

    def _spread(self, trials: list[Trial], root: Path) -> Iterator[Trial]:
        parallel = Parallel(self.jobs, return_as="generator_unordered", batch_size=1)
        return parallel(delayed(run_trial)(trial, root.absolute(), Path.cwd()) for trial in trials)


@contextmanager
def local_workers(jobs: int) -> Iterator[Workers]:
    with parallel_config("loky", inner_max_num_threads=1, initializer=end_with, initargs=(os.getpid(),)):
        yield Workers(jobs, (BrokenProcessPool,))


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
        yield Workers(-1, (KilledWorker,))
