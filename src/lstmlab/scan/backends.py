"""Chooses how a scan runs."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from lstmlab.cells.contract import Values
from lstmlab.scan.reference import reference_scan
from lstmlab.scan.step import Scanned, Step

Backend = Literal["auto", "reference", "fused"]


def scan(
    step: Step, weights: Values, inputs: Values, states: Sequence[Tensor], reverse: bool, backend: Backend
) -> Scanned:
    return reference_scan(step, weights, inputs, states, reverse)
