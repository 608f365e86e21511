"""The one error for a user's mistake. The command line prints it and exits 2."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_MOST_SHOWN = 50


class Problem(NamedTuple):
    """One mistake: what is wrong, where, and how to fix it."""

    cause: str
    place: str | None = None
    fix: str | None = None

    def __str__(self) -> str:
        first = f"{self.place}: {self.cause}" if self.place else self.cause
        return "\n  ".join([first, *(self.fix or "").splitlines()])


class UsageError(Exception):
    """Bad usage or input. The message names the place, the cause and the way out."""

    def __init__(self, cause: str, *, place: object = None, fix: str | None = None) -> None:
        super().__init__(cause)
        self.problems = [Problem(cause, None if place is None else str(place), fix)]

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def raise_problems(problems: Sequence[Problem]) -> None:
    """Raise all the problems at once, if there are any."""
    if not problems:
        return
    error = UsageError(problems[0].cause)
    error.problems = list(problems[:_MOST_SHOWN])
    if len(problems) > _MOST_SHOWN:
        error.problems.append(Problem(f"and {len(problems) - _MOST_SHOWN} more"))
    raise error


def suggest(word: str, known: Iterable[str]) -> str:
    """Advice for a misspelt name: the nearest known name, or else a list of them."""
    from difflib import get_close_matches

    names = list(known)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There is none to choose from."
    return f"Use one of: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
