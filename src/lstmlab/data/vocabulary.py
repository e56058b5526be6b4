"""From text to token numbers. Every text can be encoded, so scores for words and for characters compare."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from typing import Literal

import numpy as np
import torch
from torch import Tensor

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
