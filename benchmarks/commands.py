"""Wall time and peak memory of every command and Python entry, on an input and on one ten times its size.

The baseline of a command is a process that only imports Lightning. See docs/performance.md.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = 5_000, 50_000
LSTMLAB = "-m lstmlab"
ONCE = {
    "baseline: import Lightning": "-c 'import pytorch_lightning'",
    "--help": f"{LSTMLAB} --help",
    "list": f"{LSTMLAB} list",
    "a mistyped name": f"{LSTMLAB} train lstm_sin",
}
SIZED = {
    "train": f"{LSTMLAB} train lstm_sine --data.points {{rows}} --trainer.max_epochs 2 --out sine{{rows}}",
    "resume": f"{LSTMLAB} resume sine{{rows}} --trainer.max_epochs 3",
    "test": f"{LSTMLAB} test sine{{rows}}",
    "forecast": f"{LSTMLAB} forecast {{rows}}.csv --target y --horizon 24 --out run{{rows}}",
    "predict": f"{LSTMLAB} predict run{{rows}} {{rows}}.csv",
    "inspect": f"{LSTMLAB} inspect run{{rows}}",
    "export": f"{LSTMLAB} export run{{rows}} --output {{rows}}.onnx",
    "study": f"{LSTMLAB} study {{rows}}.yaml",
}
WRITE_TABLE = """
import numpy as np, pandas as pd
steps, noise = np.arange({rows}), np.random.default_rng(0).normal(size={rows})
y = 50 + 9 * np.sin(steps * np.pi / 12) + 4 * np.sin(steps * np.pi / 84) + noise
pd.Series(y.round(2), pd.date_range("2001", periods={rows}, freq="h", name="time"), name="y").to_csv("{rows}.csv")
"""


def process(arguments, expected=0):
    """A child's peak memory starts from its parent's, so this process imports nothing large until the end."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, *shlex.split(arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    errors = child.stderr.read().decode()
    _, status, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) != expected:
        sys.exit(f"{arguments} failed: {errors}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return f"{time.perf_counter() - start:.2f} s, {megabytes:.0f} MB"


def milliseconds(function, *arguments, **options):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        function(*arguments, **options)
        times.append(time.perf_counter() - start)
    return f"{1000 * sorted(times)[3]:.1f} ms"


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    row("", *(f"{rows:,} rows" for rows in ROWS))
    for name, arguments in ONCE.items():
        row(name, process(arguments, expected=2 if "mistyped" in name else 0), "")
    for rows in ROWS:
        subprocess.run([sys.executable, "-c", WRITE_TABLE.format(rows=rows)], check=True)
        trials = f"seeds: {rows // 2500}\nsettings: {{trainer.max_epochs: 1}}"
        Path(f"{rows}.yaml").write_text(f"# Trials of one epoch.\nexperiment: lstm_reber\n{trials}\n")
    for name, arguments in SIZED.items():
        row(name, *(process(arguments.format(rows=rows)) for rows in ROWS))

    import pandas as pd

    import lstmlab

    files, runs = [f"{rows}.csv" for rows in ROWS], [f"run{rows}" for rows in ROWS]
    row("baseline: pandas.read_csv", *(milliseconds(pd.read_csv, file, parse_dates=["time"]) for file in files))
    row("read_table", *(milliseconds(lstmlab.read_table, file, target="y") for file in files))
    row("load", *(milliseconds(lstmlab.load, run) for run in runs))
    pairs = zip(map(lstmlab.load, runs), map(lstmlab.read_table, files), strict=True)
    row("load(...).predict", *(milliseconds(run.predict, frame) for run, frame in pairs))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main()
