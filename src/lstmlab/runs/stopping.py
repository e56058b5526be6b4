"""What a signal does to a run."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning.utilities.exceptions import SIGTERMException

_TERMINATED = 143  # as a shell reports SIGTERM


@contextmanager
def stopping(advice: str) -> Iterator[None]:
    """Lightning exits with status 0 on SIGTERM, and turns Ctrl-C into the exit of the caller's whole program."""
    try:
        yield
    except SIGTERMException:
        raise SystemExit(_TERMINATED) from None
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, KeyboardInterrupt) or isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt(advice) from None
        raise
