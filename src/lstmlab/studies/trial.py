"""Running one trial, in whichever process it lands."""

import shutil
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from threadpoolctl import threadpool_limits

from lstmlab.analysis.probes import Probe
from lstmlab.errors import UserError
from lstmlab.files import write_text
from lstmlab.studies.plan import Trial
from lstmlab.studies.record import RECORD, Record, is_settled
from lstmlab.training.building import Builder
from lstmlab.training.evaluation import save_report
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.loading import load
from lstmlab.training.logger import RunLogger
from lstmlab.training.selection import Diverged
from lstmlab.training.training import resume, train

_ONE_AT_A_TIME = threading.Lock()  # a Dask worker's threads would share the random generators and the working folder


def mistake(trial: Trial) -> UserError | None:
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
    folder = root / trial.folder
    folder.mkdir(parents=True, exist_ok=True)
    # The file lock waits for any worker that has outlived a killed study.
    with _ONE_AT_A_TIME, FileLock(folder.with_name(f".{folder.name}.lock")), chdir(working_folder), _one_thread():
        if not is_settled(folder):
            (folder / RECORD).unlink(missing_ok=True)
            _attempt(trial, folder).write(folder)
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
        board.log_metrics(report.scores, 0)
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
