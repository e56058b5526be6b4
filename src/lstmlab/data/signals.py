"""Signals that a network must produce by its own sense of time."""

import numpy as np

from lstmlab.data.sequences import Generated, SequenceData, Sequences, at_least


class TimedSpikes(Generated):
    """Fire every `interval` + delay steps, where the input is the current delay, 0 or 1 (Gers et al. 2002)."""

    inputs, outputs, kind = ("delay",), ("spike",), "keys"

    def __init__(
        self, interval: int = 10, spikes: int = 4, samples: int = 1600, held_out: int = 64, batch_size: int = 16
    ) -> None:
        super().__init__(samples, held_out, batch_size)
        at_least(1, interval=interval, spikes=spikes)
        self.interval, self.spikes = interval, spikes

    def generate(self, count: int, rng: np.random.Generator) -> Sequences:
        delays = rng.integers(2, size=(count, self.spikes))
        times = (self.interval + delays).cumsum(1) - 1  # [count, spikes]
        steps = np.arange(times.max() + 1)
        current = (steps[:, None] > times[:, None, :-1]).sum(2)  # which spike each step leads up to
        x, y = np.take_along_axis(delays, current, 1), np.take_along_axis(times, current, 1) == steps
        return Sequences(x[..., None].astype(float), y[..., None].astype(float), steps <= times[:, -1:])


class Waveform(SequenceData):
    """Play one fixed clip from memory, given only a pulse at the start (Koutnik et al. 2014).

    The clip is a sum of tones, drawn from the run's seed. Its variance is 1, so the loss is the normalised squared
    error. The job is to memorise, so all three splits hold that same clip.

    Args:
        repeats: Training steps in an epoch.
    """

    inputs, outputs, kind = ("start",), ("wave",), "values"

    def __init__(self, length: int = 320, tones: int = 5, repeats: int = 200) -> None:
        super().__init__(batch_size=1)
        at_least(1, tones=tones, repeats=repeats)
        at_least(16, length=length)
        self.length, self.tones, self.repeats = length, tones, repeats

    def sequences(self) -> tuple[Sequences, Sequences, Sequences]:
        rng, steps = np.random.default_rng(self.order_seed), np.arange(self.length)
        periods = np.geomspace(16, self.length / 2, self.tones) * rng.uniform(0.8, 1.25, self.tones)
        wave = np.sin(2 * np.pi * (steps[:, None] / periods + rng.random(self.tones))) @ np.sqrt(periods)
        clip = (steps == 0).astype(float)[:, None], ((wave - wave.mean()) / wave.std())[:, None], steps >= 0
        train, once = (Sequences(*(np.stack([part] * count) for part in clip)) for count in (self.repeats, 1))
        return train, once, once
