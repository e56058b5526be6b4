"""How far back in time a recurrent layer's gradient reaches."""

import torch
from torch import Tensor

from lstmlab.nn.recurrent import Recurrent, RecurrentState


@torch.enable_grad()
def gradient_by_lag(
    layer: Recurrent, x: Tensor, state: RecurrentState | None = None, lengths: Tensor | None = None
) -> Tensor:
    """[batch, steps]: the size of the gradient that each sequence's last output sends to its input `lag` steps earlier.

    `x` is a batch as the layer takes it. The error at the output is a seeded random vector of length 1, on the forward
    direction's units. A lag that reaches past the start of a sequence gives NaN.
    """
    x = x.detach().requires_grad_()
    output, _ = layer(x, state, lengths)
    output = output if layer.batch_first else output.transpose(0, 1)
    batch, steps, _ = output.shape
    last = torch.full((batch,), steps - 1) if lengths is None else lengths.cpu() - 1
    error = torch.randn(batch, layer.hidden_size, generator=torch.Generator().manual_seed(0))
    error = (error / error.norm(dim=1, keepdim=True)).to(output)
    (gradient,) = torch.autograd.grad(output[torch.arange(batch), last, : layer.hidden_size], x, error)
    sizes = gradient.cpu().double().norm(dim=2)  # the squares of a vanished gradient would underflow in float32
    sizes = sizes if layer.batch_first else sizes.T
    step = last[:, None] - torch.arange(steps)
    return sizes.gather(1, step.clamp(min=0)).masked_fill(step < 0, torch.nan)
