"""Pretraining the forecasting network on simulated series. Fine-tuning uses the same examples and the same loss."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from lstmlab.files import replacing
from lstmlab.forecasting.features import STEPS
from lstmlab.forecasting.network import QUANTILES, WEIGHTS, Distribution, Forecaster, pinball, training_loss
from lstmlab.tasks.base import Outputs, Task
from lstmlab.tasks.optimization import Optimization

ORIGINS, ROWS_AHEAD = 12, 8  # sampled from each window
_HELD_OUT_BATCH = 24
_WARM_UP = 32  # rows that the recurrent layer reads before the first origin


class Examples(NamedTuple):
    """Windows of some series, with the origins to forecast from and what then happened."""

    window: Tensor  # [batch, time]
    seasons: Sequence[float]
    origins: np.ndarray  # [ORIGINS]; arrays stay on the CPU when Lightning moves a batch
    ahead: np.ndarray  # [ORIGINS, ROWS_AHEAD]
    truth: Tensor  # [batch, ORIGINS, ROWS_AHEAD], NaN where it is not scored

    @classmethod
    def sample(
        cls, rows: np.ndarray, seasons: Sequence[float], horizon: int, span: int, random: np.random.Generator
    ) -> Examples:
        """From `rows` [batch, time + horizon], with origins among the last `span` rows of the window."""
        length = rows.shape[1] - horizon
        origins = length - 1 - random.integers(np.clip(span, 1, STEPS - _WARM_UP), size=ORIGINS)
        strata = (np.arange(ROWS_AHEAD) + random.random((ORIGINS, ROWS_AHEAD))) / ROWS_AHEAD
        ahead = 1 + (strata**1.2 * horizon).astype(int)
        begun = np.isfinite(rows).cumsum(1)[:, origins, None] > 0
        truth = np.where(begun, rows[:, origins[:, None] + ahead], np.nan)
        return cls(torch.from_numpy(rows[:, :length]), seasons, origins, ahead, torch.from_numpy(truth))

    def share(self, rank: int, ranks: int) -> Examples:
        """One process's part of a batch that every process has drawn alike."""
        mine = slice(rank % len(self.window), None, ranks)
        return self._replace(window=self.window[mine], truth=self.truth[mine])

    def forecast(self, net: Forecaster) -> Distribution:
        return net(self.window, self.seasons, torch.from_numpy(self.origins), torch.from_numpy(self.ahead))


class Draws:
    """Takes the place of a DataLoader: `steps` batches an epoch, each made from a seed of its own."""

    def __init__(self, draw: Callable[[list[int]], Any], steps: int, *seed: int, workers: int = 0) -> None:
        self.draw, self.steps, self.seed, self.workers, self.epoch = draw, steps, seed, workers, 0
        self.sampler, self.batch_sampler = self, None  # where Lightning looks for `set_epoch`

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def weight(self, batch_index: int) -> float:
        """Every process's share counts; the task weighs them by `loss_terms`."""
        return 1.0

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Any]:
        seeds: Any = [[*self.seed, self.epoch, step] for step in range(self.steps)]
        if not self.workers:
            return map(self.draw, seeds)
        # With a generator of its own, the loader leaves torch's random numbers as they would be without workers.
        return iter(
            DataLoader(seeds, None, num_workers=self.workers, collate_fn=self.draw, generator=torch.Generator())
        )


class SimulatedSeries(LightningDataModule):
    """Fresh simulated series at every step. Several processes each take a share of the batch.

    Args:
        steps: Batches in an epoch.
        held_out: Batches for validation, and as many for the test.
        workers: Processes that simulate while the network trains. A GPU needs them; the series stay the same.
    """

    def __init__(self, batch_size: int = 32, steps: int = 1000, held_out: int = 100, workers: int = 0) -> None:
        super().__init__()
        self.batch_size, self.steps, self.held_out, self.workers = batch_size, steps, held_out, workers
        self.seed = int(torch.randint(2**31, ()))

    def train_dataloader(self) -> Draws:
        rank, ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        draw = partial(self._draw, size=self.batch_size, rank=rank, ranks=ranks)
        return Draws(draw, self.steps, 2, self.seed, workers=self.workers)

    def val_dataloader(self) -> Draws:
        return Draws(lambda seed: self._draw([0, seed[-1]], _HELD_OUT_BATCH), self.held_out)

    def test_dataloader(self) -> Draws:
        return Draws(lambda seed: self._draw([1, seed[-1]], _HELD_OUT_BATCH), self.held_out)

    @staticmethod
    def _draw(seed: list[int], size: int, rank: int = 0, ranks: int = 1) -> Examples:
        from lstmlab.forecasting.simulator import Simulator  # SciPy's filters take a second to import

        simulator = Simulator(seed)
        frequency = simulator.frequency()
        low, high = frequency.rows
        length = round(simulator.between(low if simulator.chance(0.3) else (low * high) ** 0.5 / 1.5, high))
        horizon = round(
            frequency.horizon * (simulator.between(0.4, 1.5) if simulator.chance(0.92) else simulator.between(1, 7))
        )
        rows = np.stack([simulator.series(frequency, length + horizon) for _ in range(size)])
        span = length if simulator.chance(0.25) else length // 2
        return Examples.sample(rows, frequency.seasons, horizon, span, simulator.random).share(rank, ranks)


class Learning(Task):
    """What pretraining and fine-tuning share: the loss of a batch of Examples."""

    log_network = False
    net: Forecaster

    def loss(self, batch: Examples) -> Tensor:
        return training_loss(batch.forecast(self.net), batch.truth)

    def on_after_backward(self) -> None:
        """About one batch in 25,000 overflows float32. It is skipped, as a gradient scaler would skip it."""
        gradients = [weight.grad for weight in self.net.parameters() if weight.grad is not None]
        if not torch.nn.utils.get_total_norm(gradients).isfinite():
            for gradient in gradients:
                gradient.zero_()

    def loss_terms(self, batch: Examples) -> Tensor:
        return (~batch.truth.isnan()).sum().clamp(min=1)


class Pretraining(Learning):
    """Trains the network that `lstmlab forecast` starts from, and writes its weights.pt into the run folder."""

    def __init__(self, net: Forecaster, optimization: Optimization | None = None) -> None:
        super().__init__(net, optimization)

    def on_train_end(self) -> None:
        if self.trainer.is_global_zero:
            with replacing(Path(self.trainer.default_root_dir, WEIGHTS.name)) as scratch:
                torch.save({name: weight.cpu() for name, weight in self.net.state_dict().items()}, scratch)

    def outputs(self, batch: Examples) -> Outputs:
        quantiles, scored = batch.forecast(self.net).quantiles, ~batch.truth.isnan()
        lower, upper = (quantiles[..., QUANTILES.index(level)] for level in (0.05, 0.95))
        last = batch.window[:, batch.origins, None].nan_to_num()
        sums = {
            "pinball": 2 * pinball(quantiles, batch.truth),
            "last_value": (batch.truth - last).abs(),
            "covered": ((lower <= batch.truth) & (batch.truth <= upper)).double(),
            "count": scored.double(),
        }
        return {name: torch.where(scored, values, 0).sum((1, 2)) for name, values in sums.items()}

    def scores(self, outputs: Outputs) -> dict[str, float]:
        """`loss` is the geometric mean of each series' quantile loss over the error of repeating its last value."""
        moved = outputs["last_value"] > 0
        ratios = (outputs["pinball"] / outputs["last_value"])[moved].clamp(min=0.01)
        return {
            "loss": float(ratios.log().mean().exp()),
            "coverage": float(outputs["covered"].sum() / outputs["count"].sum()),
        }
