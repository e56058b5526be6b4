"""The callbacks that make a run: picking the best epoch, stopping, and resuming exactly."""

import math
import random
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, StochasticWeightAveraging
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lstmlab.errors import UserError, unknown
from lstmlab.training.checkpoints import WITHOUT_TRAINING_STATE
from lstmlab.training.folder import RunFolder
from lstmlab.training.settings import Mode, best_at


class Diverged(UserError):
    """Training produced numbers that are not finite."""


class Selection(Checkpoint):
    """Keeps the best and the latest checkpoint after each epoch, and stops when the score stalls or diverges.

    Args:
        monitor: The logged score that picks the best epoch. By default that of the user's first ModelCheckpoint, else
            `val/loss` or `val_loss`; if the model logs neither, the latest epoch is the best.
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

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # Last, also after a module's own callbacks, so that last.ckpt holds their state as the epoch left it.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: callback is self)  # type: ignore[attr-defined]
        ours = self.folder.best.parent
        for theirs in (callback for callback in trainer.checkpoint_callbacks if isinstance(callback, ModelCheckpoint)):
            if self.monitor is None and theirs.monitor not in (None, "step", "epoch"):
                self.monitor, self.sign = theirs.monitor, 1 if theirs.mode == "min" else -1
            takes_our_names = theirs.save_last or theirs.filename in ("best", "last", "challenger")
            if takes_our_names and Path(theirs.dirpath or ours).resolve() == ours.resolve():
                theirs.dirpath = str(ours / "own")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.has_checkpoints = bool(trainer.ckpt_path)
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
        self._save(trainer, is_best=self.best == math.inf or (score is not None and self.stale == 0))
        trainer.should_stop |= self._finished()
        self.validated = False

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            # It hands over its average only now, after the last epoch has been judged without it.
            is_swa = isinstance(callback, StochasticWeightAveraging) and callback.n_averaged is not None
            if is_swa and trainer.current_epoch > callback.swa_end:
                trainer.save_checkpoint(self.folder.best_so_far, False, WITHOUT_TRAINING_STATE)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.has_checkpoints:  # no epoch was trained, so the initial weights are the result
            self._save(trainer, is_best=True)

    def _save(self, trainer: Trainer, is_best: bool) -> None:
        if is_best:  # before last: a kill between the two repeats this epoch, to the same result
            trainer.save_checkpoint(self.folder.best_so_far, False, WITHOUT_TRAINING_STATE)
        trainer.save_checkpoint(self.folder.last, False)
        self.has_checkpoints = True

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


class Reseed(Callback):
    """Seeds every generator anew between epochs, so that an epoch's randomness does not depend on how it was reached.

    It does so as an epoch ends, not as the next begins: Lightning opens a resumed epoch's loader before that hook.
    """

    def __init__(self, seed: int) -> None:
        self.seed, self.epochs_done = seed, 0

    def state_dict(self) -> dict[str, Any]:
        return {"epochs_done": self.epochs_done}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs_done = state_dict["epochs_done"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """The module's own `setup` comes next. If it splits data, it does so alike at each stage and on each rank."""
        _seed_all(self.seed)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._seed(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.epochs_done += 1
        self._seed(trainer)

    def _seed(self, trainer: Trainer) -> None:
        _seed_all(int(np.random.SeedSequence([self.seed, self.epochs_done, trainer.global_rank]).generate_state(1)[0]))


def _seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class KeepNewOptimizerSettings(Callback):
    """A restored optimiser brings back its old learning rate and decay. This puts the newly given ones back."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.fresh = [dict(group) for optimizer in trainer.optimizers for group in optimizer.param_groups]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
        for group, fresh in zip(groups, self.fresh, strict=True):
            scheduled = group["lr"] / group["initial_lr"] if group.get("initial_lr") else 1.0
            group.update(fresh, lr=scheduled * fresh.get("initial_lr", fresh["lr"]))
        for config in trainer.lr_scheduler_configs:
            if hasattr(config.scheduler, "base_lrs"):
                config.scheduler.base_lrs = [group["initial_lr"] for group in config.scheduler.optimizer.param_groups]
