"""The code and data that a condition's results depend on. They are found without importing any of it."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from lstmlab.studies.plan import Trial, digest
from lstmlab.training.settings import is_class_path

_PACKAGE = Path(__file__).parents[1]
_PRESENTATION = ("cli/", "plots/", "analysis/studies/")  # of lstmlab's own code, what no score depends on


def source_digests(conditions: list[Trial]) -> list[dict[str, str]]:
    """For each condition, a digest of each of its sources by name. A source that many share is read once."""
    own = [file for file in sorted(_PACKAGE.rglob("*.py")) if not _is_presentation(file)]
    lstmlab = {"lstmlab's own code": digest([_digest(file) for file in own])}
    digest_once, find_once = cache(_digest), cache(_sources)
    digests = []
    for condition in conditions:
        found = (find_once(text, tuple(condition.code)) for text in _inputs(condition))
        digests.append(lstmlab | {name: digest_once(path) for paths in found for name, path in paths.items()})
    return digests


def _is_presentation(file: Path) -> bool:
    return file.relative_to(_PACKAGE).as_posix().startswith(_PRESENTATION)


def _inputs(condition: Trial) -> list[str]:
    """The settings that may name a source. Files among the Trainer's are where loggers and callbacks write."""
    experiment = condition.experiment or {}
    classes = [text for text in _texts(experiment.get("trainer")) if is_class_path(text) and not _existing(text)]
    return [*_texts([experiment.get("model"), experiment.get("data"), condition.probe]), *classes]


def _texts(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict | list):
        for value in settings.values() if isinstance(settings, dict) else settings:
            yield from _texts(value)
    elif isinstance(settings, str):
        yield settings


def _sources(setting: str, code: tuple[str, ...]) -> dict[str, Path]:
    """The file or folder that a setting names, or the user's module with all that this imports or names in turn."""
    found = {}
    path = _existing(setting)
    if path and not Path("runs").resolve().is_relative_to(path.resolve()):  # which the study itself changes
        found[setting] = path
    roots = [Path(root) for root in (*sys.path, *code) if not _is_installed(Path(root))]
    modules = [setting] if is_class_path(setting) else []
    while modules:
        for name, file in _module_files(modules.pop(), roots):
            if name not in found:
                found[name] = file
                for node in _nodes(file):
                    modules += _imported(node, name)
                    found |= _quoted_files(node, file.parent)
    return found


def _is_installed(root: Path) -> bool:
    return root.name in ("site-packages", "dist-packages") or root.is_relative_to(sysconfig.get_path("stdlib"))


def _module_files(dotted: str, roots: list[Path]) -> Iterator[tuple[str, Path]]:
    """The files that importing `a.b.c` runs, by their names below a root."""
    parts = dotted.split(".")
    for count in range(1, len(parts) + 1) if parts[0] != "lstmlab" else ():
        stem = "/".join(parts[:count])
        names = (f"{stem}/__init__.py", f"{stem}.py")
        yield from [(name, root / name) for root in roots for name in names if (root / name).is_file()][:1]


def _nodes(file: Path) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError):  # importing it will say what is wrong
        yield from ast.walk(ast.parse(file.read_bytes()))


def _imported(node: ast.AST, importer: str) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        package = [*importer.split("/")[: -node.level], *filter(None, [node.module])]
        return [".".join([*package, alias.name]) for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _quoted_files(node: ast.AST, beside: Path) -> dict[str, Path]:
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str) and "." in node.value):
        return {}
    path = _existing(node.value) or _existing(node.value, beside)
    return {node.value: path} if path and path.is_file() else {}


def _existing(text: str, folder: Path = Path()) -> Path | None:
    with suppress(OSError, ValueError, RuntimeError):  # most text is no path
        path = folder / Path(text).expanduser()
        return path if path.is_file() or path.is_dir() else None
    return None


def _digest(path: Path) -> str:
    """Of a file's bytes. A folder may be vast, so there the names, sizes and times of its files stand for them."""
    if path.is_dir():
        files = [file for file in sorted(path.rglob("[!.]*")) if file.is_file() and file.suffix != ".pyc"]
        return digest([(str(file.relative_to(path)), file.stat().st_size, file.stat().st_mtime) for file in files])
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
