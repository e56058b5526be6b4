"""Wall time and peak memory of every command and Python entry, beside a peer, on inputs that grow tenfold.

Each runs in a process of its own, straight before its peer. See docs/performance.md.
"""

import argparse
import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SIZES = 5_000, 50_000, 500_000  # rows; the last for Python entries only

WRITE_TABLE = """
import numpy as np, pandas as pd
steps, noise = np.arange({rows}), np.random.default_rng(0).normal(size={rows})
y = 50 + 9 * np.sin(steps * np.pi / 12) + 4 * np.sin(steps * np.pi / 84) + noise
pd.Series(y.round(2), pd.date_range("2001", periods={rows}, freq="h", name="time"), name="y").to_csv("{rows}.csv")
"""
STUDY = "# Trials of one epoch.\nexperiment: lstm_reber\nseeds: {trials}\nsettings: {{trainer.max_epochs: 1}}\n"
CALL = "import timeit\n{setup}\nprint('\\nmedian', sorted(timeit.repeat(lambda: {call}, number=1, repeat=9))[4])"


class Job(NamedTuple):
    """A shell command. In it, `$ours` and `$theirs` are interpreters, and `$rows` is the size."""

    name: str
    line: str
    status: int = 0


def command(name, arguments, status=0):
    return Job(name, f'"$ours" -m lstmlab {arguments}', status)


def script(name, python, file, arguments):
    return Job(name, f'"${python}" {shlex.quote(str(HERE / file))} {arguments}')


def call(name, python, setup, expression):
    """A Python expression: the median of nine calls."""
    return Job(name, f'"${python}" -c "{CALL.format(setup=setup, call=expression)}"')


def plain(arguments):
    return script("plain Lightning", "ours", "peer_plain.py", arguments)


def neural(arguments):
    return script("neuralforecast", "theirs", "peer_neuralforecast.py", arguments)


NOTHING = Job("Python doing nothing", '"$ours" -c pass')
IMPORT = Job("importing Lightning", '"$ours" -c "import pytorch_lightning"')
WARM_UP = command("fill the caches of fonts and kernels", "train lstm_sine --config smoke")
ONCE = [
    (command("--help", "--help"), NOTHING),
    (command("list", "list"), NOTHING),
    (command("a mistyped name", "train lstm_sin", status=2), NOTHING),
]
COMMANDS = [
    (
        command("train", "train lstm_sine --data.points $rows --trainer.max_epochs 10 --out sine$rows"),
        plain("train plain$rows $rows 10"),
    ),
    (command("resume", "resume sine$rows --trainer.max_epochs 20"), plain("train plain$rows $rows 20")),
    (command("test", "test sine$rows"), plain("test plain$rows $rows")),
    (command("compare", "compare sine$rows sine$rows"), Job("importing pandas", '"$ours" -c "import pandas"')),
    (command("export", "export sine$rows --output sine.onnx"), plain("export plain$rows")),
    (
        command("forecast", "forecast $rows.csv --target y --horizon 24 --out run$rows"),
        neural("forecast neural$rows $rows.csv"),
    ),
    (command("predict", "predict run$rows $rows.csv"), neural("predict neural$rows $rows.csv")),
    (command("export a forecaster", "export run$rows --output run.onnx"), IMPORT),
    (command("inspect", "inspect run$rows"), IMPORT),
    (
        command("study", "study $rows.yaml"),
        Job(
            "a `train` for each trial",
            'for n in $(seq $trials); do "$ours" -m lstmlab train lstm_reber --seed $n --trainer.max_epochs 1; done',
        ),
    ),
]
OURS, THEIRS = "import lstmlab", "from peer_neuralforecast import load, read"
CALLS = [
    (
        call("read_table", "ours", OURS, "lstmlab.read_table('$rows.csv', target='y')"),
        call("pandas.read_csv", "ours", "import pandas", "pandas.read_csv('$rows.csv', parse_dates=['time'])"),
    ),
    (
        call("load", "ours", OURS, "lstmlab.load('run$run')"),
        call("neuralforecast", "theirs", THEIRS, "load('neural$run')"),
    ),
    (
        call(
            "load(...).predict",
            "ours",
            f"{OURS}; run, frame = lstmlab.load('run$run'), lstmlab.read_table('$rows.csv')",
            "run.predict(frame)",
        ),
        call(
            "neuralforecast",
            "theirs",
            f"{THEIRS}; run, frame = load('neural$run'), read('$rows.csv')",
            "run.predict(frame)",
        ),
    ),
]


def measure(job, variables):
    """Seconds and megabytes. A child's peak memory starts from its parent's, so this process imports nothing large."""
    with tempfile.TemporaryFile("w+") as printed:
        start = time.perf_counter()
        child = subprocess.Popen(job.line, shell=True, env=os.environ | variables, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        printed.seek(0)
        output = printed.read()
    if os.waitstatus_to_exitcode(status) != job.status:
        sys.exit(f"{job.line} failed: {output[-3000:]}")
    _, is_call, median = output.rpartition("\nmedian ")
    return float(median.split()[0]) if is_call else seconds, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def cell(seconds, megabytes):
    return f"{seconds:.1f} s, {megabytes:,.0f} MB" if seconds >= 1 else f"{1000 * seconds:.3g} ms, {megabytes:,.0f} MB"


def race(job, peer, rows, peer_python):
    variables = {"ours": sys.executable, "theirs": peer_python or "", "PYTHONPATH": str(HERE)}
    variables |= {"rows": str(rows), "run": str(SIZES[0]), "trials": str(trials(rows))}
    ours, rival = measure(job, variables), ["", "", ""]
    if peer_python or "$theirs" not in peer.line:
        theirs = measure(peer, variables)
        rival = [peer.name, cell(*theirs), f"{theirs[0] / ours[0]:.2f}"]
    print("|", " | ".join([job.name, f"{rows:,}" if rows else "", cell(*ours), *rival]), "|", flush=True)


def trials(rows):
    return rows // 2500


def main(peer_python, quick):
    for rows in SIZES:
        subprocess.run([sys.executable, "-c", WRITE_TABLE.format(rows=rows)], check=True)
        Path(f"{rows}.yaml").write_text(STUDY.format(trials=trials(rows)))
    measure(WARM_UP, {"ours": sys.executable})
    print("| | rows | lstmlab | beside | its cost | ratio |\n|---|---|---|---|---|---|")
    for pairs, sizes in ((ONCE, [0]), (COMMANDS, SIZES[: 1 if quick else 2]), (CALLS, SIZES)):
        for job, peer in pairs:
            for rows in sizes:
                race(job, peer, rows, peer_python)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=os.path.abspath, help="an interpreter that has neuralforecast")
    parser.add_argument("--quick", action="store_true", help="time the commands on the smallest input only")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(arguments.peer_python, arguments.quick)
