"""A cell's output need not be `hidden_size` wide."""

import pytest
import torch

from lstmlab import Recurrent
from lstmlab.analysis.inspection.capture import Sequences
from lstmlab.analysis.inspection.recurrent import measure_memory, memory_figures
from lstmlab.cells import LSTM
from lstmlab.networks.language import EncoderDecoder, NextToken
from lstmlab.networks.next_step import ChangePredictor
from lstmlab.networks.sequence import SequenceNetwork
from lstmlab.networks.sequence_classifier import SequenceClassifier
from lstmlab.tasks.base import SequenceInfo


class Projected(LSTM):
    def state_shapes(self, inputs, width):
        return {"h": (2,)}

    def step(self, w, x, s):
        new = super().step(w, x, s)
        return new | {"h": w.projection(new["h"], width=2)}


@pytest.fixture(autouse=True)
def _nothing_compiled(monkeypatch):
    monkeypatch.setenv("LSTMLAB_BACKEND", "reference")


def test_every_network_reads_out_a_projection():
    x, tokens, cell = torch.randn(4, 5, 1), torch.randint(3, (4, 5)), Projected()
    assert ChangePredictor([0.0], [1.0], [1.0], cell=cell)(x).shape == (4, 1)
    assert SequenceClassifier(1, 3, cell)(x).shape == (4, 3)
    assert SequenceNetwork(["x"], ["y"], [0.0], cell)(x).shape == (4, 5, 1)
    assert NextToken(3, cell)(tokens)[0].shape == (4, 5, 3)
    assert EncoderDecoder([*"abc"], [*"abc"], 5, cell)(tokens, torch.full((4,), 5), tokens).shape == (4, 5, 3)


def test_a_projection_is_inspected_by_the_units_of_its_cell_state():
    batch = Sequences(
        Recurrent(Projected(), 3, 6, bidirectional=True), torch.randn(9, 2, 3), None, torch.tensor([9, 4])
    )
    memory = measure_memory(batch)[0]
    assert {name: part.shape for name, part in memory.history.items()} == dict.fromkeys("ifoc", (9, 6))
    assert {"gates", "gradient_by_lag"} <= memory_figures(batch, [memory], SequenceInfo()).keys()
