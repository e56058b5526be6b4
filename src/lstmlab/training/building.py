"""From settings to objects. A class's signature is its schema, and jsonargparse checks each value against it."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from importlib import import_module
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from lstmlab.errors import UserError, unknown
from lstmlab.training.settings import Settings, is_class_path, is_object


@dataclass
class Builder:
    """Builds objects, and returns with each its settings as typed plain data, defaults written out."""

    trusted: bool  # whether classes from outside lstmlab may be imported
    code: list[str] = field(default_factory=list)  # the folders in which to look for them
    facts: dict[str, Any] = field(default_factory=dict)  # fill the arguments of the same name that settings leave out
    imported: bool = False  # whether the settings did name code from outside

    def build(self, description: Any, base: Any, where: str) -> tuple[Any, Settings]:
        """`where` is the setting's name, as its flag spells it."""
        if isinstance(description, str):
            description = {"class_path": description}
        if not is_object(description) or set(description) - {"class_path", "init_args"}:
            raise UserError(f"`{where}` takes a `class_path` and, beside it, the class's `init_args`.")
        cls = self.locate(description["class_path"], base, where)
        arguments, typed = self.arguments(cls, description.get("init_args") or {}, where)
        return construct(cls, arguments, where), {"class_path": description["class_path"], "init_args": typed}

    def locate(self, class_path: Any, base: Any, where: str) -> type:
        module, _, name = str(class_path).rpartition(".")
        if not module.startswith("lstmlab."):
            self._admit(class_path, where)
        try:
            cls = getattr(import_module(module), name)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            if getattr(error, "name", None) == "lightning":
                raise _wrong_namespace(class_path) from error
            raise UserError(
                f"Cannot import {class_path!r} for `{where}`: {error}. Write it as `file_name.ClassName`, "
                "with the file beside the experiment or in the working folder."
            ) from error
        if not str(getattr(cls, "__module__", "")).startswith("lstmlab."):
            self._admit(class_path, where)
        if any(parent.__module__.startswith("lightning.") for parent in getattr(cls, "__mro__", ())):
            raise _wrong_namespace(class_path)
        bases = tuple(leaf for leaf in _leaves(base) if not _is_plain(leaf))
        if Any not in bases and not (isinstance(cls, type) and issubclass(cls, bases)):
            raise UserError(f"`{where}` takes {_describe(base)}, which {class_path!r} is not.")
        return cls

    def arguments(self, cls: type, given: Any, where: str, defaults: bool = True) -> tuple[dict[str, Any], Settings]:
        """The arguments for `cls`: as its constructor takes them, and as a file stores them."""
        if not isinstance(given, dict):
            raise UserError(f"`{where}` holds settings by name, such as `--{where}.NAME VALUE`; got {given!r}.")
        signature = inspect.signature(cls).parameters.values()
        named = {p.name: p for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        hints = get_type_hints(cls if is_dataclass(cls) else cls.__init__)  # type: ignore[misc]
        arguments = {name: value for name, value in self.facts.items() if name in named}
        typed = {}
        for name, parameter in named.items():
            if name not in given and name not in arguments:
                if parameter.default is parameter.empty:
                    raise UserError(
                        f"{cls.__name__} needs `{name}`. Set it in the experiment or pass --{where}.{name}."
                    )
                if defaults and isinstance(parameter.default, int | float | str):
                    typed[name] = parameter.default  # so that a stored run outlives a change of default
        for name, value in given.items():
            if name not in named and all(p.kind != p.VAR_KEYWORD for p in signature):
                raise unknown(f"`{where}` ({cls.__name__}) setting", name, [n for n in named if n not in self.facts])
            arguments[name], typed[name] = self.value(value, hints.get(name, Any), f"{where}.{name}")
        return arguments, {name: typed[name] for name in [*named, *given] if name in typed}

    def value(self, value: Any, hint: Any, where: str) -> tuple[Any, Any]:
        classes = [leaf for leaf in _leaves(hint) if not _is_plain(leaf)]
        if classes and Callable not in classes:  # jsonargparse makes the factories that a Callable asks for
            if is_object(value) or (is_class_path(value) and Any not in classes):
                return self.build(value, hint, where)
            if isinstance(value, list) and value and all(map(is_object, value)):
                objects, typed = zip(*(self.build(item, hint, where) for item in value), strict=True)
                return list(objects), list(typed)
            if isinstance(value, dict) and len(classes) == 1 and is_dataclass(classes[0]):
                arguments, fields = self.arguments(classes[0], value, where)  # type: ignore[arg-type]
                return construct(classes[0], arguments, where), fields
        if classes and value and not (isinstance(value, int | float) or str(value).isidentifier()):
            self._admit(value, where)  # jsonargparse might read it as a name to import
        return _convert(value, hint, where)

    def _admit(self, name: Any, where: str) -> None:
        if not self.trusted:
            raise UserError(
                f"This run names code from outside lstmlab (`{where}`: {name!r}), which opening it would execute. "
                "If you trust that code, pass --trust (in Python, trust=True)."
            )
        self.imported = True
        sys.path += [folder for folder in [*self.code, str(Path.cwd())] if folder not in sys.path]


def construct(cls: Any, arguments: dict[str, Any], where: str) -> Any:
    try:
        return cls(**arguments)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"`{where}`: {error}") from error


def _convert(value: Any, hint: Any, where: str) -> tuple[Any, Any]:
    if hint in (bool, int, float, str) and type(value) is hint:  # most settings; a parser for each is a third of `load`
        return value, value
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=hint)
    try:
        parsed = parser.parse_object({"value": value})
        if value is None and hint is not Any and NoneType not in _leaves(hint):
            raise ArgumentError(None, "jsonargparse lets None through")
    except ArgumentError as error:
        raise UserError(f"`{where}` takes {_describe(hint)}; got {value!r}.") from error
    if isinstance(parsed.value, Path):
        parsed.value = parsed.value.expanduser().absolute()  # a stored run opens from any working folder
    return parser.instantiate(parsed).value, yaml.safe_load(parser.dump(parsed, skip_unset=False))["value"]


def _leaves(hint: Any) -> list[Any]:
    """The types of the single values that a hint allows: `list[int] | None` gives int and NoneType."""
    origin = get_origin(hint)
    if origin in (Callable, type):
        return [Callable]
    if origin in (None, Literal):
        return [hint]
    return [leaf for part in get_args(hint) for leaf in _leaves(part)]


def _is_plain(leaf: Any) -> bool:
    return leaf in (bool, int, float, str, Path, NoneType, Ellipsis) or get_origin(leaf) is Literal


def _describe(hint: Any) -> str:
    if get_origin(hint) in (Union, UnionType):
        return " or ".join(_describe(part) for part in get_args(hint))
    if get_origin(hint) is Literal:
        return "one of " + ", ".join(map(str, get_args(hint)))
    words = {int: "a whole number", float: "a number", str: "text", bool: "true or false", NoneType: "null"}
    return words.get(hint, f"a {hint.__name__}" if isinstance(hint, type) else str(hint))


def _wrong_namespace(class_path: str) -> UserError:
    return UserError(
        f"{class_path} is built on the `lightning` package, and lstmlab runs on `pytorch_lightning`; the two do not "
        "mix. Change its import (`import lightning as L`) to `import pytorch_lightning as L`."
    )
