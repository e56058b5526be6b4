"""Compares a back end with the reference loop, on everything that a layer returns and every gradient."""

import copy

import torch

from lstmlab.cells import LSTM1997, RNN, SLSTM, LayerNormLSTM, MinGRU
from lstmlab.cells.catalog import CELLS

OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-5, 1e-4
NORMALISED_SLACK = 20  # layer norm over a few units magnifies rounding, in the reference loop too

# Every width in these tests is a multiple of 3.
VARIANTS = {
    **{name: name for name in CELLS if name != "mlstm"},  # its matrix state is not fused
    **{f"rnn-{name}": RNN(name) for name in ["sigmoid", "relu", "linear"]},
    "lstm1997-blocks": LSTM1997(block_size=3, forget_gate=True, cell_bias=False),
    "lstm1997-truncated": LSTM1997(truncated=True),
    "lstm1997-timing": LSTM1997(forget_gate=True, peepholes=True, gate_recurrence=False, truncated=True, squash=False),
    "slstm-heads": SLSTM(heads=3),
    "mingru-positive": MinGRU(positive=True),
}
# Cells that differ in kind, for the properties that are the compiler's rather than a cell's.
SAMPLE = ["lstm", "gru", "gru_cho", "depth_gated", "clockwork", "mingru", "layer_norm_lstm"]


def as_tuple(state):
    return state if isinstance(state, tuple) else (state,)


def with_backend(layer, backend):
    twin = copy.deepcopy(layer)
    twin.backend = backend
    return twin


def reached_state(layer, batch):
    """A state that the cell can really be in, which a random one is not for a clock or a normaliser."""
    x = torch.randn(3, batch, layer.input_size).to(next(layer.parameters()))
    with torch.no_grad():
        return as_tuple(with_backend(layer, "reference")(x.transpose(0, 1) if layer.batch_first else x)[1])


def results_and_gradients(layer, x, state=None, lengths=None):
    x = x.detach().requires_grad_()
    state = state and tuple(tensor.detach().requires_grad_() for tensor in state)
    torch.manual_seed(0)  # for a step that draws random numbers
    output, final = layer(x, state, lengths)
    results, generator = [output, *as_tuple(final)], torch.Generator().manual_seed(0)
    loss = sum((result * torch.randn(result.shape, generator=generator).to(result)).sum() for result in results)
    leaves = [x, *(state or ()), *layer.parameters()]
    return results, torch.autograd.grad(loss, leaves, materialize_grads=True)


def assert_close(actual, expected, tolerance):
    """Relative to each tensor's largest entry."""
    for ours, theirs in zip(actual, expected, strict=True):
        scale = theirs.detach().nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(ours.to(theirs), theirs, rtol=0, atol=tolerance * scale + 1e-30, equal_nan=True)


def assert_agrees(layer, x, state=None, lengths=None):
    results, gradients = results_and_gradients(layer, x, state, lengths)
    expected = results_and_gradients(with_backend(layer, "reference"), x, state, lengths)
    slack = NORMALISED_SLACK if isinstance(layer.cell, LayerNormLSTM) else 1
    assert_close(results, expected[0], slack * OUTPUT_TOLERANCE)
    assert_close(gradients, expected[1], slack * GRADIENT_TOLERANCE)
    torch.manual_seed(0)
    with torch.no_grad():
        output, final = layer(x, state, lengths)
    assert_close([output, *as_tuple(final)], expected[0], slack * OUTPUT_TOLERANCE)
