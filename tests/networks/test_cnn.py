import torch
from samples import same_weights
from torch import nn

from lstmlab.networks.cnn import CNN
from lstmlab.tasks.optimization import Muon


def test_a_mirroring_network_gives_an_image_and_its_mirror_image_one_answer():
    net, images = CNN([1, 7, 9], 3, (4, 4), (1, 2), mirror=True).eval(), torch.rand(2, 1, 7, 9)
    torch.testing.assert_close(net(images), net(images.flip(-1)))
    assert sum(isinstance(layer, nn.Conv2d) for layer in net.modules()) == 3


def test_muon_moves_kernels_as_torchs_muon_moves_a_matrix_and_the_rest_as_adamw():
    torch.manual_seed(0)
    ours = [torch.randn(8, 4, 3, 3).to(memory_format=torch.channels_last), torch.randn(8, 1, 3, 3), torch.randn(5)]
    theirs = [ours[0].flatten(1).clone(), ours[1].clone(), ours[2].clone()]
    optimizers = [
        Muon(ours, lr=0.01, weight_decay=0.1),
        torch.optim.Muon(theirs[:1], lr=0.07, weight_decay=0.1, momentum=0.9, ns_steps=3),
        torch.optim.AdamW(theirs[1:], lr=0.01, weight_decay=0.1),
    ]
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.reshape(other.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[0].flatten(1), theirs[0], atol=5e-3, rtol=0)  # torch's works in bfloat16
    torch.testing.assert_close(ours[1:], theirs[1:])


def test_a_run_with_muon_resumes_to_the_weights_of_a_straight_one(command):
    line = "train cnn_digits --config smoke --model.optimization.algorithm muon --model.net.widths [4]"
    line += " --model.optimization.schedule constant --trainer.max_epochs"
    command(f"{line} 2 --out straight")
    command(f"{line} 1 --out resumed")
    command("resume resumed --trainer.max_epochs 2")
    same_weights("straight", "resumed")
