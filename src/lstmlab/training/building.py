"""Builds objects from settings. A class's signature is its schema, and jsonargparse checks each value against it."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, is_dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from types import NoneType, SimpleNamespace
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import yaml
from pytorch_lightning import LightningDataModule
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from lstmlab.cells.contract import Cell
from lstmlab.errors import UserError, unknown
from lstmlab.imports import declared_parameters, heavy_imports
from lstmlab.training.settings import Settings, is_class_path, is_object

_BUILT_WITHOUT_TRUST = (nn.Module, LightningDataModule, Cell)  # if lstmlab defines the class
_UNTYPED = (Any, object, dict, list, tuple)


@dataclass
class Builder:
    """Builds objects, and returns with each its settings as typed plain data, defaults written out.

    In its methods, `where` is a setting's name as its flag spells it, and `hint` is the type that the setting takes.
    """

    trusted: bool  # without trust, only lstmlab's own model, data and cell classes are built, from plain values
    code: list[str] = field(default_factory=list)  # the folders in which to look for other classes
    facts: dict[str, Any] = field(default_factory=dict)  # fill the arguments of the same name that settings leave out
    filled: dict[str, inspect.Parameter] = field(default_factory=dict)  # the arguments that facts did fill, by flag
    imported: bool = False  # whether the settings did need trust

    def build(
        self, description: Any, hint: Any, where: str, ready: dict[str, Any] | None = None
    ) -> tuple[Any, Settings]:
        """An object from its `class_path` and `init_args`. `ready` holds arguments that replace those described."""
        class_path, given = _parts(description, where)
        cls = self.locate(class_path, hint, where)
        arguments, typed = self.arguments(cls, given, where)
        return construct(cls, arguments | (ready or {}), where), {"class_path": class_path, "init_args": typed}

    def locate(self, class_path: Any, hint: Any, where: str) -> type:
        """The class that a class path names, if the setting takes it."""
        cls = self._import(class_path, where)
        bases = tuple(leaf for leaf in _leaves(hint) if not _is_plain(leaf))
        is_model_or_data = isinstance(cls, type) and issubclass(cls, _BUILT_WITHOUT_TRUST)
        if not (is_model_or_data or (is_dataclass(cls) and cls in bases)):
            self._admit(class_path, where)
        if any(parent.__module__.startswith("lightning.") for parent in getattr(cls, "__mro__", ())):
            raise _wrong_namespace(class_path)
        if Any not in bases and not (isinstance(cls, type) and issubclass(cls, bases)):
            raise UserError(f"`{where}` takes {describe(hint)}, which {class_path!r} is not.")
        return cls

    def arguments(self, cls: type, given: Any, where: str, defaults: bool = True) -> tuple[dict[str, Any], Settings]:
        """The arguments for `cls`: as its constructor takes them, and as a file stores them."""
        arguments, typed = self._given(cls, given, where)
        named = parameters(cls)
        for name, parameter in named.items():
            if name in arguments:
                continue
            if name in self.facts:
                arguments[name], self.filled[f"{where}.{name}"] = self.facts[name], parameter
            elif parameter.default is parameter.empty:
                raise UserError(f"{cls.__name__} needs `{name}`. Set it in the experiment or pass --{where}.{name}.")
            elif defaults and type(parameter.default) in (bool, int, float, str):
                typed[name] = parameter.default  # so that a stored run outlives a change of default
        return arguments, {name: typed[name] for name in [*named, *given] if name in typed}

    def value(self, value: Any, hint: Any, where: str) -> tuple[Any, Any]:
        """One setting: as a constructor takes it, and as a file stores it."""
        classes = [leaf for leaf in _leaves(hint) if not _is_plain(leaf)]
        if not classes:
            return _convert(value, hint, where)
        if any(leaf in _UNTYPED for leaf in classes):
            return self._untyped(value, where)
        if Callable in classes:
            if _names_class(value) and (factory := self._factory(value, hint, where)):
                return factory
        elif _names_class(value):
            return self.build(value, hint, where)
        elif isinstance(value, list) and value and all(map(_names_class, value)):
            return _unzipped([self.build(item, hint, where) for item in value])
        elif isinstance(value, dict) and len(classes) == 1 and is_dataclass(classes[0]):
            arguments, typed = self.arguments(classes[0], value, where)  # type: ignore[arg-type]
            return construct(classes[0], arguments, where), typed
        if (plain := _plain_part(hint)) and not _names_class(value):
            with suppress(UserError):
                return _convert(value, plain, where)
            if Callable in classes and plain is not NoneType:
                raise UserError(f"`{where}` takes {describe(hint)}; got {value!r}.")
        if not isinstance(value, int | float | None):
            self._admit(value, where)  # jsonargparse may read it as a name to import
        return _convert(value, hint, where)

    def find_code(self) -> None:
        """Let Python import from the folders that hold the user's classes."""
        sys.path += [folder for folder in dict.fromkeys([*self.code, str(Path.cwd())]) if folder not in sys.path]

    @contextmanager
    def blaming(self, source: str) -> Iterator[None]:
        """For stored settings and facts, which built once: if lstmlab's own classes now fail, those are damaged."""
        try:
            yield
        except UserError, OSError, MemoryError:
            raise
        except Exception as error:
            if self.imported:
                raise
            raise UserError(f"{source} cannot be used, and may be damaged: {type(error).__name__}: {error}") from error

    def _given(self, cls: type, given: Any, where: str) -> tuple[dict[str, Any], Settings]:
        if not isinstance(given, dict):
            raise UserError(f"`{where}` holds settings by name, such as `--{where}.NAME VALUE`; got {given!r}.")
        named = parameters(cls)
        takes_any = any(p.kind == p.VAR_KEYWORD for p in declared_parameters(cls).values())
        arguments, typed = {}, {}
        for name, value in given.items():
            if name not in named and not takes_any:
                raise unknown(f"`{where}` ({cls.__name__}) setting", name, [n for n in named if n not in self.facts])
            hint = named[name].annotation if name in named else Any
            arguments[name], typed[name] = self.value(value, hint, f"{where}.{name}")
        return arguments, typed

    def _untyped(self, value: Any, where: str) -> tuple[Any, Any]:
        if is_object(value):
            return self.build(value, Any, where)
        if isinstance(value, list):
            return _unzipped([self._untyped(item, where) for item in value])
        if isinstance(value, dict):
            values, typed = _unzipped([self._untyped(item, f"{where}.{name}") for name, item in value.items()])
            return dict(zip(value, values, strict=True)), dict(zip(value, typed, strict=True))
        return _convert(value, int | float | bool | str, where) if isinstance(value, str) else (value, value)

    def _factory(self, description: Any, hint: Any, where: str) -> tuple[Any, Any] | None:
        """For `Callable[..., Optimizer]` and the like: the class with its described arguments, to be called later.

        A function is taken as it is.
        """
        class_path, given = _parts(description, where)
        self._admit(class_path, where)
        cls = self._import(class_path, where)
        if inspect.isroutine(cls) and not given:
            return cls, class_path
        products = [
            get_args(member)[-1] for member in _members(hint) if get_origin(member) is Callable and get_args(member)
        ]
        bases = tuple(leaf for product in products for leaf in _leaves(product) if isinstance(leaf, type))
        if not (isinstance(cls, type) and issubclass(cls, bases)):
            return None
        arguments, typed = self._given(cls, given, where)
        return partial(cls, **arguments), {"class_path": class_path, "init_args": typed}

    def _import(self, class_path: Any, where: str) -> Any:
        module, _, name = str(class_path).rpartition(".")
        if not module.startswith("lstmlab."):
            self._admit(class_path, where)
        try:
            with heavy_imports():
                found = getattr(import_module(module), name)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            if getattr(error, "name", None) == "lightning":
                raise _wrong_namespace(class_path) from error
            raise UserError(
                f"Cannot import {class_path!r} for `{where}`: {error}. Write it as `file_name.ClassName`, "
                "with the file beside the experiment or in the working folder."
            ) from error
        if not str(getattr(found, "__module__", "")).startswith("lstmlab."):
            self._admit(class_path, where)
        return found

    def _admit(self, name: Any, where: str) -> None:
        if not self.trusted:
            raise UserError(
                f"This run names code other than lstmlab's models, data and cells (`{where}`: {name!r}), which opening "
                "it would execute. If you trust that code, pass --trust (in Python, trust=True)."
            )
        self.imported = True
        self.find_code()


