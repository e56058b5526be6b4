"""sMAPE and time of `lstmlab forecast` on M4 Hourly: 414 series, 48 steps ahead, one shared model, default settings.

    python benchmarks/forecast_m4.py DATA_FOLDER [--validate] [flags for lstmlab forecast]

The folder holds the competition's M4-Hourly-train.csv and M4-Hourly-test.csv. Tune only with --validate, which scores
the last 48 training values and never opens the test file.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

HORIZON = 48


def long_format(path):
    values = pd.read_csv(path, index_col=0).stack().dropna().droplevel(1).rename_axis("id").reset_index(name="y")
    return values.assign(step=values.groupby("id").cumcount())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--validate", action="store_true")
    args, flags = parser.parse_known_args()
    train = long_format(args.folder / "M4-Hourly-train.csv")
    test = train.groupby("id").tail(HORIZON) if args.validate else long_format(args.folder / "M4-Hourly-test.csv")
    with tempfile.TemporaryDirectory() as scratch:
        file, run = Path(scratch, "m4.csv"), Path(scratch, "run")
        (train.drop(test.index) if args.validate else train).to_csv(file, index=False)
        options = ["--target", "y", "--id", "id", "--horizon", str(HORIZON), "--out", run, *flags]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "lstmlab", "forecast", file, *options], check=True)
        seconds = time.perf_counter() - start
        forecast = pd.read_csv(run / "forecast.csv").sort_values(["id", "time"], ignore_index=True)
    truth = test.sort_values(["id", "step"], ignore_index=True)["y"]
    smape = (200 * (forecast["forecast"] - truth).abs() / (forecast["forecast"].abs() + truth.abs())).mean()
    coverage = truth.between(forecast["lower"], forecast["upper"]).mean()
    print(f"sMAPE {smape:.3f}; the 90% intervals cover {coverage:.1%}; {seconds:.0f} s")


if __name__ == "__main__":
    main()
