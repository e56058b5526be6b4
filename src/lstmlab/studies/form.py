"""What a study's YAML file may say. Each class's fields are the keys of one of its sections."""

import re
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, TypeVar, get_type_hints

from lstmlab.errors import UserError, unknown
from lstmlab.training.building import Builder, construct
from lstmlab.training.direction import Mode

T = TypeVar("T")
Label = bool | int | float | str  # one value of something varied
Labels = dict[str, Label]
Selector = dict[str, Label | list[Label]]  # a list allows any of its values
RELATIONS = ("below", "above", "not_below", "not_above")


@dataclass(frozen=True)
class Claim:
    """In each condition that `of` selects, a score stands in one relation to a number or to another condition.

    Args:
        log: Compare logarithms, for scores that differ by factors.
    """

    text: str
    score: str
    of: Selector = field(default_factory=dict)
    below: float | Labels | None = None
    above: float | Labels | None = None
    not_below: float | Labels | None = None
    not_above: float | Labels | None = None
    log: bool = False

    def __post_init__(self) -> None:
        if sum(getattr(self, relation) is not None for relation in RELATIONS) != 1:
            raise ValueError(f"a claim takes exactly one of {', '.join(RELATIONS)}.")

    @property
    def relation(self) -> str:
        return next(relation for relation in RELATIONS if getattr(self, relation) is not None)

    @property
    def other(self) -> float | Labels:
        return getattr(self, self.relation)


@dataclass(frozen=True)
class Chart:
    """`y` against `x`, in a colour for each value of `hue` and a panel for each value of `panels`.

    Args:
        y: A column, or several to be told apart by colour.
        table: Take the columns from this CSV file of each trial, or from its `tensorboard` curves, not from its scores.
        picture: Show this figure of the first selected trial, and draw nothing.
        marks: Levels to mark on the y axis, by name.
    """

    y: str | list[str] = ""
    x: str = ""
    hue: str | None = None
    panels: str | None = None
    of: Selector = field(default_factory=dict)
    table: str | None = None
    picture: str | None = None
    log: Literal["", "x", "y", "xy"] = ""
    marks: dict[str, float] = field(default_factory=dict)
    title: str = ""

    def __post_init__(self) -> None:
        if not (self.picture or (self.x and self.y)):
            raise ValueError("a figure takes `x` and `y`, or `picture`.")

    @property
    def ys(self) -> list[str]:
        return [self.y] if isinstance(self.y, str) else self.y


@dataclass(frozen=True)
class Range:
    """Whole numbers if both ends are."""

    low: int | float
    high: int | float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 if log is true.")


@dataclass(frozen=True)
class Search:
    """Settings drawn by Optuna, `trials` times in each condition.

    Args:
        space: For each setting, a `Range` or a list of choices.
        score, mode: What makes a draw good. `mode` may be left out where the score's name tells it.
        keep: How many of the best draws stand for their condition in claims and figures.
    """

    space: Any
    trials: int = 20
    method: Literal["tpe", "random"] = "tpe"
    score: str = "val/loss"
    mode: Mode | None = None
    keep: int = 1

    def __post_init__(self) -> None:
        if min(self.trials, self.keep) < 1 or not self.space:
            raise ValueError("a search needs a `space`, and `trials` and `keep` of at least 1.")
        if re.search("(?<![a-z])(test|baseline)", self.score.lower()):  # baselines are scored on test data
            raise ValueError("settings chosen by a test score would flatter it. Give a validation score.")

    @property
    def sign(self) -> int:
        """Times this, a lower score is better."""
        return -1 if self.mode == "max" else 1


@dataclass(frozen=True)
class PartForm:
    """A study is one of these, or several under `parts`, for which its own keys are then the defaults."""

    experiment: str | None = None
    probe: str | None = None
    seeds: int | list[int] | None = None
    settings: Any = None
    vary: Any = None
    search: Any = None
    claims: Any = None
    figures: Any = None

    def __post_init__(self) -> None:
        if not (self.experiment or self.probe):
            raise ValueError("name an `experiment` to train, a `probe` to measure with, or both.")


def filled(cls: type[T], given: Any, where: str) -> T:
    """A section of the file, with its keys and the types of its values checked."""
    given, hints = mapping(given, where), get_type_hints(cls)
    for name in given.keys() - hints.keys():
        raise unknown(f"`{where}` key", name, hints)
    for needed in fields(cls):  # type: ignore[arg-type]
        if needed.name not in given and needed.default is MISSING and needed.default_factory is MISSING:
            raise UserError(f"`{where}` needs `{needed.name}`.")
    values = {name: typed(value, hints[name], f"{where}.{name}") for name, value in given.items()}
    return construct(cls, values, where)


def typed(value: Any, hint: Any, where: str) -> Any:
    return value if hint is Any else Builder(trusted=False).value(value, hint, where)[0]


def mapping(given: Any, where: str) -> dict[Any, Any]:
    if not isinstance(given, dict | None):
        raise UserError(f"`{where}` holds lines of `name: value`; got {given!r}.")
    return given or {}
