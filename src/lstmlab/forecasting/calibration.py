"""What held-out errors say about how far to trust the correction, and how wide the intervals must be."""

import math

import numpy as np

COVERAGE = 0.9
LEAST_DRAWS = 18  # which asks for the 95th percentile; beyond that, single outliers would set the width
LEAST_SCORES = 30  # a step with fewer borrows those of its neighbours
LEAST_NOISE = 1e-4  # in scaled units
TRUSTS = np.linspace(0, 1, 11)
PRIOR_TRUST = 0.35
DRAWS = 2  # overlapping forecasts that span one horizon give a step about this many independent errors


def choose_trust(missed: np.ndarray, correction: np.ndarray, scored: np.ndarray, independent: int) -> np.ndarray:
    """The share of the correction to apply, for each target. The arrays are [origins, horizon, targets].

    It is a posterior mean: each share weighs by how well it explains what the linear path missed, over so many
    independent forecasts, against a prior that favours little. A few lucky forecasts therefore earn little trust.
    """
    errors = np.array([(np.abs(missed - trust * correction) * scored).sum(axis=(0, 1)) for trust in TRUSTS]) + 1e-30
    prior = PRIOR_TRUST * len(missed) / (len(missed) + 100)  # on a short series a network seldom helps
    weights = np.exp(-DRAWS * independent * np.log(errors / errors.min(axis=0)) - TRUSTS[:, None] / prior)
    return TRUSTS @ weights / weights.sum(axis=0)


def conformal_widths(scores: np.ndarray, scored: np.ndarray, independent: int) -> np.ndarray:
    """[horizon, targets]: the size that COVERAGE of new scores stay within, if they are like these."""
    _, horizon, targets = scores.shape
    widths = np.empty((horizon, targets))
    for step, target in np.ndindex(horizon, targets):
        for reach in range(horizon):
            near = slice(max(step - reach, 0), step + reach + 1)
            pool = scores[:, near, target][scored[:, near, target]]
            if len(pool) >= LEAST_SCORES:
                break
        # A new score is one more draw among these, and overlapping forecasts are fewer draws than they seem.
        level = COVERAGE * (1 + 1 / min(max(DRAWS * independent, LEAST_DRAWS), len(pool)))
        rank = math.ceil(len(pool) * level)
        widths[step, target] = np.sort(pool)[min(rank, len(pool)) - 1]
    return np.maximum(widths, 0.02)  # an exact forecast still has rounding errors
