"""Files that appear whole or not at all: those that lstmlab writes, and the data sets that it downloads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lstmlab.errors import UserError

_TIMEOUT = 10  # seconds without an answer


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


def download(url: str, checksum: str, advice: str) -> Path:
    """The path of the cached file. `advice` says what to do instead when it cannot be fetched."""
    import pooch  # slow to import, and seldom needed

    try:
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
        return Path(pooch.retrieve(url, checksum, path=pooch.os_cache("lstmlab") / "data", downloader=downloader))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if isinstance(error, ValueError) else type(error).__name__
        raise UserError(f"Could not download {url} ({cause}). {advice}") from error
