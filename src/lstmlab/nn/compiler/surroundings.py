"""What a step reads besides its arguments. A trace holds these values as constants, and is stale once one changes."""

import dis
import operator
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from lstmlab.cells.contract import Cell

LIBRARIES = {"torch", "numpy", *sys.stdlib_module_names}  # their code is taken to stay as it is
ATTRIBUTE_USES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST"}  # a constant may go to getattr

options_of = object.__getstate__  # as `vars`, but with slots too
Read = Callable[[], object]


class Surroundings:
    """The code, class attributes, globals and closures that a cell's step names, and all that those name in turn."""

    def __init__(self, cell: Cell) -> None:
        self._names, known = {"step", "states", "__call__", "forward", "backward"}, 0
        while known < len(self._names):  # a function found late may name an attribute of an object found early
            known = len(self._names)
            self._found: dict[int, object] = {id(cell): cell}
            self._references: list[Read] = []
            self._contents: list[Read] = []
            self._visit([type(cell), options_of(cell)])
        self._objects, self._values = [read() for read in self._references], [read() for read in self._contents]

    def random_state(self) -> bytes:
        """That of Python's and numpy's generators among them."""
        generators = random.Random, np.random.RandomState, np.random.Generator
        return pickle.dumps([thing for thing in self._found.values() if type(thing) in generators])

    def unchanged(self) -> bool:
        """The cell's own attributes are left to the caller. This runs at every call of a layer, so it loops in C."""
        if self._contents and list(map(operator.call, self._contents)) != self._values:
            return False
        return all(map(operator.is_, map(operator.call, self._references), self._objects))

    def _visit(self, things: Iterable[Any]) -> None:
        for thing in things:
            if id(thing) not in self._found:
                self._found[id(thing)] = thing
                if isinstance(thing, np.ndarray | dict | list):
                    self._contents.append(thing.tobytes if isinstance(thing, np.ndarray) else thing.__len__)
                reads = list(self._changeable_parts(thing))
                self._references += reads
                self._visit([*_fixed_parts(thing), *(read() for read in reads)])

    def _changeable_parts(self, thing: Any) -> Iterator[Read]:
        if isinstance(thing, dict):
            yield from (partial(thing.get, key) for key in thing)
        elif isinstance(thing, list):
            yield from (partial(thing.__getitem__, index) for index in range(len(thing)))
        elif isinstance(thing, FunctionType):
            if str(thing.__module__).partition(".")[0] in LIBRARIES:
                return
            named = {(i.opname, i.argval) for i in _instructions(thing.__code__) if isinstance(i.argval, str)}
            self._names.update(name for use, name in named if use in ATTRIBUTE_USES)
            yield from (partial(thing.__globals__.get, name) for use, name in named if use == "LOAD_GLOBAL")
            yield partial(getattr, thing, "__code__")  # a notebook's autoreload replaces it
            yield from (partial(_enclosed, variable) for variable in thing.__closure__ or ())
        elif isinstance(thing, type):
            self._names.update(getattr(thing, "__constants__", ()))  # the options of a layer such as nn.LeakyReLU
            for name in self._names.intersection(dir(thing)) if thing.__module__ != "builtins" else ():
                for base in thing.__mro__:  # a subclass may yet come to override it
                    yield partial(vars(base).get, name)
                    if name in vars(base):
                        break
        elif hasattr(thing, "__dict__"):
            yield from (partial(vars(thing).get, name) for name in self._names.intersection(dir(thing)))
        else:
            for name in self._names.intersection(getattr(type(thing), "__slots__", ())):
                yield partial(getattr, thing, name, None)


def _fixed_parts(thing: Any) -> Iterable[object]:
    match thing:
        case tuple():
            return thing
        case FunctionType():
            return thing.__defaults__, thing.__kwdefaults__
        case MethodType():
            return thing.__self__, thing.__func__
        case BuiltinMethodType():
            return [thing.__self__]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
        case partial():
            return thing.func, thing.args, thing.keywords
    return [type(thing)]


def _enclosed(variable: CellType) -> object:
    try:
        return variable.cell_contents
    except ValueError:  # not assigned yet
        return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of a function, and of the functions and comprehensions inside it."""
    for instruction in dis.get_instructions(code):
        yield from _instructions(instruction.argval) if isinstance(instruction.argval, CodeType) else [instruction]
