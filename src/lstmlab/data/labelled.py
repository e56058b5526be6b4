"""Splitting labelled samples into training and held-out parts, and the facts of their classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lstmlab.errors import UserError

_SPLIT_SEED = 0  # not the run's seed: runs are compared on the same held-out samples


def hold_out(labels: Tensor, *shares: float) -> list[Tensor]:
    """The indices of a training part and of one more part for each share. Every class is split in the same shares.

    A class keeps a training sample first; after that, each part gets at least one of its samples.
    """
    if min(shares) <= 0 or sum(shares) >= 1:
        raise UserError(f"The held-out shares must each be above 0, with a sum below 1; got {shares}.")
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(_SPLIT_SEED))
    by_class = order[labels[order].argsort(stable=True)].split(labels.bincount().tolist())
    pieces = []
    for members in by_class:
        sizes: list[int] = []
        for share in shares:
            sizes.append(max(min(max(round(share * len(members)), 1), len(members) - sum(sizes) - 1), 0))
        pieces.append(members.split([len(members) - sum(sizes), *sizes]))
    return [torch.cat(part).sort().values for part in zip(*pieces, strict=True)]


def hold_out_together(labels: Tensor, contents: np.ndarray, *shares: float) -> list[Tensor]:
    """As `hold_out`, but samples with equal `contents` stay in one part: a copy of a training sample tests nothing."""
    groups = pd.factorize(contents)[0]
    parts = hold_out(labels[np.unique(groups, return_index=True)[1]], *shares)
    return [torch.from_numpy(np.flatnonzero(np.isin(groups, part.numpy()))) for part in parts]


def class_facts(classes: Sequence[Any]) -> dict[str, Any]:
    if len(classes) < 2:
        raise UserError(f"A classifier needs at least two classes, and the data has {list(classes)}.")
    return {"classes": [str(name) for name in classes], "num_classes": len(classes)}
