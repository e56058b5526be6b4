"""Forecasting: trains the correction to a linear path, backtests it, and delivers a model that has seen every row."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.errors import UserError
from lstmlab.forecasting.calibration import LEAST_NOISE, choose_trust, conformal_widths
from lstmlab.forecasting.columns import Columns
from lstmlab.forecasting.outlook import Outlook
from lstmlab.forecasting.panel import Windows
from lstmlab.forecasting.summary import backtest, draw
from lstmlab.networks.forecaster import Forecaster
from lstmlab.tables import SeriesTable
from lstmlab.tasks.base import Outputs, Report, Task
from lstmlab.tasks.optimization import Optimization

_CATCH_UP = 1 / 3  # of the training steps are taken again on all rows, at half the rate
_LEAST_STEPS = 250  # before training may stop early: the first scores wander, and these steps cost little


class Forecasting(Task):
    """Holds the forecaster at three stages, so that one checkpoint both repeats the backtest and forecasts.

    net         learns from the training rows
    backtested  `net` with a linear path refitted and intervals set on the validation rows: the backtest scores this
    delivered   the same again with the backtest's rows, and trained further on them: `predict` uses this
    """

    net: Forecaster
    steps_trained: Tensor
    concluded: Tensor

    def __init__(
        self,
        net: Forecaster,
        encoding: dict[str, Any],
        ids: list[str],
        least_rows: int,
        digest: str,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(net, optimization)
        self.backtested, self.delivered = (deepcopy(net).requires_grad_(False) for _ in range(2))
        self.outlook = Outlook(self.delivered, Columns(**encoding), ids, least_rows)
        self.digest = digest
        self.ratios: list[float] = []  # each validation's error over the linear path's
        self.register_buffer("steps_trained", torch.tensor(0))
        self.register_buffer("concluded", torch.tensor(False))

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if data.facts["digest"] != self.digest:
            raise UserError(
                "The table or its settings have changed since this run was trained, so its backtest would no longer "
                "be fair. Use `lstmlab predict` for newer rows, or `lstmlab forecast` to train on them."
            )
        if stage == "fit":
            self.net.linear.load_state_dict(data.plan.linear_path("training"))
        else:
            self.require_concluded()

    def loss(self, batch: Windows) -> Tensor:
        return _loss(self.net, batch)

    def on_train_start(self) -> None:
        self._stop_if_overfitting()  # a run that had stopped stays stopped

    def on_train_epoch_end(self) -> None:
        self.steps_trained.fill_(self.global_step)
        self._stop_if_overfitting()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["ratios"] = self.ratios

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.ratios = checkpoint.get("ratios", [])

    def outputs(self, batch: Windows) -> Outputs:
        draft, correction, *_ = self.net.parts(batch.past, batch.known, batch.calendar)
        each = {"error": _errors(draft + correction, batch), "linear": _errors(draft, batch), "count": batch.scored}
        return {name: values.sum((1, 2)) for name, values in each.items()}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        """Not named `loss`, so the last epoch is kept: validation is spent on the trust, which gains more from it."""
        if self.trainer.testing:  # the report scores the backtest, in the user's units
            return {}
        error, linear, count = (float(outputs[name].sum()) for name in ("error", "linear", "count"))
        if self.trainer.state.fn == "fit":
            self.ratios.append(error / (linear + 1e-30))
        return {"scaled_mae": error / count}

    def finalize(self, data: Any) -> None:
        held_out = [_held_out(self.net, data.val_dataloader())]
        for forecaster, stage in ((self.backtested, "backtest"), (self.delivered, "final")):
            forecaster.load_state_dict(self.net.state_dict())
            forecaster.linear.load_state_dict(data.plan.linear_path(stage))
        self._calibrate(self.backtested, held_out, data.plan.independent(data.splits.val.origins))
        held_out.append(_held_out(self.backtested, data.test_dataloader()))
        origins = np.r_[data.splits.val.origins, data.splits.test.origins]
        self._calibrate(self.delivered, held_out, data.plan.independent(origins))
        self._catch_up(data.every_row(int(_CATCH_UP * int(self.steps_trained))))
        self.concluded.fill_(True)

    def report(self, outputs: Outputs, data: Any) -> Report:
        result, forecast = backtest(self.backtested, data.plan), self.predict(data.plan.table)
        scores, cell = result.scores(), type(self.net.corrector.recurrent.cell).__name__
        return Report(
            scores=scores | {"model/trust": float(self.delivered.trust.mean())},
            figures={"forecast": draw(data.plan, result, scores, forecast)},
            tables={"forecast": forecast},
            texts={"account": data.account.strip()},
            verdict=result.verdict(cell if cell.isupper() else f"{cell} network"),
        )

    def predict(self, table: SeriesTable) -> pd.DataFrame:
        """The horizon after each series' last target, with its 90% interval."""
        self.require_concluded()
        return self.outlook(table)

    def require_concluded(self) -> None:
        if not self.concluded:
            raise UserError("These weights are from before the end of training. Finish the run with `lstmlab resume`.")

    def _stop_if_overfitting(self) -> None:
        """That is, once the correction does harm on the validation rows, and has done more twice running."""
        if self.global_step >= _LEAST_STEPS and len(self.ratios) >= 3:
            oldest, older, newest = self.ratios[-3:]
            self.trainer.should_stop |= self.trainer.strategy.broadcast(max(oldest, 1) < older < newest)

    @staticmethod
    def _calibrate(forecaster: Forecaster, held_out: list[list[np.ndarray]], independent: int) -> None:
        missed, correction, noise, scored = map(np.concatenate, zip(*held_out, strict=True))
        trust = choose_trust(missed, correction, scored, independent)
        scores = np.abs(missed - trust * correction) / noise
        # The first move of a series that has never moved is no multiple of its noise.
        widths = conformal_widths(np.where(noise < 2 * LEAST_NOISE, scores.clip(max=10), scores), scored, independent)
        forecaster.trust.copy_(torch.from_numpy(trust))
        forecaster.widths.copy_(torch.from_numpy(widths))

    @torch.enable_grad()
    def _catch_up(self, batches: Any) -> None:
        """The newest rows say most about the future, and so far they have only been held out."""
        weights = list(self.delivered.requires_grad_(True).train().parameters())
        rate, decay = self.optimization.learning_rate / 2, self.optimization.weight_decay
        optimizer = torch.optim.AdamW(weights, rate, weight_decay=decay, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, max(len(batches), 1))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(batches.seed)  # `torch.manual_seed` would reseed the GPUs too
            for batch in batches:
                _loss(self.delivered, batch).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        self.delivered.requires_grad_(False).eval()


def _errors(forecast: Tensor, batch: Windows) -> Tensor:
    return (forecast - batch.truth).abs() * batch.scored


def _loss(forecaster: Forecaster, batch: Windows) -> Tensor:
    draft, correction, *_ = forecaster.parts(batch.past, batch.known, batch.calendar)
    return _errors(draft + correction, batch).mean()


@torch.no_grad()
def _held_out(forecaster: Forecaster, batches: Any) -> list[np.ndarray]:
    """What the linear path missed, the correction, the noise, and which values are scored."""
    parts = []
    for batch in batches:
        draft, correction, noise, _ = forecaster.parts(batch.past, batch.known, batch.calendar, batch.age)
        parts.append((batch.truth - draft, correction, noise, batch.scored))
    return [torch.cat(part).numpy() for part in zip(*parts, strict=True)]
