"""Three tests of memory. In each, what decides the answer lies up to `lag` steps before the question."""

import numpy as np

from lstmlab.data.sequences import Generated, Sequences, at_least


class Delayed(Generated):
    """The base of the generated tasks that have a `lag`."""

    def __init__(self, lag: int = 100, samples: int = 3200, held_out: int = 256, batch_size: int = 32) -> None:
        super().__init__(samples, held_out, batch_size)
        at_least(10, lag=lag)
        self.lag = lag


class Adding(Delayed):
    """Add the two marked values among `lag` drawn from [0, 1] (Bai et al. 2018). Always answering 1 scores 1/6."""

    inputs, outputs, kind = ("value", "marker"), ("sum",), "values"

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        x, rows = np.zeros((count, self.lag, 2), np.float32), np.arange(count)
        x[..., 0] = rng.random((count, self.lag), np.float32)
        first = rng.integers(self.lag, size=count)
        second = (first + rng.integers(1, self.lag, size=count)) % self.lag
        x[rows, first, 1] = x[rows, second, 1] = 1
        y = np.zeros((count, self.lag, 1), np.float32)
        y[:, -1, 0] = x[rows, first, 0] + x[rows, second, 0]
        return Sequences(x, y, _last(1, y))


class Copy(Delayed):
    """Read `digits` digits, wait, and repeat them on a signal. Only the repetition is scored, so chance is 1/8."""

    inputs, outputs, kind = tuple("12345678-?"), tuple("12345678"), "symbol"

    def __init__(
        self, lag: int = 100, digits: int = 3, samples: int = 3200, held_out: int = 256, batch_size: int = 32
    ) -> None:
        super().__init__(lag, samples, held_out, batch_size)
        if not 1 <= digits <= lag:
            raise ValueError(f"digits must lie between 1 and the lag, {lag}; got {digits}.")
        self.digits = digits

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        x = np.full((count, self.lag + self.digits), self.inputs.index("-"))
        y = np.zeros_like(x)
        x[:, : self.digits] = y[:, self.lag :] = rng.integers(len(self.outputs), size=(count, self.digits))
        x[:, self.lag :] = self.inputs.index("?")
        return Sequences(x, y, _last(self.digits, y))


class TemporalOrder(Delayed):
    """Name the order of two X or Y among distractors (Hochreiter & Schmidhuber 1997). Chance is 1/4.

    The first comes 10 to 20% of the way through the sequence, the second 50 to 60%.
    """

    inputs, outputs, kind = tuple("abcdXYEB"), ("XX", "XY", "YX", "YY"), "symbol"

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        x = rng.integers(self.inputs.index("X"), size=(count, self.lag))
        x[:, 0], x[:, -1] = self.inputs.index("E"), self.inputs.index("B")
        y = np.zeros_like(x)
        for start in (0.1, 0.5):
            is_y = rng.integers(2, size=count)
            places = (self.lag * rng.uniform(start, start + 0.1, count)).astype(int)
            x[np.arange(count), places] = self.inputs.index("X") + is_y
            y[:, -1] = 2 * y[:, -1] + is_y
        return Sequences(x, y, _last(1, y))


def _last(steps: int, y: np.ndarray) -> np.ndarray:
    mask = np.zeros(y.shape[:2], bool)
    mask[:, -steps:] = True
    return mask
