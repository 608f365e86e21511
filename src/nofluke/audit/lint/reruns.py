"""The options of pytest-rerunfailures, wherever they are given."""

import re
from collections.abc import Iterable, Sequence

import regex

from nofluke.audit.lint.findings import Fault, bare_reruns
from nofluke.audit.lint.programs import option_values
from nofluke.formats import limits

# What `--only-rerun` is matched against when an answer is wrong.
_WRONG_ANSWER = "AssertionError: assert 1 == 2"


def retries_in(text: str) -> int | None:
    """None for a count that is not written out, such as a variable."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text.strip()) else None


def spares_wrong_answers(patterns: Iterable[str]) -> bool:
    """Whether there is a filter, and a failed assertion does not get through it."""
    patterns = list(patterns)
    return bool(patterns) and not any(map(_matches_a_wrong_answer, patterns))


def is_narrowed(words: Sequence[str]) -> bool:
    filters = (value for _, value in option_values(words, "--only-rerun"))
    return "--nofluke" in words or spares_wrong_answers(filters)


def bare_rerun_option(words: Sequence[str]) -> tuple[int, Fault] | None:
    """The position of the option among the words, and what is wrong with it."""
    for option in ("--force-reruns", "--reruns"):
        for index, value in option_values(words, option)[-1:]:
            if retries_in(value) == 0 or is_narrowed(words):
                return None
            has_filter = bool(option_values(words, "--only-rerun"))
            how = "an --only-rerun that matches assertions" if has_filter else "no --only-rerun"
            return index, bare_reruns(f"{option} {value} with {how}", retries_in(value))
    return None


def _matches_a_wrong_answer(pattern: str) -> bool:
    try:
        return bool(regex.search(pattern, _WRONG_ANSWER, timeout=limits.REGEX_SECONDS))
    except (regex.error, TimeoutError):
        return False
