"""The candidates for the linear path. Each comes down to weights from a window to the steps of the horizon."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

PENALTIES = (0.3, 3.0, 30.0)  # each is worth that many rows for every weight


class Filter(NamedTuple):
    own: np.ndarray  # [lags, steps] on the target, newest row first
    others: np.ndarray  # [lags * columns, steps] on the other columns, newest row first
    bias: np.ndarray  # [steps]


@dataclass(frozen=True)
class Smoother:
    """Exponential smoothing with fixed rates. It fits nothing, so it holds up on short series and after a shift."""

    season: int
    season_rate: float
    level_rate: float
    trend: str  # "none", "steady" over the whole window, or "damped" from its newest part

    def filter(self, span: int, steps: np.ndarray) -> Filter:
        age, ahead, m = np.arange(span), steps + 1, self.season
        level = (1 - self.level_rate) ** age
        level /= level.sum()
        profile = (1 - self.season_rate) ** (age // m)  # weights among the rows of the same phase
        profile /= np.bincount(age % m, profile)[age % m]
        departure = level - profile * np.bincount(age % m, level)[age % m]  # of the newest rows from their profile
        own = (age[:, None] % m == -ahead % m) * profile[:, None] + departure[:, None]
        if self.trend != "none":
            steady = self.trend == "steady"
            changes = (1.0 if steady else 1 - 1 / max(m, 6)) ** np.arange(span - m)
            slope = (np.r_[changes, np.zeros(m)] - np.r_[np.zeros(m), changes]) / (changes.sum() * m)
            travel = ahead if steady else np.cumsum(0.95 ** (np.arange(1, ahead[-1] + 1) * 12 / max(m, 12)))[steps]
            own += slope[:, None] * (age @ own + travel)  # brings each row up to date, then goes on
        return Filter(own, np.zeros((0, len(steps))), np.zeros(len(steps)))


def smoothers(seasons: list[int], span: int) -> list[Smoother]:
    profiles = [(1, 1.0), *product([m for m in seasons if m < span], (0.5, 0.15))]
    levels, trends = (1.0, 0.3, 0.03), ("none", "steady", "damped") if span > 1 else ("none",)
    return [Smoother(*profile, level, trend) for profile, level, trend in product(profiles, levels, trends)]


@dataclass(frozen=True)
class Ridge:
    """Ridge regression on levels (difference 0), changes (1) or changes over a season.

    The penalty pulls it towards the mean, the last value or the seasonal naive forecast respectively.
    """

    lags: int
    other_lags: int
    difference: int
    penalty: float


class Regression:
    """The sums of products of one set of windows, which every difference and penalty shares."""

    def __init__(self, own: np.ndarray, others: np.ndarray, outcome: np.ndarray, weights: np.ndarray) -> None:
        """Takes own [n, lags] and others [n, lags, columns], newest row first, and outcome [n, steps]."""
        self.lags, (self.count, _, self.columns) = own.shape[1], others.shape
        data = np.hstack([own, others.reshape(self.count, -1), outcome], dtype=float)
        self.size = data.shape[1] - outcome.shape[1]
        self.mean = np.average(data, axis=0, weights=weights)
        data -= self.mean
        data *= np.sqrt(weights)[:, None]
        self.products = data[:, : self.size].T @ data

    def solve(self, difference: int, penalties: list[float], steps: np.ndarray) -> list[Filter]:
        own, others = np.arange(self.lags), np.arange(self.lags, self.size)
        gram, cross = self.products[:, : self.size], self.products[:, self.size :]
        prior = np.zeros(cross.shape)
        if difference:  # each feature is a row's value less an older row's
            prior[-(steps + 1) % difference, np.arange(len(steps))] = 1
            shift = difference * self.columns
            newer = np.r_[own[:-difference], others[: max(len(others) - shift, 0)]]
            older = np.r_[own[difference:], others[shift:]]
            cross = cross - gram @ prior
            cross, gram = cross[newer] - cross[older], gram[newer] - gram[older]
            gram = gram[:, newer] - gram[:, older]
        filters = []
        for penalty in penalties:
            ridge = penalty * len(gram) / self.count * np.abs(np.diag(gram)) + 1e-9 * self.count
            solved = cho_solve(cho_factor(gram + np.diag(ridge), check_finite=False), cross, check_finite=False)
            weights = prior.copy() if difference else solved
            if difference:
                weights[newer] += solved
                weights[older] -= solved
            bias = self.mean[self.size :] - self.mean[: self.size] @ weights
            filters.append(Filter(weights[: self.lags], weights[self.lags :], bias))
        return filters
