"""Run, understand and use LSTMs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lstmlab.imports import heavy_imports

if TYPE_CHECKING:  # for editors and type checkers, which do not follow `__getattr__`
    from lstmlab import nn as nn
    from lstmlab.cells.contract import Cell
    from lstmlab.errors import UserError
    from lstmlab.forecasting.api import forecast
    from lstmlab.nn.dropin import accelerate
    from lstmlab.nn.recurrent import Recurrent
    from lstmlab.studies.running import study
    from lstmlab.tables import read_table
    from lstmlab.training.loading import Run, compare, load, train

# Imported on first use: torch and Lightning take seconds, which `lstmlab --help` must not pay.
_HOMES = {
    "Cell": "lstmlab.cells",
    "Recurrent": "lstmlab.nn.recurrent",
    "Run": "lstmlab.training.loading",
    "UserError": "lstmlab.errors",
    "accelerate": "lstmlab.nn.dropin",
    "compare": "lstmlab.training.loading",
    "forecast": "lstmlab.forecasting.api",
    "load": "lstmlab.training.loading",
    "read_table": "lstmlab.tables",
    "study": "lstmlab.studies.running",
    "train": "lstmlab.training.loading",
}
__all__ = [
    "Cell",
    "Recurrent",
    "Run",
    "UserError",
    "accelerate",
    "compare",
    "forecast",
    "load",
    "read_table",
    "study",
    "train",
]


def __getattr__(name: str) -> Any:
    with heavy_imports():
        if name == "nn":
            return import_module("lstmlab.nn")
        if name in _HOMES:
            return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'lstmlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "nn"]
