"""Whether the classes that a stored run names may be imported.

Importing runs code. So a run may name classes from outside lstmlab only if the user says so (`--trust`), or trained
this very run, in this place, with these classes. That record is kept outside the run, where no sender can forge it.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from lstmlab.training.settings import Settings


def remember(run: Path, settings: Settings) -> None:
    with suppress(OSError):  # without the record, the user is asked for --trust
        record = _record(run, settings)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def is_own(run: Path, settings: Settings) -> bool:
    return _record(run, settings).exists()


def _record(run: Path, settings: Settings) -> Path:
    identity = repr([run.resolve(), *(settings.get(section) for section in ("code", "model", "data", "trainer"))])
    return user_state_path("lstmlab") / "own-runs" / hashlib.sha256(identity.encode()).hexdigest()
