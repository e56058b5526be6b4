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
        self.register_buffer("bounds", torch.zeros(targets, 2))  # the range that it was fitted on, but for freaks

    def forward(self, past: Tensor, known: Tensor, calendar: Tensor) -> Tensor:
        targets, variants, window, horizon = self.own.shape
        beyond = level_beyond(past[..., :targets], self.bounds, horizon)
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


def level_beyond(values: Tensor, bounds: Tensor, horizon: int) -> Tensor:
    """[B, 1, targets]: how far each window's level lies outside the bounds.

    That much goes round the filters, or those that revert to the mean would drag a new level back for ever.
    """
    level = values[:, -max(horizon, 12) :].mean(1, keepdim=True)
    return level - level.maximum(bounds[:, 0]).minimum(bounds[:, 1])
