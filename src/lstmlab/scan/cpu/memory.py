"""Working memory that is used again, because fresh pages from the system cost as much as the arithmetic on them."""

import threading
import weakref
from collections import deque
from contextlib import suppress
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

SMALL_TAPE = 2**19  # floats; below this the allocator recycles memory by itself
LARGEST_SPARE = 2**26

_thread = threading.local()
_spare_tapes: deque[np.ndarray] = deque(maxlen=8)


def scratch(floats: int) -> int:
    """The address of at least that many floats, which are the calling thread's until it asks again."""
    if getattr(_thread, "floats", -1) < floats:
        _thread.buffer = torch.empty(floats, dtype=torch.float32, device="cpu")
        _thread.floats, _thread.address = floats, _thread.buffer.data_ptr()
    return _thread.address


@lru_cache(maxsize=64)
def zeros(floats: int) -> Tensor:
    """A row that stands for a whole missing gradient. Nothing writes to it."""
    return torch.zeros(floats, dtype=torch.float32, device="cpu")


def tape(floats: int) -> Tensor:
    """A tensor whose memory, once autograd lets go of it, serves a later tape."""
    if floats < SMALL_TAPE:
        return torch.empty(floats, dtype=torch.float32, device="cpu")
    memory = _take_spare(floats + 16)
    start = -memory.ctypes.data % 64 // 4  # on a cache line
    view = memory[start : start + floats]
    if len(memory) <= LARGEST_SPARE:
        weakref.finalize(view, _spare_tapes.append, memory)
    return torch.from_numpy(view)


def _take_spare(floats: int) -> np.ndarray:
    """Spares that do not fit are dropped on the way, so that they never add to the peak."""
    with suppress(IndexError):
        while True:
            memory = _spare_tapes.pop()
            if floats <= len(memory) <= 4 * floats:
                return memory
    return np.empty(floats, np.float32)
