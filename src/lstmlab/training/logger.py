"""What a run shows in TensorBoard."""

from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from torch.utils.tensorboard.summary import hparams

from lstmlab.tasks.base import as_code_block
from lstmlab.training.settings import Settings, flatten


class RunLogger(TensorBoardLogger):
    """Writes its events straight into the run folder. Events from `first_step` on, left by a killed run, are hidden."""

    def __init__(self, folder: Path, first_step: int | None = None) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False, purge_step=first_step)

    def save(self) -> None:
        """Lightning would write hparams.yaml here; config.yaml says it all."""

    def log_result(self, settings: Settings, metrics: dict[str, float], step: int) -> None:
        """Enter the run in the HParams table, with its real scores."""
        flat = flatten({section: value for section, value in settings.items() if section not in ("code", "format")})
        shown = {name: value if isinstance(value, int | float) else str(value) for name, value in flat.items()}
        # As scalars, a dozen one-point baselines would fill the first screen and the table's first columns.
        charted = {name: value for name, value in metrics.items() if not name.startswith(("val/", "baseline/"))}
        self.log_metrics(charted, step)
        listed = "\n".join(f"{name:40} {value:.6g}" for name, value in metrics.items())
        self.experiment.add_text("scores", as_code_block(listed), step)
        # The first summary is left out: it would fix the table's columns, for all runs, to those of one run.
        for summary in hparams(shown, charted)[1:]:
            self.experiment.file_writer.add_summary(summary, step)


class Curves(Callback):
    """Logs the training loss, the learning rate and the gradient's norm (before clipping) of any LightningModule."""

    def __init__(self, interval: int) -> None:
        self.interval = max(interval, 1)  # steps
        self.losses: list[torch.Tensor] = []  # of this epoch's steps

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.losses = []

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if trainer.global_step % self.interval == 0:
            gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
            norm = float(torch.nn.utils.get_total_norm(gradients))
            rate = float(optimizer.param_groups[0]["lr"])
            self._log(trainer, {"train/gradient_norm": norm, "train/learning_rate": rate}, trainer.global_step)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not outputs or "loss" not in outputs:
            return
        self.losses.append(outputs["loss"].detach())
        due = len(self.losses) % self.interval == 0 or trainer.is_last_batch
        if due and "train/loss" not in trainer.callback_metrics:  # unless the module logs it itself
            loss = self.mean_loss(trainer, self.interval)
            self._log(trainer, {"train/loss": loss}, max(trainer.global_step - 1, 0))

    def mean_loss(self, trainer: Trainer, steps: int = 0) -> float:
        """Over all ranks, and the last steps or the whole epoch. Lightning divides it by the batches it accumulates."""
        return (
            float(trainer.strategy.reduce(torch.stack(self.losses[-steps:]).mean())) * trainer.accumulate_grad_batches
        )

    @staticmethod
    def _log(trainer: Trainer, values: dict[str, float], step: int) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(values, step)
