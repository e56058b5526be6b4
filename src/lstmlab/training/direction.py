"""Whether a score is best at its lowest or its highest."""

import re
from typing import Literal

from lstmlab.errors import UserError

Mode = Literal["min", "max"]

_BEST_AT: dict[Mode, set[str]] = {
    "min": {"loss", "error", "mse", "rmse", "mae", "mase", "nll", "bits", "nats", "perplexity"},
    "max": {"accuracy", "acc", "perfect", "f1", "auc", "auroc", "precision", "recall"},
}


def best_at(score: str, setting: str) -> Mode:
    """From the words of its name. Where they leave it open, the user must give `setting`."""
    words = set(re.findall("[a-z0-9]+", score.lower()))
    modes = [mode for mode, names in _BEST_AT.items() if words & names]
    if len(modes) != 1:
        raise UserError(f"Is a low or a high {score!r} better? Set `{setting}` to min or max.")
    return modes[0]
