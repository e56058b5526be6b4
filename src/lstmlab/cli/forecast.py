"""Forecast columns of your own table, with intervals and a backtest."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from lstmlab.cli import options
from lstmlab.imports import heavy_imports

_COLUMNS = {"nargs": "+", "action": "extend", "metavar": "COL"}
_GROUPS: dict[str, dict[str, dict[str, Any]]] = {
    "the table": {
        "id": _COLUMNS | {"help": "what tells several series apart"},
        "time": _COLUMNS | {"help": "the time column or columns, or `none`; found if not given"},
        "every": {"metavar": "STEP", "help": "roll rows up to 15min, hour, day, week, month, quarter or year"},
        "aggregate": {"choices": ["sum", "mean", "last", "count"], "help": "how --every rolls them up; default: sum"},
        "absent": {"choices": ["zero", "missing"], "help": "what a time without a row means"},
    },
    "what may help": {
        "inputs": _COLUMNS | {"help": "other columns whose past may help; none is used unless named"},
        "known": _COLUMNS | {"help": "columns known in advance, such as a price"},
        "future": {"metavar": "FILE", "help": "their coming values, unless the table has them in rows with no target"},
        "holidays": {"metavar": "COUNTRY", "help": "a code such as US, DE or DE-BY"},
    },
    "the answer": {
        "level": {"type": float, "metavar": "PERCENT", "help": "of the interval; default: 90"},
        "quantiles": {"type": float, "nargs": "+", "metavar": "Q", "help": "further columns, such as 0.1 0.9"},
        "floor": {"type": float, "metavar": "X", "help": "the least that a forecast can be"},
        "cap": {"type": float, "metavar": "X", "help": "the most that it can be"},
    },
    "the model": {
        "tune": {"choices": ["auto", "never", "always"], "help": "whether to fine-tune; auto does where it helps"},
        "cell": {"metavar": "NAME", "help": "train this cell on the spot, in place of the pretrained LSTM"},
        "window": {"type": int, "metavar": "ROWS", "help": "how far back the model reads; default: chosen"},
        "season": {"type": int, "nargs": "+", "metavar": "ROWS", "help": "1 for none; default: chosen"},
        "transform": {"choices": ["none", "sqrt", "log"], "help": "of the target; default: none"},
    },
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, Excel or Parquet, compressed or not")
    parser.add_argument("--target", required=True, help="what to forecast", **_COLUMNS)
    parser.add_argument("--horizon", type=int, required=True, metavar="H", help="how many rows ahead")
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for name, arguments in flags.items():
            group.add_argument(f"--{name}", **arguments)
    options.add_reading(parser)
    options.add_new_run(parser)


def run(args: Namespace) -> None:
    with heavy_imports():
        from lstmlab.forecasting.api import forecast

    names = [*(name for flags in _GROUPS.values() for name in flags), *options.READING, "out", "config", "overrides"]
    forecast(args.file, args.target, args.horizon, verbose=True, **{name: getattr(args, name) for name in names})
