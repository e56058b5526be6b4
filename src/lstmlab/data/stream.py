"""Classifying a sequence while it arrives."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import torch

from lstmlab.data.labelled_table import encode, read_features
from lstmlab.errors import UserError
from lstmlab.networks.sequence_classifier import SequenceClassifier
from lstmlab.nn.recurrent import RecurrentState


class Stream:
    """One live sequence. Each step costs the same, however long the sequence has grown."""

    def __init__(self, net: Any, facts: dict[str, Any]) -> None:
        if not isinstance(net, SequenceClassifier):
            raise UserError("Only a sequence classifier reads a stream. Use `predict` with this run.")
        self.net, self.facts = net, facts
        self.classes = pd.Index(facts["classes"])
        self.state: RecurrentState | None = None

    @torch.no_grad()
    def push(self, step: Mapping[str, Any] | pd.Series | Sequence[float]) -> pd.Series:
        """Each class's probability after one more step: the features by name, or numbers in the model's order."""
        if isinstance(step, Mapping | pd.Series) and "features" in self.facts:
            row = read_features(pd.DataFrame([dict(step)]), self.facts["features"], [], self.facts | {"keys": {}})
            x = encode(row, self.facts)
        else:
            x = torch.tensor([list(step)], dtype=torch.float32) / self.facts.get("pixel_max", 1)
        if x.shape != (1, self.facts["input_size"]) or x.isinf().any():
            raise UserError(f"A step is {self.facts['input_size']} finite numbers; got {step!r}.")
        logits, self.state = self.net.step(x, self.state)
        if self.classes.empty:  # a regression
            return pd.Series({"prediction": self.facts["label_mean"] + self.facts["label_scale"] * float(logits)})
        return pd.Series(logits[0].softmax(0).numpy(), self.classes, name="probability")
