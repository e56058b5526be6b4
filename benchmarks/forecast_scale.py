"""Time and peak memory of the whole `lstmlab forecast` command on made-up files, from one short series to many.

    python benchmarks/forecast_scale.py [SERIESxROWS ...] [--peer-python PYTHON]

With an interpreter that has chronos-forecasting, a script that forecasts the first file with Chronos-2 is timed too.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PEER = """
import sys, pandas as pd
from chronos import Chronos2Pipeline
table = pd.read_csv(sys.argv[1], parse_dates=["time"])
pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")
found = pipeline.predict_df(table, id_column="id", timestamp_column="time", target="y", prediction_length=12)
found.to_csv(sys.argv[2])
"""


def write(path, series, rows):
    import numpy as np
    import pandas as pd
    import pyarrow.csv

    random, step = np.random.default_rng(0), "MS" if rows < 1000 else "15min"
    season = 1 + 0.2 * np.sin(2 * np.pi * np.arange(rows) / (12 if rows < 1000 else 96))
    y = random.lognormal(4, 1, (series, 1)) * season * random.lognormal(0, 0.05, (series, rows))
    times = pd.date_range("1970-01-01", periods=rows, freq=step, unit="s")
    columns = {"id": np.arange(series).repeat(rows), "time": np.tile(times, series), "y": y.ravel().round(2)}
    pyarrow.csv.write_csv(pyarrow.table(columns), path)


def timed(*command):
    """Seconds, and the peak memory in GB."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=["1x144", "1x2000000", "10000x100", "100000x100"])
    parser.add_argument("--peer-python")
    args = parser.parse_args()
    for shape in args.shapes:
        with tempfile.TemporaryDirectory() as scratch:
            file, with_peer = Path(scratch, "table.csv"), args.peer_python and shape == args.shapes[0]
            with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's, so this stays small
                pool.submit(write, file, *map(int, shape.split("x"))).result()
            ours = [sys.executable, "-m", "lstmlab", "forecast", file, "--target", "y", "--id", "id", "--horizon", "12"]
            found = {}
            for turn in range(5 if with_peer else 1):
                found.setdefault("lstmlab", []).append(timed(*ours, "--out", Path(scratch, f"run{turn}")))
                if with_peer:
                    found.setdefault("Chronos-2", []).append(timed(args.peer_python, "-c", PEER, file, f"{file}.out"))
            for name, turns in found.items():
                seconds, peak = map(statistics.median, zip(*turns, strict=True))
                print(f"{shape:>12}  {name:10} {seconds:6.1f} s  {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
