"""Running a study's trials, and gathering their scores."""

import random
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock
from threadpoolctl import threadpool_limits

from lstmlab.analysis.probes import Probe, read_curves
from lstmlab.errors import UserError
from lstmlab.files import write_text
from lstmlab.studies.folder import CURVES, RECORD, Record, is_settled
from lstmlab.studies.plan import Part, Plan, Trial
from lstmlab.studies.search import batches, best_draws, importances
from lstmlab.training.building import Builder
from lstmlab.training.callbacks import Diverged
from lstmlab.training.evaluation import save_report
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.loading import load
from lstmlab.training.logger import RunLogger
from lstmlab.training.training import resume, train

# Has workers call `run_trial` on each trial in a study's folder, and passes each to the function once it has a record.
Spread = Callable[[list[Trial], Path, Callable[[Trial], None]], None]

_ONE_AT_A_TIME = threading.Lock()  # a Dask worker's threads would share the random generators and the working folder


@contextmanager
def left_as_found() -> Iterator[None]:
    """Trials in the caller's process seed its generators, and add the user's folders to its `sys.path`."""
    python, numpy, path = random.getstate(), np.random.get_state(), list(sys.path)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        sys.path[:] = path


def check_runnable(part: Part) -> None:
    """A mistake that spoils every condition ends the study before it has a folder. One that spoils some is recorded."""
    errors: list[UserError] = []
    for trial in next(batches(part, lambda _: {}))[:: len(part.seeds)]:
        error = _mistake(trial)
        if error is None:
            return
        if isinstance(error.__cause__, OSError) and errors and error.args == errors[0].args:
            break  # the same download fails again, and each try may take a while
        errors.append(error)
    raise errors[0]


def run_trials(plan: Plan, folder: Path, spread: Spread, say: Callable[[str], None]) -> list[pd.DataFrame]:
    """Run the trials that the folder lacks, and return each part's results. Parts run together, so no worker idles."""
    queues = [batches(part, lambda trial: _record(trial, folder).scores) for part in plan.parts]
    trials: list[list[Trial]] = [[] for _ in queues]
    count = 0

    def announce(trial: Trial) -> None:
        nonlocal count
        count, record = count + 1, _record(trial, folder)
        outcome = f"failed: {record.error}" if record.status == "failed" else record.status
        name = "/".join(trial.folder.parts[1:])
        say(f"[{count}/{plan.size}] {name}  {record.seconds:.1f} s  {outcome}")

    while any(lots := [next(queue, []) for queue in queues]):
        for done, lot in zip(trials, lots, strict=True):
            done += lot
        waiting = [trial for lot in lots for trial in lot if not is_settled(folder / trial.folder)]
        if earlier := sum(map(len, lots)) - len(waiting):
            count += earlier
            say(f"[{count}/{plan.size}] {earlier} done earlier")
        spread(waiting, folder, announce)
    return [_results(part, own, folder) for part, own in zip(plan.parts, trials, strict=True)]


def _record(trial: Trial, folder: Path) -> Record:
    record = Record.read(folder / trial.folder)
    if record is None:
        raise UserError(f"A worker's results did not arrive in {folder}. Give --out a folder that all workers share.")
    return record


def _results(part: Part, trials: list[Trial], folder: Path) -> pd.DataFrame:
    """A row for each trial."""
    records = [_record(trial, folder) for trial in trials]
    names = pd.DataFrame([{"part": part.name, **trial.labels, "seed": trial.seed} for trial in trials], dtype=object)
    table = names.assign(
        status=[record.status for record in records],
        diverged=[{"finished": 0.0, "diverged": 1.0}.get(record.status) for record in records],
        seconds=[round(record.seconds, 2) for record in records],
        folder=[trial.folder.as_posix() for trial in trials],
        problem=[record.error for record in records],
    )
    scores = pd.DataFrame([record.scores for record in records])
    table = table.join(scores.rename(columns={name: f"measured/{name}" for name in table}))
    if part.search:
        table["kept"] = best_draws(part, part.search, table)
        for name, share in importances(part.search, table).items():
            table[f"importance/{name}"] = share
    return table


def _mistake(trial: Trial) -> UserError | None:
    """What is wrong with the trial's settings or data. Nothing is written."""
    try:
        if trial.experiment:
            Experiment(trial.experiment, trusted=True)
        _probe(trial)
    except UserError as error:
        return error
    except Exception:  # a fault in the user's code, which running the trial records with its traceback
        pass
    return None


def run_trial(trial: Trial, root: Path, working_folder: Path) -> Trial:
    """Leave a `Record` in the trial's folder, whatever becomes of it. Any process may be the one to call this."""
    folder = root / trial.folder
    folder.mkdir(parents=True, exist_ok=True)
    # The file lock waits for any worker that has outlived a killed study.
    with _ONE_AT_A_TIME, FileLock(folder.with_name(f".{folder.name}.lock")), chdir(working_folder), _one_thread():
        if not is_settled(folder):
            (folder / RECORD).unlink(missing_ok=True)
            record = _attempt(trial, folder)
            # TensorBoard would list every folder with events as a run of its own, so they give way to a table.
            events = list(folder.glob("events.out.tfevents.*")) if record.status != "failed" else []
            if events:
                write_text(folder / CURVES, read_curves(folder).to_csv(index=False, lineterminator="\n"))
            record.write(folder)
            for file in events:
                file.unlink()
    return trial


def _attempt(trial: Trial, folder: Path) -> Record:
    start = time.process_time()
    try:
        return Record("finished", _measure(trial, folder), time.process_time() - start)
    except Diverged as error:
        return Record("diverged", {}, time.process_time() - start, str(error))
    except Exception as error:
        write_text(folder / "error.txt", traceback.format_exc())
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return Record("failed", {}, time.process_time() - start, cause)


def _measure(trial: Trial, folder: Path) -> dict[str, float]:
    run, scores = RunFolder(folder), {}
    if trial.experiment and run.last.exists():
        (folder / "error.txt").unlink(missing_ok=True)
        scores = resume(run, trusted=True, verbose=False).read_metrics()
    else:
        shutil.rmtree(folder)  # less than an epoch's work
        folder.mkdir()
        if trial.experiment:
            scores = train(trial.experiment | {"seed": trial.seed}, folder, verbose=False).read_metrics()
    if probe := _probe(trial):
        trained: Any = load(folder, trust=True) if trial.experiment else None
        torch.manual_seed(trial.seed)
        report, board = probe.measure(trained), RunLogger(folder)
        save_report(report, run, board, 0)
        board.finalize("success")
        scores |= {name: float(score) for name, score in report.scores.items()}
    return scores


def _probe(trial: Trial) -> Probe | None:
    return Builder(True, trial.code).build(trial.probe, Probe, "probe")[0] if trial.probe else None


@contextmanager
def _one_thread() -> Iterator[None]:
    """Trials share the cores between them, and their results do not depend on how many run at once."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
