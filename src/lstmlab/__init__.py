"""Run, understand and use LSTMs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lstmlab.imports import heavy_imports

if TYPE_CHECKING:  # for editors and type checkers, which do not follow `__getattr__`
    from lstmlab.cells.contract import Cell
    from lstmlab.cli.forecast import forecast
    from lstmlab.errors import UserError
    from lstmlab.networks.recurrent import Recurrent
    from lstmlab.runs.loading import load
    from lstmlab.tables import read_table

# Imported on first use: torch and Lightning take seconds, which `lstmlab --help` must not pay.
_HOMES = {
    "Cell": "lstmlab.cells",
    "Recurrent": "lstmlab.networks.recurrent",
    "UserError": "lstmlab.errors",
    "forecast": "lstmlab.cli.forecast",
    "load": "lstmlab.runs.loading",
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
