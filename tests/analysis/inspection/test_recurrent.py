import math

import pytest
import torch

from lstmlab import Recurrent
from lstmlab.analysis.inspection.capture import Sequences
from lstmlab.analysis.inspection.recurrent import gradient_by_lag, measure_memory, memory_figures, relate
from lstmlab.cells import CELLS, RNN, Zoneout
from lstmlab.tasks.base import SequenceInfo

KEPT = torch.tensor([0.5, 0.95, 0.05])
HALF_LIVES = (math.log(0.5) / KEPT.log()).double()


def measure(layer, lengths=(12, 5)):
    x = torch.randn(max(lengths), len(lengths), layer.input_size, generator=torch.Generator().manual_seed(0))
    return measure_memory(Sequences(layer, x, None, torch.tensor(lengths)))


@pytest.mark.parametrize(("cell", "gate", "sign"), [("lstm", "f", 1), ("gru", "z", 1), ("mingru", "z", -1)])
def test_a_fixed_gate_gives_its_half_life_and_saturation_whatever_the_padding(cell, gate, sign):
    layer = Recurrent(cell, 2, 3, backend="reference")
    getattr(layer.layers[0], f"W_{gate}").data.zero_()
    getattr(layer.layers[0], f"b_{gate}").data = sign * KEPT.logit()
    (memory,) = measure(layer)
    torch.testing.assert_close(memory.half_lives, HALF_LIVES, rtol=1e-4, atol=0)
    assert memory.saturation[gate].tolist() == [[0, 0, 1], [0, 1, 0]][::sign]


def test_what_zoneout_keeps_adds_to_the_half_life():
    layer = Recurrent(Zoneout(cell=0.5), 2, 3, backend="reference").eval()
    layer.layers[0].W_f.data.zero_()
    layer.layers[0].b_f.data.fill_(-30)  # the gate keeps nothing
    torch.testing.assert_close(measure(layer)[0].half_lives, torch.ones(3).double())


def test_without_gates_the_half_life_comes_from_each_units_own_weight():
    layer = Recurrent(RNN("linear"), 2, 3, num_layers=2, backend="reference")
    layer.layers[1].W_h.data[3:].diagonal().copy_(-KEPT)
    memory = measure(layer)[1]
    torch.testing.assert_close(memory.half_lives, HALF_LIVES, rtol=1e-4, atol=0)
    assert not memory.saturation and memory.relation is None


@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_is_measured(cell):
    memories = measure(Recurrent(cell, 2, 8, num_layers=2, bidirectional=True, backend="reference"))
    never_forgets, ungated = cell in ("cec", "nfg", "lstm1997"), cell in ("rnn", "cec", "clockwork")
    assert [memory.name for memory in memories] == ["layer 1", "layer 1 backward", "layer 2", "layer 2 backward"]
    for memory in memories:
        assert (memory.half_lives > 0).all()
        assert (memory.half_lives.median() > 12) == never_forgets
        assert bool(memory.saturation) != ungated
        assert (memory.relation is None) == (never_forgets or ungated or cell == "mlstm")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_gate_that_follows_agreement_is_found_out(sign):
    candidate, stored = torch.randn(2, 500, 16, generator=torch.Generator().manual_seed(0))
    relation = relate((sign * candidate * stored).sigmoid(), candidate, stored)
    assert sign * relation.overall > 0.8
    assert (sign * relation.by_unit > 0.7).all()


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_linear_network_scales_the_gradient_by_its_weight_at_every_step(batch_first):
    layer = Recurrent(RNN("linear"), 3, 3, batch_first=batch_first, backend="reference")
    layer.layers[0].W_h.data = torch.cat([torch.eye(3), 0.5 * torch.eye(3)])
    x = torch.randn(2, 100, 3) if batch_first else torch.randn(100, 2, 3)
    sizes = gradient_by_lag(layer, x, lengths=torch.tensor([100, 4]))
    expected = 0.5 ** torch.arange(100.0).double()
    torch.testing.assert_close(sizes[0], expected, rtol=1e-5, atol=0)
    torch.testing.assert_close(sizes[1, :4], expected[:4], rtol=1e-5, atol=0)
    assert sizes[1, 4:].isnan().all()
    assert all(weight.grad is None for weight in layer.parameters())


def test_the_captions_tell_what_a_hand_made_layer_does():
    """Units 0 and 2 copy an input, unit 1 sums one, and all gates are saturated."""
    layer = Recurrent("lstm", 2, 3, backend="reference")
    weights = layer.layers[0]
    for weight in weights.parameters():
        weight.data.zero_()
    weights.b_i.data += 9
    weights.b_o.data += 9
    weights.b_f.data = torch.tensor([-9.0, 9.0, -9.0])
    weights.W_z.data[1] = 0.1
    x = torch.randn(60, 4, 2, generator=torch.Generator().manual_seed(0))
    batch = Sequences(layer, x, None, torch.full((4,), 60))
    figures = memory_figures(batch, measure_memory(batch), SequenceInfo(inputs=["rain", "sun"]))
    captions = {name: caption for name, (_, caption) in figures.items()}
    assert "In 2 of 3 units the cell state c rises and falls with one input, most often 'sun'" in captions["gates"]
    assert "fixed weights" in captions["gates"]
    assert "longest over 60" in captions["half_life"] and "in 1 of 3 units" in captions["half_life"]
    assert "f 67% / 33%" in captions["saturation"] and "mostly as switches" in captions["saturation"]
