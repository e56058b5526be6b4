"""From a path to bytes, and from bytes to text."""

import gzip
import zlib
from pathlib import Path

import charset_normalizer

from lstmlab.errors import UserError
from lstmlab.tables import limits


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """The text of a file, which may be gzipped. Without `encoding`: UTF-8, UTF-16, GB18030 or Windows-1252."""
    return decode(read_bytes(path), path, encoding)


def read_bytes(path: str | Path) -> bytes:
    path = Path(path).expanduser()
    try:
        size = path.stat().st_size
        limits.check_bytes(size, limits.MAX_BYTES, path)
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            pieces = []
            while piece := stream.read(max(size, 1 << 20)):  # a plain file is one piece, which `join` does not copy
                pieces.append(piece)
                limits.check_bytes(sum(map(len, pieces)), limits.MAX_BYTES, path)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if not pieces:
        raise UserError(f"{path} is empty.")
    return b"".join(pieces)


def decode(data: bytes, path: str | Path, encoding: str | None) -> str:
    if encoding:
        try:
            text = data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise UserError(f"Cannot read {path} as {encoding}: {error}. Pass another --encoding.") from None
    else:
        usual = ["utf_8", "utf_16", "gb18030", "cp1252"]  # left free, the detector reads GBK as Cyrillic
        matches = charset_normalizer.from_bytes(data, cp_isolation=usual, threshold=0.5)  # the best first
        # Valid UTF-8 is no accident, yet with few non-ASCII letters the ranking can put Windows-1252 above it.
        match = max(matches, key=lambda found: "utf_8" in found.could_be_from_charset, default=None)
        text = "\0" if match is None else str(match)
    if "\0" in text:
        raise UserError(f"{path} does not look like text. If it is, name its encoding with --encoding.")
    return text.removeprefix("\ufeff")
