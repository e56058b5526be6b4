"""The base of every task: a loss to train on, and scores computed once over a whole split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from lstmlab.errors import UserError
from lstmlab.tasks.optimization import Optimization

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Outputs = dict[str, Tensor]  # a row for each sample


@dataclass
class Report:
    """What a tested run leaves in its folder and in TensorBoard. The keys name the files.

    The console ends with the table of scores and the verdict. A report that has a `summary` ends with that instead;
    each `{run}` in it stands for the run folder's path, as in `"Saved to {run}/forecast.csv"`.
    """

    scores: dict[str, float] = field(default_factory=dict)  # under their full names, added to metrics.json
    figures: dict[str, Figure] = field(default_factory=dict)  # figures/NAME.png
    tables: dict[str, Any] = field(default_factory=dict)  # DataFrames, NAME.csv
    texts: dict[str, str] = field(default_factory=dict)  # NAME.txt
    pages: dict[str, str] = field(default_factory=dict)  # NAME.html
    verdict: str = ""  # verdict.txt
    summary: str = ""


@dataclass
class SequenceInfo:
    """What a task knows of a batch of sequences that a recurrent layer's input does not show."""

    inputs: Sequence[str] = ()  # a name for each of the numbers that make up a step
    tokens: Sequence[Sequence[str]] = ()  # for each sequence, the symbol at each step
    lengths: Tensor | None = None  # where the layer is not told, and runs through the padding


@dataclass
class ExportSpec:
    """What a task's ONNX file computes: `module(*inputs.values())`, which gives a tensor for each of `outputs`."""

    module: nn.Module
    inputs: dict[str, Tensor]  # an example of each, with a batch of 2 or more first: a size of 1 would be fixed
    outputs: list[str]
    metadata: dict[str, Any] = field(default_factory=dict)  # each value is stored as JSON
    any_length: Sequence[str] = ()  # the inputs whose second dimension is free, as the batch size is
    forward: Callable[..., Any] | None = None  # a function that uses `module`, to export in its place


def as_code_block(text: str) -> str:
    """TensorBoard reads text as Markdown; in a code block it stays text."""
    return indent(text, "    ", lambda _: True)


class Task(LightningModule):
    """Subclasses write `loss`, and as much of `outputs`, `scores`, `report` and `predict` as they need."""

    log_network = True  # whether TensorBoard gets the network's graph and histograms of its weights

    def __init__(self, net: nn.Module, optimization: Optimization | None = None) -> None:
        super().__init__()
        self.net = net
        self.optimization = optimization or Optimization()
        self._collected: list[Outputs] = []

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        *,
        strict: bool | None = None,
        trust: bool = False,
        **arguments: Any,
    ) -> Self:
        """As in Lightning, but a run's checkpoint needs no arguments. `trust` is that of `lstmlab.load`."""
        from lstmlab.training.checkpoints import restore

        if "lstmlab" not in torch.load(checkpoint_path, "cpu", weights_only=True):  # from a Trainer of the user's own
            return super().load_from_checkpoint(checkpoint_path, map_location, strict=strict, **arguments)
        arguments.pop("weights_only", None)  # always
        model = restore(Path(checkpoint_path), trust, arguments, strict).model
        if not isinstance(model, cls):
            raise UserError(f"{checkpoint_path} holds a {type(model).__name__}, which is no {cls.__name__}.")
        return model.to(map_location) if isinstance(map_location, str | torch.device) else model

    def loss(self, batch: Any) -> Tensor:
        """The mean loss of a training batch."""
        raise NotImplementedError

    def loss_terms(self, batch: Any) -> Tensor | None:
        """How many terms `loss` is the mean of, if samples differ in that. Several processes are weighted by it."""
        return None

    def outputs(self, batch: Any) -> Outputs:
        """What the scores need from a validation or test batch."""
        return {"loss": self.loss(batch).expand(len(batch[0]))}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        """The scores of a whole split, logged as `val/<name>` or `test/<name>`. `loss` picks the best epoch."""
        return {name: float(values.mean()) for name, values in outputs.items()}

    def finalize(self, data: Any) -> None:
        """Last changes to the best weights, which are then stored again. A resumed run may call it a second time."""

    def report(self, outputs: Outputs, data: Any) -> Report:
        """Baselines, figures and a verdict, from the test split's outputs and the datamodule. Runs on the CPU."""
        return Report()

    def export_spec(self, facts: dict[str, Any], read_data: Callable[[], Any]) -> ExportSpec | None:
        """What `lstmlab export` writes, if anything. `read_data()` gives the datamodule, where facts are not enough."""
        return None

    def sequence_info(self, data: Any, layer: nn.Module) -> SequenceInfo:
        """For `lstmlab inspect`: what a recurrent layer of this task reads in the first test batch."""
        return SequenceInfo()

    @torch.no_grad()
    def test_report(self, data: Any) -> Report:
        return self.report(self._gathered(), data) if self._collected else Report()

    def forward(self, *inputs: Any) -> Any:
        return self.net(*inputs)

    def configure_optimizers(self) -> Any:
        return self.optimization.configure([p for p in self.parameters() if p.requires_grad], self.trainer)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self.loss(batch)
        if self.trainer.world_size == 1 or not hasattr(self.trainer.train_dataloader, "weight"):
            return loss
        weight = self.trainer.train_dataloader.weight(batch_idx)  # type: ignore[union-attr]
        if (terms := self.loss_terms(batch)) is not None:
            terms = terms * (weight > 0)
            weight = terms / self.trainer.strategy.reduce(terms.float().clone(), reduce_op="mean")
        return loss * weight

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        outputs = {name: values.cpu() for name, values in self.outputs(batch).items()}
        self._collected.append({name: v.float() if v.dtype in _HALVES else v for name, v in outputs.items()})

    def on_test_start(self) -> None:
        self._collected = []

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        """The network's output for a batch as the datamodule gives it, or for a tensor of inputs alone."""
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")
        self._collected = []

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        self.log_dict({f"{split}/{name}": score for name, score in self.scores(self._gathered()).items()})

    def _gathered(self) -> Outputs:
        return {name: torch.cat([batch[name] for batch in self._collected]) for name in self._collected[0]}


_HALVES = (torch.float16, torch.bfloat16)
