"""Windows from the user's table, for the forecasting task."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lstmlab.data.base import Batches, DataModule, Samples, Splits
from lstmlab.forecasting.newest import read_newest
from lstmlab.forecasting.panel import Windows, spread
from lstmlab.forecasting.plan import Plan, Transform
from lstmlab.forecasting.source import example_table, read_once
from lstmlab.tables import SeriesReading, SeriesTable

SCORED_ORIGINS = 1000  # of each epoch's validation
PASSES_PER_EPOCH = 0.3
MOST_STEPS = 400  # in an epoch


class Origins(Samples):
    """Sample i is the scaled window before `origins[i]`. Targets at `stop` on the clock or later are hidden."""

    def __init__(self, plan: Plan, origins: np.ndarray, stop: float) -> None:
        self.plan, self.origins, self.stop = plan, origins, stop

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, indices: Tensor) -> Windows:
        return self.plan.windows(self.plan.scaled, self.origins[indices.numpy()], self.stop)


class Draws(Batches):
    """A set number of random batches an epoch, so that training time does not follow the table's size."""

    def __init__(self, samples: Samples, size: int, steps: int, seed: int, rank: int = 0, ranks: int = 1) -> None:
        super().__init__(samples, size, seed, rank, ranks)
        self.bounds = list(range(0, steps * size + 1, size))

    def __iter__(self) -> Iterator[Any]:
        generator = torch.Generator().manual_seed((self.seed or 0) + self.epoch)
        for batch in torch.randint(len(self.samples), (self.bounds[-1],), generator=generator).split(self.bounds[1]):
            yield self.samples[batch[self.rank :: self.ranks] if self.rank < len(batch) else batch[:1]]


class ForecastTable(DataModule):
    """One series or many, from a file. With no file, a generated shop's daily sales.

    Args:
        reading: The columns to use and how to read them.
        window, season, transform: Chosen from the rows before the backtest if not given. A season of 1 means none.
        batch_size: By default it grows with the table, as do the steps in an epoch and the network's width.
    """

    def __init__(
        self,
        horizon: int,
        file: Path | None = None,
        reading: SeriesReading | None = None,
        window: int | None = None,
        season: list[int] | None = None,
        transform: Transform = "auto",
        batch_size: int | None = None,
    ) -> None:
        super().__init__(1 if batch_size is None else batch_size)
        self.file, self.reading, self.sized = file, reading, batch_size is not None
        self.horizon, self.window, self.season, self.transform = horizon, window, season, transform

    def split(self) -> Splits:
        table = read_once(self.file, self.reading or SeriesReading()) if self.file else example_table(self.reading)
        self.plan = plan = Plan(table, self.horizon, self.window, self.season, self.transform)
        self.account = f"{table.account}\n{plan}\n"
        split, training = plan.split, self._training_origins(plan.split.validation)
        large = int(np.searchsorted([2_000, 50_000], len(training)))
        self.batch_size = self.batch_size if self.sized else (32, 64, 128)[large]
        least = np.clip(len(training) // 20, 8, 25)  # a small table takes more passes, or the network learns nothing
        self.steps = int(np.clip(PASSES_PER_EPOCH * len(training) / self.batch_size, least, MOST_STEPS))
        self.facts = plan.facts() | {"hidden_size": (32, 64, 128)[large]}
        validation = self._held_out(split.validation, split.backtest)
        return Splits(training, validation, self._held_out(split.backtest, split.end))

    def _training_origins(self, stop: float) -> Origins:
        """Those with a whole window behind them or, in a short series, a fair part of one."""
        panel = self.plan.panel
        history = np.clip((panel.ends - panel.starts) // 4, 1, self.plan.window)
        origins = panel.origins(0, stop)
        mature = origins[panel.age(origins) >= history[panel.series[origins]]]
        return Origins(self.plan, mature if len(mature) else origins, stop)

    def _held_out(self, start: int, stop: int) -> Origins:
        return Origins(self.plan, spread(self.plan.panel.origins(start, stop), SCORED_ORIGINS), stop)

    def train_dataloader(self) -> Batches:
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        return Draws(self.splits.train, self.batch_size, self.steps, self.order_seed, rank, ranks)

    def every_row(self, steps: int) -> Batches:
        """Batches from the held-out rows as well, for the model that is delivered."""
        return Draws(self._training_origins(np.inf), self.batch_size, max(steps, 1), self.order_seed + 2**31)

    def val_dataloader(self) -> Batches:
        return Batches(self.splits.val, 256)

    def test_dataloader(self) -> Batches:
        return Batches(self.splits.test, 256)

    @classmethod
    def read(cls, source: Any, facts: dict[str, Any]) -> SeriesTable:
        return read_newest(source, facts["reading"], facts["window"], facts["horizon"])
