"""The one exception that stands for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 90


class UserError(ValueError):
    """A mistake that the user can fix. The message names the cause and the fix; the command exits with status 2."""


def unknown(kind: str, name: object, choices: Iterable[object]) -> UserError:
    """The error for a name that is not among the choices, with the nearest one suggested."""
    names = [str(choice) for choice in choices]
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 10], "...", *names[-10:]]
    listed = f"Choose from: {', '.join(names)}." if names else "There are none."
    return UserError(f"Unknown {kind} {name!r}.{hint} {listed}")
