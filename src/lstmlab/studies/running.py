"""Running a study from its plan to its report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from lstmlab.errors import UserError
from lstmlab.studies.folder import REPORT, working_in
from lstmlab.studies.plan import Part, Study, Trial
from lstmlab.studies.record import Record, is_settled
from lstmlab.studies.report import write_report
from lstmlab.studies.search import best_draws, importances, rounds
from lstmlab.studies.trial import mistake
from lstmlab.studies.workers import Workers


def run_study(study: Study, out: Path | None, workers: Workers) -> Path:
    """Run the trials that the folder does not hold yet, then judge the claims."""
    for part in study.parts:
        _check_runnable(part)
    with working_in(study, out) as folder:
        print(f"{study.name}: {study.size} trials in {folder}", flush=True)
        with _saying_how_to_continue(folder):
            trials = _run_trials(study, folder, workers)
            results = [_results(part, own, folder) for part, own in zip(study.parts, trials, strict=True)]
            summary = write_report(study, results, folder)
        print("", *summary, f"Report: {folder / REPORT}", sep="\n")
    if all((table["status"] == "failed").all() for table in results):
        raise UserError(f"Every trial failed. The first: {results[0]['problem'].iloc[0]}")
    return folder


@contextmanager
def _saying_how_to_continue(folder: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error} The trials so far are kept: to go on, run it again with --out {folder}.") from error
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"The trials so far are kept in {folder}, and the same command goes on.") from None


def _check_runnable(part: Part) -> None:
    """A mistake that spoils every condition ends the study before it has a folder. One that spoils some is recorded."""
    errors: list[UserError] = []
    for trial in next(rounds(part, lambda _: {}))[:: len(part.seeds)]:
        error = mistake(trial)
        if error is None:
            return
        if isinstance(error.__cause__, OSError) and errors and error.args == errors[0].args:
            break  # the same download fails again, and each try may take a while
        errors.append(error)
    raise errors[0]


def _run_trials(study: Study, folder: Path, workers: Workers) -> list[list[Trial]]:
    """The trials of each part. All parts' rounds run together, so that no worker waits for the end of a part."""
    plans = [rounds(part, lambda trial: _record(trial, folder).scores) for part in study.parts]
    trials: list[list[Trial]] = [[] for _ in plans]
    count = 0

    def announce(trial: Trial) -> None:
        nonlocal count
        count, record = count + 1, _record(trial, folder)
        outcome = f"failed: {record.error}" if record.status == "failed" else record.status
        name = "/".join(trial.folder.parts[1:])
        print(f"[{count}/{study.size}] {name}  {record.seconds:.1f} s  {outcome}", flush=True)

    while any(lots := [next(plan, []) for plan in plans]):
        for done, lot in zip(trials, lots, strict=True):
            done += lot
        waiting = [trial for lot in lots for trial in lot if not is_settled(folder / trial.folder)]
        if earlier := sum(map(len, lots)) - len(waiting):
            count += earlier
            print(f"[{count}/{study.size}] {earlier} done earlier", flush=True)
        workers.run(waiting, folder, announce)
    return trials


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
