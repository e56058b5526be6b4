"""What a run shows in the terminal."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from rich import progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lstmlab.training.logger import Curves, mean_loss

_SCORES_SHOWN = 2  # on an epoch's line, which must fit beside the bar
_LIGHTNINGS_CORE = re.compile(r"lightning\w*.(trainer|loops|accelerators|strategies|plugins|utilities)\b")


@contextmanager
def without_chatter() -> Iterator[None]:
    """Silence Lightning's banners and tips. Its warnings still show, as does what callbacks and profilers say."""
    names = [
        name for name in logging.root.manager.loggerDict if name.startswith(("pytorch_lightning", "lightning_fabric"))
    ]
    report = threading.excepthook

    def is_worth_showing(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or not _LIGHTNINGS_CORE.search(record.pathname)

    def report_once(failure: threading.ExceptHookArgs) -> None:
        # TensorBoard's writer raises its failure, such as a full disk, again in the main thread.
        if not type(failure.thread).__module__.startswith("tensorboard"):
            report(failure)

    threading.excepthook = report_once
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")  # Lightning's own use of a deprecated torch name
        for name in names:
            logging.getLogger(name).addFilter(is_worth_showing)
        try:
            yield
        finally:
            threading.excepthook = report
            for name in names:
                logging.getLogger(name).removeFilter(is_worth_showing)


class Progress(Callback):
    """One bar for the whole run on a terminal; a line an epoch when piped."""

    def __init__(self, curves: Curves) -> None:
        self.curves = curves
        self.console = Console(force_jupyter=False)
        label = progress.TextColumn("{task.description}", markup=False)
        columns = progress.BarColumn(20), progress.TaskProgressColumn(), progress.TimeElapsedColumn(), label
        self.bar = progress.Progress(*columns, console=self.console, refresh_per_second=4)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = trainer.estimated_stepping_batches
        self.task = self.bar.add_task("", total=total if total > 0 else None, completed=trainer.global_step)
        if trainer.is_global_zero and self.console.is_terminal:
            self.bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.bar.update(self.task, completed=trainer.global_step)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validation = [(name, float(value)) for name, value in trainer.callback_metrics.items() if name[:3] == "val"]
        training = [("train/loss", mean_loss(trainer, self.curves.losses))] if self.curves.losses else []
        scores = "  ".join(f"{name} {value:.4g}" for name, value in training + validation[:_SCORES_SHOWN])
        line = f"epoch {trainer.current_epoch + 1}  {scores}"
        self.bar.update(self.task, description=line)
        if trainer.is_global_zero and not self.console.is_terminal:
            print(line, flush=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.close()

    def close(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


def print_result(metrics: dict[str, float], verdict: str, folder: Path) -> None:
    """A row for the model and for each baseline, a column for each score."""
    rows: dict[str, dict[str, float]] = {}
    for name, value in metrics.items():
        row, _, score = name.rpartition("/")
        rows.setdefault(row, {})[score] = value
    shown = {row: scores for row, scores in rows.items() if row.startswith(("test", "baseline/"))} or rows
    columns = list(dict.fromkeys(score for scores in shown.values() for score in scores))
    table = Table("", *(Column(Text(score), justify="right") for score in columns), box=None, pad_edge=False)
    for row, scores in shown.items():
        table.add_row(Text(row), *(f"{scores[score]:.5g}" if score in scores else "" for score in columns))
    console = Console(force_jupyter=False)
    console.width = max(console.width, console.measure(table, options=console.options.update_width(400)).maximum)
    console.print("", table, "")
    print(*([verdict] if verdict else []), f"Run: {folder}", sep="\n")
