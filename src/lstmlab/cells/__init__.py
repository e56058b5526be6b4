"""The equations of every cell, and the contract that they are written against."""

from importlib import import_module
from typing import Any

from lstmlab.cells.catalog import CELLS

# Imported on first use, so that listing the cells does not wait for torch.
_HOMES = {
    **dict.fromkeys(["Cell", "Gated", "State", "Values", "Weights"], "contract"),
    **{entry.class_name: entry.module for entry in CELLS.values()},
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lstmlab.cells' has no attribute {name!r}")
    return getattr(import_module(f"lstmlab.cells.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
