"""Any of torchvision's image classifiers as the network."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from lstmlab.errors import UserError, unknown

_IMAGENET_MEAN, _IMAGENET_SCALE = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_NORM_MOMENTUM = (
    0.1  # torch's default. Some models have 0.0003, whose statistics would lag a whole run on a small folder
)


class TorchvisionModel(nn.Module):
    """Takes pixels in [0, 1], grey or colour.

    Args:
        name: Such as resnet18 or mobilenet_v3_small.
        pretrained: Start from torchvision's ImageNet weights, which are downloaded once, when training starts.
    """

    def __init__(
        self, image_shape: list[int], num_classes: int, name: str = "resnet18", pretrained: bool = False
    ) -> None:
        super().__init__()
        if name not in models.list_models(models):
            raise unknown("torchvision model", name, models.list_models(models))
        self.name, self.pretrained = name, pretrained
        self.mean = nn.Buffer(torch.tensor(_IMAGENET_MEAN).view(3, 1, 1))
        self.scale = nn.Buffer(torch.tensor(_IMAGENET_SCALE).view(3, 1, 1))
        options: dict[str, Any] = {"num_classes": num_classes}
        if name in ("googlenet", "inception_v3"):
            options |= {"aux_logits": False, "init_weights": True, "transform_input": pretrained}
        if name.startswith("vit_"):
            options["image_size"] = image_shape[-1]
        try:
            self.model = models.get_model(name, **options)
            with torch.no_grad():
                self.eval()(torch.zeros(1, *image_shape))
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"{name} cannot read images of {image_shape[1:]} pixels. Try --data.size 224.") from error
        for layer in self.model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = _NORM_MOMENTUM
        self.train()

    def prepare_for_training(self) -> None:
        """Copies every published weight but those of the last layer, which answers ImageNet's 1,000 classes."""
        if not self.pretrained:
            return
        try:  # torchvision's own loader, which knows the older names and layouts of some of its files
            published = models.get_model(self.name, weights="DEFAULT", progress=False).state_dict()
        except (OSError, RuntimeError) as error:
            raise UserError(f"Could not get the pretrained weights of {self.name}: {error}") from error
        weights = self.model.state_dict()
        last_layer = [name for name, _ in self.model.named_parameters()][-1].rpartition(".")[0] + "."
        wanted = [name for name in weights if not name.startswith(last_layer)]
        if unfit := [name for name in wanted if name not in published or published[name].shape != weights[name].shape]:
            size = models.get_model_weights(self.name)["DEFAULT"].transforms().crop_size[0]
            raise UserError(f"The pretrained weights of {self.name} do not fit {unfit[0]}. Try --data.size {size}.")
        weights.update({name: published[name] for name in wanted})  # in place, as it also holds the layers' versions
        self.model.load_state_dict(weights)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(((images - self.mean) / self.scale).contiguous(memory_format=torch.channels_last))
