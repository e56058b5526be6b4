"""Runs from Python: training, loading and comparing them. Torch is imported only once the quick checks have passed."""

from __future__ import annotations  # `inspect.signature` would evaluate names that only type checkers see

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lstmlab.errors import UserError
from lstmlab.imports import declared_parameters, heavy_imports
from lstmlab.training.folder import RunFolder, check_unused
from lstmlab.training.settings import Settings, compose, flatten, listed

if TYPE_CHECKING:
    import pandas as pd
    from pytorch_lightning import LightningDataModule, LightningModule

    from lstmlab.data.labelled_table import Stream
    from lstmlab.tasks.base import Report
    from lstmlab.training.checkpoints import Restored

Configs = str | Path | Sequence[str | Path]


class Run:
    """A run folder, or one checkpoint file. The model is read when it is first needed; `load` reads it at once.

    Args:
        trust: Build the classes, other than lstmlab's models, data and cells, that someone else's run names.
    """

    def __init__(self, path: str | Path, trust: bool = False) -> None:
        path, self.trust = Path(path), trust
        self._is_file = path.is_file()
        self.checkpoint = (path if self._is_file else RunFolder.open(path).best).absolute()
        self.path = self.checkpoint.parent.parent if self._is_file else path  # the run folder

    def __repr__(self) -> str:
        return f"Run({str(self.checkpoint if self._is_file else self.path)!r})"

    @cached_property
    def _restored(self) -> Restored:
        with heavy_imports():
            from lstmlab.training.checkpoints import restore

        restored = restore(self.checkpoint, self.trust)
        restored.model.eval()
        return restored

    @property
    def model(self) -> LightningModule:
        """On the CPU, in evaluation mode."""
        return self._restored.model

    @property
    def settings(self) -> Settings:
        return self._restored.settings

    @property
    def facts(self) -> dict[str, Any]:
        """What the model knows of its data: sizes, names, scaling."""
        return self._restored.builder.facts

    @property
    def metrics(self) -> dict[str, float]:
        """The scores in metrics.json; empty until the run has finished."""
        return RunFolder(self.checkpoint.parent.parent).read_metrics()

    def predict(self, source: Any, **options: Any) -> Any:
        """The model's answer for new data, with no refit. What goes in and comes out depends on the task.

        Args:
            options: Those of the task's `predict`, such as `horizon` or `temperature`, and those that say how to read
                a table, such as `missing` or `future`.
        """
        predict, facts = getattr(self.model, "predict", None), self.facts
        if predict is None:
            raise UserError(f"{type(self.model).__name__} has no `predict(source)` method; add one to predict with it.")
        if options:
            named = declared_parameters(predict)
            reading = {name: options.pop(name) for name in _reading_options(facts) if name in options.keys() - named}
            takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in named.values())
            if (refused := sorted(options.keys() - named)) and not takes_any:
                raise UserError(f"A {type(self.model).__name__} run takes no {' or '.join(refused)}. Leave it out.")
            if reading:
                from lstmlab.tables.reading import amended

                facts = facts | {"reading": amended(facts["reading"], reading)}
        with self._restored.in_use():
            return predict(self._restored.read(source, facts), **options)

    def stream(self) -> Stream:
        """A new live sequence, for a sequence classifier."""
        net = getattr(self.model, "net", None)
        with heavy_imports():
            from lstmlab.data.labelled_table import Stream

        return Stream(net, self.facts)

    def data(self) -> LightningDataModule:
        """The data that the run was trained on, read again and split as it was."""
        restored = self._restored
        with heavy_imports():
            from lstmlab.training.experiment import read_data_again

        return read_data_again(restored.settings, restored.builder.trusted)

    def resume(
        self,
        overrides: Settings | None = None,
        *,
        config: Configs = (),
        out: str | Path | None = None,
        new_data: bool = False,
        verbose: bool = False,
    ) -> Self:
        """Go on from the last finished epoch, and return this run, or the copy that was continued at `out`.

        Args:
            overrides, config: As for `lstmlab.train`.
            new_data: Go on although the data is not that of the run.
        """
        folder, copy = RunFolder.open(self.path), None if out is None else Path(out)
        check_unused(copy)
        with heavy_imports():
            from lstmlab.training.training import resume

        resume(folder, listed(config), overrides, copy, self.trust, verbose, new_data)
        if copy:
            return type(self)(copy, self.trust)
        vars(self).pop("_restored", None)
        return self

    def test(
        self, overrides: Settings | None = None, *, config: Configs = (), new_data: bool = False, verbose: bool = False
    ) -> dict[str, float]:
        """Score the best checkpoint again, rewrite the run's report, and return its metrics. Arguments as `resume`."""
        folder = RunFolder.open(self.path)
        with heavy_imports():
            from lstmlab.training.training import test

        test(folder, listed(config), overrides, self.trust, verbose, new_data)
        return self.metrics

    def inspect(self) -> Report:
        """Look inside the network. The figures and the text are saved in the run folder, and returned."""
        RunFolder.open(self.path).check_contained()
        with heavy_imports():
            from lstmlab.analysis.inspection import inspect

        with self._restored.in_use(gradients=True):
            return inspect(self)

    def export(self, output: str | Path | None = None) -> Path:
        """Write the model as an ONNX file, by default in the run folder or beside a lone checkpoint, and return it."""
        if output is None and self._is_file:
            output = self.checkpoint.with_suffix(".onnx")
        elif output is None:
            RunFolder(self.path).check_contained()
        with heavy_imports():
            from lstmlab.training.export import export

        with self._restored.in_use():
            return export(self, output)


