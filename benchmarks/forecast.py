"""Accuracy and whole-process time of `lstmlab.forecast` on six public series, beside other libraries.

    python benchmarks/forecast.py DATA_FOLDER [--only NAME ...] [--peer-python PYTHON [--peers lstm nhits ets]]

Each method is fitted once on the first 80% of rows, with its defaults and the horizon. Without a refit it then
forecasts from 40 evenly spaced origins in the rest, each from the rows before it. Gaps are filled forward first.
The peers' errors in SUITE were recorded with neuralforecast 3.3.0 and statsforecast 2.1.1; --peer-python, an
interpreter that has those, measures them again and times them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

SUITE = {  # column, horizon, season (only ETS is told it), the peers' MAE
    "airline-passengers": ("Passengers", 12, 12, {"lstm": 26.84, "nhits": 21.02, "ets": 36.22}),
    "daily-min-temperatures": ("Temp", 30, 365, {"lstm": 2.894, "nhits": 2.721, "ets": 2.441}),
    "taxi_new_york_passengers": ("#Passengers", 48, 336, {"lstm": 3007, "nhits": 1984, "ets": 2467}),
    "ETTh1": ("OT", 24, 24, {"lstm": 1.61, "nhits": 1.456, "ets": 1.422}),
    "co2": ("co2", 52, 52, {"lstm": 0.6016, "nhits": 0.9128, "ets": 0.5555}),
    "ILINet": ("% WEIGHTED ILI", 13, 52, {"lstm": 0.7494, "nhits": 0.8542, "ets": 0.879}),
}


def ours(series, cut, origins, truth, season):
    import lstmlab

    frame, scores = series.to_frame(), {}
    run = lstmlab.forecast(frame.iloc[:cut], series.name, truth.shape[1])
    for name in ("mae", "linear"):
        answers = np.array([run.predict(frame.iloc[:origin])[["forecast", "lower", "upper"]] for origin in origins])
        forecast, lower, upper = answers.transpose(2, 0, 1)
        scores[name] = np.abs(forecast - truth).mean()
        scores.setdefault("coverage", ((lower <= truth) & (truth <= upper)).mean())
        run.model.delivered.trust.zero_()  # leaves the linear path alone
    return scores


def neural(name):
    def peer(series, cut, origins, truth, season):
        from neuralforecast import NeuralForecast, models

        horizon = truth.shape[1]
        frame = pd.DataFrame({"unique_id": 0, "ds": range(len(series)), "y": series.to_numpy()})
        model = NeuralForecast([getattr(models, name)(h=horizon, input_size=3 * horizon)], freq=1)
        model.fit(frame.iloc[:cut])
        return {"mae": np.abs([model.predict(frame.iloc[:origin])[name] for origin in origins] - truth).mean()}

    return peer


def ets(series, cut, origins, truth, season):
    from statsforecast.models import MSTL, AutoETS

    values = series.to_numpy(float)
    model = (AutoETS if season <= 24 else MSTL)(season_length=season).fit(values[:cut])
    return {
        "mae": np.abs([model.forward(values[:origin], truth.shape[1])["mean"] for origin in origins] - truth).mean()
    }


METHODS = {"ours": ours, "lstm": neural("LSTM"), "nhits": neural("NHITS"), "ets": ets}


def score(method, folder, name):
    column, horizon, season, _ = SUITE[name]
    table = pd.read_csv(folder / f"{name}.csv")
    series = table[column].set_axis(pd.to_datetime(table.iloc[:, 0].astype(str))).ffill()
    cut = int(0.8 * len(series))
    origins = np.unique(np.linspace(cut, len(series) - horizon, 40).astype(int))
    return METHODS[method](series, cut, origins, series.to_numpy()[origins[:, None] + np.arange(horizon)], season)


def in_a_process(python, method, folder, name):
    command = [python, Path(__file__).resolve(), folder.resolve(), "--only", name, "--worker", method]
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1]) | {"seconds": time.perf_counter() - start}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SUITE, default=list(SUITE))
    parser.add_argument("--peer-python")
    parser.add_argument("--peers", nargs="+", choices=["lstm", "nhits", "ets"], default=["lstm"])
    parser.add_argument("--worker", choices=METHODS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print("\n" + json.dumps(score(args.worker, args.folder, args.only[0]), default=float))
        return
    rows = {}
    for name in args.only:
        row = rows[name] = in_a_process(sys.executable, "ours", args.folder, name)
        errors = {"linear": row.pop("linear")} | SUITE[name][3]
        for peer in args.peers if args.peer_python else []:
            result = in_a_process(args.peer_python, peer, args.folder, name)
            errors[peer] = result["mae"]
            row |= {f"{peer} seconds": result["seconds"], f"speed / {peer}": result["seconds"] / row["seconds"]}
        row |= {f"mae / {peer}": row["mae"] / error for peer, error in errors.items()}
    table = pd.DataFrame(rows).T
    table.loc["mean"] = np.exp(np.log(table.filter(like="/")).mean())  # of ratios, geometric
    table.loc["mean", "coverage"] = table["coverage"].mean()
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
