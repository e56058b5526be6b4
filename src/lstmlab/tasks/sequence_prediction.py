"""Giving the right output at the right steps of a sequence."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from lstmlab.figures import MODEL, TRUTH, house_style, new_figure
from lstmlab.networks.sequence import SequenceNetwork
from lstmlab.tasks.base import Outputs, Report, SequenceInfo, Task
from lstmlab.tasks.optimization import Optimization

_TOLERANCE = 0.04  # within which a value is right, as in Hochreiter & Schmidhuber 1997
_MOST_STEPS, _MOST_NAMES = 400, 24  # as many as a figure can show


class SequencePrediction(Task):
    """A batch is (x, y, loss_mask, accuracy_mask), as `data.sequences.Sequences` gives it.

    `loss` is summed over the outputs and averaged over the steps of `loss_mask`: squared error for values, and nats
    for a symbol or for keys. `accuracy` is the share of the steps of `accuracy_mask` that are right, and `perfect` the
    share of sequences in which all are.

    Args:
        draw: Draw the answers to a test sequence. It takes as long as a small network's training.
    """

    net: SequenceNetwork

    def __init__(
        self,
        net: SequenceNetwork,
        kind: Literal["values", "symbol", "keys"],
        outputs: list[str],
        draw: bool = True,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__(net, optimization)
        self.kind, self.names, self.draw = kind, outputs, draw

    def loss(self, batch: Any) -> Tensor:
        x, y, loss_mask, _ = batch
        return self._losses(self.net(x, loss_mask), y[loss_mask]).mean()

    def loss_terms(self, batch: Any) -> Tensor:
        return batch[2].sum()  # the loss mask

    def outputs(self, batch: Any) -> Outputs:
        x, y, loss_mask, accuracy_mask = batch
        answer, target = self.net(x, loss_mask).float(), y[loss_mask]
        losses = torch.zeros_like(loss_mask, dtype=answer.dtype).masked_scatter(loss_mask, self._losses(answer, target))
        wrong = loss_mask.masked_scatter(loss_mask, ~self._right(answer, target)) & accuracy_mask
        return {
            "loss": losses.sum(1),
            "loss_steps": loss_mask.sum(1),
            "wrong": wrong.sum(1),
            "scored_steps": accuracy_mask.sum(1),
        }

    def scores(self, outputs: Outputs) -> dict[str, float]:
        scores = {"loss": float(outputs["loss"].sum() / outputs["loss_steps"].sum())}
        if self.kind != "symbol":
            scores["mse" if self.kind == "values" else "nll"] = scores["loss"]
        if outputs["scored_steps"].any():
            scores["accuracy"] = 1 - int(outputs["wrong"].sum()) / int(outputs["scored_steps"].sum())
            scores["perfect"] = float((outputs["wrong"] == 0).double().mean())
        return scores

    def report(self, outputs: Outputs, data: Any) -> Report:
        test = data.splits.test
        targets = test.y[test.loss_mask].cpu()
        constant = torch.tensor(data.facts["prior"]).expand(len(targets), -1)
        baseline = float(self._losses(constant, targets).mean())
        report = Report(scores={"baseline/constant/loss": baseline})

        x, y, loss_mask, _ = (part.to(self.device) for part in test[torch.tensor([0])])
        steps = loss_mask[0].nonzero()[:, 0].numpy()
        target, answer = self._spread(y[loss_mask]).numpy(), self._readable(self.net(x, loss_mask)).numpy()
        if len(self.names) == 1:
            report.tables["example"] = pd.DataFrame({"step": steps, "target": target[:, 0], "output": answer[:, 0]})
        if self.draw:
            if len(steps) == 1:  # one answer says little, so show those of many sequences
                x, y, loss_mask, _ = (part.to(self.device) for part in test[torch.arange(min(len(test), 40))])
                target, answer = self._spread(y[loss_mask]).numpy(), self._readable(self.net(x, loss_mask)).numpy()
            across = "test sequence" if len(steps) == 1 else "answered step of one test sequence"
            report.figures["answers"] = plot_answers(target, answer, self.names, across)
        return report

    @torch.no_grad()
    def predict(self, x: Tensor) -> pd.DataFrame:
        """The output at each step of one sequence: values, or probabilities."""
        return pd.DataFrame(self._readable(self.net(x[None])[0]).numpy(), columns=self.names)

    def sequence_info(self, data: Any, layer: nn.Module) -> SequenceInfo:
        x, _, loss_mask, _ = next(iter(data.test_dataloader()))
        names = getattr(data, "inputs", ())
        tokens = [[names[symbol] for symbol in row] for row in x.tolist()] if names and x.dim() == 2 else []
        return SequenceInfo(names, tokens, (loss_mask * torch.arange(1, loss_mask.shape[1] + 1)).amax(1))

    def _losses(self, answer: Tensor, target: Tensor) -> Tensor:
        if self.kind == "symbol":
            return cross_entropy(answer, target, reduction="none")
        if self.kind == "keys":
            return binary_cross_entropy_with_logits(answer, target, reduction="none").sum(1)
        return (answer - target).square().sum(1)

    def _right(self, answer: Tensor, target: Tensor) -> Tensor:
        if self.kind == "symbol":
            return answer.argmax(1) == target
        return ((self._readable(answer) - target).abs() < (0.5 if self.kind == "keys" else _TOLERANCE)).all(1)

    def _readable(self, answer: Tensor) -> Tensor:
        return answer.softmax(1) if self.kind == "symbol" else answer.sigmoid() if self.kind == "keys" else answer

    def _spread(self, target: Tensor) -> Tensor:
        """With a column for each output, as answers have."""
        return one_hot(target, len(self.names)).float() if self.kind == "symbol" else target


@house_style()
def plot_answers(target: np.ndarray, answer: np.ndarray, names: list[str], across: str) -> Figure:
    """Both are [steps, outputs]. One output is drawn as a line, several as a map of their probabilities."""
    figure = new_figure(8, 3.6)
    axes = figure.subplots()
    target, answer = target[:_MOST_STEPS], answer[:_MOST_STEPS]
    if len(names) == 1:
        axes.plot(target, color=TRUTH, linewidth=2.4, alpha=0.5, label="target")
        axes.plot(answer, color=MODEL, label="output")
        axes.set_ylabel(names[0])
    else:
        image = axes.imshow(answer.T, cmap="Oranges", vmin=0, vmax=1, aspect="auto", origin="lower")
        steps, outputs = target.nonzero()
        axes.scatter(steps, outputs, color=TRUTH, s=6, label="target")
        rows = range(0, len(names), -(-len(names) // _MOST_NAMES))
        axes.set_yticks(rows, [names[row] for row in rows])
        figure.colorbar(image, label="predicted probability")
    axes.set_xlabel(across)
    figure.legend(loc="outside upper right", ncols=2)
    return figure
