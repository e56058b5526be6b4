"""Writing a file so that a kill or a full disk leaves the earlier version whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to. It takes the place of `path` only once it is complete and on disk."""
    if path.exists() and not path.is_file():  # a pipe or a device is written to, never replaced
        yield path
        return
    path = path.resolve()  # and a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{path.name}")
    try:
        scratch.unlink(missing_ok=True)  # it may be a link that someone left there
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
