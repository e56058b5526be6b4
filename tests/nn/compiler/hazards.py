"""Triton's interpreter runs one program at a time, each as a single thread, so a race gives the right answer there.

This records every address that a launch touches, and fails on whatever would be a race or a fault on a GPU.
"""

from collections import defaultdict

import numpy as np
import torch
from triton import JITFunction
from triton.runtime.interpreter import GridExecutor, _patch_lang, interpreter_builder


class Launch:
    def __init__(self, arguments):
        self.extents = [(a.data_ptr(), a.data_ptr() + a.nbytes) for a in arguments if torch.is_tensor(a)]
        self.barriers = 0
        self.loads, self.stores = defaultdict(set), defaultdict(set)  # by program and the barriers before

    def touch(self, pointers, mask, store):
        addresses = pointers.data[mask.data].tolist()
        if addresses:
            low, high = min(addresses), max(addresses)
            assert any(start <= low and high < end for start, end in self.extents), "out of bounds"
        seen = (self.stores if store else self.loads)[interpreter_builder.grid_idx, self.barriers]
        before = len(seen)
        seen.update(addresses)
        assert not store or len(seen) == before + len(addresses), "two stores to one place with no barrier between"

    def check(self):
        for (program, barriers), stored in self.stores.items():
            assert stored.isdisjoint(self.loads[program, barriers]), "a load and a store with no barrier between"
            for (other, _), touched in [*self.loads.items(), *self.stores.items()]:
                assert other == program or stored.isdisjoint(touched), "one program touches what another stores"


def watch(monkeypatch):
    builder, run, launches = type(interpreter_builder), GridExecutor.__call__, []
    load, store = builder.create_masked_load, builder.create_masked_store

    def watched_run(self, *arguments, **options):
        launches.append(Launch(arguments))
        with np.errstate(all="ignore"):  # a GPU overflows silently
            run(self, *arguments, **options)
        launches.pop().check()

    def watched_load(self, pointers, mask, *rest):
        launches[-1].touch(pointers, mask, store=False)
        return load(self, pointers, mask, *rest)

    def watched_store(self, pointers, value, mask, *rest):
        launches[-1].touch(pointers, mask, store=True)
        return store(self, pointers, value, mask, *rest)

    def barrier(self):
        launches[-1].barriers += 1

    def interpreted(self, *arguments, **keywords):
        """tl.sum and its like were made for the compiler when Triton was imported."""
        patches = _patch_lang(self.fn)
        try:
            return self.fn(*arguments, **keywords)
        finally:
            patches.restore()

    monkeypatch.setattr(JITFunction, "__call__", interpreted)
    monkeypatch.setattr(GridExecutor, "__call__", watched_run)
    monkeypatch.setattr(builder, "create_masked_load", watched_load)
    monkeypatch.setattr(builder, "create_masked_store", watched_store)
    monkeypatch.setattr(builder, "create_barrier", barrier)
