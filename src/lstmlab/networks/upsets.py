"""Takes out of a window what nothing in training was like: a lone freak value, or a sudden new level."""

from typing import NamedTuple

import torch
from torch import Tensor

RARE = 3  # standard deviations: a known input this unusual, such as a holiday, may explain any value


class Settled(NamedTuple):
    values: Tensor  # [B, window, targets]: without the freaks, and all at the old level
    freaks: Tensor  # [B, window, targets]: by how much each row was one
    moved: Tensor  # [B, window, targets]: whether the row is at a new level
    shift: Tensor  # [B, 1, targets]: from the old level to the new


def settle(values: Tensor, known: Tensor, bounds: Tensor, seasons: list[int]) -> Settled:
    """Takes scaled values [B, window, targets], known inputs [B, window, known] and the usual range [targets, 2]."""
    unexplained = known.abs().amax(-1, keepdim=True) <= RARE if known.shape[-1] else None
    filled = _fill_freaks(values, unexplained, bounds, seasons)
    moved, shift = _new_level(filled, unexplained, bounds, min(seasons, default=1))
    return Settled(filled - moved * shift, values - filled, moved, shift)


def _fill_freaks(values: Tensor, unexplained: Tensor | None, bounds: Tensor, seasons: list[int]) -> Tensor:
    """Each is filled like a blank, from the row before it. A freak lies outside the usual range by its width.

    Whatever two rows reach, side by side or a season apart, counts as usual too.
    """
    low, high = bounds.unbind(1)
    for lag in (1, *seasons):
        newer, older = values[:, lag:], values[:, :-lag]
        low = low.minimum(newer.maximum(older).amin(1, keepdim=True))
        high = high.maximum(newer.minimum(older).amax(1, keepdim=True))
    freak = (values > 2 * high - low) | (values < 2 * low - high)
    before = torch.cat([values[:, 1:2], values[:, :-1]], 1).maximum(low).minimum(high)
    return torch.where(freak if unexplained is None else freak & unexplained, before, values)


def _new_level(values: Tensor, unexplained: Tensor | None, bounds: Tensor, season: int) -> tuple[Tensor, Tensor]:
    """The newest rows are at one if two or more lie outside the usual range by half its width, after as long a jump."""
    low, high = bounds.unbind(1)
    half, offsets = (high - low) / 2, values - (high + low) / 2
    far = offsets * offsets[:, -1:].sign() > 2 * half
    place = torch.arange(values.shape[1], device=values.device)[:, None]
    last_near = torch.where(far if unexplained is None else far & unexplained, 0, place).amax(1, keepdim=True)
    jump = torch.where(place[1:] == last_near + 1, values[:, 1:] - values[:, :-1], 0).sum(1, keepdim=True)
    moved = (place > last_near) & (last_near >= season) & (last_near < len(place) - 2) & (jump.abs() > half)
    # Rows a season apart, one on each side of the jump, give its size without the season's share in it.
    across = (moved[:, season:] & ~moved[:, :-season]).float()
    changes = (values[:, season:] - values[:, :-season]) * across
    return moved, changes.sum(1, keepdim=True) / across.sum(1, keepdim=True).clamp(min=1)
