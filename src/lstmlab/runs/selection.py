"""After each epoch: keep the best and the latest checkpoint, and stop when scores stall or diverge."""

import math
from typing import Any, Literal

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from lstmlab.errors import UserError, unknown
from lstmlab.runs.folder import RunFolder


class Diverged(UserError):
    """Training produced numbers that are not finite."""


class Selection(Checkpoint):
    """Lightning's ModelCheckpoint and EarlyStopping in one, with a state that a resumed run takes up exactly.

    Args:
        monitor: The logged score that picks the best epoch. By default `val/loss` or `val_loss`; if the model logs
            neither, the latest epoch is the best.
        mode: Whether the best score is the lowest or the highest.
        patience: Stop after this many validations in a row without a better score.
        goal: Stop once the score is this good.
    """

    folder: RunFolder

    def __init__(
        self,
        monitor: str | None = None,
        mode: Literal["min", "max"] = "min",
        patience: int | None = None,
        goal: float | None = None,
    ) -> None:
        self.monitor, self.patience, self.goal = monitor, patience, goal
        self.sign = 1 if mode == "min" else -1
        self.best = math.inf  # times the sign, so that lower is always better
        self.stale = 0
        self.validated = False

    def state_dict(self) -> dict[str, Any]:
        return {"criterion": [self.monitor, self.sign], "best": self.best, "stale": self.stale}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["criterion"] == [self.monitor, self.sign]:
            self.best, self.stale = state_dict["best"], state_dict["stale"]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self._finished()  # a run that had stopped early stays stopped

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = trainer.strategy.broadcast(self._score(trainer))
        if not (math.isfinite(score or 0) and all(weight.isfinite().all() for weight in pl_module.parameters())):
            raise Diverged(
                f"Training diverged in epoch {trainer.current_epoch + 1}: the weights or the validation score are no "
                "longer finite. Lower the learning rate, or set --trainer.gradient_clip_val."
            )
        if score is not None:
            self.stale = 0 if self.sign * score < self.best else self.stale + 1
            self.best = min(self.best, self.sign * score)
        # Best before last: a kill between the two repeats this epoch, to the same result.
        if self.best == math.inf or (score is not None and self.stale == 0):
            trainer.save_checkpoint(self.folder.best, weights_only=True)
        trainer.save_checkpoint(self.folder.last, weights_only=False)
        trainer.should_stop |= self._finished()
        self.validated = False

    def _score(self, trainer: Trainer) -> float | None:
        if trainer.enable_validation and not self.validated:
            return None
        logged = trainer.callback_metrics
        if self.monitor is None:
            return next((float(logged[name]) for name in ("val/loss", "val_loss") if name in logged), None)
        if self.monitor not in logged:
            raise unknown("`selection.monitor` score", self.monitor, logged)
        return float(logged[self.monitor])

    def _finished(self) -> bool:
        stalled = self.patience is not None and self.stale >= max(self.patience, 1)
        return stalled or (self.goal is not None and self.best <= self.sign * self.goal)
