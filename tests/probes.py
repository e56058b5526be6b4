"""A user's own classes, which the tests name in their settings."""

import os
import signal
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset, random_split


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


class FirstGradient(pl.Callback):
    """Saves the first step's gradient, taken without dropout or batch statistics."""

    def __init__(self, file: Path):
        self.file = file

    def on_train_start(self, trainer, module):
        module.eval()

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.is_global_zero and trainer.global_step == 0:
            torch.save(torch.cat([w.grad.flatten() for w in module.parameters() if w.grad is not None]), self.file)


class RandomlySplit(pl.LightningDataModule):
    """As Lightning's guide writes one. A sample's first input is its number. It notes each call in calls.txt."""

    def __init__(self, file: Path | None = None):
        super().__init__()
        self.file = file

    def note(self, call):
        with Path("calls.txt").open("a") as calls:
            calls.write(call + "\n")

    def prepare_data(self):
        self.note("prepare_data")
        torch.rand(1)  # on one rank only, which must not change that rank's split

    def setup(self, stage):
        self.note(stage)
        numbers = torch.tensor([float(n) for n in self.file.read_text().split()] if self.file else range(30)).float()
        samples = TensorDataset(numbers[:, None].repeat(1, 3), numbers[:, None])
        self.train, self.val, self.test = random_split(samples, [0.6, 0.2, 0.2])

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=6)

    def val_dataloader(self):
        return DataLoader(self.val, batch_size=6)

    def test_dataloader(self):
        return DataLoader(self.test, batch_size=6)


class Remembering(pl.LightningModule):
    """Its scores count the held-out samples that it was trained on."""

    def __init__(self):
        super().__init__()
        self.net, self.seen = torch.nn.Linear(3, 1), torch.nn.Buffer(torch.zeros(30))

    def training_step(self, batch, batch_idx):
        self.seen[batch[0][:, 0].long()] = 1
        return (self.net(batch[0]) - batch[1]).square().mean()

    def validation_step(self, batch, batch_idx):
        self.log("val/seen", self.seen[batch[0][:, 0].long()].sum())

    def test_step(self, batch, batch_idx):
        self.log("test/seen", self.seen[batch[0][:, 0].long()].sum())
        self.logger.log_metrics({"from_test_step": 1.0}, 0)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class SplitsItself(Remembering):
    def setup(self, stage):
        numbers = torch.arange(30.0)[:, None]
        parts = random_split(TensorDataset(numbers.repeat(1, 3), numbers), [0.6, 0.2, 0.2])
        if stage == "fit":
            self.training_part, self.val_part, _ = parts
        self.test_part = parts[2]

    def train_dataloader(self):
        return DataLoader(self.training_part, batch_size=6)

    def val_dataloader(self):
        return DataLoader(self.val_part, batch_size=6)

    def test_dataloader(self):
        return DataLoader(self.test_part, batch_size=6)


class Sized(Plain):
    def __init__(self, num_classes: int = 3, input_size: int = 64):
        super().__init__(None)
        self.net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(input_size, num_classes))

    def training_step(self, batch, batch_idx):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])


class StopAtOnce(pl.Callback):
    def on_train_start(self, trainer, module):
        trainer.should_stop = True
