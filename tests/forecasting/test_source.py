"""`predict` reads only the end of a long frame, and answers as if it had read all."""

import numpy as np
import pandas as pd
import pytest

from lstmlab.forecasting.source import read_newest
from lstmlab.tables import read_series

ROWS = 20_000


def shop(name, rows=ROWS):
    random, times = np.random.default_rng(rows), pd.date_range("2020", periods=rows, freq="h", name="time")
    return pd.DataFrame({"y": random.normal(50, 3, rows), "x": random.normal(size=rows), "shop": name}, times)


def blanked(frame, column, rows):
    return frame.assign(**{column: frame[column].mask(np.arange(len(frame)) >= len(frame) - rows)})


@pytest.fixture(scope="module")
def run(fit):
    return fit(shop("a", 200), inputs="x", id="shop")


FRAMES = {  # and whether the end is enough
    "indexed": (lambda: shop("a"), True),
    "time in a column": (lambda: shop("a").reset_index(), True),
    "with a zone": (lambda: shop("a").tz_localize("Etc/GMT+5"), True),
    "absent rows": (lambda: shop("a").query("x < 1"), True),
    "stacked": (lambda: pd.concat([shop("b"), shop("c", 300), shop("a", 9000)]), True),
    "a few blanks": (lambda: blanked(shop("a"), "x", 500), True),
    "an input that ended long ago": (lambda: blanked(shop("a"), "x", 9000), False),
    "a target that ended long ago": (lambda: pd.concat([shop("b"), blanked(shop("a"), "y", 9000)]), False),
    "newest first": (lambda: shop("a")[::-1], False),
    "in two pieces": (lambda: pd.concat([shop("a")[-10:], shop("a")[:-10]]), False),
}


@pytest.mark.parametrize("name", FRAMES)
def test_the_answer_is_that_of_the_whole_frame(run, name):
    make, is_cut = FRAMES[name]
    frame, options = make(), run.facts["reading"]
    pd.testing.assert_frame_equal(run.predict(frame), run.model.predict(read_series(frame, **options)))
    assert (len(read_newest(frame, options, run.facts["window"], 6).frame) < 6000) == is_cut


def test_rows_without_times_keep_their_numbers():
    frame = pd.DataFrame({"y": shop("a")["y"].to_numpy()})
    assert read_newest(frame, read_series(frame, "y").options, 50, 5).frame.index[-1] == ROWS - 1
