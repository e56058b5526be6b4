"""Any of torchvision's image classifiers as the network."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models

from lstmlab.errors import UserError, unknown

_IMAGENET_MEAN, _IMAGENET_SCALE = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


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
        self.train()

    def prepare_for_training(self) -> None:
        if self.pretrained:
            ours = self.model.state_dict()
            published = models.get_model_weights(self.name)["DEFAULT"].get_state_dict(progress=False, weights_only=True)
            fitting = {
                key: value for key, value in published.items() if key not in ours or ours[key].shape == value.shape
            }
            self.model.load_state_dict(fitting, strict=False)  # all but the 1,000-class head

    def forward(self, images: Tensor) -> Tensor:
        return self.model(((images - self.mean) / self.scale).contiguous(memory_format=torch.channels_last))
