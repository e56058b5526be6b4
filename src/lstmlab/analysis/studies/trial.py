"""Running one trial, in whichever process it lands, and its record on disk."""

import json
import shutil
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from filelock import FileLock

from lstmlab.analysis.probes import Probe
from lstmlab.analysis.studies.plan import Trial
from lstmlab.errors import UserError
from lstmlab.files import write_text
from lstmlab.runs.assembly import Assembly
from lstmlab.runs.board import Board
from lstmlab.runs.building import Builder
from lstmlab.runs.evaluation import save_report
from lstmlab.runs.folder import RunFolder
from lstmlab.runs.loading import load
from lstmlab.runs.selection import Diverged
from lstmlab.runs.training import resume, train

_RECORD = "trial.json"
_ONE_AT_A_TIME = threading.Lock()  # a Dask worker's threads would share the random generators and the working folder


@dataclass(frozen=True)
class Record:
    """Diverging is a result. Failing is not, so a failed trial is tried again when its study is continued."""

    status: Literal["finished", "diverged", "failed"]
    scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0  # of CPU time
    error: str = ""

    @staticmethod
    def read(folder: Path) -> "Record | None":
        file = folder / _RECORD
        return Record(**json.loads(file.read_bytes())) if file.exists() else None

    def write(self, folder: Path) -> None:
        write_text(folder / _RECORD, json.dumps(asdict(self), indent=2) + "\n")


def is_settled(folder: Path) -> bool:
    record = Record.read(folder)
    return record is not None and record.status != "failed"


def has_begun(folder: Path) -> bool:
    return folder.exists() and Record.read(folder) is None


def mistake(trial: Trial) -> UserError | None:
    """What is wrong with the trial's settings or data. Nothing is written."""
    try:
        if trial.experiment:
            Assembly(trial.experiment, trusted=True)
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
            (folder / _RECORD).unlink(missing_ok=True)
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
        report, board = probe.measure(trained), Board(folder)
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
        yield
    finally:
        torch.set_num_threads(threads)
