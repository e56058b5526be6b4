"""Run, understand and use LSTMs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lstmlab.imports import heavy_imports

if TYPE_CHECKING:  # for editors and type checkers, which do not follow `__getattr__`
    from lstmlab.cells.contract import Cell
    from lstmlab.cli.forecast import forecast
    from lstmlab.errors import UserError
    from lstmlab.nn.recurrent import Recurrent
    from lstmlab.tables import read_table
    from lstmlab.training.loading import load

# Imported on first use: torch and Lightning take seconds, which `lstmlab --help` must not pay.
_HOMES = {
    "Cell": "lstmlab.cells",
    "Recurrent": "lstmlab.nn.recurrent",
    "UserError": "lstmlab.errors",
    "forecast": "lstmlab.cli.forecast",
    "load": "lstmlab.training.loading",
    "read_table": "lstmlab.tables",
}
__all__ = ["Cell", "Recurrent", "UserError", "forecast", "load", "read_table"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lstmlab' has no attribute {name!r}")
    with heavy_imports():
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
