import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from lstmlab.studies.plan import Claim, Range, Search
from lstmlab.studies.trials import importances
from lstmlab.studies.verdicts import judge, verdict


def findings(groups, **claim):
    rows = [{"cell": cell, "loss": loss, "status": "finished"} for cell, losses in groups.items() for loss in losses]
    return judge(Claim("A claim.", "loss", **claim), [{"cell": cell} for cell in groups], pd.DataFrame(rows))


@pytest.mark.parametrize(
    ("losses", "claim", "expected"),
    [
        ([1, 2, 3], {"below": 4}, "holds"),
        ([1, 1, 5], {"below": 4}, "does not hold"),  # although the mean is
        ([1, 2, 3], {"above": 1}, "does not hold"),
        ([1, 2, 3], {"not_below": 1}, "holds"),
        ([1, 2, math.nan], {"below": 4}, "undecided"),
        ([1, 5, math.nan], {"below": 4}, "does not hold"),
        ([1, 2, 3], {"below": {"cell": "b"}}, "holds"),
        ([1, 2, 3], {"above": {"cell": "b"}}, "does not hold"),
        ([1, 2, 3], {"not_above": {"cell": "b"}}, "holds"),
        ([1, 2, 3], {"not_below": {"cell": "b"}}, "does not hold"),
        ([1, 10, 18], {"below": {"cell": "b"}}, "does not hold"),  # lower, but within the noise
        ([1], {"below": {"cell": "b"}}, "undecided"),
        ([1, 2, math.nan], {"below": {"cell": "b"}}, "undecided"),
    ],
)
def test_verdicts(losses, claim, expected):
    assert verdict(findings({"a": losses, "b": [10, 11, 12]}, of={"cell": "a"}, **claim)) == expected


@pytest.mark.parametrize("log", [False, True])
def test_the_p_value_is_welchs(log):
    a, b = [1.0, 2.5, 3.1, 2.2], [2.0, 9.0, 14.0]
    [finding] = findings({"a": a, "b": b}, below={"cell": "b"}, log=log)
    scaled = [list(map(math.log if log else float, values)) for values in (a, b)]
    assert finding.evidence.endswith(f"p = {ttest_ind(*scaled, equal_var=False, alternative='less').pvalue:.2g}")


def test_scores_with_no_spread_are_compared_as_they_are():
    assert verdict(findings({"a": [1, 1], "b": [2, 2]}, below={"cell": "b"})) == "holds"
    assert verdict(findings({"a": [1, 1], "b": [1, 1]}, below={"cell": "b"})) == "does not hold"


def test_many_comparisons_share_the_level_of_a_claim_of_no_difference():
    base, lower = [10, 11, 12], [8, 9, 10]  # p = 0.035
    assert verdict(findings({"base": base, "a": lower}, not_below={"cell": "base"})) == "does not hold"
    assert verdict(findings({"base": base, "a": lower, "b": base}, not_below={"cell": "base"})) == "holds"


def test_the_seeds_of_one_draw_are_not_taken_for_independent_draws():
    means = {"a": [1.0, 2.0, 3.0], "b": [2.0, 3.0, 4.5]}
    rows = [
        {"cell": cell, "draw": draw, "loss": mean + noise, "status": "finished"}
        for cell in means
        for draw, mean in enumerate(means[cell])
        for noise in np.linspace(-0.01, 0.01, 10)
    ]
    [finding] = judge(Claim("A claim.", "loss", below={"cell": "b"}), [{"cell": "a"}], pd.DataFrame(rows))
    p = ttest_ind(*means.values(), equal_var=False, alternative="less").pvalue
    assert not finding.holds and finding.evidence.endswith(f"p = {p:.2g}")


def test_importance_is_measured_on_the_scale_of_the_draws():
    rng = np.random.default_rng(0)
    rate, noise = 10 ** rng.uniform(-6, 0, 200), rng.uniform(0, 1, 200)
    results = pd.DataFrame({"rate": rate, "noise": noise, "val/loss": 2 * np.log10(rate) / 6 + noise})
    shares = importances(Search({"rate": Range(1e-6, 1.0, log=True), "noise": Range(0.0, 1.0)}), results)
    assert shares["rate"] == pytest.approx(4 / 5, abs=0.08)  # the two terms' variances are as 4 to 1
