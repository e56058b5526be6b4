"""What Lightning leaves out when it resumes: the random state, and optimiser settings that the user has changed."""

import random
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer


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

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._seed(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.epochs_done += 1
        self._seed(trainer)

    def _seed(self, trainer: Trainer) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.epochs_done, trainer.global_rank]).generate_state(1)[0])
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
