import pytest
import torch

from lstmlab import Recurrent
from lstmlab.analysis.inspection.gradient import gradient_by_lag
from lstmlab.cells import RNN


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_linear_network_scales_the_gradient_by_its_weight_at_every_step(batch_first):
    layer = Recurrent(RNN("linear"), 3, 3, batch_first=batch_first, backend="reference")
    layer.layers[0].W_h.data = torch.cat([torch.eye(3), 0.5 * torch.eye(3)])
    x = torch.randn(2, 100, 3) if batch_first else torch.randn(100, 2, 3)
    sizes = gradient_by_lag(layer, x, lengths=torch.tensor([100, 4]))
    expected = 0.5 ** torch.arange(100.0).double()
    torch.testing.assert_close(sizes[0], expected, rtol=1e-5, atol=0)
    torch.testing.assert_close(sizes[1, :4], expected[:4], rtol=1e-5, atol=0)
    assert sizes[1, 4:].isnan().all()
    assert all(weight.grad is None for weight in layer.parameters())
