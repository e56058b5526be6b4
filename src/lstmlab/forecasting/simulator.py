"""Simulated series, which are all that the shipped weights have seen.

A series is a sum of noise, trends, cycles, seasons and events, in units of its noise. That sum then becomes a price,
a count or a reading, and suffers what real records do: gaps, typing mistakes, launches and closures.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter


@dataclass(frozen=True)
class Frequency:
    """A kind of table. `pace` is how far trends move in a row beside the noise; `seasonal`, the chance of a season."""

    seasons: tuple[float, ...]
    share: float
    rows: tuple[int, int]
    horizon: int
    pace: float
    seasonal: float


FREQUENCIES = [
    Frequency((), 0.10, (6, 70), 8, 1.0, 0.0),  # yearly
    Frequency((), 0.03, (30, 500), 40, 0.3, 0.0),  # numbered rows
    Frequency((4,), 0.09, (10, 120), 10, 0.8, 0.7),  # quarterly
    Frequency((12,), 0.20, (14, 330), 24, 0.5, 0.7),  # monthly
    Frequency((365.25 / 7,), 0.13, (20, 1300), 40, 0.3, 0.65),  # weekly
    Frequency((7, 365.25), 0.17, (30, 3300), 56, 0.12, 0.75),  # daily
    Frequency((5,), 0.03, (40, 500), 30, 0.3, 0.3),  # working days
    Frequency((24, 168), 0.14, (100, 1700), 56, 0.05, 0.95),  # hourly
    Frequency((48, 336), 0.05, (300, 3000), 72, 0.04, 0.97),
    Frequency((96, 672), 0.015, (400, 3500), 120, 0.03, 0.97),
]
_OTHER_SEASONS = 1 - sum(frequency.share for frequency in FREQUENCIES)
_EVENT_ROWS = 220  # events fall among this many of the last rows, where forecasts are made


class Simulator:
    """Draws frequencies and series from one seeded generator."""

    def __init__(self, seed: int | list[int]) -> None:
        self.random = np.random.default_rng(seed)

    def frequency(self) -> Frequency:
        place = self.random.choice(len(FREQUENCIES) + 1, p=[f.share for f in FREQUENCIES] + [_OTHER_SEASONS])
        if place < len(FREQUENCIES):
            return FREQUENCIES[place]
        period = round(self.between(2, 300))
        seasons = (
            (period, period * int(self.random.integers(3, 13))) if period < 100 and self.chance(0.4) else (period,)
        )
        return Frequency(
            seasons,
            0,
            (3 * period + 10, min(20 * seasons[-1] + 50, 3000)),
            min(2 * period + 8, 120),
            0.5 / period**0.5,
            0.9,
        )

    def between(self, low: float, high: float) -> float:
        """Log-uniform."""
        return low * (high / low) ** self.random.random()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def series(self, frequency: Frequency, n: int) -> np.ndarray:
        volatility = np.exp(self.wander(n, self.between(3, 200)) * self.between(0.08, 0.8))
        if self.chance(0.3):  # calm times end
            volatility[self.row(n) :] *= self.between(0.5, 3)
        season = self.seasons(frequency, n)
        if season.any() and self.chance(0.4):  # some hours are noisier than others
            volatility *= np.exp(np.clip(season / season.std(), -2, 2) * self.random.uniform(-0.4, 0.7))
        steady = self.chance(0.35 * (1 - frequency.pace) + 0.02)  # such as the weather, which always comes back
        irregular = self.irregular(frequency, volatility, steady)
        slow = self.events(n) * (not steady or self.chance(0.3)) + self.trend(frequency, n) * (0.03 if steady else 1)
        if self.chance(0.015):  # plans, tariffs and counters are exact
            exact = season * self.chance(0.4) + np.arange(n) * self.random.standard_normal() * self.chance(0.7)
            return self.recorded(
                (exact - exact.min()) * self.between(0.1, 100) + round(self.between(1, 1e5), self.chance(0.5))
            )
        return self.recorded(self.observed(frequency, slow, season, irregular))

    def shocks(self, n: int) -> np.ndarray:
        """White noise, often with heavy tails and sometimes skewed."""
        shocks = self.random.standard_normal(n)
        if self.chance(0.6):
            shocks *= np.exp(self.random.standard_normal(n) * self.between(0.1, 0.7))
        if self.chance(0.15):
            shocks += self.random.uniform(-0.4, 0.6) * (np.abs(shocks) - 0.8)
        return shocks

    def wander(self, n: int, span: float, shocks: np.ndarray | None = None) -> np.ndarray:
        """A stationary autoregression of variance 1 that forgets over `span` rows."""
        keep = math.exp(-1 / span)
        shocks = self.random.standard_normal(n) if shocks is None else shocks
        return lfilter([math.sqrt(1 - keep**2)], [1, -keep], shocks, zi=[keep * self.random.standard_normal()])[0]

    def irregular(self, frequency: Frequency, volatility: np.ndarray, steady: bool) -> np.ndarray:
        """Noise, random walks, and swings that die away."""
        n, pace, period = len(volatility), frequency.pace, frequency.seasons[0] if frequency.seasons else 1
        fine = period >= 24 and len(frequency.seasons) > 1
        quiet = self.chance(0.55 if fine or period in (1, 4, 5) else 0.3)
        total = self.shocks(n) * volatility * (self.between(0.02, 0.5) if quiet else 1)
        if not steady and self.chance(0.93):
            steps = self.shocks(n) * volatility * pace * self.between(0.1, 3)
            if self.chance(0.3):
                steps = lfilter([1], [1, -self.random.uniform(0, 0.5)], steps)
            total += steps.cumsum()
        for _ in range(self.random.poisson(1.4 if fine or steady else 0.6)):
            swing = self.wander(n, self.between(0.7, 5 * max(period, 4)), self.shocks(n) * volatility)
            if self.chance(0.6 if fine else 0.2):
                swing = self.wander(n, self.between(0.5, max(period / 6, 1)), swing / 2)
            total += swing * self.between(0.3, 8 if fine else 2.5)
        if self.chance(0.15):  # a business cycle, or a resonance
            length = self.between(4, 30 / pace**0.7)
            damping = math.exp(-1 / (length * self.between(0.3, 8)))
            feedback = [1, -2 * damping * math.cos(2 * math.pi / length), damping**2]
            cycle = lfilter([1], feedback, self.random.standard_normal(n + 200))[200:]
            total += cycle / cycle.std() * self.between(0.5, 6)
        if period > 1 and self.chance(0.35 if fine else 0.12):  # what one cycle did, the next partly repeats
            length = round(period)
            fresh = self.wander(n + length, self.between(0.3, length / 3 + 0.3))[: -(-n // length) * length]
            keep = 1 - self.between(0.03, 0.7)
            echo = lfilter([1], [1, -keep], fresh.reshape(-1, length), axis=0).ravel()[:n]
            total += echo * volatility * self.between(0.3, 3)
        return total

    def trend(self, frequency: Frequency, n: int) -> np.ndarray:
        pace, slope = frequency.pace, np.zeros(n)
        if self.chance(0.3 + 0.5 * pace):
            changing = np.exp(self.wander(n, self.between(3, 50) / pace) * self.between(0.1, 0.9))
            slope += self.between(0.03, 1.5) * (1 if self.chance(0.8) else -1) * changing
        if self.chance(0.5 + 0.3 * pace):
            slope += self.wander(n, self.between(1, 30) / pace, self.shocks(n)) * self.between(0.04, 0.8)
        if self.chance(0.25):
            for start in self.random.integers(n, size=self.random.integers(1, 4)):
                slope[start:] += self.random.standard_normal() * self.between(0.05, 0.8)
        if self.chance(0.1 + 0.35 * pace):  # and so do trends
            slope[self.row(n) :] *= self.random.uniform(-0.7, 2.2)
        return slope.cumsum() * pace**1.7

    def events(self, n: int) -> np.ndarray:
        """Level shifts, disturbances that fade or end, and outliers."""
        total = np.zeros(n)
        for _ in range(self.random.poisson(self.between(0.05, 2) * min(n / 100, 1) ** 0.5)):
            start, size = self.row(n), self.random.standard_normal() * self.between(1, 10)
            age, span, kind = np.arange(n - start), self.between(1, 30), self.random.random()
            total[start:] += size * (1 if kind < 0.5 else np.exp(-age / span) if kind < 0.8 else age < span)
        if self.chance(0.4):
            rows = self.random.integers(n, size=self.random.poisson(n * self.between(0.002, 0.04)))
            total[rows] += (self.random.standard_normal(len(rows)) + self.random.normal(0.4, 1)) * self.between(2, 12)
        return total

    def row(self, n: int) -> int:
        return int(self.random.integers(max(n - _EVENT_ROWS, 0), n))

    def seasons(self, frequency: Frequency, n: int) -> np.ndarray:
        total = np.zeros(n)
        if not frequency.seasons:
            return total
        short, long = frequency.seasons[0], frequency.seasons[-1]
        fine = short >= 24 and long > short
        if self.chance(frequency.seasonal):
            size = self.between(0.7, 60) if fine else self.between(0.3, 8 if self.chance(0.9) else 50)
            total = self.season(n, short)
            if long > short and long % short == 0 and self.chance(0.7):
                total = self.with_weekends(total, round(short), round(long / short))
            total *= size
        if long % short and self.chance(0.65):
            total += self.season(n, long) * self.between(0.4, 6)
            if self.chance(0.25):  # paydays
                total += self.shape(30)[(np.arange(n) % (long / 12) * (360 / long)).astype(int) % 30] * self.between(
                    0.2, 1
                )
        return total

    def season(self, n: int, period: float) -> np.ndarray:
        """A cycle of size about 1 whose shape, size and timing may all drift."""
        points, time = round(period), np.arange(n) + self.random.integers(1000)
        if self.chance(0.2):  # the sun's and the calendar's seasons never drift
            return self.shape(points)[(time * (points / period) + 0.5).astype(int) % points]
        if period > 12 and self.chance(0.3):
            time = time + self.wander(n, period * self.between(0.5, 5)) * period * self.between(0.003, 0.07)
        phase = (time * (points / period) + 0.5).astype(int) % points
        shape = self.shape(points)
        total = shape[phase]
        if self.chance(0.65):
            drift, span = self.between(0.02, 0.6), period * self.between(1, 60)
            for _ in range(2):
                total = total + self.shape(points)[phase] * self.smooth_wander(n, span, period) * drift
        size = np.exp(self.smooth_wander(n, period * self.between(0.3, 30), period) * self.between(0.02, 0.6))
        still = self.random.choice([0, shape.min(), shape.max()], p=[0.4, 0.45, 0.15])  # the part that keeps its place
        return (total - still) * size + still

    def smooth_wander(self, n: int, span: float, period: float) -> np.ndarray:
        """A wander with a knot or two in each cycle."""
        spacing = max(period * self.between(0.3, 1), 1)
        knots = int(n / spacing) + 2
        return np.interp(np.arange(n) / spacing, np.arange(knots), self.wander(knots, span / spacing))

    def shape(self, points: int) -> np.ndarray:
        """One cycle, with mean 0 and variance 1: waves, sharp peaks, opening hours or single special rows."""
        harmonics = np.arange(1, points // 2 + 1)
        decay = self.random.uniform(0, 1.8) if points <= 12 else self.random.uniform(0.8, 2.8)
        spectrum = self.random.standard_normal((len(harmonics), 2)) @ [1, 1j] / harmonics**decay
        if points > 12:
            spectrum *= np.exp(-harmonics / self.between(1.5, 40))
        shape = np.fft.irfft(np.r_[0, spectrum], points)
        shape /= shape.std() + 1e-9
        kind = self.random.random()
        if kind < 0.25:
            shape = np.exp(shape * self.random.uniform(0.3, 1.6)) * (1 if self.chance(0.75) else -1)
        elif kind < 0.4:
            shape = np.tanh(shape * self.between(1, 5) + self.random.standard_normal()) + 0.15 * shape
        if self.chance(0.25):
            rows = self.random.integers(points, size=self.random.integers(1, 4))
            shape[rows] += self.random.standard_normal(len(rows)) * shape.std() * self.between(0.5, 4)
        return (shape - shape.mean()) / (shape.std() + 1e-9)

    def with_weekends(self, workday: np.ndarray, day: int, week: int) -> np.ndarray:
        """Some days of the week, and holidays, follow another course."""
        n = len(workday)
        days = (np.arange(n) + self.random.integers(day * week)) // day
        shares = self.random.random(week) * self.between(0.02, 0.4)
        shares[:2] = self.random.uniform(0.5, 1), 1
        share = np.where(
            self.random.random(days[-1] + 1) < self.between(0.005, 0.04), 1, np.resize(shares, days[-1] + 1)
        )
        share = lfilter([0.5], [1, -0.5], share[days]) * self.between(0.2, 1)
        weekend = self.season(n, day) * self.random.uniform(0.2, 1) + self.random.normal(-0.5, 0.7)
        return (1 - share) * workday + share * weekend

    def observed(self, frequency: Frequency, slow: np.ndarray, season: np.ndarray, irregular: np.ndarray) -> np.ndarray:
        """The sum of the parts as an amount that grows by percentages or by steps, a signed reading, or a count."""
        total, n = slow + season + irregular, len(slow)
        spread = total.std() + 1e-9
        standard, kind = (total - total.mean()) / spread, self.random.random()
        if kind < 0.30:
            y = np.exp(np.clip(standard * min(self.between(0.03, 1.3), 0.5 * spread), -12, 12))
        elif kind < 0.42:  # a season in proportion to a level that moves by steps
            level = slow + irregular
            level = level - level.min() + (level.std() + 1) * self.between(0.3, 10)
            y = level * np.exp(np.clip(season / max(level.mean(), 1.2 * season.std()), -4, 4))
        elif kind < 0.66:
            y = standard - standard.min() + self.between(0.1, 40 if self.chance(0.95) else 1e6)
        elif kind < 0.75:
            y = standard + self.random.normal(0.5, 1.2)
        elif kind < 0.78:
            y = np.maximum(standard + self.random.uniform(-0.7, 1.7), 0)
        else:
            return self.counts(standard)
        if self.chance(0.03):  # full capacity
            y = np.minimum(y, np.quantile(y, self.random.uniform(0.6, 0.97)))
        if self.chance(0.02):  # a price that is changed now and then
            y = y[np.maximum.accumulate(np.arange(n) * (self.random.random(n) < self.between(0.02, 0.5)))]
        y = y * (self.between(3, 3000) / (y.std() + 1e-9))
        return y.round() if self.chance(0.4) else y

    def counts(self, standard: np.ndarray) -> np.ndarray:
        n = len(standard)
        rate = np.exp(np.clip(standard, -5, 5) * self.between(0.02, 1.0)) * self.between(0.05, 200)
        dispersion = self.between(0.4, 300) * max(rate.mean() / 5, 1)
        y = self.random.poisson(rate * self.random.gamma(dispersion, 1 / dispersion, n)).astype(float)
        if self.chance(0.12):  # lumpy demand
            y *= self.random.random(n) < self.random.uniform(0.1, 0.9)
        if self.chance(0.15):  # out of stock
            y *= self.wander(n, self.between(10, 200)) > self.random.uniform(-1.8, -0.5)
        return y * (self.between(0.1, 100) if self.chance(0.1) else 1)

    def recorded(self, y: np.ndarray) -> np.ndarray:
        """What happens to a business, and to its records."""
        n = len(y)
        if y.min() >= 0:
            if self.chance(0.03):  # a launch
                start = self.row(n)
                y[:start] = 0
                if self.chance(0.4):
                    y[start:] = (y[start:] * -np.expm1(-np.arange(1, n - start + 1) / self.between(1, 20))).round()
            if self.chance(0.03):  # a closure, for a while or for good
                start = self.row(n)
                y[start : start + round(self.between(2, 600))] = 0
            if self.chance(0.05):  # a new level, in proportion
                y[self.row(n) :] *= self.between(0.4, 2.5)
            if self.chance(0.1):  # closed days, and periods that were only partly counted
                rows = self.random.integers(n, size=1 + self.random.poisson(n * self.between(0.002, 0.03)))
                y[rows] *= self.random.uniform(0, 0.7) if self.chance(0.6) else 0
        if self.chance(0.045):  # a lost decimal point, or a refund
            y[self.row(n)] *= self.between(5, 1000) if self.chance(0.65) else -self.between(0.2, 10)
        if self.chance(0.06):
            y[self.random.random(n) < self.between(0.01, 0.4)] = np.nan
        if self.chance(0.04):
            start = self.row(n)
            y[start : start + round(self.between(2, n / 2 + 2))] = np.nan
        return y
