import pytest
import torch

from lstmlab.nn.dropout import dropout


@pytest.mark.parametrize("share", [0.01, 0.2, 0.9])
def test_it_drops_its_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    x = torch.ones(401, 999, requires_grad=True)
    y = dropout(x, share, training=True)
    dropped = (y == 0).flatten()
    assert dropped.float().mean() == pytest.approx(share, abs=0.003)
    assert (dropped[1:] & dropped[:-1]).float().mean() == pytest.approx(share**2, abs=0.003)
    assert y.max().item() == pytest.approx(1 / (1 - share), rel=1e-3)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_the_edges_are_torchs():
    x = torch.randn(5)
    assert torch.equal(dropout(x, 0.5, training=False), x) and not dropout(x, 1.0, training=True).any()
