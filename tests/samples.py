"""Made-up data in the layouts of real files, and ways to look into a run."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image


def write_idx(folder, train=60, test=20, gzipped=True):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for split, count in {"train": train, "t10k": test}.items():
        arrays = {"images-idx3": random.integers(0, 256, (count, 28, 28)), "labels-idx1": np.arange(count) % 10}
        for kind, array in arrays.items():
            content = (
                bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
            )
            name = f"{split}-{kind}-ubyte"
            (folder / (f"{name}.gz" if gzipped else name)).write_bytes(gzip.compress(content) if gzipped else content)
    return folder


def write_image_folder(folder, each=10):
    """Red and blue noise, in mixed sizes and formats."""
    random = np.random.default_rng(0)
    for name, channel in {"red": 0, "蓝 $blue$": 2}.items():
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = random.integers(0, 80, (*random.integers(10, 40, 2), 3), dtype=np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(folder / name / f"{number}.{('png', 'JPG', 'webp')[number % 3]}")
    return folder


def labelled_rows(count=90):
    random = np.random.default_rng(0)
    kinds = np.repeat([0, 1, 2], count // 3)
    return pd.DataFrame(
        {
            "mass": 5000 + 1000 * kinds + random.normal(0, 100, count),
            "ratio": random.normal(0, 0.001, count),
            "site": random.choice(["north", "south"], count),
            "label": np.array(["=low", "mid", "高"])[kinds],
        }
    )


def labelled_sequences(count=60):
    """Rising or falling ramps of 4 to 12 steps: only the order of the rows tells them apart."""
    random = np.random.default_rng(0)
    parts = []
    for number in range(count):
        ramp = np.linspace(-1, 1, random.integers(4, 13)) * (1 if number % 2 else -1)
        columns = {"id": f"s{number}", "label": "up" if number % 2 else "down", "level": 50 + 10 * ramp}
        parts.append(pd.DataFrame(columns | {"noise": random.normal(size=len(ramp))}))
    return pd.concat(parts, ignore_index=True)


def metrics(run):
    return json.loads((Path(run) / "metrics.json").read_text())


def checkpoint(run, which="last"):
    return torch.load(Path(run) / "checkpoints" / f"{which}.ckpt", weights_only=True)


def same_weights(one, other, tolerance=0.0):
    for which in ("last", "best"):
        weights = checkpoint(one, which)["state_dict"], checkpoint(other, which)["state_dict"]
        torch.testing.assert_close(*weights, rtol=0, atol=tolerance)
