"""The sine experiment written without lstmlab: Lightning, nn.LSTM and a DataLoader. A peer in commands.py.

It has lstm_sine's network, data, checkpoints, TensorBoard log, three forecasts and three figures.
"""

import sys
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

WINDOW = 50


class NextStep(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = torch.nn.LSTM(2, 64, batch_first=True), torch.nn.Linear(64, 1)

    def next_changes(self, rows):
        return self.head(self.lstm(torch.cat([rows.diff(dim=1), rows[:, 1:]], dim=2))[0])

    def forward(self, rows):
        return rows[:, -1] + self.next_changes(rows)[:, -1]

    def training_step(self, rows, index):
        return torch.nn.functional.mse_loss(self.next_changes(rows[:, :-1]), rows.diff(dim=1)[:, 1:])

    def validation_step(self, rows, index):
        self.log("loss", torch.nn.functional.mse_loss(self(rows[:, :-1]), rows[:, -1]))

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def splits(points):
    windows = torch.sin(torch.arange(points) * torch.pi / 50)[:, None].unfold(0, WINDOW + 1, 1).transpose(1, 2)
    return windows.tensor_split([int(0.7 * points) - WINDOW, int(0.8 * points) - WINDOW])


def trainer(folder, **options):
    return pl.Trainer(default_root_dir=folder, accelerator="cpu", enable_progress_bar=False, **options)


def train(folder, points, epochs):
    """Resumes, if the folder has a checkpoint."""
    training, validation, _ = splits(points)
    callbacks = [
        ModelCheckpoint(folder, "best", monitor="loss", enable_version_counter=False),
        ModelCheckpoint(folder, "last", enable_version_counter=False),
    ]
    fitter = trainer(folder, max_epochs=epochs, callbacks=callbacks, gradient_clip_val=1, num_sanity_val_steps=0)
    last = folder / "last.ckpt"
    loaders = DataLoader(training, 32, shuffle=True), DataLoader(validation, 32)
    fitter.fit(NextStep(), *loaders, ckpt_path=last if last.exists() else None)
    test(folder, points)


def load(folder):
    return NextStep.load_from_checkpoint(folder / "best.ckpt", weights_only=True).eval()


@torch.no_grad()
def test(folder, points):
    from matplotlib.figure import Figure

    model, (_, validation, windows) = load(folder), splits(points)
    trainer(folder).validate(model, DataLoader(validation, 32))
    trainer(folder).test(model, DataLoader(windows, 32))
    for length in (1, 50, len(windows)):
        rows, forecast = windows[::length, :-1], []
        for _ in range(length):
            forecast.append(model(rows))
            rows = torch.cat([rows[:, 1:], forecast[-1][:, None]], dim=1)
        figure = Figure((9, 3.4), dpi=110, layout="constrained")
        figure.subplots().plot(
            torch.stack([windows[:, -1, 0], torch.cat(forecast, dim=1).flatten()[: len(windows)]], 1)
        )
        figure.savefig(folder / f"{length}.png")


def export(folder):
    torch.onnx.export(load(folder), (torch.zeros(2, WINDOW, 1),), folder / "model.onnx")


if __name__ == "__main__":
    command, folder, *numbers = sys.argv[1:]
    {"train": train, "test": test, "export": export}[command](Path(folder), *map(int, numbers))
