"""Two small languages, to be predicted a symbol at a time. Accuracy counts only the symbols that need memory."""

import random

import numpy as np

from lstmlab.data.sequences import Generated, Sequences, at_least

Phrase = list[tuple[str, bool]]  # each symbol, and whether it counts towards the accuracy

_REBER = (  # for each state, its two (symbol, next state)
    (("T", 1), ("P", 2)),
    (("S", 1), ("X", 3)),
    (("T", 2), ("V", 4)),
    (("X", 2), ("S", None)),
    (("P", 3), ("V", None)),
)
NOUNS = (("key", "keys"), ("dog", "dogs"), ("book", "books"), ("child", "children"))
VERBS = ("is", "are")
_CLAUSE_VERBS = (("likes", "like"), ("finds", "find"))
_PREPOSITIONS = ("near", "behind")
_ADJECTIVES = ("old", "small")


class Language(Generated):
    """Sequences of phrases from a grammar. Subclasses write `phrase`."""

    kind = "symbol"

    def streams(self, count: int, phrases: int, rng: np.random.Generator) -> Sequences:
        chance = random.Random(int(rng.integers(2**63)))  # far quicker than NumPy for one draw at a time
        number = {symbol: index for index, symbol in enumerate(self.inputs)}
        streams = [[item for _ in range(phrases) for item in self.phrase(chance)] for _ in range(count)]
        return Sequences.continuing(
            [np.array([number[symbol] for symbol, _ in stream]) for stream in streams],
            [np.array([scored for _, scored in stream]) for stream in streams],
        )

    def phrase(self, chance: random.Random) -> Phrase:
        raise NotImplementedError


class Reber(Language):
    """The embedded Reber grammar: B, T or P, a Reber string, the same T or P, E. Accuracy counts the second T or P.

    Args:
        strings: How many are joined into one sequence, with no reset of the state between them.
        test_strings: The same for the test split, if it is to differ.
    """

    inputs = outputs = tuple("BTPSXVE")

    def __init__(
        self,
        strings: int = 1,
        test_strings: int | None = None,
        samples: int = 3200,
        held_out: int = 256,
        batch_size: int = 32,
    ) -> None:
        super().__init__(samples, held_out, batch_size)
        self.strings, self.test_strings = strings, strings if test_strings is None else test_strings
        at_least(1, strings=self.strings, test_strings=self.test_strings)

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        return self.streams(count, self.strings, rng)

    def generate_test(self, count: int, rng: np.random.Generator) -> Sequences:
        return self.streams(count, self.test_strings, rng)

    def phrase(self, chance: random.Random) -> Phrase:
        key, inner = chance.choice("TP"), ""
        state: int | None = 0
        while state is not None:
            symbol, state = chance.choice(_REBER[state])
            inner += symbol
        return [*((symbol, False) for symbol in f"B{key}B{inner}E"), (key, True), ("E", False)]


class Agreement(Language):
    """Sentences such as "the keys near the dog that the child finds , are old ." Accuracy counts `is` and `are`.

    Args:
        clauses: The most phrases between subject and verb. Each has a noun whose number is drawn afresh.
        sentences: In one sequence, so that each subject must replace the one before.
    """

    inputs = outputs = (
        *(word for forms in (*NOUNS, VERBS, *_CLAUSE_VERBS) for word in forms),
        *(*_PREPOSITIONS, *_ADJECTIVES, "the", "that", ",", "."),
    )

    test_seed = Generated.test_seed + 1  # sentences that played no part in choosing the study's settings

    def __init__(
        self, clauses: int = 4, sentences: int = 3, samples: int = 3200, held_out: int = 256, batch_size: int = 32
    ) -> None:
        super().__init__(samples, held_out, batch_size)
        at_least(1, clauses=clauses, sentences=sentences)
        self.clauses, self.sentences = clauses, sentences

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        return self.streams(count, self.sentences, rng)

    def phrase(self, chance: random.Random) -> Phrase:
        plural = chance.getrandbits(1)
        words = ["the", chance.choice(NOUNS)[plural]]
        for _ in range(chance.randint(1, self.clauses)):
            number = chance.getrandbits(1)
            noun = chance.choice(NOUNS)[number]
            if chance.getrandbits(1):
                words += [chance.choice(_PREPOSITIONS), "the", noun]
            else:
                words += ["that", "the", noun, chance.choice(_CLAUSE_VERBS)[number]]
        words += [",", VERBS[plural], chance.choice(_ADJECTIVES), "."]  # the comma says that the verb is due
        return [(word, word in VERBS) for word in words]
