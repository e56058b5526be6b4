"""The forecasting task: adapts the pretrained network to a table, backtests it, and forecasts from all the rows."""

from __future__ import annotations  # `inspect.signature` would evaluate names that only type checkers see

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts

from lstmlab.errors import UserError
from lstmlab.forecasting import adaptation, frames
from lstmlab.forecasting.adaptation import HeldOut
from lstmlab.forecasting.model import Components, Layout, Model
from lstmlab.forecasting.network import Forecaster
from lstmlab.forecasting.panel import Categories, Panel, column_names
from lstmlab.forecasting.pretraining import Examples, Learning
from lstmlab.forecasting.regression import Regression
from lstmlab.forecasting.results import Results, Scores
from lstmlab.forecasting.windows import Windower, joined
from lstmlab.tables import SeriesTable
from lstmlab.tasks.base import ExportSpec, Report
from lstmlab.tasks.optimization import Optimization

if TYPE_CHECKING:
    import pandas as pd

    from lstmlab.forecasting.data import ForecastTable

Tune = Literal["auto", "never", "always"]
_LEAST_INDEPENDENT = 5  # validation forecasts that do not overlap; fewer cannot show that fine-tuning helps
_UNTRAINED_RATE = 4  # times the learning rate, for a network that has no pretrained weights to spoil


