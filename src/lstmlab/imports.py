"""Makes importing torch and Lightning cheaper, and keeps it from changing the caller's program."""

import atexit
import gc
import inspect
import logging
import os
import random
import sys
import warnings
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_owns_process = False
_KNOWN_TORCHMETRICS = "1.9."  # the release series whose inner imports `_import_torchmetrics_on_demand` follows
_TORCHMETRICS_CORE = {"Metric": "metric", "MetricCollection": "collections"}  # all that Lightning takes from it


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Import large libraries within this: the garbage collector, a quarter of a second a pass, is held off.

    Some of them add warning filters or draw random numbers as they are imported; a caller sees neither.
    """
    was_enabled, random_state = gc.isenabled(), random.getstate()
    gc.disable()
    try:
        with nullcontext() if _owns_process else warnings.catch_warnings():
            yield
    finally:
        random.setstate(random_state)
        if _owns_process:
            gc.freeze()
        if was_enabled:
            gc.enable()


def own_process() -> None:
    """Allow the shortcuts that suit a program of lstmlab's own, and not a library inside someone else's.

    Whatever is alive after a heavy import is never searched for garbage again, and torchmetrics loads on demand.
    """
    global _owns_process
    _owns_process = True
    atexit.register(_skip_leak_report)  # the first to be registered runs last
    if "torchmetrics" not in sys.modules:
        _import_torchmetrics_on_demand()


def declared_parameters(function: Callable) -> Mapping[str, inspect.Parameter]:
    """Its parameters, even where an annotation names something that is imported only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _skip_leak_report() -> None:
    """Triton's bindings end by listing every object that was not collected, and collecting them takes a second."""
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _import_torchmetrics_on_demand() -> None:
    """Lightning imports torchmetrics, whose `__init__` imports every metric, torchvision and scipy.signal.

    That `__init__` now runs when something first asks the package for a name beyond its core.
    """
    spec: Any = find_spec("torchmetrics")
    package = sys.modules["torchmetrics"] = module_from_spec(spec)

    version = import_module("torchmetrics.__about__").__version__

    def attribute(name: str) -> Any:
        if name in _TORCHMETRICS_CORE and version.startswith(_KNOWN_TORCHMETRICS):
            import_module("torchmetrics.utilities")  # first, as `__init__` has it: it and `metric` import each other
            return getattr(import_module(f"torchmetrics.{_TORCHMETRICS_CORE[name]}"), name)
        del vars(package)["__getattr__"]
        spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package).update(__getattr__=attribute, __version__=version, _logger=logging.getLogger("torchmetrics"))
