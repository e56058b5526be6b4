"""Times training through lstmlab's trainer beside the same job written plainly in Lightning, in turns.

See docs/performance.md and docs/classifiers.md.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

from lstmlab.training.console import without_chatter
from lstmlab.training.experiment import Experiment
from lstmlab.training.settings import compose
from lstmlab.training.training import train

ROUNDS = 3
SECONDS = []  # of each epoch's training steps, without validation


class Stopwatch(pl.Callback):
    def on_train_epoch_start(self, *_):
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if index + 1 == trainer.num_training_batches:
            SECONDS.append(time.perf_counter() - self.start)


class Plain(pl.LightningModule):
    def __init__(self, net, loss):
        super().__init__()
        self.net, self.loss = net, loss

    def training_step(self, batch, index):
        loss = self.loss(self.net(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class StockLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 100, 3, dropout=0.2, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(100, 2))

    def forward(self, x):
        return self.head(self.lstm(x)[0])


class Pictures(Dataset):
    """As torchvision's FashionMNIST hands them out: a PIL image at a time, through transforms."""

    def __init__(self, images, labels):
        self.images, self.labels = (images[:, 0] * 255).byte().numpy(), labels
        steps = transforms.RandomCrop(28, padding=1), transforms.RandomHorizontalFlip(), transforms.ToTensor()
        self.transform = transforms.Compose(steps)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def stock():
    built = Experiment(compose("lstm_stock"), trusted=True)
    windows = built.data.splits.train
    changes = built.model.net.changes(windows[torch.arange(len(windows))])
    loader = DataLoader(TensorDataset(changes[:, :-1], changes[:, 1:]), batch_size=32, shuffle=True)
    return "lstm_stock", {}, {"nn.LSTM, a per-sample DataLoader": (Plain(StockLSTM(), mse_loss), loader, {})}


def fashion(batches=40):
    peers = {}
    for name, layout, precision in (
        ("per-sample torchvision pipeline", torch.contiguous_format, "32-true"),
        ("the same with channels-last and bfloat16", torch.channels_last, "bf16-mixed"),
    ):
        built = Experiment(compose("cnn_fashion_mnist"), trusted=True)
        pictures = Pictures(*built.data.splits.train.samples[torch.arange(batches * built.data.batch_size)])
        module = Plain(built.model.net.to(memory_format=layout), cross_entropy)
        peers[name] = module, DataLoader(pictures, built.data.batch_size, shuffle=True), {"precision": precision}
    return "cnn_fashion_mnist", {"trainer.limit_train_batches": batches}, peers


@without_chatter()
def race(experiment, overrides, peers):
    quick = {"trainer.max_epochs": 1, "trainer.limit_val_batches": 1, "trainer.limit_test_batches": 0}
    watched = {"trainer.callbacks": [{"class_path": "__main__.Stopwatch"}]}
    settings = compose(experiment, ["cpu"], quick | watched | overrides)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    SECONDS.clear()
    for _ in range(1 + ROUNDS):  # the first round warms up
        with tempfile.TemporaryDirectory() as folder:
            train(settings, Path(folder, "ours"), verbose=False)
            for module, loader, options in peers.values():
                clipping = settings["trainer"].get("gradient_clip_val")
                options = options | quiet | {"default_root_dir": folder, "gradient_clip_val": clipping}
                pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=Stopwatch(), **options).fit(module, loader)
    runners = 1 + len(peers)
    ours, *theirs = (statistics.median(SECONDS[runners + place :: runners]) for place in range(runners))
    print(f"{experiment}: {ours:.2f} s")
    for name, seconds in zip(peers, theirs, strict=True):
        print(f"  {name}: {seconds:.2f} s, {seconds / ours:.2f} times as long")


if __name__ == "__main__":
    jobs = {"stock": stock, "fashion": fashion}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=["stock"], help="fashion needs its data set")
    for job in parser.parse_args().jobs:
        race(*jobs[job]())
