"""What a run sends to its loggers: curves, settings and scores to all, and its network and figures to TensorBoard."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor
from torch.utils.tensorboard.summary import hparams

from lstmlab.tasks.base import as_code_block
from lstmlab.training.folder import RunFolder
from lstmlab.training.settings import Settings, flatten

if TYPE_CHECKING:
    from lstmlab.training.experiment import Experiment

_POINTS = 50  # on a training curve; also the steps between them in a run without end
_HISTOGRAM_BINS = 30  # as many as TensorBoard draws
_HISTOGRAM_SAMPLE = 10_000  # weights of one tensor, enough for that many bins
_HISTOGRAM_SHARE = 0.002  # of the training time, at most
_MOST_OPERATIONS = 2000  # in the graph: an unrolled loop has more than a browser can lay out


class RunLogger(TensorBoardLogger):
    """Writes its events straight into the run folder. Events from `first_step` on, left by a killed run, are hidden."""

    draws_curves = True  # not while the best checkpoint is scored, which is no further point of a curve
    stays_open = False  # Lightning closes a logger after each stage, and each opening makes another file

    def __init__(self, folder: Path, first_step: int | None = None) -> None:
        super().__init__(folder, name="", version="", default_hp_metric=False, purge_step=first_step, flush_secs=10)

    @property
    def log_dir(self) -> str:
        """The folder as it is named: Lightning would expand `~` and `$NAME` in it."""
        return self.save_dir

    def save(self) -> None:
        """Lightning would write hparams.yaml here; config.yaml says it all."""

    def finalize(self, status: str) -> None:
        if not self.stays_open:
            super().finalize(status)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """TensorBoard keeps a run's first entry in the HParams table, and that must be `log_result`'s."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.draws_curves:
            super().log_metrics({name: value for name, value in metrics.items() if name != "epoch"}, step)

    def log_png(self, name: str, file: Path, step: int) -> None:
        image = Summary.Image(encoded_image_string=file.read_bytes())  # `add_image` would compress it a second time
        self.experiment.file_writer.add_summary(Summary(value=[Summary.Value(tag=name, image=image)]), step)

    def log_result(self, settings: Settings, metrics: dict[str, float], step: int) -> None:
        """Enter the run in the HParams table, with its real scores."""
        # As scalars, a dozen one-point baselines would fill the first screen and the table's first columns.
        charted = {
            name: value for name, value in metrics.items() if not name.startswith(("val", "baseline/", "model/"))
        }
        super().log_metrics(charted, step)
        listed = "\n".join(f"{name:40} {value:.6g}" for name, value in metrics.items())
        self.experiment.add_text("scores", as_code_block(listed), step)
        # The table's narrow columns would show no more of a class path than "lstmlab.".
        shown = {
            name: re.sub(r"^lstmlab\.[\w.]+\.", "", v) if isinstance(v, str) else v
            for name, v in hyperparameters(settings).items()
        }
        # The first summary is left out: it would fix the table's columns, for all runs, to those of one run.
        for summary in hparams(shown | {"parameters": metrics["model/parameters"]}, charted)[1:]:
            self.experiment.file_writer.add_summary(summary, step)
        self.experiment.flush()


def hyperparameters(settings: Settings) -> dict[str, Any]:
    """The settings by flag, as numbers and text. Those of the loggers are left out, since they may hold a key."""
    flat = flatten({section: value for section, value in settings.items() if section not in ("code", "format")})
    shown = {name: value for name, value in flat.items() if not name.startswith("trainer.logger")}
    return {name: value if isinstance(value, int | float) else str(value) for name, value in shown.items()}


@contextmanager
def logging_run(experiment: Experiment, folder: RunFolder, first_step: int | None = None) -> Iterator[RunLogger | None]:
    """Give the user's loggers the settings, and hold the run's own logger open, unless `trainer.logger` is false."""
    saved = {*experiment.model.hparams, *getattr(experiment.data, "hparams", ())}  # Lightning logs these itself
    for theirs in experiment.loggers:
        theirs.log_hyperparams({k: v for k, v in hyperparameters(experiment.settings).items() if k not in saved})
    if experiment.trainer_arguments.get("logger") is False:
        yield None
        return
    logger = RunLogger(folder.path, first_step)
    logger.stays_open = True
    try:
        yield logger
    finally:
        logger.stays_open = False
        logger.finalize("success")


