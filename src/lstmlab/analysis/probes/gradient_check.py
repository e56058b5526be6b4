"""The hand-written gradients of `analysis.bptt` against three other ways to compute them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lstmlab.analysis import bptt
from lstmlab.analysis.bptt import Arrays
from lstmlab.analysis.probes import Probe
from lstmlab.cells import LSTM1997
from lstmlab.nn.recurrent import Recurrent
from lstmlab.tasks.base import Report
from lstmlab.training.loading import Run

_INPUTS, _CLASSES, _NUDGE = 3, 4, 1e-5


@dataclass(frozen=True)
class GradientCheck(Probe):
    """`error` is the distance between the two gradients over the size of the other one, for the worst weight.

    Args:
        equations: `truncated` is the peephole LSTM with the squashers and the gradient of 1997.
        against: Autograd on the reference loop (float64), the fused kernels (float32) or central differences.
    """

    equations: Literal["rnn", "peephole", "truncated"] = "rnn"
    against: Literal["autograd", "fused", "differences"] = "autograd"
    hidden_size: int = 5
    steps: int = 20

    def measure(self, run: Run) -> Report:
        cell, equations = self._subject()
        layer = Recurrent(cell, _INPUTS, self.hidden_size, backend="fused" if self.against == "fused" else "reference")
        net = nn.ModuleList([layer, nn.Linear(self.hidden_size, _CLASSES, bias=False)])
        net.to(torch.float32 if self.against == "fused" else torch.float64)
        x, classes = torch.randn(self.steps, _INPUTS).to(next(net.parameters())), torch.randint(_CLASSES, [self.steps])
        by_hand = partial(equations, x=x.double().numpy(), classes=classes.numpy())
        weights = _in_letters(net, torch.detach)
        if self.against == "differences":
            other = _differences(lambda: by_hand(weights)[0], weights)
        else:
            nn.functional.cross_entropy(net[1](layer(x)[0]), classes, reduction="sum").backward()
            other = _in_letters(net, lambda weight: weight.grad)
        _, ours = by_hand(weights)
        error = max(np.linalg.norm(ours[name] - other[name]) / np.linalg.norm(other[name]) for name in weights)
        a, b = (np.concatenate([gradient[name].ravel() for name in weights]) for gradient in (ours, other))
        cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
        return Report(scores={"error": float(error), "cosine": float(cosine), "model/parameters": len(a)})

    def _subject(self) -> tuple[Any, Callable[..., tuple[float, Arrays]]]:
        if self.equations == "truncated":
            cell = LSTM1997(forget_gate=True, peepholes=True, gate_recurrence=False, truncated=True)
            return cell, partial(bptt.peephole_lstm, g=bptt.G_1997, hh=bptt.H_1997, truncated=True)
        return self.equations, bptt.rnn if self.equations == "rnn" else bptt.peephole_lstm


def _in_letters(net: nn.ModuleList, take: Callable[[Tensor], Any]) -> Arrays:
    """A layer stores W and U as one matrix, [x, h] @ W_q. The equations have them apart, acting from the left."""
    arrays: Arrays = {}
    for path, weight in net.named_parameters():
        name, array = path.rpartition(".")[2], take(weight).double().numpy().copy()
        if name.startswith("W_"):
            arrays |= {name: array[:_INPUTS].T, f"U{name[1:]}": array[_INPUTS:].T}
        else:
            arrays["V" if name == "weight" else name] = array
    return arrays


def _differences(loss: Callable[[], float], weights: Arrays) -> Arrays:
    gradient = {name: np.zeros_like(weight) for name, weight in weights.items()}
    for name, weight in weights.items():
        for index, value in np.ndenumerate(weight.copy()):
            for sign in (1, -1):
                weight[index] = value + sign * _NUDGE
                gradient[name][index] += sign * loss() / (2 * _NUDGE)
            weight[index] = value
    return gradient
