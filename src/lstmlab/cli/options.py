"""The arguments that several commands share."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

_SEVERAL = {"nargs": "+", "action": "extend", "metavar": "VALUE"}
READING: dict[str, dict[str, Any]] = {
    "missing": _SEVERAL | {"help": "words or numbers that mean no value, as -200 or Close=0"},
    "real": _SEVERAL | {"help": "numbers that look like missing-value codes but are true values"},
    "dates": {"metavar": "ORDER", "help": "day-first, month-first or year-first, where the dates leave it open"},
    "decimal": {"metavar": "MARK", "help": "`.` or `,`, where the numbers leave it open"},
    "encoding": {"metavar": "NAME", "help": "of the file's text; found if not given"},
}


def add_settings(parser: ArgumentParser) -> None:
    """`args.config` lists the configs, and `args.overrides` maps each `--section.name` to its value."""
    parser.add_argument(
        "--config", action="append", default=[], metavar="NAME|FILE", help="how to run: cpu, gpu, ddp, smoke or a file"
    )
    parser.set_defaults(overrides={})
    parser.epilog = "Any setting is also a flag: --trainer.max_epochs 3 --model.net.cell gru --data.batch_size 64"


def add_new_run(parser: ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--out", type=Path, metavar="RUN", help="default: runs/<experiment>/version_N")


def add_stored_run(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("--trust", action="store_true", help="import the classes that someone else's run names")


def add_rerun(parser: ArgumentParser) -> None:
    add_stored_run(parser)
    add_settings(parser)
    parser.add_argument("--new-data", action="store_true", help="go on although the data is not that of the run")


def add_reading(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("where a table leaves something open")
    for name, arguments in READING.items():
        group.add_argument(f"--{name}", **arguments)


def spelled(value: Any) -> str:
    """A value as a flag spells it."""
    if isinstance(value, float):
        return f"{value:.10g}" if value.is_integer() else f"{value:.5g}"
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, default=repr)
