"""scikit-learn's 1,797 handwritten digits of 8 by 8 pixels."""

import torch

from lstmlab.data.augmentation import Augmentation, augmented
from lstmlab.data.base import DataModule, Rows, Splits
from lstmlab.data.labelled import class_facts, hold_out


class Digits(DataModule):
    def __init__(
        self,
        val_share: float = 0.1,
        test_share: float = 0.25,
        augmentation: Augmentation | None = None,
        batch_size: int = 32,
    ) -> None:
        super().__init__(batch_size)
        self.val_share, self.test_share, self.augmentation = val_share, test_share, augmentation

    def split(self) -> Splits:
        from sklearn.datasets import load_digits  # slow to import, and not needed to predict

        digits = load_digits()
        images, labels = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16, torch.tensor(digits.target)
        self.facts = class_facts(digits.target_names) | {"image_shape": [1, 8, 8], "input_size": 64}
        parts = hold_out(labels, self.test_share, self.val_share)
        train, test, val = (Rows(images[part], labels[part]) for part in parts)
        return Splits(augmented(train, self.augmentation), val, test)