class Curves(Callback):
    """Logs the training loss, the learning rate and the gradient's norm (before clipping) of any LightningModule.

    Args:
        interval: The steps between points. By default a fixed number of points is spread over the run.
    """

    def __init__(self, interval: int | None) -> None:
        self.interval = interval or 0
        self.losses: list[Tensor] = []  # of this epoch's batches
        self.unlogged: list[Tensor] = []  # of the batches since the last point

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches
        if self.interval <= 0:
            self.interval = math.ceil(steps / _POINTS) if 0 < steps < math.inf else _POINTS

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.losses = []

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        if trainer.loggers and trainer.global_step % self.interval == 0:
            gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
            dense = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients]
            values = {"train/gradient_norm": float(torch.nn.utils.get_total_norm(dense))}
            if (rate := optimizer.param_groups[0].get("lr")) is not None:
                values["train/learning_rate"] = float(rate)
            self._log(trainer, values, trainer.global_step)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not outputs or "loss" not in outputs:
            return
        self.losses.append(loss := outputs["loss"].detach())
        if trainer.loggers and "train/loss" not in trainer.callback_metrics:  # unless the module logs it itself
            self.unlogged.append(loss)
            if len(self.unlogged) >= self.interval * trainer.accumulate_grad_batches:
                self._log_loss(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.unlogged:
            self._log_loss(trainer)

    def _log_loss(self, trainer: Trainer) -> None:
        self._log(trainer, {"train/loss": mean_loss(trainer, self.unlogged)}, max(trainer.global_step - 1, 0))
        self.unlogged = []

    @staticmethod
    def _log(trainer: Trainer, values: dict[str, float], step: int) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(values, step)


def mean_loss(trainer: Trainer, losses: list[Tensor]) -> float:
    """Over the batches and all ranks. Lightning has divided each loss by the number of batches that it accumulates."""
    return float(trainer.strategy.reduce(torch.stack(losses).mean())) * trainer.accumulate_grad_batches


class NetworkViews(Callback):
    """Gives TensorBoard the network's graph and weight histograms, unless the module's `log_network` is false."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        wanted = trainer.is_global_zero and getattr(pl_module, "log_network", True)
        self.writer = next((one.experiment for one in trainer.loggers if wanted and isinstance(one, RunLogger)), None)
        self.histograms_due, self.histograms_step = 0.0, -1

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        if self.writer and self.histograms_step < 0:
            self.writer.file_writer.add_event(Event(graph_def=autograd_graph(loss, pl_module).SerializeToString()))
            self._log_histograms(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.writer and time.monotonic() > self.histograms_due:
            self._log_histograms(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.writer and 0 <= self.histograms_step < trainer.global_step:
            self._log_histograms(trainer, pl_module)

    def _log_histograms(self, trainer: Trainer, module: LightningModule) -> None:
        assert self.writer
        start, self.histograms_step = time.monotonic(), trainer.global_step
        for name, weight in module.named_parameters():
            if weight.requires_grad and not torch.nn.parameter.is_lazy(weight):
                stride = weight.numel() // _HISTOGRAM_SAMPLE | 1  # odd, so as not to fall in step with a row
                values = weight.detach().flatten()[::stride].real.float().cpu()
                if len(values) and values.isfinite().all():
                    self.writer.add_histogram(f"weights/{name}", values, trainer.global_step, bins=_HISTOGRAM_BINS)
        self.histograms_due = start + (time.monotonic() - start) / _HISTOGRAM_SHARE


def autograd_graph(loss: Tensor, module: LightningModule) -> GraphDef:
    """The operations that led to a loss, each grouped under the layer whose weights were used last.

    Tracing would run the network again, needs example inputs, and cannot see into the fused kernels.
    """
    scopes = {"": ""}  # by a layer's path: "MLP[net]/Linear[0]/"
    weights: dict[int, tuple[str, str]] = {}  # each one's scope and name
    for path, layer in module.named_modules():
        parent, _, own = path.rpartition(".")
        scopes.setdefault(path, f"{scopes[parent]}{type(layer).__name__}[{own}]/")
        weights |= {id(weight): (scopes[path], name) for name, weight in layer.named_parameters(recurse=False)}
    operations: list[Any] = [loss.grad_fn] if loss.grad_fn else []
    seen = set(operations)
    for operation in operations:
        for source, _ in operation.next_functions if len(operations) < _MOST_OPERATIONS else ():
            if source and source not in seen and not hasattr(source, "variable"):
                seen.add(source)
                operations.append(source)
    graph, scope, names = GraphDef(), "", dict[Any, str]()
    for number, operation in enumerate(sorted(operations, key=lambda operation: operation._sequence_nr())):
        sources = [source for source, _ in operation.next_functions]
        for source in sources:
            if source not in names and (found := weights.get(id(getattr(source, "variable", None)))):
                scope, names[source] = found[0], "".join(found)
                graph.node.add(name=names[source], op=f"Parameter {list(source.variable.shape)}")
        kind = operation.name().rpartition("::")[2].partition("Backward")[0]
        names[operation] = "loss" if operation is loss.grad_fn else f"{scope}{kind}_{number}"
        graph.node.add(name=names[operation], op=kind, input=[names[source] for source in sources if source in names])
    return graph
