import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import Subset, TensorDataset

from lstmlab.data.base import Batches, Rows, Windows, fingerprints


def test_windows_are_the_slices_of_the_series():
    series = torch.randn(30, 2)
    batch = Windows(series, torch.tensor([0, 7, 25]), 5)[torch.tensor([2, 1])]
    assert torch.equal(batch, torch.stack([series[25:30], series[7:12]]))


def test_each_epoch_shuffles_anew_and_sees_every_sample_once():
    batches, orders = Batches(Rows(torch.arange(21)), 4, seed=1), []
    for epoch in (0, 1, 0):
        batches.set_epoch(epoch)
        assert [len(batch[0]) for batch in batches] == [4, 4, 4, 4, 5]
        orders.append(torch.cat([batch[0] for batch in batches]).tolist())
    assert sorted(orders[0]) == list(range(21)) and orders[0] == orders[2] != orders[1]


@pytest.mark.parametrize(("count", "size", "ranks"), [(23, 7, 2), (10, 4, 3), (9, 2, 4)])
def test_the_ranks_weighted_means_are_the_mean_of_the_global_batch(count, size, ranks):
    samples = Rows(torch.randn(count))
    parts = [Batches(samples, size, 0, rank, ranks) for rank in range(ranks)]
    for index, ((whole,), *shares) in enumerate(zip(Batches(samples, size, 0), *parts, strict=True)):
        means = [share.mean() * part.weight(index) for (share,), part in zip(shares, parts, strict=True)]
        torch.testing.assert_close(torch.stack(means).mean(), whole.mean())


@pytest.mark.parametrize(
    "hold",
    [
        lambda values: TensorDataset(torch.tensor(values).bfloat16().unfold(0, 2, 1)),
        lambda values: Subset([(torch.tensor(value), "label") for value in values], [0, 1]),
        lambda values: np.array(values)[:, None].repeat(2, 1)[:, 0],
        lambda values: pd.DataFrame({"text": map(str, values), "lists": [[value] for value in values]}),
    ],
)
def test_a_fingerprint_follows_the_samples_and_their_order(hold):
    def of(values, batch_size=1):
        data = LightningDataModule()
        data.held, data.batch_size = hold(values), batch_size
        return fingerprints(data)

    assert of([1, 2, 3]) == of([1, 2, 3], batch_size=2)
    assert of([1, 2, 3]) not in (of([1, 3, 2]), of([1, 2, 4]))
