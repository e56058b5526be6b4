"""Batches of sequences whose lengths differ."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lstmlab.errors import UserError
from lstmlab.nn.compiler.compiled import being_exported

Lengths = Tensor | Sequence[int]


def active_steps(x: Tensor, lengths: Lengths) -> Tensor:
    """Whether each step lies within its sequence, as [steps, batch, 1]."""
    steps, batch, _ = x.shape
    lengths = lengths if isinstance(lengths, Tensor) else torch.tensor(lengths)
    capturing = being_exported() or torch.jit.is_tracing()  # no values to check then
    if not capturing and (lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps) | (lengths % 1 != 0)).any()):
        raise UserError(f"Expected {batch} lengths, a whole number for each sequence, between 0 and {steps}.")
    return (torch.arange(steps, device=x.device)[:, None] < lengths.to(x.device))[..., None]


def packed_like(packed: PackedSequence, padded: Tensor) -> PackedSequence:
    """Packs a time-major tensor exactly as `packed` is packed."""
    if packed.sorted_indices is not None:
        padded = padded.index_select(1, packed.sorted_indices)
    present = torch.arange(padded.shape[1]) < packed.batch_sizes[:, None]
    return PackedSequence(padded[present], packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices)