class Forecasting(Learning):
    """Holds the model at three stages, so that one checkpoint both repeats the backtest and forecasts.

    trial       is fitted on the rows before validation, which then judges each part of it
    backtested  has the best weights of `trial`, and its other parts refitted on all rows before the backtest
    delivered   has learnt from every row: `predict` uses this

    Every epoch but the last fine-tunes `trial`. The last, which comes early once validation stops improving, goes on
    from the best weights with all rows and makes the delivered network.

    Args:
        tune: Whether to fine-tune. "auto" does where validation shows a gain.
        blend: Whether a ridge regression may take a share of the forecast, as far as validation shows a gain.
        level: Of the intervals, in percent.
        quantiles: Further columns for the forecast, such as 0.1 and 0.9.
    """

    def __init__(
        self,
        net: Forecaster,
        layout: dict[str, Any],
        categories: Categories,
        ids: list[str],
        tune: Tune = "auto",
        blend: bool = True,
        level: float = 90,
        quantiles: list[float] | None = None,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(net, optimization)
        if not 1 <= level < 100:
            raise UserError(f"--level takes a percentage from 1 to under 100, such as 90; got {level:g}.")
        if not all(0 < quantile < 1 for quantile in quantiles or ()):
            raise UserError(f"--quantiles takes shares between 0 and 1, such as 0.1 0.9; got {quantiles}.")
        self.tune, self.blend, self.level, self.quantiles = tune, blend, level, sorted(set(quantiles or ()))
        self.categories, self.numbers = categories, {name: number for number, name in enumerate(ids)}
        self.trial = Model(net, Layout(**layout))
        self.backtested, self.delivered = (deepcopy(self.trial).requires_grad_(False) for _ in range(2))
        # `reference` is the pretrained network's validation loss, and `best` the lowest ratio to it so far.
        self.progress: dict[str, Any] = {"reference": None, "best": None, "stalled": False, "finished": False}
        self._kept: dict[str, Components] = {}  # forecasts that a later step would otherwise make again

    def get_extra_state(self) -> Any:
        return dict(self.progress)

    def set_extra_state(self, state: Any) -> None:
        self.progress = dict(state)

    def setup(self, stage: str) -> None:
        self.data: ForecastTable = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage != "fit":
            self._require_finished()
            return
        data, split = self.data, self.data.held_out
        self._always = self.tune == "always" or (self.tune == "auto" and not self.net.has_pretrained_weights)
        independent = split.independent(data.panel, data.validation_origins)
        enough, self._least_gain = independent >= _LEAST_INDEPENDENT, adaptation.least_gain(independent) / 4
        self._tunes = self.trainer.max_epochs != 0 and (self._always or (self.tune == "auto" and enough))
        if self.progress["reference"] is None:
            self._start()
        self._windowers = {model: Windower(model, data.panel) for model in (self.trial, self.delivered)}
        self._last_epoch = False
        data.draw = self._draw

    def _start(self) -> None:
        """Loads the pretrained weights, and fits the effects at each stage."""
        data, split = self.data, self.data.held_out
        self.net.load_pretrained()
        regression = partial(Regression, panel=data.panel, seasons=data.layout.seasons, holidays=data.holidays)
        trial = regression(self.trial.effects, margin=sum(split))
        choices, parts = adaptation.choose_effects(trial, self.trial, data.validation_origins, split)
        for model, margin in ((self.backtested, split.backtest), (self.delivered, 0)):
            model.net.load_state_dict(self.net.state_dict())
            regression(model.effects, margin=margin).fit(choices)
        self.progress["reference"] = torch.zeros(0)
        if parts is not None:
            self._kept["validation"] = parts
            self.progress["reference"] = adaptation.losses(
                self.trial, data.panel, data.validation_origins, split.backtest, parts
            )

    def configure_optimizers(self) -> Any:
        configured = super().configure_optimizers()
        if self.optimization.schedule != "cosine":
            return configured
        optimizer = configured["optimizer"]
        for group in optimizer.param_groups:
            group["lr"] = group["initial_lr"] = group["initial_lr"] * (
                1 if self.net.has_pretrained_weights else _UNTRAINED_RATE
            )
        # Any epoch may turn out to be the best or the last, so the rate falls to zero in each.
        scheduler = CosineAnnealingWarmRestarts(optimizer, max(self.data.steps or 1, 1))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_start(self) -> None:
        self.trainer.should_stop |= not self._tunes or (self.progress["stalled"] and self.progress["best"] is None)

    def on_train_epoch_start(self) -> None:
        planned = 0 < self.current_epoch == (self.trainer.max_epochs or 0) - 1
        self._last_epoch = self.progress["best"] is not None and (planned or self.progress["stalled"])
        if self._last_epoch:
            self.net.load_state_dict(self.backtested.net.state_dict())

    def _draw(self, seed: list[int]) -> Examples:
        model, margin = (self.delivered, 0) if self._last_epoch else (self.trial, sum(self.data.held_out))
        return (
            self._windowers[model]
            .examples(margin, self.data.batch_size, np.random.default_rng(seed))
            .share(self.global_rank, self.trainer.world_size)
        )

    def validation_step(self, batch: np.ndarray, batch_idx: int) -> None:
        """Judges the epoch that has just ended, and keeps its weights if they are the best or the last."""
        if self.trainer.state.fn != "fit" or self.trainer.sanity_checking:
            return
        if self._last_epoch:
            self.delivered.net.load_state_dict(self.net.state_dict())
            self.net.load_state_dict(self.backtested.net.state_dict())  # a resumed run must not have seen the backtest
            self.trainer.should_stop = True
            return
        ratio, parts, panel = 1.0, None, self.data.panel
        if len(batch):
            parts = joined(self._windowers[self.trial].parts(batch))
            loss = adaptation.losses(self.trial, panel, batch, self.data.held_out.backtest, parts)
            ratio = float(adaptation.relative(loss, self.progress["reference"].cpu(), panel.series[batch]).mean())
            ratio = self.trainer.strategy.broadcast(ratio)
            self.log("val/relative_loss", ratio, batch_size=1)
        if self._always or ratio < (self.progress["best"] or 1) - self._least_gain:
            self.progress["best"] = ratio
            self._kept = {} if parts is None else {"validation": parts}
            for model in (self.backtested, self.delivered):
                model.net.load_state_dict(self.net.state_dict())
        else:
            self.progress["stalled"] = True
            self.trainer.should_stop |= self.progress["best"] is None

    def test_step(self, batch: np.ndarray, batch_idx: int) -> None:
        """The report scores the backtest, in the user's units."""

    def predict_step(self, batch: np.ndarray, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        """The backtested model's forecasts from a batch of the datamodule's origins."""
        return self.backtested.combine(joined(Windower(self.backtested, self.data.panel).parts(batch)))

    def _log_scores(self, split: str) -> None:
        if self.trainer.state.fn == "validate":
            self.log("val/relative_loss", self.progress["best"] or 1.0)

    @torch.no_grad()
    def finalize(self, data: ForecastTable) -> None:
        """Fits the ridge regression at each stage, and the blend and the width on the rows held out so far."""
        panel, split, held_out = data.panel, data.held_out, []
        self.net.load_state_dict(self.backtested.net.state_dict())
        penalties = None
        if len(origins := data.validation_origins):
            windower = Windower(self.trial, panel)
            held_out.append(HeldOut.of(windower, origins, split.backtest, self._kept.get("validation")))
            if self.blend:
                penalties, held_out[0] = adaptation.choose_ridge(windower, sum(split), held_out[0])
            adaptation.calibrate(self.backtested, held_out[0], split.independent(panel, origins), self.blend)
        if len(data.backtest_origins):
            windower = Windower(self.backtested, panel)
            adaptation.fit_ridge(windower, split.backtest, penalties)
            self._kept["backtest"] = parts = joined(windower.parts(data.backtest_origins))
            held_out.append(HeldOut.of(windower, data.backtest_origins, 0, parts).thinned())
        if held_out:
            independent = split.independent(panel, np.r_[origins, data.backtest_origins])
            adaptation.calibrate(self.delivered, joined(held_out), independent, penalties is not None)
            adaptation.fit_ridge(Windower(self.delivered, panel), 0, penalties)
        self.progress["finished"] = True

    @torch.no_grad()
    def test_report(self, data: ForecastTable) -> Report:
        from lstmlab.forecasting.report import draw, render

        results = self._results(data)
        scores = Scores(results)
        tables = {"forecast": results.forecast, "totals": results.totals}
        return Report(
            scores=scores.metrics | {"model/blend": float(self.delivered.blend.mean())},
            figures={"forecast": draw(results, scores)},
            tables=tables | {"backtest": scores.backtest, "scores": scores.by_series},
            texts={"account": results.account},
            pages={"report": render(results, scores)},
            verdict=scores.verdict,
            summary=f"{scores.summary}\n\nReport: {{run}}/report.html\nForecast: {{run}}/forecast.csv",
        )

    def _results(self, data: ForecastTable) -> Results:
        panel, seasons, origins = data.panel, self.delivered.layout.seasons, data.backtest_origins
        windower, now = Windower(self.delivered, panel), panel.ends[panel.current]
        coming = frames.Forecasts.of(self.delivered, windower.parts(now), frames.levels_of(self.level, self.quantiles))
        past = frames.Forecasts(*(part[:0] for part in coming))._replace(quantiles=coming.quantiles[:0, ..., :3])
        if len(origins):
            parts = (
                [self._kept.pop("backtest")]
                if "backtest" in self._kept
                else Windower(self.backtested, panel).parts(origins)
            )
            past = frames.Forecasts.of(self.backtested, parts, frames.levels_of(self.level))
        scores = frames.standard_scores(past, panel.truth(origins))
        together = adaptation.correlation(panel, origins, scores)
        factor = adaptation.loading_factor(scores, past.loading, data.held_out.independent(panel, origins))
        coming = coming._replace(loading=(factor * coming.loading).clamp(max=1))
        backtest, baselines = frames.backtest_frame(panel, origins, past, seasons)
        known = column_names(panel.table.known, self.categories)
        return Results(
            history=frames.history_frame(panel),
            forecast=frames.coming_frame(panel, coming, self.quantiles),
            totals=frames.totals_frame(panel, coming, torch.from_numpy(together), self.level),
            backtest=backtest,
            baselines=baselines,
            scales=frames.scales_frame(panel, data.held_out.backtest, seasons),
            effects=frames.effects_frame(windower, known),
            seasons=frames.held_seasons(panel, seasons),
            level=self.level,
            account="\n".join(
                [data.account.strip(), self._adapted(), *frames.unfamiliar_inputs(windower, self.categories)]
            ),
        )

    def _adapted(self) -> str:
        best, share = self.progress["best"], float(self.delivered.blend.mean())
        tuned = "not fine-tuned" if best is None else f"fine-tuned, to {best:.0%} of its validation loss"
        origin = "pretrained" if self.net.has_pretrained_weights else f"a new {type(self.net.recurrent.cell).__name__}"
        return f"Network: {origin}, {tuned}; share of a ridge regression: {share:.0%}"

    def predict(self, table: SeriesTable, horizon: int | None = None) -> pd.DataFrame:
        """The horizon after each series' last target, as in forecast.csv."""
        self._require_finished()
        layout = self.delivered.layout
        if horizon is not None and not 1 <= horizon <= layout.horizon:
            raise UserError(f"--horizon takes 1 to {layout.horizon}, the horizon that this run was made for.")
        keep = layout.window + max(self.delivered.effects.spans)
        panel = Panel(table, layout.horizon, self.categories, keep, horizon)
        windower = Windower(self.delivered, panel, np.array([self.numbers.get(name, -1) for name in panel.ids]))
        frames.unfamiliar_inputs(windower, self.categories)
        now = panel.ends[panel.current]
        found = frames.Forecasts.of(self.delivered, windower.parts(now), frames.levels_of(self.level, self.quantiles))
        return frames.coming_frame(panel, found, self.quantiles, horizon)

    def export_spec(self, facts: dict[str, Any], read_data: Callable[[], Any]) -> ExportSpec:
        self._require_finished()
        model, layout, reading = self.delivered, self.delivered.layout, facts["reading"]
        rows, effects = layout.window + layout.horizon, model.effects
        within = effects.low + (effects.high - effects.low) * torch.rand(2, rows, layout.known)
        examples = {
            "past": 100 + torch.randn(2, layout.window, layout.targets + layout.inputs).cumsum(1),
            "known": torch.where(effects.logs, within.exp(), within).float(),
            "time": (torch.arange(rows).double() * layout.step * 86_400).round().long().repeat(2, 1),
            "series": torch.zeros(2, dtype=torch.long),
        }
        used = {"past": True, "known": layout.known, "time": layout.step, "series": reading["id"]}
        names = [name for name in examples if used[name]]

        def forward(*inputs: Tensor) -> tuple[Tensor, ...]:
            given = dict(zip(names, inputs, strict=True))
            zeros = torch.zeros_like(given["past"][:, :1, 0], dtype=torch.long).expand(-1, rows)
            known, series = given.get("known", zeros[..., None][..., :0].float()), given.get("series", zeros[:, 0])
            found = model(given["past"], known, given.get("time", zeros), series, frames.levels_of(self.level))
            ends = found.quantiles[..., -3:].unbind(-1)
            return tuple(values.transpose(1, 2).float() for values in (found.mean, *ends))

        metadata = {
            "targets": reading["target"],
            "columns": column_names(reading["target"] + reading["inputs"], self.categories),
            "known": column_names(reading["known"], self.categories),
            "series": facts["ids"],
            "time_unit": "seconds",
        }
        inputs = {name: examples[name] for name in names}
        return ExportSpec(model, inputs, ["forecast", "lower", "upper", "median"], metadata, forward=forward)

    def _require_finished(self) -> None:
        if not self.progress["finished"]:
            raise UserError("These weights are from before the end of training. Finish the run with `lstmlab resume`.")
