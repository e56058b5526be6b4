import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

from lstmlab.analysis.inspection.kernels import measure_responses


def test_a_kernel_is_excited_most_by_its_own_pattern():
    patterns = torch.stack([torch.eye(3), torch.eye(3).flip(0)])[:, None]
    convolution = nn.Conv2d(1, 2, 3, stride=2, padding=1, bias=False)
    convolution.weight.data = patterns - 0.3
    images = torch.zeros(40, 1, 12, 16)
    images[37, :, 3:6, 9:12], images[4, :, 7:10, 1:4] = patterns
    (responses,) = measure_responses(nn.Sequential(convolution, nn.ReLU(inplace=True)), images)
    assert torch.equal(responses.patches[0], patterns)


def test_patches_have_the_size_of_the_receptive_field_through_pooling_and_branches():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.MaxPool2d(2), BasicBlock(16, 16)).eval()
    layers = measure_responses(network, torch.rand(6, 3, 24, 24))
    assert [layer.patches.shape[-2:] for layer in layers] == [(3, 3), (8, 8), (12, 12)]
