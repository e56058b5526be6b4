"""Text as tokens: one long text in parallel streams, for a language model, and generated pairs of short texts."""

import math
import random
import re
from collections import Counter
from collections.abc import Iterator
from datetime import date, timedelta
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lstmlab.data.base import Batches, DataModule, Rows, Samples, Splits
from lstmlab.errors import UserError
from lstmlab.tables import read_text

Unit = Literal["character", "word"]

UNKNOWN = "\ufffd"  # token 0, for every character that has no token of its own
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese have no spaces, so each character is a word
_WORD = re.compile(rf" ?[^\W{_UNSPACED}]+|.", re.DOTALL)  # a word takes the space before it
_LEAST_HELD_OUT = 20  # characters: more than the streams that they are scored in
_SCORED_ROWS, _SCORED_STEPS = 16, 256  # fixed, so that a score does not depend on the training batch

_FIRST_DAY = date(1900, 1, 1)
_DAYS = (date(2100, 1, 1) - _FIRST_DAY).days
_MONTHS = (  # `calendar` would name them in the user's locale
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DATE_FORMATS = (  # no text can be read in two ways: dots put the day first, and slashes the month
    *("{d} {month} {y}", "{month} {d}, {y}", "{month} {d} {y}", "{d}-{month}-{y}"),
    *("{th} of {month} {y}", "{th} {month} {y}", "{month} {th}, {y}"),
    *("{weekday}, {d} {month} {y}", "{weekday} {d} {month} {y}", "{weekday}, {month} {d}, {y}"),
    *("{d}.{m}.{y}", "{m}/{d}/{y}", "{y}/{m}/{d}", "{y}-{m}-{d}", "{y}年{m}月{d}日"),
)
_DATE_CHARACTERS = sorted({*"".join(_MONTHS + _WEEKDAYS), *"0123456789 ,-./年月日"})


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


class RotatingBatches(Batches):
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
        return RotatingBatches(self.training, self.order_seed, shared.rank, shared.ranks)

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


class Dates(DataModule):
    """Dates from 1900 to 2099 as people write them, each paired with its ISO form: "3rd of March 1997", "1997-03-03".

    No day of the validation or test split occurs in training, in any format.
    """

    def __init__(self, samples: int = 20_000, held_out: int = 1000, batch_size: int = 64) -> None:
        super().__init__(batch_size)
        if samples < 1 or not 1 <= held_out <= _DAYS // 4:
            raise ValueError(f"samples must be at least 1, and held_out between 1 and {_DAYS // 4:,}.")
        self.samples, self.held_out = samples, held_out

    def split(self) -> Splits:
        fixed, drawn = random.Random(0), random.Random(self.order_seed)  # only training follows the run's seed
        days = fixed.sample(range(_DAYS), _DAYS)
        val, test = (_date_pairs(days[start : start + self.held_out], fixed) for start in (0, self.held_out))
        train = _date_pairs(drawn.choices(days[2 * self.held_out :], k=self.samples), drawn)
        sources, targets = ["\n", *_DATE_CHARACTERS], ["\n", *"-0123456789"]
        self.facts = {"source_vocabulary": sources, "target_vocabulary": targets, "longest_target": len("1997-03-03\n")}
        return Splits(
            *(
                Rows(
                    *_padded([text for text, _ in part], sources), _padded([f"{iso}\n" for _, iso in part], targets)[0]
                )
                for part in (train, val, test)
            )
        )

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> tuple[bool, Tensor, Tensor]:
        """Whether the source is a list, and the tokens and lengths of its dates. A text holds a date on each line."""
        as_list = not isinstance(source, str)
        texts = [" ".join(str(text).lower().split()) for text in (source if as_list else source.strip().splitlines())]
        if not texts or not all(texts):
            raise UserError("There is an empty text. Give a date, such as '3 March 1997'.")
        for text in texts:
            if strange := set(text) - set(facts["source_vocabulary"]):
                raise UserError(f"The model never read {min(strange)!r}, as in {text!r}. Give a date: '3 March 1997'.")
        return as_list, *_padded(texts, facts["source_vocabulary"])


def _date_pairs(days: list[int], chance: random.Random) -> list[tuple[str, str]]:
    """Each day, counted from the first, in a random format and in ISO form."""
    pairs = []
    for day in (_FIRST_DAY + timedelta(number) for number in days):
        ending = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}.get(day.day, "th")
        width, letters = chance.choice([1, 2]), chance.choice([3, None])  # 3 or 03, Mar or March
        text = chance.choice(_DATE_FORMATS).format(
            y=day.year,
            m=f"{day.month:0{width}}",
            d=f"{day.day:0{width}}",
            th=f"{day.day}{ending}",
            month=_MONTHS[day.month - 1][:letters],
            weekday=_WEEKDAYS[day.weekday()][:letters],
        )
        pairs.append((text, day.isoformat()))
    return pairs


def _padded(texts: list[str], vocabulary: list[str]) -> tuple[Tensor, Tensor]:
    """Tokens [texts, steps], padded with token 0, and each text's length."""
    lengths = torch.tensor([len(text) for text in texts])
    steps = int(lengths.max())
    tokens = encode("".join(text.ljust(steps, vocabulary[0]) for text in texts), vocabulary)
    return tokens.view(-1, steps).long(), lengths
