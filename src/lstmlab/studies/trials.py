"""Draws a study's trials, runs them, and gathers their scores.

A search's settings are drawn by Optuna. The draws depend on the scores alone, so a continued study repeats them.
"""

import math
import shutil
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
import pandas as pd
import torch
from filelock import FileLock
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import FanovaImportanceEvaluator
from threadpoolctl import threadpool_limits

from lstmlab.analysis.probes import Probe, read_curves
from lstmlab.errors import UserError, unknown
from lstmlab.files import write_text
from lstmlab.studies.folder import CURVES, RECORD, Record, is_settled
from lstmlab.studies.plan import Label, Part, Plan, Range, Search, Trial, column, digest
from lstmlab.training.building import Builder
from lstmlab.training.callbacks import Diverged
from lstmlab.training.experiment import Experiment
from lstmlab.training.folder import RunFolder
from lstmlab.training.loading import load
from lstmlab.training.training import resume, save_report, train

# Has workers call `run_trial` on each trial in a study's folder, and passes each to the function once it has a record.
Spread = Callable[[list[Trial], Path, Callable[[Trial], None]], None]

_DRAWS_AT_ONCE = 4  # by TPE, between looks at the scores: fixed, so that they do not depend on the number of workers
_ONE_AT_A_TIME = threading.Lock()  # a Dask worker's threads would share the random generators and the working folder


def check_runnable(part: Part) -> None:
    """A mistake that spoils every condition ends the study before it has a folder. One that spoils some is recorded."""
    errors: list[UserError] = []
    for trial in next(_batches(part, lambda _: {}))[:: len(part.seeds)]:
        error = _mistake(trial)
        if error is None:
            return
        if isinstance(error.__cause__, OSError) and errors and error.args == errors[0].args:
            break  # the same download fails again, and each try may take a while
        errors.append(error)
    raise errors[0]


def run_trials(plan: Plan, folder: Path, spread: Spread, say: Callable[[str], None]) -> list[pd.DataFrame]:
    """Run the trials that the folder lacks, and return each part's results. Parts run together, so no worker idles."""
    queues = [_batches(part, lambda trial: _record(trial, folder).scores) for part in plan.parts]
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
        table["kept"] = _best_draws(part, part.search, table)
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
        report = probe.measure(trained)
        save_report(report, run, None, 0)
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


def _batches(part: Part, scores_of: Callable[[Trial], dict[str, float]]) -> Iterator[list[Trial]]:
    """The part's trials, in batches that can run at once. Each must have run before the next is asked for."""
    search = part.search
    if search is None:
        yield [trial for condition in part.conditions for trial in condition.repeated(part.seeds)]
        return
    searchers = [(condition, _searcher(search, digest(condition.labels))) for condition in part.conditions]
    size = _DRAWS_AT_ONCE if search.method == "tpe" else search.trials
    for start in range(0, search.trials, size):
        lot = []
        for condition, searcher in searchers:
            for _ in range(min(size, search.trials - start)):
                draw = searcher.ask(_distributions(search))
                lot.append((searcher, draw, _drawn(condition, draw).repeated(part.seeds)))
        yield [trial for _, _, trials in lot for trial in trials]
        for searcher, draw, trials in lot:
            searcher.tell(draw, fmean(_cost(search, scores_of(trial)) for trial in trials))


def _best_draws(part: Part, search: Search, results: pd.DataFrame) -> pd.Series:
    """Whether each trial belongs to one of its condition's `keep` best draws."""
    costs = results.assign(cost=_costs(search, results), condition=results.groupby(["part", *part.axes]).ngroup())
    means = costs.groupby(["condition", "draw"])["cost"].mean()
    ranks = means[means < math.inf].groupby("condition").rank(method="first")
    return costs.join(ranks.rename("rank"), on=["condition", "draw"])["rank"] <= search.keep


def importances(search: Search, results: pd.DataFrame) -> dict[str, float]:
    """Each setting's share of what single settings explain of the score's variance (fANOVA), over all conditions."""
    costs, searcher, distributions = _costs(search, results), _searcher(search, "0"), _distributions(search)
    usable = results[costs < math.inf]
    if costs[usable.index].nunique() < 2:
        return {}
    # Optuna's fANOVA averages over a linear scale, which would miss most of what a setting drawn on a log scale does.
    logs = {key: values for key, values in search.space.items() if isinstance(values, Range) and values.log}
    distributions |= {key: FloatDistribution(math.log(ends.low), math.log(ends.high)) for key, ends in logs.items()}
    for index, row in usable.iterrows():
        settings = {key: math.log(row[column(key)]) if key in logs else row[column(key)] for key in search.space}
        searcher.add_trial(optuna.create_trial(params=settings, distributions=distributions, value=costs[index]))
    shares = optuna.importance.get_param_importances(searcher, evaluator=FanovaImportanceEvaluator(n_trees=16, seed=0))
    return {column(key): share for key, share in shares.items()}


def _drawn(condition: Trial, draw: optuna.Trial) -> Trial:
    labels = condition.labels | {"draw": draw.number} | {column(key): value for key, value in draw.params.items()}
    # With the values in the name, a draw that comes out otherwise, after a failed trial is mended, gets a new folder.
    folder = condition.folder / f"draw_{draw.number}_{digest(draw.params)[:6]}"
    return replace(condition.with_settings(draw.params), labels=labels, folder=folder)


def _cost(search: Search, scores: dict[str, float]) -> float:
    """The score turned so that lower is better; infinite where there is none."""
    if scores and search.score not in scores:
        raise unknown("`search.score`", search.score, scores)
    score = scores.get(search.score, math.nan)
    return search.sign * score if math.isfinite(score) else math.inf


def _costs(search: Search, results: pd.DataFrame) -> pd.Series:
    scores = results.reindex(columns=[search.score])[search.score]
    return scores.map(lambda score: _cost(search, {search.score: score}))


def _searcher(search: Search, key: str) -> optuna.Study:
    seed = int(key, 16) % 2**32
    sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
    if search.method == "tpe":
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=2 * _DRAWS_AT_ONCE)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces each study that it creates
    searcher = optuna.create_study(sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    return searcher


def _distributions(search: Search) -> dict[str, BaseDistribution]:
    return {key: _distribution(values) for key, values in search.space.items()}


def _distribution(values: Range | list[Label]) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)
