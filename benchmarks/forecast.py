"""Accuracy and CPU time of `lstmlab.forecast` on a suite of tasks, beside Chronos-2 (pip install chronos-forecasting).

    OMP_NUM_THREADS=1 python benchmarks/forecast.py SUITE [--tasks NAME ...] [--methods default chronos2 ...]

The folder holds tasks.csv, with the columns task, kind, horizon, season, test_rows, origins and known, and a long table
TASK.csv.gz of id, time, y and the known inputs for each. A method is fitted once on the rows before each series' last
`test_rows`, and then forecasts from `origins` evenly spaced points among those with no refit. MASE scores the median
and MSIS the 90% interval, both over the mean change across `season`, which no method is told. sMAPE scores the mean.
"""

import argparse
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import lstmlab
import lstmlab.forecasting.task
import lstmlab.training.training  # so that no task's time includes the imports

COLUMNS = ["lower", "median", "upper", "forecast"]


def ours(tables, task, **overrides):
    """[series * horizon, COLUMNS] from each table, of which the first is also the one to fit on."""
    with tempfile.TemporaryDirectory() as scratch:
        options = {"id": "id", "time": "time", "known": task.known.split(), "overrides": overrides}
        run = lstmlab.forecast(tables[0], "y", task.horizon, out=Path(scratch, "run"), **options)
        return [run.predict(table).sort_values(["id", "time"])[COLUMNS].to_numpy() for table in tables]


@cache
def pipeline():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos2(tables, task):
    def entry(rows):
        past, future = (rows[: -task.horizon], rows[-task.horizon :]) if task.known else (rows, rows)
        inputs = [{name: part[name].to_numpy(float) for name in task.known.split()} for part in (past, future)]
        return {"target": past["y"].to_numpy(), "past_covariates": inputs[0], "future_covariates": inputs[1]}

    answers = []
    for table in tables:
        entries = [entry(rows) for _, rows in table.groupby("id")]
        levels = [0.05, 0.5, 0.95, 0.5]  # it gives no mean
        found, _ = pipeline().predict_quantiles(entries, task.horizon, levels, batch_size=64, context_length=2048)
        answers.append(np.concatenate([series[0] for series in found]))
    return answers


METHODS = {
    "default": ours,
    "pretrained": partial(ours, **{"model.tune": "never", "model.blend": False}),
    "blended": partial(ours, **{"model.tune": "never"}),
    "chronos2": chronos2,
}


def score(method, task, table):
    from_end = table.groupby("id").cumcount(ascending=False)
    hidden = np.unique(np.linspace(task.horizon, task.test_rows, task.origins).astype(int))[::-1]
    coming = task.horizon if task.known else 0
    tables = [table.assign(y=table["y"].mask(from_end < rows))[from_end >= rows - coming] for rows in hidden]
    start = time.process_time()
    lower, median, upper, mean = np.concatenate(METHODS[method](tables, task)).T.astype(float)
    seconds = time.process_time() - start

    fitted = table[from_end >= hidden[0]]
    changes = fitted.groupby("id")["y"].diff(task.season).abs().groupby(fitted["id"]).mean()
    truth = pd.concat([table[(from_end < rows) & (from_end >= rows - task.horizon)] for rows in hidden])
    y, scale = truth["y"].to_numpy(), changes.where(changes > 0)[truth["id"]].to_numpy()
    outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    each = {
        "mase": np.abs(median - y) / scale,
        "msis": (upper - lower + 20 * outside) / scale,
        "coverage": outside == 0,
        "smape": 200 * np.abs(mean - y) / (np.abs(mean) + np.abs(y) + 1e-30),
    }
    return {name: values[np.isfinite(y * scale)].mean() for name, values in each.items()} | {"seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["default", "chronos2"])
    args = parser.parse_args()
    if "chronos2" in args.methods:
        pipeline()
    rows = []
    print("task,kind,method,mase,msis,coverage,smape,seconds")
    for task in pd.read_csv(args.suite / "tasks.csv", keep_default_na=False).itertuples():
        if task.task in (args.tasks or [task.task]):
            table = pd.read_csv(args.suite / f"{task.task}.csv.gz", parse_dates=["time"])
            for method in args.methods:
                scores = score(method, task, table)
                rows.append({"task": task.task, "kind": task.kind, "method": method} | scores)
                print(task.task, task.kind, method, *(f"{value:.5g}" for value in scores.values()), sep=",", flush=True)

    results = pd.DataFrame(rows).set_index(["method", "kind", "task"])
    logs = np.log(results[["mase", "msis"]] / results.loc[args.methods[-1], ["mase", "msis"]])
    summary = np.exp(logs["mase"].groupby(["method", "kind"]).mean().unstack().join(logs.groupby("method").mean()))
    by_method = results.groupby("method")
    summary["worst task"] = np.exp(logs["mase"].groupby("method").max())
    summary[["coverage", "least coverage"]] = by_method["coverage"].agg(["mean", "min"])
    summary["seconds"] = by_method["seconds"].sum()
    print(f"\nGeometric means of ratios to {args.methods[-1]}:\n{summary.round(3).to_string()}")


if __name__ == "__main__":
    main()
