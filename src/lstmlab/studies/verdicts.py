"""Judging a claim by the results."""

import operator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind_from_stats

from lstmlab.errors import UserError, unknown
from lstmlab.studies.plan import Claim, Labels, Selector

SIGNIFICANCE = 0.05  # the customary level
_COUNTS = 1e9  # whole numbers below this, such as parameter counts, are written out
_BOUNDS = {"below": operator.lt, "above": operator.gt, "not_below": operator.ge, "not_above": operator.le}


@dataclass(frozen=True)
class Finding:
    """What the trials of one condition say about a claim."""

    holds: bool | None  # None if the trials cannot tell
    evidence: str


def verdict(findings: list[Finding]) -> str:
    outcomes = {finding.holds for finding in findings}
    return "does not hold" if False in outcomes else "holds" if outcomes == {True} else "undecided"


def judge(claim: Claim, conditions: list[Labels], results: pd.DataFrame) -> list[Finding]:
    """A finding for each condition that the claim selects.

    Against a number, every trial must meet it. Against another condition, which is the same but for the labels named,
    Welch's one-sided test decides: `below` needs a significant difference, and `not_below` that there is none.
    """
    if claim.score not in results and (results["status"] == "finished").any():
        raise unknown("score", claim.score, results.select_dtypes("float").columns)
    chosen = [labels for labels in conditions if matches(labels, claim.of)]
    if not isinstance(other := claim.other, dict):
        return [_against_number(claim, other, labels, results) for labels in chosen]
    pairs = [(labels, labels | other) for labels in chosen if labels | other != labels]
    # One chance difference among many would refute a `not_` claim, so these share the level (Bonferroni).
    level = SIGNIFICANCE / max(len(pairs), 1) if claim.relation.startswith("not_") else SIGNIFICANCE
    return [_against_condition(claim, ours, theirs, level, results) for ours, theirs in pairs]


def matches(labels: Labels, selector: Selector) -> bool:
    return all(labels[name] in (value if isinstance(value, list) else [value]) for name, value in selector.items())


def select(results: pd.DataFrame, selector: Selector | Labels) -> pd.DataFrame:
    for name, value in selector.items():
        results = results[results[name].isin(value if isinstance(value, list) else [value])]
    return results


def spread(values: pd.Series) -> str:
    """Mean ± standard deviation."""
    values = values.dropna()
    if values.empty:
        return "-"
    if values.nunique() < 2 or not np.isfinite(values).all():
        only = float(values.iloc[0] if values.nunique() < 2 else sum(values))
        return f"{only:.0f}" if only.is_integer() and abs(only) < _COUNTS else f"{only:.4g}"
    if values.mean() >= 1000 and (values % 1 == 0).all() and values.max() < _COUNTS:
        return f"{values.mean():.0f} ± {values.std():.0f}"
    return f"{values.mean():.4g} ± {values.std():.2g}"


def describe(labels: Labels) -> str:
    return ", ".join(f"{name} {value}" for name, value in labels.items()) or "all"


def _scores(claim: Claim, labels: Labels, results: pd.DataFrame) -> pd.Series:
    return select(results, labels).reindex(columns=[claim.score])[claim.score].astype(float)


def _independent(claim: Claim, labels: Labels, results: pd.DataFrame) -> pd.Series:
    """The seeds of one draw share its luck, so where several draws are kept each counts once, by its mean."""
    scores, draws = _scores(claim, labels, results), select(results, labels).get("draw")
    return scores if draws is None or draws.nunique() < 2 else scores.groupby(draws).mean(skipna=False)


def _against_number(claim: Claim, bound: float, labels: Labels, results: pd.DataFrame) -> Finding:
    values = _scores(claim, labels, results)
    meeting, missing = int(_BOUNDS[claim.relation](values, bound).sum()), int(values.isna().sum())
    evidence = f"{describe(labels)}: {spread(values)}; {meeting} of {len(values)} trials meet the bound"
    if missing or values.empty:
        return Finding(False if meeting + missing < len(values) else None, f"{evidence}, and {missing} gave no score")
    return Finding(meeting == len(values), evidence)


def _against_condition(claim: Claim, ours: Labels, theirs: Labels, level: float, results: pd.DataFrame) -> Finding:
    a, b = _independent(claim, ours, results), _independent(claim, theirs, results)
    evidence = f"{describe(ours)}: {spread(a)} against {spread(b)}"
    if not np.isfinite([*a, *b]).all():  # the survivors alone would flatter their condition
        return Finding(None, f"{evidence}; some trials gave no finite score")
    if min(len(a), len(b)) < 2:
        return Finding(None, f"{evidence}; a test needs two trials of each")
    if claim.log:
        if min(*a, *b) <= 0:
            raise UserError(f"{claim.score} is not always positive, so it has no logarithm. Remove the claim's `log`.")
        a, b = np.log(a), np.log(b)
    p = _welch(a, b) if claim.relation.endswith("below") else _welch(b, a)
    return Finding((p < level) != claim.relation.startswith("not_"), f"{evidence}; p = {p:.2g}")


def _welch(lower: pd.Series, higher: pd.Series) -> float:
    """The p-value of the first mean's being the lower."""
    if lower.nunique() == higher.nunique() == 1:
        return float(lower.iloc[0] >= higher.iloc[0])
    summaries = [number for values in (lower, higher) for number in (values.mean(), values.std(), len(values))]
    return float(ttest_ind_from_stats(*summaries, equal_var=False, alternative="less").pvalue)
