"""Making the heavy imports cheaper: each search of their objects for garbage takes a quarter of a second."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_owns_process = False


@contextmanager
def heavy_imports() -> Iterator[None]:
    """Import torch and Lightning within this."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if _owns_process:
            gc.freeze()
        if was_enabled:
            gc.enable()


def own_process() -> None:
    """From now on, whatever is alive after a heavy import is never searched again.

    Not for use as a library, where that would also keep the caller's objects from being collected.
    """
    global _owns_process
    _owns_process = True
