"""Everything that is settled before the network trains. Only the final linear path sees the backtest's rows."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from lstmlab.errors import UserError
from lstmlab.forecasting.calibration import LEAST_NOISE
from lstmlab.forecasting.columns import Columns
from lstmlab.forecasting.grid import lay_out
from lstmlab.forecasting.limits import check_size
from lstmlab.forecasting.panel import Panel, Windows
from lstmlab.forecasting.search import Search, effect_variants, other_lags
from lstmlab.forecasting.seasons import choose_seasons, choose_window
from lstmlab.forecasting.slips import find_slips
from lstmlab.forecasting.split import check_targets, split_rows
from lstmlab.forecasting.units import fit_scaling
from lstmlab.networks.forecaster import noise_span
from lstmlab.networks.series_scaling import Scaling
from lstmlab.tables import SeriesTable

Transform = Literal["auto", "none", "sqrt", "log"]
POWERS = {"none": 1.0, "sqrt": 0.5, "log": 0.0}
Stage = Literal["training", "backtest", "final"]
_EDGES = {"training": -3, "backtest": -2, "final": -1}


class _Trial(NamedTuple):
    scaling: dict[str, Any]
    scaled: Panel
    searches: list[Search]


class Plan:
    def __init__(
        self,
        table: SeriesTable,
        horizon: int,
        window: int | None = None,
        season: list[int] | None = None,
        transform: Transform = "auto",
    ) -> None:
        check_size(table, horizon, window)
        self.table, self.horizon = table, horizon
        self.grid = grid = lay_out(table, horizon)
        self.split = split_rows(grid, horizon)
        clock = self.split.clock
        before_backtest = ~grid.future & (clock < self.split.backtest)
        self.columns = Columns.choose(grid, before_backtest)
        self.panel = Panel.of(grid, self.columns, clock)
        check_targets(self.split, self.panel, table.targets)
        self.early = np.flatnonzero(before_backtest)
        self.seasons = choose_seasons(self.panel, self.early, table.calendar.seasons, season, window)
        self.window = window or choose_window(self.seasons, horizon, int(np.median(grid.ends - grid.starts)))

        self.scaled_on = before_backtest | (~grid.future & (clock == self.split.end))  # late series: all their rows
        with _one_thread():
            self.powers, (self.scaling, self.scaled, self.searches) = self._choose_transform(transform)

    def __str__(self) -> str:
        names = {power: name for name, power in POWERS.items()}
        validation, backtest = self.split.times[[self.split.validation, self.split.backtest]].astype(str)
        return "".join(f"{note}\n" for note in self._notes()) + (
            f"Held out: validation from {validation}, backtest from {backtest}\n"
            f"Window: {self.window} rows; season: {' and '.join(map(str, self.seasons)) or 'none'}; "
            f"transform: {', '.join(names[power] for power in self.powers)}"
        )

    def linear_path(self, stage: Stage) -> dict[str, torch.Tensor]:
        """A LinearPath's weights, from the rows before validation, those before the backtest, or all."""
        with _one_thread():
            paths = [search.path(len(self.split.edges) + _EDGES[stage]) for search in self.searches]
        return {name: torch.tensor(np.stack([path[name] for path in paths]), dtype=torch.float32) for name in paths[0]}

    def facts(self) -> dict[str, Any]:
        panel, targets = self.panel, len(self.table.targets)
        sizes = {
            "targets": targets,
            "inputs": panel.past.shape[1] - targets,
            "known": panel.known.shape[1],
            "waves": panel.calendar.shape[1],
            "variants": len(effect_variants(panel)),
            "other_lags": other_lags(panel, self.window, self.horizon),
        }
        digest = hashlib.sha256(repr((self.horizon, self.window, self.seasons, self.powers)).encode())
        for array in (panel.past, panel.known, panel.clock):
            digest.update(np.ascontiguousarray(array).data)
        return {
            "window": self.window,
            "horizon": self.horizon,
            "seasons": self.seasons,
            "sizes": sizes,
            "scaling": self.scaling,
            "noise_floor": self._noise_floor().tolist(),
            "reading": self.table.options,
            "encoding": asdict(self.columns),
            "ids": self.grid.ids,
            "least_rows": min(self.window, int((self.grid.ends - self.grid.starts).min())),
            "digest": digest.hexdigest(),
        }

    def independent(self, origins: np.ndarray) -> int:
        """About how many of the forecasts from these origins do not overlap."""
        blocks = (self.panel.clock[origins] - self.split.backtest) // self.horizon
        return len(set(zip(self.panel.series[origins].tolist(), blocks.tolist(), strict=True)))

    def windows(self, panel: Panel, origins: np.ndarray, stop: float) -> Windows:
        return panel.windows(origins, self.window, self.horizon, max(self.seasons, default=1), stop)

    def changes(self, panel: Panel, lag: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows before the backtest that have a row `lag` earlier, and the size of each target's change since."""
        rows, targets = self.early[panel.age(self.early) >= lag], len(self.table.targets)
        return rows, np.abs(panel.past[rows, :targets] - panel.past[rows - lag, :targets])

    def _notes(self) -> Iterator[str]:
        """What the forecast leaves out or takes for granted."""
        ids = self.table.frame[self.table.id].unique().astype(str) if self.table.id else []
        if blank := sorted({*ids} - {*self.grid.ids}):
            yield f"Series with no target values, so no forecast: {len(blank):,}, such as {blank[0]!r}"
        for name, search in zip(self.table.targets, self.searches, strict=True):
            rows, settled = search.usual.newest(search.bounds[-1])
            if len(freaks := np.unique(rows[settled.freaks[..., 0].numpy() != 0])):
                yield f"Recent freaks in {name}, read as blanks: {len(freaks):,}, such as at {self._place(freaks[-1])}"
            if len(moved := rows[settled.moved[..., 0].numpy()]):
                yield f"A new level in {name}, taken to last: from {self._place(moved[0])}"
        for name, slips in find_slips(self.grid, self.columns.limits).items():
            if len(rows := np.flatnonzero(np.isin(self.grid.rows, slips) & ~self.grid.future)):
                yield f"Slips in {name}, read as blanks: {len(rows):,}, such as at {self._place(rows[-1])}"

    def _place(self, row: int) -> str:
        series = f" in series {self.grid.ids[self.panel.series[row]]!r}" if self.table.id else ""
        return self.grid.times[[row]].astype(str)[0] + series

    def _noise_floor(self) -> np.ndarray:
        """A share of each target's usual noise. It is large where a window has too few changes to tell its own."""
        lag, count = noise_span(self.window, self.horizon, self.seasons)
        least = 0.25 if len(self.grid.ids) == 1 else 0.05  # among many series the quiet ones must stay quiet
        return np.nanmean(self.changes(self.scaled, lag)[1], axis=0) * max(least, 4 / count) + LEAST_NOISE

    def _choose_transform(self, transform: Transform) -> tuple[tuple[float, ...], _Trial]:
        least = [_least_power(self.panel.past[self.scaled_on, target]) for target in range(len(self.table.targets))]
        if transform in ("sqrt", "log") and 1 in least:
            name = self.table.targets[least.index(1)]
            raise UserError(f"{name!r} has negative values or only zeros. Leave out --transform {transform}.")
        if transform == "auto":
            choices = list(dict.fromkeys(tuple(max(power, limit) for limit in least) for power in POWERS.values()))
        else:
            choices = [(POWERS[transform],) * len(least)]
        if len(choices) == 1:
            return choices[0], self._trial(choices[0], alone=False)
        trials = {powers: self._trial(powers, alone=True) for powers in choices}
        # Many series share one model best as ratios. On one, a logarithm must earn its place: it magnifies trends.
        handicaps = 1 + (-0.05 if len(self.grid.ids) > 1 else 0.05) * (1 - np.array(choices)) ** 3
        errors = np.array([self._errors(trial) for trial in trials.values()]) * handicaps
        best = tuple(choices[index][target] for target, index in enumerate(errors.argmin(axis=0)))
        if self.panel.past.shape[1] == 1:
            return best, trials[best]
        del trials  # each holds a scaled copy of the table
        return best, self._trial(best, alone=False)

    def _trial(self, powers: tuple[float, ...], alone: bool) -> _Trial:
        """`alone` forecasts each target from its own past, which is much quicker and enough to judge a transform."""
        scaling = fit_scaling(self.panel, self.scaled_on, powers)
        scaled = self.panel.scaled(Scaling(**scaling))
        searches = [
            Search(scaled, target, self.window, self.horizon, self.seasons, self.split.edges, alone)
            for target in range(len(powers))
        ]
        return _Trial(scaling, scaled, searches)

    def _errors(self, trial: _Trial) -> list[float]:
        """Each target's absolute error before the backtest, in the user's units, every series weighing the same."""
        scaling, errors = Scaling(**trial.scaling), []
        for target, search in enumerate(trial.searches):
            rows, forecast = search.held_out(len(self.split.edges) + _EDGES["backtest"])
            series, truth = self.panel.series[rows], self.panel.past[rows]
            every = torch.from_numpy(forecast)[:, None, None].expand(-1, 1, target + 1)
            decoded = scaling.decode(every, *scaling.stored(torch.from_numpy(series)), torch.from_numpy(truth[:, None]))
            miss, size = np.abs(decoded[:, 0, target].numpy() - truth[:, target]), np.abs(truth[:, target])
            errors.append(float((np.bincount(series, miss) / (np.bincount(series, size) + miss.mean() + 1e-30)).sum()))
        return errors


def _least_power(values: np.ndarray) -> float:
    """A logarithm sets zeros so far below the rest that, where they are common, its intervals know no bounds."""
    if not (np.nanmin(values) >= 0 and np.nanmax(values) > 0):
        return POWERS["none"]
    return POWERS["sqrt" if (values == 0).mean() > 0.1 else "log"]


def _one_thread() -> threadpool_limits:
    """numpy and scipy each bring a pool of threads, and on these small matrices the two only fight."""
    return threadpool_limits(1, user_api="blas")
