"""After each epoch: keep the best and the latest checkpoint, and stop when scores stall or diverge."""

import math
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lstmlab.errors import UserError, unknown
from lstmlab.training.direction import Mode, best_at
from lstmlab.training.folder import RunFolder


class Diverged(UserError):
    """Training produced numbers that are not finite."""


class Selection(Checkpoint):
    """Lightning's ModelCheckpoint and EarlyStopping in one, with a state that a resumed run takes up exactly.

    Args:
        monitor: The logged score that picks the best epoch. By default `val/loss` or `val_loss`; if the model logs
            neither, the latest epoch is the best.
        mode: Whether the best score is the lowest or the highest. By default its name tells.
        patience: Stop after this many validations in a row without a better score.
        goal: Stop once the score is this good.
    """

    folder: RunFolder

    def __init__(
        self,
        monitor: str | None = None,
        mode: Mode | None = None,
        patience: int | None = None,
        goal: float | None = None,
    ) -> None:
        self.monitor, self.patience, self.goal = monitor, patience, goal
        self.sign = 1 if (mode or best_at(monitor or "val/loss", "selection.mode")) == "min" else -1
        self.best = math.inf  # times the sign, so that lower is always better
        self.stale = 0
        self.validated = False
        self.judged_on: float | None = None  # the sum of the validation data on which `best` was scored
        self.summed: float | None = 0.0  # the same for the data at hand, until its first validation has ended

    def state_dict(self) -> dict[str, Any]:
        return {"criterion": [self.monitor, self.sign], "best": self.best, "stale": self.stale, "data": self.judged_on}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["criterion"] == [self.monitor, self.sign]:
            self.best, self.stale = state_dict["best"], state_dict["stale"]
            self.judged_on = state_dict.get("data")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self._finished()  # a run that had stopped early stays stopped

    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: Any) -> None:
        if self.summed is not None and not trainer.sanity_checking:
            self.summed += _checksum(batch)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validated = not trainer.sanity_checking
        if self.validated and self.summed is not None:
            summed = trainer.strategy.broadcast(self.summed)
            if self.judged_on is not None and not math.isclose(summed, self.judged_on):
                self.best = math.inf  # resumed on other data: the earlier score says nothing about it
            self.judged_on, self.summed = summed, None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        score = _over_ranks(trainer, self._score(trainer))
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
            trainer.save_checkpoint(self.folder.leader, weights_only=True)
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


def _checksum(batch: Any) -> float:
    """A sum, so that the total over a split does not depend on the batch size."""
    tensors = [leaf for leaf in tree_leaves(batch) if isinstance(leaf, Tensor) and leaf.layout == torch.strided]
    return sum(float(tensor.cpu().real.double().abs().nansum()) for tensor in tensors)


def _over_ranks(trainer: Trainer, score: float | None) -> float | None:
    """The mean score: Lightning gives each rank a part of a torch DataLoader, and by default logs each part alone."""
    if trainer.world_size == 1:
        return score
    scores: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(scores, score)
    logged = [score for score in scores if score is not None]
    return fmean(logged) if logged else None
