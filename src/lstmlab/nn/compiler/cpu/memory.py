"""Working memory that is used again, because fresh pages from the system cost as much as the arithmetic on them."""

import threading
from collections import deque
from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

SMALL_TAPE = 2**19  # floats; below this the allocator recycles memory by itself

_thread = threading.local()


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
    memory = _take_spare(floats)
    loan = memory[:floats].view(_Loan)
    loan.memory = memory
    return torch.from_numpy(loan)


class _Loan(np.ndarray):
    """Lives exactly as long as any tensor on its memory does."""

    # Held by the class, because a module's names may be gone when the last loan ends at exit.
    spares: ClassVar[deque[np.ndarray]] = deque(maxlen=8)
    largest_spare = 2**26  # floats
    memory: np.ndarray

    def __del__(self) -> None:
        if len(self.memory) <= self.largest_spare:
            self.spares.append(self.memory)


def _take_spare(floats: int) -> np.ndarray:
    """Spares that do not fit are dropped on the way, so that they never add to the peak."""
    try:
        while not floats <= len(memory := _Loan.spares.pop()) <= 4 * floats:
            pass
    except IndexError:
        memory = np.empty(floats + 16, np.float32)
        memory = memory[-memory.ctypes.data % 64 // 4 :]  # from the start of a cache line
    return memory
