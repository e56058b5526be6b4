"""`lstmlab.study`, and where its trials run: in this process, in joblib's workers, or on a Dask cluster.

torch is imported late, so that a mistake in the study's file is named at once.
"""

from __future__ import annotations  # `inspect.signature` would evaluate names that only type checkers see

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky import BrokenProcessPool
from joblib.externals.loky.backend.context import get_start_method, set_start_method

from lstmlab.errors import UserError
from lstmlab.imports import heavy_imports
from lstmlab.studies.folder import Record, check_out, has_begun, is_settled, named_by, working_in
from lstmlab.studies.plan import Plan, Trial, read_plan
from lstmlab.training.settings import listed

if TYPE_CHECKING:
    from lstmlab.studies.report import Study

_MOST_JOBS = 8  # by default: each worker holds its own data and model
_CONNECT_SECONDS = 10  # a Dask scheduler that is up answers at once
_START_SECONDS = 60  # its workers may still be starting
_DIED = "Its worker process died. The usual causes are too little memory and a crash in compiled code."


def study(
    name: str | Path,
    *,
    config: str | Path | Sequence[str | Path] = (),
    overrides: dict[str, Any] | None = None,
    seeds: int | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    dask: str | None = None,
    verbose: bool = False,
) -> Study:
    """Run a study's trials and judge its claims, as `lstmlab study` does.

    Args:
        name: A name from `lstmlab list`, or a YAML file.
        config, overrides: As `--config`, and any setting: `{"trainer.max_epochs": 3}`.
        seeds: How many, in place of the file's.
        out: A new folder, or one of this study to go on in.
        jobs: Trials at once. By default one a core, or 1 for a class of a notebook or script, which no worker sees.
        dask: The address of a Dask scheduler whose workers are to run the trials.
        verbose: Print each trial as it ends, and the verdicts.
    """
    if jobs is not None and jobs < 1:
        raise UserError(f"--jobs must be at least 1; got {jobs}.")
    plan = read_plan(name, listed(config), overrides, seeds)
    folder = None if out is None else Path(out)
    check_out(plan, folder)
    in_main = any(text.startswith("__main__.") for condition in plan.conditions for text in named_by(condition))
    jobs = min(jobs or (1 if in_main else min(cpu_count(), _MOST_JOBS)), plan.size)
    with _dask_workers(dask) if dask else _local_workers(jobs) as workers:
        return _run(plan, folder, workers, (lambda line: print(line, flush=True)) if verbose else lambda _: None)


def _run(plan: Plan, out: Path | None, workers: _Workers, say: Callable[[str], None]) -> Study:
    with heavy_imports():
        from lstmlab.studies.report import write_report
        from lstmlab.studies.trials import check_runnable, run_trials
        from lstmlab.training.hardware import isolated

    with isolated(gpus=True):
        for part in plan.parts:
            check_runnable(part)
    with isolated(gpus=True), working_in(plan, out, say) as folder:
        say(f"{plan.name}: {plan.size} trials in {folder}")
        try:
            finished = write_report(plan, run_trials(plan, folder, workers.run, say), folder)
        except UserError as error:
            advice = f"The trials so far are kept: to go on, run it again with --out {folder}."
            raise UserError(f"{error} {advice}") from error
        except KeyboardInterrupt:
            raise KeyboardInterrupt(f"The trials so far are kept in {folder}, and the same command goes on.") from None
    say(f"\n{finished.summary}")
    if (finished.results["status"] == "failed").all():
        raise UserError(f"Every trial failed. The first: {finished.results['problem'].iloc[0]}")
    return finished


@dataclass(frozen=True)
class _Workers:
    """Runs trials through joblib, and survives the death of a worker."""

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
        from lstmlab.studies.trials import run_trial

        parallel = Parallel(self.jobs, return_as="generator_unordered", batch_size=1)
        calls = (delayed(run_trial)(trial, root.absolute(), Path.cwd()) for trial in trials)
        with warnings.catch_warnings(), closing(parallel(calls)) as finished:
            warnings.filterwarnings("ignore", ".*adjusting the input task")  # joblib's advice on being interrupted
            for trial in finished:
                announce(trial)


@contextmanager
def forked_workers() -> Iterator[None]:
    """Within this, workers on Linux are forks of one server, which imports torch once for them all.

    The server never computes, so no fork inherits a thread pool or a CUDA context. It is for the command alone: a
    fork imports the main module again, which would rerun a user's script.
    """
    set_start_method("forkserver" if sys.platform == "linux" else "spawn", force=True)
    try:
        yield
    finally:
        set_start_method(None, force=True)


@contextmanager
def _local_workers(jobs: int) -> Iterator[_Workers]:
    if jobs > 1 and get_start_method() == "forkserver":  # begun now, so that it imports while this process does
        forkserver.set_forkserver_preload(["lstmlab.studies.preload"])
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # for the server to inherit
        forkserver.ensure_running()
        signal.signal(signal.SIGINT, handler)
    # joblib reuses workers whose arguments are equal, and those would still hold a user's module from before an edit.
    with parallel_config("loky", initializer=_follow_parent, initargs=(uuid4(),)):
        yield _Workers(jobs, BrokenProcessPool)


def _follow_parent(_: object) -> None:
    """Leave Ctrl-C to the parent, and end when it does: a killed study's workers would go on with their queue."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent: Any = multiprocessing.parent_process()

    def watch() -> None:
        parent.join()
        os._exit(1)

    if parent.sentinel is not None:  # loky's own way of starting a worker gives it none
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _dask_workers(address: str) -> Iterator[_Workers]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise UserError("--dask needs Dask: in lstmlab's folder, run pip install '.[dask]'.") from error
    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
            client.wait_for_workers(1, timeout=_START_SECONDS)
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler with workers answers at {address}: {error}") from error
        if not all(client.run(os.path.isdir, str(Path.cwd())).values()):
            raise UserError(f"Some Dask workers cannot see {Path.cwd()}. Run the study from a folder that all share.")
        stack.enter_context(parallel_config("dask"))
        yield _Workers(-1, KilledWorker)
