"""Builds the linear path: scores many filters on rows that follow their fit, and averages those that work together."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np

from lstmlab.forecasting.columns import RECENT_ROWS
from lstmlab.forecasting.filters import PENALTIES, Filter, Regression, Ridge, Smoother, smoothers
from lstmlab.forecasting.panel import Panel, spread
from lstmlab.forecasting.usual import Usual, calm_weights, cut_back
from lstmlab.networks.upsets import RARE

MAX_LAGS = 400
FIT_WINDOWS = 4000
SCORED_STEPS = 12  # of the horizon, evenly spaced
SEEDS, ADDED = 4, 12  # an ensemble starts from the best few, then adds whichever lowers its error most

Member = tuple[int, Smoother | Ridge]  # which effects are taken out first, and what forecasts the rest


@dataclass
class Fold:
    """Forecasts from a fit up to one edge, of rows between it and the next."""

    rows: np.ndarray  # [n] the rows that were scored
    errors: np.ndarray  # [candidates, n]


class Search:
    """The linear path of one target, in scaled units."""

    def __init__(
        self, panel: Panel, target: int, window: int, horizon: int, seasons: list[int], edges: list[float], alone: bool
    ) -> None:
        self.panel, self.target, self.window, self.horizon, self.edges = panel, target, window, horizon, edges
        self.season, self.usual = max(seasons, default=1), Usual(panel, target, window, horizon, seasons)
        self.values = panel.past[:, target]
        self.others = np.delete(np.arange(panel.past.shape[1]), target)
        self.other_lags = 0 if alone else other_lags(panel, window, horizon)
        self.variants = effect_variants(panel)
        self.seen = [spread(panel.origins(0, edge), 4 * FIT_WINDOWS) for edge in edges]
        self.bounds = [*map(self.usual.bounds, self.seen[:-1]), self.usual.final_bounds(self.seen[-1])]
        self.effects = [self._effects(panel.origins(0, edge)[-RECENT_ROWS:]) for edge in edges]
        self.weights = self._series_weights(panel.origins(0, edges[-3]))
        recipes: list[Smoother | Ridge] = [*smoothers(seasons, window), *self._ridges(seasons)]
        # Effects come first, so that they win a tie: an input that has only just begun to vary is then used.
        self.candidates: list[Member] = list(product(reversed(range(len(self.variants))), recipes))
        self.folds = [self._score(edge) for edge in range(len(edges) - 1)]

    def members(self, edge: int) -> Counter[int]:
        """The ensemble for a fit at an edge, chosen on the folds before it. Newer folds count for more."""
        weighted = [
            fold.errors * (2 + age) / (np.quantile(np.abs(fold.errors).sum(axis=1), 0.1) + 1e-9)
            for age, fold in enumerate(self.folds[:edge])
        ]
        errors = np.hstack(weighted, dtype=np.float32)
        chosen = np.argsort(np.abs(errors).sum(axis=1), kind="stable")[:SEEDS].tolist()
        for _ in range(ADDED):
            chosen.append(int(np.abs(errors + errors[chosen].sum(axis=0)).sum(axis=1).argmin()))
        return Counter(chosen)

    def held_out(self, edge: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the folds before an edge, and the forecasts of them by that edge's ensemble."""
        members = list(self.members(edge).elements())
        rows = np.concatenate([fold.rows for fold in self.folds[:edge]])
        return rows, self.values[rows] + np.concatenate([fold.errors[members].mean(0) for fold in self.folds[:edge]])

    def path(self, edge: int) -> dict[str, np.ndarray]:
        """The ensemble summed into this target's slice of a LinearPath's weights."""
        members, horizon = self.members(edge), self.horizon
        own, share = np.zeros((len(self.variants), self.window, horizon)), np.zeros(len(self.variants))
        others, bias = np.zeros((self.other_lags, self.panel.past.shape[1], horizon)), 0.0
        order = sorted(members)
        for index, fit in zip(
            order, self._fit([self.candidates[i] for i in order], edge, np.arange(horizon)), strict=True
        ):
            weight, variant = members[index] / members.total(), self.candidates[index][0]
            own[variant, : len(fit.own)] += weight * fit.own
            if len(fit.others):
                by_column = fit.others.reshape(-1, len(self.others), horizon)
                others[: len(by_column), self.others] += weight * by_column
            share[variant] += weight
            bias += weight * fit.bias
        return {
            "effects": self.effects[edge].T,
            "own": own[:, ::-1],
            "share": share,
            "others": others[::-1],
            "bias": np.array(bias),
            "bounds": self.bounds[edge],
        }

    def _ridges(self, seasons: list[int]) -> Iterator[Ridge]:
        wanted = {2, 8, self.horizon, 3 * self.horizon, *(k * m + 1 for m in seasons for k in (1, 2))}
        longer = np.inf
        for lags in sorted((lags for lags in wanted if 2 <= lags <= min(self.window, MAX_LAGS)), reverse=True):
            if (lags > longer / 1.4 and lags - 1 not in seasons) or len(self._fit_origins(0, lags)) < max(8, lags / 2):
                continue
            longer = lags
            extras = sorted({0, min(lags, self.other_lags)})
            for extra, difference, penalty in product(extras, [0, 1, *(m for m in seasons if m < lags)], PENALTIES):
                yield Ridge(lags, extra, difference, penalty)

    def _fit_origins(self, edge: int, lags: int) -> np.ndarray:
        """Origins with their whole window and horizon before the edge, and most of that horizon observed."""
        panel, origins = self.panel, self.seen[edge]
        last = origins + self.horizon - 1
        inside = (panel.clock[last] < self.edges[edge]) & (last < panel.ends[panel.series[origins]])
        origins = spread(origins[inside & (panel.age(origins) >= lags)], FIT_WINDOWS)
        return origins[panel.observed[origins[:, None] + np.arange(self.horizon), self.target].mean(axis=1) >= 0.5]

    def _fit(self, members: list[Member], edge: int, steps: np.ndarray) -> Iterator[Filter]:
        """The members' filters in turn. Neighbours that can share a regression do."""

        def design(member: Member) -> tuple[int, int, int]:
            variant, recipe = member
            return (variant, recipe.lags, recipe.other_lags) if isinstance(recipe, Ridge) else (variant, 0, 0)

        rests = {variant: self._rest(edge, variant) for variant in {variant for variant, _ in members}}
        rests = {variant: cut_back(rest, self.seen[edge]) for variant, rest in rests.items()}
        for (variant, lags, extra), group in groupby(members, design):
            recipes = [recipe for _, recipe in group]
            yield from (recipe.filter(self.window, steps) for recipe in recipes if isinstance(recipe, Smoother))
            if lags:
                origins, rest = self._fit_origins(edge, lags), rests[variant]
                before = self.panel.rows_before(origins, lags)[:, ::-1]
                others = self.panel.past.take(before[:, :extra], 0)[..., self.others]
                outcome, weights = rest[origins[:, None] + steps], self.weights[self.panel.series[origins]]
                naive = rest[self.panel.rows_before(origins, self.season)[:, steps % self.season]]
                regression = Regression(rest[before], others, outcome, weights * calm_weights(outcome - naive, weights))
                ridges = (recipe for recipe in recipes if isinstance(recipe, Ridge))
                for difference, same in groupby(ridges, lambda ridge: ridge.difference):
                    yield from regression.solve(difference, [ridge.penalty for ridge in same], steps)

    def _score(self, edge: int) -> Fold:
        panel, count = self.panel, 100 if len(self.panel.starts) == 1 else 500
        origins = spread(panel.origins(self.edges[edge], self.edges[edge + 1]), count)
        steps = np.unique(np.linspace(0, self.horizon - 1, SCORED_STEPS).round().astype(int))
        after, scored = panel.outcome(origins, steps, self.edges[edge + 1])
        before = panel.rows_before(origins, self.window, self.season)
        change, aside = self.usual.adjustments(before, self.bounds[edge])
        before = before[:, ::-1]
        others = panel.past.take(before[:, : self.other_lags], 0)[..., self.others]
        others = others.reshape(len(origins), others.shape[1] * others.shape[2])
        rests = (self._rest(edge, variant) for variant in range(len(self.variants)))
        windows = [(rest[before].astype(float) + change[:, ::-1], rest[after] - aside) for rest in rests]
        errors, keep = [], scored[..., self.target]
        for (variant, _), fit in zip(self.candidates, self._fit(self.candidates, edge, steps), strict=True):
            own, truth = windows[variant]
            forecast = own[:, : len(fit.own)] @ fit.own + others[:, : len(fit.others)] @ fit.others + fit.bias
            errors.append((forecast - truth)[keep])
        return Fold(after[keep], np.array(errors))

    def _rest(self, edge: int, variant: int) -> np.ndarray:
        """The target less the effects of the calendar and of the inputs that are known ahead."""
        if not variant:
            return self.values
        known, calendar = np.split(self.effects[edge][:, variant].astype(np.float32), [self.panel.known.shape[1]])
        rest = self.values - self.panel.calendar @ calendar
        return rest - self.panel.known @ known if len(known) else rest

    def _effects(self, rows: np.ndarray) -> np.ndarray:
        """[features, variants]. Regressing change on change keeps a trend from being mistaken for an effect."""
        panel, effects = self.panel, np.zeros(self.variants.T.shape)
        if len(rows) < 2 or not len(effects):
            return effects
        # Each row is compared with the observed one before it, so that a gap does not count as a flat stretch.
        event = (np.abs(panel.known[rows]) > RARE).any(axis=1)
        values = np.where(event, self.values[rows], cut_back(self.values, rows)[rows])
        data = np.hstack([panel.known[rows], panel.calendar[rows], values[:, None]], dtype=float)
        changes = np.diff(data, axis=0)[np.diff(panel.series[rows]) == 0]
        changes -= changes.sum(axis=0) / max(len(changes), 1)
        products = changes.T @ changes
        for variant, used in enumerate(map(np.flatnonzero, self.variants)):
            gram = products[np.ix_(used, used)]
            ridge = 0.3 * np.diag(gram) / len(rows) + 1e-6
            effects[used, variant] = np.linalg.solve(gram + np.diag(ridge), products[used, -1])
        return effects

    def _series_weights(self, rows: np.ndarray) -> np.ndarray:
        """Squares weighted by the inverse of a series' noise approach the absolute error, which is what is scored."""
        rows, series = rows[self.panel.age(rows) >= self.season], self.panel.series
        change, count = np.abs(self.values[rows] - self.values[rows - self.season]), len(self.panel.starts)
        typical = change.sum() / max(len(rows), 1) + 1e-9
        noise = (np.bincount(series[rows], change, count) + typical) / (np.bincount(series[rows], None, count) + 1)
        return 1 / (noise / typical + 0.02)


def effect_variants(panel: Panel) -> np.ndarray:
    """[variants, known + waves]: no effects, the calendar's, the known inputs', and both, as far as they exist."""
    known, waves = panel.known.shape[1], panel.calendar.shape[1]
    choices = product(range(1 + bool(known)), range(1 + bool(waves)))
    return np.array([np.repeat(choice, [known, waves]) for choice in choices], bool)


def other_lags(panel: Panel, window: int, horizon: int) -> int:
    """How far back the linear path reads the columns other than the target."""
    others = panel.past.shape[1] - 1
    return min(window, max(2 * horizon, 24), max(MAX_LAGS // 2 // others, 2)) if others else 0
