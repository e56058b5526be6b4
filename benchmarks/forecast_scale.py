"""Time and peak memory of `lstmlab forecast`, and time of `predict`, on made-up files of a target and seven inputs.

python benchmarks/forecast_scale.py [ROWS ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

INPUTS = [*"abcdefg"]


def write(path, rows):
    random, steps = np.random.default_rng(0), np.arange(rows)
    frame = pd.DataFrame(random.normal(0, 1, (rows, len(INPUTS))), columns=INPUTS)
    frame["y"] = 100 + 10 * np.sin(2 * np.pi * steps / 96) + 3 * np.roll(frame["a"], 12) + random.normal(0, 1, rows)
    frame = frame.round(3).assign(time=pd.date_range("1970-01-01", periods=rows, freq="15min", unit="s"))
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame), path)


def predict_ms(file, run):
    import lstmlab

    model, frame, times = lstmlab.load(run), lstmlab.read_table(file), []
    for _ in range(20):
        start = time.perf_counter()
        model.predict(frame)
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times)


def elsewhere(function, *arguments):
    """A child's peak memory starts from its parent's, so this process stays small."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def main():
    for rows in map(int, sys.argv[1:] or [20_000, 200_000, 2_000_000]):
        with tempfile.TemporaryDirectory() as scratch:
            file, run = Path(scratch, "table.csv"), Path(scratch, "run")
            elsewhere(write, file, rows)
            options = ["--target", "y", "--inputs", *INPUTS, "--horizon", "24", "--out", run]
            start = time.perf_counter()
            child = subprocess.Popen(
                [sys.executable, "-m", "lstmlab", "forecast", file, *options], stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit("lstmlab forecast failed.")
            seconds, peak = time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
            answer = elsewhere(predict_ms, file, run)
            print(
                f"{rows:>9,} rows  {seconds:5.1f} s  {peak:.2f} GB  predict from all rows {answer:.1f} ms", flush=True
            )


if __name__ == "__main__":
    main()
