"""Regular expressions on long columns. A million numbers or dates have few shapes, and only those are matched."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from lstmlab.tables.cells import Cells, factorize, from_bytes, to_bytes

_ZERO, _ONE = np.uint8(ord("0")), np.uint8(ord("1"))


class Shapes:
    """A cell's shape has a 1 for every digit but a leading 0: `$2,345.06` is `$1,111.01`."""

    def __init__(self, cells: Cells) -> None:
        self.data, self.offsets = to_bytes(cells.combine_chunks())
        digit = self.data - _ZERO < 10  # smaller bytes wrap around
        follows_digit = np.concatenate([[False], digit])
        follows_digit[self.offsets] = False
        ones = digit & (follows_digit[:-1] | (self.data != _ZERO))
        self.codes, distinct = factorize(from_bytes(self.data - ones * (self.data - _ONE), self.offsets))
        self.distinct: list[str] = distinct.to_pylist()

    @property
    def counts(self) -> Counter[str]:
        return Counter(dict(zip(self.distinct, np.bincount(self.codes).tolist(), strict=True)))

    def extract(self, pattern: re.Pattern[str], *groups: str) -> list[Cells]:
        """Each group's text in each cell: blank where the group, or the whole pattern, does not match."""
        found = [pattern.fullmatch(shape) for shape in self.distinct]
        parts = []
        for group in groups:
            spans = np.array([_byte_span(match, group) for match in found]).take(self.codes, axis=0)
            # Cut at both ends of every span, the bytes are the group's text and what lies between, by turns.
            pieces = from_bytes(self.data, (self.offsets[:-1, None] + spans).ravel())
            parts.append(pa.chunked_array([pieces.take(np.arange(0, len(pieces), 2))]))
        return parts


def _byte_span(match: re.Match[str] | None, group: str) -> list[int]:
    return [len(match.string[:at].encode()) for at in match.span(group)] if match and match[group] else [0, 0]
