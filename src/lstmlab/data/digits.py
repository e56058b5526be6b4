"""scikit-learn's 1,797 handwritten digits of 8 by 8 pixels."""

from typing import Literal

import torch

from lstmlab.data.base import Rows, Splits, class_facts, hold_out
from lstmlab.data.images import Augmentation, ImageData, augmented


class Digits(ImageData):
    """With `steps`, a recurrent network reads an image as a sequence: a row, or a single pixel, at a time."""

    def __init__(
        self,
        steps: Literal["rows", "pixels"] | None = None,
        val_share: float = 0.1,
        test_share: float = 0.25,
        augmentation: Augmentation | None = None,
        batch_size: int = 32,
    ) -> None:
        super().__init__(batch_size)
        self.input_size = {None: 64, "rows": 8, "pixels": 1}[steps]
        self.val_share, self.test_share, self.augmentation = val_share, test_share, augmentation

    def split(self) -> Splits:
        from sklearn.datasets import load_digits  # slow to import, and not needed to predict

        digits = load_digits()
        images, labels = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16, torch.tensor(digits.target)
        self.facts = class_facts(digits.target_names) | {"image_shape": [1, 8, 8], "input_size": self.input_size}
        self.facts |= {"pixel_max": 16, "dark_background": True}
        parts = hold_out(labels, self.test_share, self.val_share)
        train, test, val = (Rows(images[part], labels[part]) for part in parts)
        return Splits(augmented(train, self.augmentation), val, test)
