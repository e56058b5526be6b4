"""From a path to bytes, and from bytes to text."""

import gzip
import math
import zlib
from contextlib import suppress
from itertools import product
from pathlib import Path

import charset_normalizer

from lstmlab.errors import UserError
from lstmlab.tables import limits

LOOKALIKES = ("gb18030", "cp1252")  # a few letters in either can pass for another encoding


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """The text of a file, which may be gzipped. Without `encoding`: UTF-8, UTF-16, GB18030 or Windows-1252."""
    return decode(read_bytes(path), path, encoding, "--data.encoding")[0]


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


def decode(data: bytes, path: str | Path, encoding: str | None, flag: str) -> tuple[str, str]:
    """The text and its encoding. `flag` is how the user names one."""
    if encoding:
        try:
            text = data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise UserError(f"Cannot read {path} as {encoding}: {error}. Pass another {flag}.") from None
    else:
        usual = ["utf_8", "utf_16", "gb18030", "cp1252"]  # left free, the detector reads GBK as Cyrillic
        matches = charset_normalizer.from_bytes(data, cp_isolation=usual, threshold=math.inf)  # the best first
        # Valid UTF-8 is no accident, yet the detector may rank it low or, under any threshold, drop it as too messy.
        match = max(matches, key=lambda found: "utf_8" in found.could_be_from_charset, default=None)
        if match is None:
            raise UserError(f"{path} does not look like text. If it is, name its encoding with {flag}.")
        text, encoding = str(match), match.encoding
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise UserError(
            f"{path} holds a NUL character on line {line}, so it is damaged, or no text, or in an encoding that must "
            f"be named with {flag}."
        )
    return text.removeprefix("\ufeff"), encoding


def check_not_garbled(names: list[str], data: bytes, text: str, flag: str) -> None:
    """Names the cause where a column would otherwise only seem to be absent."""
    for name, encoding in product(names, LOOKALIKES):
        with suppress(UnicodeEncodeError):
            if not name.isascii() and name not in text and name.encode(encoding) in data:
                raise UserError(
                    f"{name!r} came out garbled, as the file seems to be {encoding}. Pass {flag} {encoding}."
                )
