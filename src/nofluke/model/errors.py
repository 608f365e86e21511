"""The one error for a user's mistake. The command line prints it and exits 2."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

_MOST_SHOWN = 50
_MOST_SAME, _MOST_ALIKE = 2, 10
_VALUES = re.compile(r'"[^"]*"|\d+')
_THE_REST = re.compile(r"and ([\d,]+) more")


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
    """Raise all the problems at once, if there are any. One that a file repeats is told once."""
    if not problems:
        return
    problems = _folded(problems, str, _MOST_SAME, "the same")
    problems = _folded(problems, lambda text: _VALUES.sub("", text), _MOST_ALIKE, "much the same")
    error = UsageError(problems[0].cause)
    error.problems = problems[:_MOST_SHOWN]
    # Problems may be raised again with others, and then one of them already counts a rest.
    rests = [_THE_REST.fullmatch(problem.cause) for problem in problems[_MOST_SHOWN:]]
    if left_out := sum(int(rest[1].replace(",", "")) if rest else 1 for rest in rests):
        error.problems.append(Problem(f"and {left_out:,} more"))
    raise error


def _folded(
    problems: Sequence[Problem], kind_of: Callable[[str], str], most: int, how: str
) -> list[Problem]:
    """Where a file has more than `most` problems of a kind, keep the first and count the others."""
    kinds: dict[object, list[int]] = {}
    for index, (cause, place, fix) in enumerate(problems):
        file, _, line = (place or "").rpartition(":")
        kind = (file, kind_of(cause), kind_of(fix or "")) if line.isdigit() else index
        kinds.setdefault(kind, []).append(index)
    kept = dict(enumerate(problems))
    for first, *others in kinds.values():
        if len(others) >= most:
            cause = f"{kept[first].cause} ({how} in {len(others) + 1:,} places in this file)"
            kept[first] = kept[first]._replace(cause=cause)
            for index in others:
                del kept[index]
    return list(kept.values())


def suggest(word: str, known: Iterable[str]) -> str:
    """Advice for a misspelt name: the nearest known name, or else a list of them."""
    from difflib import get_close_matches

    names = list(known)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    if not names:
        return "There is none to choose from."
    return f"Use one of: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
