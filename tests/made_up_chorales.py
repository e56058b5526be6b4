"""A file laid out as JSB_Chorales.mat is, with made-up chords."""

import numpy as np
from scipy.io import savemat


def write_chorales(path, pieces=12):
    rng = np.random.default_rng(0)

    def split():
        rolls = np.empty((1, pieces), object)
        for number in range(pieces):
            roots = 30 + np.cumsum(rng.integers(-1, 2, rng.integers(8, 20)))
            rolls[0, number] = np.isin(np.arange(88) - roots[:, None], [0, 4, 7, 12]).astype(np.uint8)
        return rolls

    savemat(path, {name: split() for name in ("traindata", "validdata", "testdata")})
    return path
