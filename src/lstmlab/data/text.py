"""A text as tokens in parallel streams, in which each batch goes on where the one before it stopped."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lstmlab.data.base import Batches, DataModule, Samples, Splits
from lstmlab.errors import UserError
from lstmlab.tables import read_text

Unit = Literal["character", "word"]

UNKNOWN = "\ufffd"  # token 0, for every character that has no token of its own
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese have no spaces, so each character is a word
_WORD = re.compile(rf" ?[^\W{_UNSPACED}]+|.", re.DOTALL)  # a word takes the space before it


def choose_vocabulary(text: str, unit: Unit, most_words: int) -> list[str]:
    """The characters that occur twice or more, then the commonest words that do.

    The characters seen only once teach the model how often to expect a new one.
    """
    characters = sorted(token for token, count in Counter(text).items() if count > 1 and token != UNKNOWN)
    words = Counter(match[0] for match in _WORD.finditer(text) if len(match[0]) > 1) if unit == "word" else Counter()
    return [UNKNOWN, *characters, *(word for word, count in words.most_common(most_words) if count > 1)]


def encode(text: str, vocabulary: list[str]) -> Tensor:
    numbers = {token: number for number, token in enumerate(vocabulary)}
    tokens = _words_or_spelling(text, numbers) if len(vocabulary[-1]) > 1 else text
    return torch.from_numpy(np.fromiter(map(numbers.get, tokens, repeat(0)), np.int32))


def _words_or_spelling(text: str, known: dict[str, int]) -> Iterator[str]:
    for match in _WORD.finditer(text):
        word = match[0]
        yield from [word] if word in known else word


_LEAST_HELD_OUT = 20  # characters
_SCORED_ROWS, _SCORED_STEPS = 16, 256  # fixed, so that a score does not depend on the training batch


class Streams(Samples):
    """The tokens as a ring, cut into `rows` streams. Sample i is piece `i // rows` of stream `i % rows`.

    A batch is the inputs, the targets, and whether each target is met for the first time: all [steps, rows].
    """

    def __init__(self, tokens: Tensor, rows: int, steps: int) -> None:
        self.tokens, self.targets = tokens, len(tokens) - 1
        self.rows, self.steps = rows, steps
        self.pieces = math.ceil(self.targets / (rows * steps))
        self.start = 0

    def __len__(self) -> int:
        return self.pieces * self.rows

    def __getitem__(self, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        piece, row = indices // self.rows, indices % self.rows
        place = (row * self.pieces + piece) * self.steps + torch.arange(self.steps)[:, None]
        at = (self.start + place) % self.targets
        return self.tokens[at].long(), self.tokens[at + 1].long(), place < self.targets


class Turning(Batches):
    """Each epoch starts elsewhere on the ring, so that the gradient is not always cut at the same places."""

    samples: Streams

    def __init__(self, samples: Streams, seed: int, rank: int, ranks: int) -> None:
        super().__init__(samples, samples.rows, None, rank, ranks)
        self.start_seed = seed

    def __iter__(self) -> Iterator[Any]:
        generator = torch.Generator().manual_seed(self.start_seed + self.epoch)
        self.samples.start = int(torch.randint(self.samples.targets, (), generator=generator))
        yield from super().__iter__()  # lazily: a resumed run opens its loader before it sets the epoch


class Text(DataModule):
    """Any text file; by default Python's language reference. Its start is for validation and its end for testing.

    Args:
        encoding: Needed only if it is not UTF-8, UTF-16, GB18030 or Windows-1252.
        most_words: With words as the unit, this many get a token. The rest are spelled out in characters.
        steps: The tokens that the gradient flows back through.
        batch_size: The number of streams.
    """

    def __init__(
        self,
        path: Path | None = None,
        encoding: str | None = None,
        unit: Unit = "character",
        most_words: int = 2000,
        steps: int = 50,
        val_share: float = 0.05,
        test_share: float = 0.1,
        batch_size: int = 64,
    ) -> None:
        super().__init__(batch_size)
        if min(steps, most_words) < 1 or min(val_share, test_share) <= 0 or val_share + test_share >= 1:
            raise ValueError("steps and most_words must be at least 1, and both shares above 0 with a sum below 1.")
        self.path, self.encoding, self.unit, self.most_words = path, encoding, unit, most_words
        self.steps, self.val_share, self.test_share = steps, val_share, test_share

    def split(self) -> Splits:
        text = _with_plain_newlines(read_text(self.path, self.encoding) if self.path else _python_reference())
        if len(text) < (least := math.ceil(_LEAST_HELD_OUT / min(self.val_share, self.test_share))):
            raise UserError(f"The text has {len(text):,} characters, too few to hold some out. Give {least:,} or more.")
        val_end, test_start = round(len(text) * self.val_share), int(len(text) * (1 - self.test_share))
        parts = text[val_end:test_start], text[:val_end], text[test_start:]
        vocabulary = choose_vocabulary(parts[0], self.unit, self.most_words)
        self.facts = {"vocabulary": vocabulary, "vocabulary_size": len(vocabulary)}
        train, val, test = (encode(part, vocabulary) for part in parts)
        self.training = Streams(train, self.batch_size, self.steps)
        return Splits(self.training, *(Streams(tokens, _SCORED_ROWS, _SCORED_STEPS) for tokens in (val, test)))

    def train_dataloader(self) -> Batches:
        shared = super().train_dataloader()
        return Turning(self.training, self.order_seed, shared.rank, shared.ranks)

    def val_dataloader(self) -> Batches:
        return Batches(self.splits.val, _SCORED_ROWS)

    def test_dataloader(self) -> Batches:
        return Batches(self.splits.test, _SCORED_ROWS)

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> tuple[str, Tensor]:
        """A prompt and its tokens. An empty one stands for the start of a line."""
        return str(source), encode(_with_plain_newlines(str(source)) or "\n", facts["vocabulary"]).long()


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _python_reference() -> str:
    """What `help()` shows. Its topics overlap, and a paragraph met in training must not be tested."""
    from pydoc_data.topics import topics

    paragraphs = (paragraph.strip("\n") for topic in topics.values() for paragraph in topic.split("\n\n"))
    return "\n\n".join({" ".join(paragraph.split()): paragraph for paragraph in paragraphs}.values())
