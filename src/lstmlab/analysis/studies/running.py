"""Running a study from its plan to its report."""

from pathlib import Path

import pandas as pd

from lstmlab.analysis.studies.folder import REPORT, choose_folder, new_folder, write_plan
from lstmlab.analysis.studies.plan import Part, Study, Trial
from lstmlab.analysis.studies.report import write_report
from lstmlab.analysis.studies.search import best_draws, importances, rounds
from lstmlab.analysis.studies.trial import Record, is_settled, mistake
from lstmlab.analysis.studies.workers import Workers, dask_workers, local_workers
from lstmlab.errors import UserError
from lstmlab.runs.folder import RunFolder


def run_study(study: Study, out: Path | None = None, jobs: int = 1, dask: str | None = None) -> Path:
    """Run the trials that the folder does not hold yet, then judge the claims."""
    for part in study.parts:
        _check_runnable(part)
    with dask_workers(dask) if dask else local_workers(jobs) as workers:
        folder = choose_folder(study, out) or new_folder(study)
        folder.mkdir(parents=True, exist_ok=True)
        with RunFolder(folder).locked():
            write_plan(study, choose_folder(study, folder) or folder)  # checked again, now that it cannot change
            (folder / REPORT).unlink(missing_ok=True)
            print(f"{study.name}: {study.size} trials in {folder}", flush=True)
            results = _results(study, _run_trials(study, folder, workers), folder)
            print("", *write_report(study, results, folder), f"Report: {folder / REPORT}", sep="\n")
    if all((table["status"] == "failed").all() for table in results):
        raise UserError(f"Every trial failed. The first: {results[0]['problem'].iloc[0]}")
    return folder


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
    while any(lots := [next(plan, []) for plan in plans]):
        for done, lot in zip(trials, lots, strict=True):
            done += lot
        waiting = [trial for lot in lots for trial in lot if not is_settled(folder / trial.folder)]
        if earlier := sum(map(len, lots)) - len(waiting):
            count += earlier
            print(f"[{count}/{study.size}] {earlier} done earlier", flush=True)
        for trial in workers.run(waiting, folder):
            count, record = count + 1, _record(trial, folder)
            outcome = f"failed: {record.error}" if record.status == "failed" else record.status
            name = "/".join(trial.folder.parts[1:])
            print(f"[{count}/{study.size}] {name}  {record.seconds:.1f} s  {outcome}", flush=True)
    return trials


def _record(trial: Trial, folder: Path) -> Record:
    record = Record.read(folder / trial.folder)
    if record is None:
        raise UserError(f"A worker's results did not arrive in {folder}. Give --out a folder that all workers share.")
    return record


def _results(study: Study, trials: list[list[Trial]], folder: Path) -> list[pd.DataFrame]:
    """For each part, a row for each trial."""
    tables = []
    for part, own in zip(study.parts, trials, strict=True):
        records = [_record(trial, folder) for trial in own]
        names = pd.DataFrame([{"part": part.name, **trial.labels, "seed": trial.seed} for trial in own], dtype=object)
        table = names.assign(
            status=[record.status for record in records],
            diverged=[{"finished": 0.0, "diverged": 1.0}.get(record.status) for record in records],
            seconds=[round(record.seconds, 2) for record in records],
            folder=[trial.folder.as_posix() for trial in own],
            problem=[record.error for record in records],
        )
        scores = pd.DataFrame([record.scores for record in records])
        table = table.join(scores.rename(columns={name: f"measured/{name}" for name in table}))
        if part.search:
            table["kept"] = best_draws(part, part.search, table)
            for name, share in importances(part.search, table).items():
                table[f"importance/{name}"] = share
        tables.append(table)
    return tables
