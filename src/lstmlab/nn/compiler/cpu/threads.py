"""Runs a kernel on several threads."""

import ctypes
import os
from array import array
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_FIRST_PROCESS = os.getpid()


def launch(table: array, *kernels: tuple[Any, int]) -> None:
    """Runs each kernel on its number of threads. The table starts with the job counter and OpenMP's entry."""
    # OpenMP's threads do not survive a fork, and waiting for them would never end.
    parallel, table[1] = _openmp() if os.getpid() == _FIRST_PROCESS else (None, 0)
    address = table.buffer_info()[0]
    for kernel, threads in kernels:
        table[0] = 0
        if threads == 1:
            kernel(address)
        elif parallel:
            # All of torch's threads, though some may find no job: OpenMP ends those that a smaller team leaves out.
            parallel(kernel, address, torch.get_num_threads(), 0)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(kernel, [address] * threads))


@cache
def _openmp() -> tuple[Any, int]:
    """The entry to torch's own OpenMP pool, and its address. A second pool would fight that one's spinning threads."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is None:
        return None, 0
    parallel.argtypes, parallel.restype = [Kernel, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel, ctypes.cast(parallel, ctypes.c_void_p).value or 0
