"""The entry point. Every other module here is a command: a docstring, `add_arguments(parser)` and `run(args)`.

Nothing imports torch before a command's quick checks have passed, so that help and mistyped names answer at once.
"""

import argparse
import os
import pkgutil
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import yaml

from lstmlab import cli
from lstmlab.errors import UserError, unknown
from lstmlab.imports import own_process

_MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141
_NO_MEMORY = re.compile("allocate memory|not enough memory|out of memory|bad_alloc")  # torch raises no MemoryError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}\n{self.format_usage().strip()}")


def program() -> NoReturn:
    """`main` as a whole process."""
    own_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # a name that the locale lacks
    sys.exit(main())


def main(argv: Sequence[str] | None = None) -> int:
    try:
        args = _parse(list(sys.argv[1:] if argv is None else argv))
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does; Python would flush once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if _is_out_of_memory(error) or _is_out_of_memory(error.__cause__):
            return _say("Out of memory. Use less data, a smaller network or a smaller batch.", _MISTAKE)
        if isinstance(error, UserError | OSError):
            return _say(error, _MISTAKE)
        raise
    except KeyboardInterrupt as advice:
        return _say(f"Interrupted. {advice}".strip(), _INTERRUPTED)
    return 0


def _is_out_of_memory(error: BaseException | None) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(_NO_MEMORY.search(str(error))))


def _say(message: object, status: int) -> int:
    print(f"lstmlab: {message}", file=sys.stderr)
    return status


def _parse(argv: list[str]) -> argparse.Namespace:
    names = [module.name for module in pkgutil.iter_modules(cli.__path__) if module.name not in ("main", "options")]
    if argv and not argv[0].startswith("-"):
        if argv[0] not in names:
            raise unknown("command", argv[0], names)
        names = argv[:1]
    argv, overrides = _take_overrides(argv or ["--help"])
    parser = _Parser(prog="lstmlab", description="Run, understand and use LSTMs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in names:
        module = import_module(f"lstmlab.cli.{name}")
        summary = str(module.__doc__).splitlines()[0]
        command = commands.add_parser(
            name, help=summary.replace("%", "%%"), description=summary, allow_abbrev=False, conflict_handler="resolve"
        )
        module.add_arguments(command)
        if command.get_default("overrides") is not None:
            command.set_defaults(overrides=overrides)
        command.set_defaults(run=module.run, parser=command)

    args, stray = parser.parse_known_args(argv)
    if stray or (overrides and "overrides" not in args):
        word = stray[0] if stray else f"--{next(iter(overrides))}"
        args.parser.error(f"Unknown argument {word!r}. {args.parser.epilog or ''}".strip())
    args.overrides = overrides | ({} if getattr(args, "seed", None) is None else {"seed": args.seed})
    return args


def _take_overrides(argv: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Separate the `--section.name VALUE` flags, which no parser can know ahead, from the rest."""
    rest, overrides = [], {}
    words = iter(argv)
    for word in words:
        name, equals, text = word.partition("=")
        if not (name.startswith("--") and ("." in name or name in ("--model", "--data"))):
            rest.append(word)
        elif (value := text if equals else next(words, None)) is None:
            raise UserError(f"{name} needs a value.")
        else:
            overrides[name[2:]] = _read_value(name, value)
    return rest, overrides


def _read_value(name: str, text: str) -> Any:
    """Scalars stay text until the setting's type is known: a column may well be called `no` or `2020`."""
    try:
        return yaml.safe_load(text) if text.startswith(("{", "[")) or text == "null" else text
    except yaml.YAMLError as error:
        raise UserError(f"The value of {name} is not valid YAML: {text}") from error
