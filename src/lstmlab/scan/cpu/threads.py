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


def launch(kernel: Any, table: array, threads: int) -> None:
    table[0] = 0  # the job counter
    address = table.buffer_info()[0]
    if threads == 1:
        kernel(address)
    elif os.getpid() == _FIRST_PROCESS and (parallel := _openmp()):
        # All of torch's threads, though some may find no job: OpenMP ends those that a smaller team leaves out.
        parallel(kernel, address, torch.get_num_threads(), 0)
    else:  # OpenMP's threads do not survive a fork, and waiting for them would never end
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(kernel, [address] * threads))


@cache
def _openmp() -> Any:
    """The entry to torch's own OpenMP pool. A second pool would compete with its spinning threads."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel is not None:
        parallel.argtypes, parallel.restype = [Kernel, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel
