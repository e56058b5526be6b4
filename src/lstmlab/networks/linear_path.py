"""The part of a forecaster that is fitted in closed form."""

import torch
from torch import Tensor, nn


class LinearPath(nn.Module):
    """Takes the effects of the calendar and known inputs out of the window, filters the rest, and puts them back.

    A variant is one choice of effects. All the averaged filters of a variant add up to one matrix.
    """

    effects: Tensor
    own: Tensor
    share: Tensor
    others: Tensor
    bias: Tensor
    bounds: Tensor

    def __init__(
        self, window: int, horizon: int, targets: int, columns: int, features: int, variants: int, other_lags: int
    ) -> None:
        super().__init__()
        self.register_buffer("effects", torch.zeros(targets, variants, features))
        self.register_buffer("own", torch.zeros(targets, variants, window, horizon))
        self.register_buffer("share", torch.zeros(targets, variants))
        self.register_buffer("others", torch.zeros(targets, other_lags, columns, horizon))
        self.register_buffer("bias", torch.zeros(targets, horizon))
        self.register_buffer("bounds", torch.zeros(targets, 2))  # the least and greatest value that it was fitted on

    def forward(self, past: Tensor, known: Tensor, calendar: Tensor) -> Tensor:
        targets, variants, window, horizon = self.own.shape
        # A level beyond all that was seen is kept, or filters that revert to the mean would drag it back for ever.
        level = past[:, -max(horizon, 12) :, :targets].mean(1, keepdim=True)
        beyond = level - torch.minimum(torch.maximum(level, self.bounds[:, 0]), self.bounds[:, 1])
        forecast = self.bias.T + beyond
        rest = (past[..., :targets] - beyond)[..., None].expand(-1, -1, -1, variants)  # [B, window, targets, variants]
        if variants > 1:
            weights = self.effects.flatten(0, 1).T.split([known.shape[-1], calendar.shape[-1]])
            parts = [x @ weight for x, weight in zip((known, calendar), weights, strict=True) if len(weight)]
            effects = sum(parts[1:], parts[0]).unflatten(-1, (targets, variants))
            rest = rest - effects[:, :window]
            forecast = forecast + (effects[:, window:] * self.share).sum(-1)
        if lags := self.others.shape[1]:
            forecast = forecast + torch.einsum("blc,tlch->bht", past[:, -lags:], self.others)
        return forecast + torch.einsum("bltv,tvlh->bht", rest, self.own)
