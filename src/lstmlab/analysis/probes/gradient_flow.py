"""How much of a gradient survives the way back, through layers or through time."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.analysis.inspection.recurrent import gradient_by_lag
from lstmlab.analysis.probes import Probe, read_curves
from lstmlab.cells import RNN, Cell
from lstmlab.nn.recurrent import Recurrent
from lstmlab.tasks.base import Report
from lstmlab.training.loading import Run

_SEQUENCES, _INPUTS = 16, 4


@dataclass(frozen=True)
class SigmoidChain(Probe):
    """The gradient through `depth` layers of `width` sigmoid units, with weights drawn between `low` and `high`.

    Args:
        centred: Give each unit the bias that holds it at the sigmoid's steepest point. Otherwise biases are 0.
    """

    low: float = -1.0
    high: float = 1.0
    centred: bool = False
    depth: int = 20
    width: int = 1

    def measure(self, run: Run) -> Report:
        weights = torch.empty(self.depth, self.width, self.width, dtype=torch.float64).uniform_(self.low, self.high)
        outputs = [torch.full([self.width], 0.5, dtype=torch.float64, requires_grad=True)]
        for weight in weights:
            outputs.append(torch.sigmoid(weight @ (outputs[-1] - (0.5 if self.centred else 0))))
        sizes = torch.stack(torch.autograd.grad(outputs[-1].sum(), outputs)).abs().mean(1).flip(0)
        return _report(sizes, "layers_back")


@dataclass(frozen=True)
class GradientThroughTime(Probe):
    """The gradient back through `lag` steps of a freshly initialised layer that reads noise."""

    cell: str | Cell = "rnn"
    hidden_size: int = 32
    lag: int = 100

    def measure(self, run: Run) -> Report:
        layer = Recurrent(self.cell, _INPUTS, self.hidden_size, backend="reference").double()
        return _through_time(layer, torch.randn(self.lag + 1, _SEQUENCES, _INPUTS))


@dataclass(frozen=True)
class SpectralRadius(Probe):
    """The gradient through time in an RNN whose recurrent matrix is scaled so that its spectral radius is `radius`."""

    radius: float = 1.0
    activation: Literal["tanh", "sigmoid", "relu", "linear"] = "linear"
    hidden_size: int = 32
    lag: int = 200

    def measure(self, run: Run) -> Report:
        layer = Recurrent(RNN(self.activation), _INPUTS, self.hidden_size, backend="reference").double()
        recurrent = layer.get_parameter("layers.0.W_h").data[_INPUTS:]
        recurrent *= self.radius / torch.linalg.eigvals(recurrent).abs().max()
        return _through_time(layer, torch.randn(self.lag + 1, _SEQUENCES, _INPUTS))


class GradientPeak(Probe):
    """The largest gradient that a run logged in training, before clipping, as a multiple of the median one."""

    def measure(self, run: Run) -> Report:
        norms = read_curves(run.path)["train/gradient_norm"]
        return Report(scores={"gradient/peak": norms.max() / norms.median()})


def _through_time(layer: Recurrent, x: Tensor) -> Report:
    sizes = gradient_by_lag(layer, x.double()).median(0).values
    return _report(sizes / sizes[0], "lag")


def _report(sizes: Tensor, distance: str) -> Report:
    """`factor` is what one step back multiplies the gradient by, in the geometric mean; `remaining` is what is left."""
    steps, gradient = np.arange(len(sizes)), sizes.numpy()
    scores = {"factor": gradient[-1] ** (1 / steps[-1]), "remaining": gradient[-1]}
    return Report(scores=scores, tables={"gradient": pd.DataFrame({distance: steps, "gradient": gradient})})
