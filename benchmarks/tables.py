"""Time and peak memory of `read_table` on made-up files of 8 columns, beside both engines of `pandas.read_csv`,
which are told every detail of each file.

python benchmarks/tables.py [ROWS ...]
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lstmlab.tables import read_table

STYLES = {
    "plain": {"date_format": "%Y-%m-%d %H:%M:%S"},
    "european": {"date_format": "%d.%m.%Y %H:%M", "sep": ";", "decimal": ","},
    "2,000 series": {"date_format": "%Y-%m-%d %H:%M:%S"},
}
TURNS = 3


def write(path, rows, style):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(500, 100, (rows, 7)).round(3), columns=[*"yabcdef"])
    steps = np.arange(rows)
    if "series" in style:
        steps, frame["f"] = steps // 2000, [f"shop {row % 2000}" for row in steps]
    frame.insert(0, "time", pd.Timestamp("2001-01-01") + pd.to_timedelta(5 * steps, unit="min"))
    frame.to_csv(path, index=False, **STYLES[style])


def ours(path, style):
    return read_table(path, "y", id="f" if "series" in style else None)


def pandas(engine, path, style):
    frame = pd.read_csv(path, engine=engine, parse_dates=["time"], **STYLES[style])
    return frame.sort_values(["f", "time"] if "series" in style else "time").set_index("time")


READERS = {"read_table": ours, "pandas": partial(pandas, "c"), "pandas, pyarrow engine": partial(pandas, "pyarrow")}


def measure(reader, path, style):
    start = time.perf_counter()
    reader(path, style)
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def cell(turns):
    seconds, memory = map(statistics.median, zip(*turns, strict=True))
    return f"{seconds:.2f} s, {memory:.2f} GB"


def main(sizes):
    print(f"| File | Rows | {' | '.join(READERS)} |\n|---|---|{'---|' * len(READERS)}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for style in STYLES:
            for rows in sizes:
                in_new_process(write, path, rows, style)
                turns = [
                    [in_new_process(measure, read, path, style) for read in READERS.values()] for _ in range(TURNS)
                ]
                print(f"| {style} | {rows:,} | {' | '.join(map(cell, zip(*turns, strict=True)))} |")


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or [2_000_000])
