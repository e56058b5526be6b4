"""Column names as people type them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from lstmlab.errors import UserError, unknown

Names = str | Sequence[str] | None


def as_list(names: object) -> list[str]:
    """None, one value or several, as a list of strings."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return [str(name) for name in names]
    return [] if names is None else [str(names)]


def fold(name: str) -> str:
    """What is left of a name when case, width, spaces and underscores do not count."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_columns(names: Names, columns: Iterable[str]) -> list[str]:
    """The table's own spelling of each name, without repeats."""
    columns = list(columns)
    found = []
    for name in as_list(names):
        matches = [name] if name in columns else [column for column in columns if fold(column) == fold(name)]
        if not matches:
            raise unknown("column", name, columns)
        twins = matches + [column for column in columns if column == f"{matches[0]} (2)"]
        if len(twins) > 1:
            raise UserError(f"Several columns are called {name!r}: {', '.join(twins)}. Rename all but one of them.")
        found.append(matches[0])
    return list(dict.fromkeys(found))


def distinct(names: Iterable[str]) -> list[str]:
    """Names without stray spaces. A blank one becomes `column3`, a repeated one `name (2)`."""
    seen: Counter[str] = Counter()
    result: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = " ".join(name.split()) or f"column{position}"
        unique = name
        while unique in result:
            seen[name] += 1
            unique = f"{name} ({seen[name] + 1})"
        result[unique] = None
    return list(result)