def construct(cls: Any, arguments: dict[str, Any], where: str) -> Any:
    """Call a constructor. A value that it refuses is the user's mistake."""
    try:
        return cls(**arguments)
    except UserError:
        raise
    except (ValueError, ModuleNotFoundError, MisconfigurationException) as error:
        raise UserError(f"`{where}`: {error}") from error


def parameters(cls: Any) -> dict[str, inspect.Parameter]:
    """A constructor's named parameters. A hint that is missing, or exists only for type checkers, becomes Any."""
    function = inspect.unwrap(cls.__init__)
    names = vars(sys.modules[cls.__module__]) | getattr(function, "__globals__", {})
    found = {}
    for name, parameter in declared_parameters(cls).items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            hint: Any = Any
            if parameter.annotation is not parameter.empty:
                with suppress(NameError, AttributeError):
                    hint = get_type_hints(SimpleNamespace(__annotations__={name: parameter.annotation}), names)[name]
            found[name] = parameter.replace(annotation=hint)
    return found


def list_settings(builder: Builder, description: Any, hint: Any, where: str) -> Iterator[tuple[str, Any, Any]]:
    """The flag, value and type of a setting and of all those below it. One without a value has `Parameter.empty`."""
    classes = [leaf for leaf in _leaves(hint) if not _is_plain(leaf)]
    if is_object(description) or (is_class_path(description) and classes and Any not in classes):
        class_path, given = _parts(description, where)
        cls: Any = builder.locate(class_path, Any, where)
        yield where, class_path, hint
    elif len(classes) == 1 and is_dataclass(classes[0]):
        cls, given = classes[0], description if isinstance(description, dict) else {}
    else:
        yield where, description, hint
        return
    for name, parameter in parameters(cls).items():
        yield from list_settings(builder, given.get(name, parameter.default), parameter.annotation, f"{where}.{name}")


