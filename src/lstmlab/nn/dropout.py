"""Dropout that does not cost a quarter of a training step on the CPU."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(x: Tensor, share: float, training: bool) -> Tensor:
    """As torch's, with the share rounded to a 65,536th: one 64-bit random number then decides four elements."""
    dropped = round(share * _LEVELS)
    if not (training and x.is_cpu and 0 < dropped < _LEVELS) or torch.compiler.is_compiling():
        return nn.functional.dropout(x, share, training)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    kept = draws[: x.numel()].view(x.shape).float().ge_(dropped - _LEVELS // 2)
    return x * kept.mul_(_LEVELS / (_LEVELS - dropped)).to(x.dtype)
