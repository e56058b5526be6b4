"""A trained run, ready to use."""

import inspect
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule

from lstmlab.data.base import DataModule
from lstmlab.errors import UserError
from lstmlab.tables.reading import Reading, amended
from lstmlab.training.building import Builder
from lstmlab.training.checkpoints import load_weights, read_checkpoint
from lstmlab.training.experiment import read_data
from lstmlab.training.folder import RunFolder
from lstmlab.training.settings import Settings
from lstmlab.training.stream import Stream
from lstmlab.training.trust import is_own


@dataclass(frozen=True, repr=False)
class Run:
    path: Path  # the run folder
    model: LightningModule  # on the CPU, in evaluation mode
    settings: Settings
    facts: dict[str, Any]  # what the model knows of its data: sizes, names, scaling
    data_class: type | None
    trusted: bool  # whether the classes that it names from outside lstmlab may be imported

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {type(self.model).__name__})"

    @property
    def metrics(self) -> dict[str, float]:
        return RunFolder(self.path).read_metrics()

    def predict(self, source: Any, **options: Any) -> Any:
        """The model's answer for new data, with no refit. What goes in and comes out depends on the task."""
        predict = getattr(self.model, "predict", None)
        if predict is None:
            raise UserError(f"{type(self.model).__name__} has no `predict(source)` method; add one to predict with it.")
        facts = self.facts
        if "reading" in facts:
            reading = {field.name: options.pop(field.name) for field in fields(Reading) if field.name in options}
            facts = facts | {"reading": amended(facts["reading"], reading)}
        if refused := options and set(options) - set(inspect.signature(predict).parameters):
            raise UserError(f"A {type(self.model).__name__} run takes no {' or '.join(sorted(refused))}. Leave it out.")
        if self.data_class and issubclass(self.data_class, DataModule):
            source = self.data_class.read(source, facts)
        with torch.no_grad():
            return predict(source, **options)

    def stream(self) -> Stream:
        """A new live sequence, for a sequence classifier."""
        return Stream(getattr(self.model, "net", None), self.facts)

    def data(self) -> LightningDataModule:
        """The data that the run was trained on, read again."""
        data, _ = read_data(Builder(self.trusted, self.settings.get("code", [])), self.settings["data"])
        return data


def load(run: str | Path, trust: bool = False) -> Run:
    """Open a run folder's best checkpoint, or one checkpoint file: it needs nothing beside it.

    Args:
        run: The folder or the file.
        trust: Import the classes from outside lstmlab that someone else's run names.
    """
    path = Path(run)
    file = path if path.is_file() else RunFolder.open(path).best
    folder = file.absolute().parent.parent if path.is_file() else path
    checkpoint = read_checkpoint(file)
    settings, facts = checkpoint["lstmlab"]["settings"], checkpoint["lstmlab"]["facts"]
    builder = Builder(trust or is_own(folder, settings), settings.get("code", []), facts)
    with torch.random.fork_rng(devices=[]):  # initial weights must not use up the caller's random numbers
        model, _ = builder.build(settings["model"], LightningModule, "model")
    load_weights(model, checkpoint)
    data = settings.get("data")
    data_class = builder.locate(data["class_path"], LightningDataModule, "data") if data else None
    return Run(folder, model.eval(), settings, facts, data_class, builder.trusted)
