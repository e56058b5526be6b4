"""Keeps a lone freak value in a window, such as a mistyped one, from swaying the forecast."""

import torch
from torch import Tensor

RARE = 3  # standard deviations: a known input this unusual, such as a holiday, may explain any value


def fill_freaks(values: Tensor, known: Tensor, bounds: Tensor, seasons: list[int]) -> Tensor:
    """Each freak is filled like a blank, from the row before it. A freak lies outside the usual range by its width.

    The usual range covers whatever two rows reach, side by side or a season apart. So a new level counts from its
    second row, and a peak that comes every season is no freak.

    Args:
        values: [B, window, targets], scaled.
        known: [B, window, known], scaled.
        bounds: [targets, 2], the range of the rows that were fitted on, which is usual too.
    """
    low, high = bounds.unbind(1)
    for lag in (1, *seasons):
        newer, older = values[:, lag:], values[:, :-lag]
        low = low.minimum(newer.maximum(older).amin(1, keepdim=True))
        high = high.maximum(newer.minimum(older).amax(1, keepdim=True))
    freak = (values > 2 * high - low) | (values < 2 * low - high)
    if known.shape[-1]:
        freak = freak & (known.abs().amax(-1, keepdim=True) <= RARE)
    before = torch.cat([values[:, 1:2], values[:, :-1]], 1)
    return torch.where(freak, before.maximum(low).minimum(high), values)
