"""How a run ends when Lightning stops it."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from lstmlab.errors import UserError

_TERMINATED = 143  # as a shell reports SIGTERM


@contextmanager
def stopping(advice: str) -> Iterator[None]:
    """Lightning exits with status 0 on SIGTERM, and turns Ctrl-C into the exit of the caller's whole program."""
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, MisconfigurationException) or "`val_check_interval`" in str(error):
            raise UserError(str(error).strip()) from error  # settings that only the data or the model show to be wrong
        raise
    except SIGTERMException:
        raise SystemExit(_TERMINATED) from None
    except (KeyboardInterrupt, SystemExit) as stop:
        if isinstance(stop, KeyboardInterrupt) or isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt(advice) from None
        raise