def describe(hint: Any) -> str:
    """A type in words."""
    if _members(hint) != (hint,):
        return " or ".join(dict.fromkeys(map(describe, _members(hint))))
    if get_origin(hint) is Literal:
        return "one of " + ", ".join(map(str, get_args(hint)))
    if get_origin(hint) is Callable:
        return "a class path"
    words = {
        int: "a whole number",
        float: "a number",
        str: "text",
        bool: "true or false",
        NoneType: "null",
        Any: "anything",
    }
    return words.get(hint, f"a {hint.__name__}" if isinstance(hint, type) else str(hint))


def _parts(description: Any, where: str) -> tuple[Any, Any]:
    if isinstance(description, str):
        return description, {}
    if not is_object(description) or set(description) - {"class_path", "init_args"}:
        raise UserError(f"`{where}` takes a `class_path` and, beside it, the class's `init_args`.")
    return description["class_path"], description.get("init_args") or {}


def _names_class(value: Any) -> bool:
    return is_object(value) or is_class_path(value)


def _unzipped(pairs: list[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    return [first for first, _ in pairs], [second for _, second in pairs]


def _convert(value: Any, hint: Any, where: str) -> tuple[Any, Any]:
    if _fits(value, hint):  # most settings; importing jsonargparse and making a parser for each would double `load`
        return value, value
    from jsonargparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=hint)
    try:
        parsed = parser.parse_object({"value": value})
        if value is None:
            raise ArgumentError(None, "jsonargparse lets None through")
    except ArgumentError as error:
        raise UserError(f"`{where}` takes {describe(hint)}; got {value!r}.") from error
    if isinstance(parsed.value, Path):
        parsed.value = parsed.value.expanduser().absolute()  # a stored run opens from any working folder
    return parser.instantiate(parsed).value, yaml.safe_load(parser.dump(parsed, skip_unset=False))["value"]


def _fits(value: Any, hint: Any) -> bool:
    """Whether a value has its type already. A flag's text has not, where a number is allowed too."""
    members = _members(hint)
    if isinstance(value, list):
        return any(get_origin(m) is list and all(_fits(item, get_args(m)[0]) for item in value) for m in members)
    if isinstance(value, str) and any(member in (int, float, bool) for member in members):
        return False
    return type(value) in members or any(get_origin(m) is Literal and value in get_args(m) for m in members)


def _members(hint: Any) -> tuple[Any, ...]:
    if isinstance(hint, TypeAliasType):
        return _members(hint.__value__)
    return sum(map(_members, get_args(hint)), ()) if get_origin(hint) is Union else (hint,)


def _leaves(hint: Any) -> list[Any]:
    """The types of the single values that a hint allows: `list[int] | None` gives int and NoneType."""
    if isinstance(hint, TypeAliasType):
        return _leaves(hint.__value__)
    origin = get_origin(hint)
    if origin in (Callable, type):
        return [Callable]
    if origin in (None, Literal):
        return [hint]
    return [leaf for part in get_args(hint) for leaf in _leaves(part)] or [Any]


def _plain_part(hint: Any) -> Any:
    """The members of a union that a YAML file can spell without naming code, or None."""
    plain = tuple(member for member in _members(hint) if all(map(_is_plain, _leaves(member))))
    return Union[plain] if plain else None  # noqa: UP007


def _is_plain(leaf: Any) -> bool:
    return leaf in (bool, int, float, str, Path, NoneType, Ellipsis) or get_origin(leaf) is Literal


def _wrong_namespace(class_path: str) -> UserError:
    return UserError(
        f"{class_path} is built on the `lightning` package, and lstmlab runs on `pytorch_lightning`; the two do not "
        "mix. Change its import (`import lightning as L`) to `import pytorch_lightning as L`."
    )
