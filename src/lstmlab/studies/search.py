"""Drawing settings with Optuna. The draws depend on the scores alone, so a continued study repeats them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.importance import FanovaImportanceEvaluator

from lstmlab.errors import unknown
from lstmlab.studies.plan import Label, Part, Range, Search, Trial, column, digest

_DRAWS_AT_ONCE = 4  # by TPE, between looks at the scores: fixed, so that they do not depend on the number of workers


def batches(part: Part, scores_of: Callable[[Trial], dict[str, float]]) -> Iterator[list[Trial]]:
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


def best_draws(part: Part, search: Search, results: pd.DataFrame) -> pd.Series:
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