def load(run: str | Path, trust: bool = False) -> Run:
    """Open a run folder's best checkpoint, or one checkpoint file: it needs nothing beside it.

    Args:
        run: The folder or the file.
        trust: Build the classes, other than lstmlab's models, data and cells, that someone else's run names.
    """
    opened = Run(run, trust)
    _ = opened.model
    return opened


def _reading_options(facts: dict[str, Any]) -> list[str]:
    """The options with which a run's kind of table can be read."""
    if "reading" not in facts:
        return []
    from lstmlab.tables import Reading, SeriesReading

    kind = SeriesReading if "target" in facts["reading"] else Reading
    return list(dict.fromkeys([*(field.name for field in fields(kind)), *facts["reading"]]))


def train(
    experiment: str | Path,
    overrides: Settings | None = None,
    *,
    config: Configs = (),
    seed: int | None = None,
    out: str | Path | None = None,
    verbose: bool = False,
) -> Run:
    """Train an experiment and test its best checkpoint, as `lstmlab train` does.

    Args:
        experiment: A name from `lstmlab list`, or a YAML file.
        overrides: Any setting, by its flag: `{"trainer.max_epochs": 3, "model.net.cell": MyCell}`.
        config: One or more of "cpu", "gpu", "ddp", "smoke", or YAML files.
        out: The run folder; by default runs/<experiment>/version_N.
        verbose: Print the progress and the scores.
    """
    settings = compose(experiment, listed(config), (overrides or {}) | ({} if seed is None else {"seed": seed}))
    folder = None if out is None else Path(out)
    check_unused(folder)
    with heavy_imports():
        from lstmlab.training import training

    return Run(training.train(settings, folder, verbose).path, trust=True)


def compare(*runs: Run | str | Path) -> pd.DataFrame:
    """A row for each run: the settings in which the runs differ, then their scores, those of the test part first."""
    if not runs:
        raise UserError("Name the runs to compare.")
    folders = [RunFolder.open(run.path if isinstance(run, Run) else run) for run in runs]
    settings = [flatten(folder.read_settings() | {"code": None}) for folder in folders]
    flags = dict.fromkeys(flag for one in settings for flag in one)
    differing = [flag for flag in flags if any(one.get(flag) != settings[0].get(flag) for one in settings)]
    with heavy_imports():
        import pandas as pd

    index = pd.Index([str(folder.path) for folder in folders], name="run")
    table = pd.DataFrame(
        {flag: pd.Series([one.get(flag) for one in settings], index, object) for flag in differing}, index
    )
    scores = pd.DataFrame([folder.read_metrics() for folder in folders], index)
    order = sorted(scores, key=lambda name: (not name.startswith("test"), not name.startswith("val")))
    return pd.concat([table, scores[order]], axis=1)
