"""A user's own classes, which the tests name in their settings."""

import os
import signal
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset


class Plain(pl.LightningModule):
    """Knows nothing of lstmlab. `scores` are its validation losses, epoch by epoch."""

    def __init__(self, net: torch.nn.Module | None = None, rate: float = 0.01, scores: tuple[float, ...] = ()):
        super().__init__()
        self.save_hyperparameters()
        self.net = net or torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))

    def training_step(self, batch, batch_idx):
        return (self.net(batch[0]) - batch[1]).square().mean()

    def validation_step(self, batch, batch_idx):
        scores = self.hparams.scores
        self.log("val_loss", scores[self.current_epoch] if scores else self.training_step(batch, 0), batch_size=1)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.rate)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    def train_dataloader(self):
        x = torch.linspace(-1, 1, 60).view(20, 3)
        return DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=5, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.train_dataloader().dataset, batch_size=20)


class Signal(pl.Callback):
    """Signals its own process at a step, once: the marker file spares the resumed run."""

    def __init__(self, step: int, name: str = "SIGKILL", rank: int = 0, marker: Path = Path("signalled")):
        self.step, self.name, self.rank, self.marker = step, name, rank, marker

    def on_train_batch_end(self, trainer, *_):
        if (trainer.global_step, trainer.global_rank) == (self.step, self.rank) and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), getattr(signal, self.name))


class Touch(pl.Callback):
    def __init__(self, file: Path):
        self.file = file

    def on_train_start(self, *_):
        self.file.touch()


class Uneven(Plain):
    """Two validation samples. The first alone is best after epoch 1, the second after epoch 3, their mean after 2."""

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", batch[0][:, self.current_epoch].mean(), batch_size=1)

    def val_dataloader(self):
        return DataLoader(TensorDataset(torch.tensor([[0.0, 2, 9], [9, 2, 0]])), batch_size=2)
