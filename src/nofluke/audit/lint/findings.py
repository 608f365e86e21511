"""What the rules report: each finding with its fix, and the comment that silences one.

It also judges the options of pytest-rerunfailures, which several kinds of file can hold.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex
from msgspec import Struct

from nofluke.formats import limits
from nofluke.model.words import percent

MASKED_FAILURE = "masked-failure"

_EXAMPLE_RATE = 0.6
_TRANSPORT_ERRORS = "RateLimitError|APIConnectionError|APITimeoutError"
_SILENCER = re.compile(r"(?:#|//|/\*|;)\s*nofluke:\s*ignore\[([^\]]*)\]")
_COMMENT_LINE = re.compile(r"\s*(?:#|//|/\*|;)")

# What `--only-rerun` is matched against when an answer is wrong.
_WRONG_ANSWER = "AssertionError: assert 1 == 2"


class LintFinding(Struct, frozen=True):
    file: str
    line: int
    rule: str
    message: str
    fix: str


class Violation(NamedTuple):
    """A finding before its file and line are known."""

    rule: str
    message: str
    fix: str


def is_silenced(finding: LintFinding, lines: Sequence[str]) -> bool:
    """Whether an ignore comment is on the finding's line, or in the comments just above it."""
    index = min(finding.line, len(lines)) - 1
    # A shell line that ends in a backslash cannot hold a comment, so look above the whole command.
    first = index
    while first > 0 and lines[first - 1].endswith("\\"):
        first -= 1
    while first > 0 and _COMMENT_LINE.match(lines[first - 1]):
        first -= 1
    return any(
        finding.rule in re.split(r"[\s,]+", rules)
        for line in lines[first : index + 1]
        for rules in _SILENCER.findall(line)
    )


def _odds_of_passing(retries: int | None) -> str:
    """Say how often retries make a flaky case pass. An unknown number is taken as two."""
    attempts = min(retries or 2, 10**6) + 1
    passing = min(1 - (1 - _EXAMPLE_RATE) ** attempts, 0.9999)
    return f"a 60% case passes one of {attempts:,} attempts {percent(passing)} of the time"


def bare_reruns(what: str, retries: int | None, *, in_marker: bool = False) -> Violation:
    option = "only_rerun=" if in_marker else "--only-rerun "
    otherwise = "remove the marker" if in_marker else "run pytest with --nofluke"
    return Violation(
        "bare-reruns",
        f"{what} retries wrong answers too: {_odds_of_passing(retries)}.",
        f'Retry transport faults alone, with {option}"{_TRANSPORT_ERRORS}", or {otherwise}.',
    )


def vitest_retry(what: str, retries: int | None) -> Violation:
    return Violation(
        "vitest-retry",
        f"{what} retries wrong answers too: {_odds_of_passing(retries)}.",
        "Retry transport faults alone, with retry: { count: 2, condition: /^(429|5\\d\\d) / } "
        "(Vitest 4.1 or later), and measure variance with `nofluke exec`.",
    )


def retried_eval(what: str, retries: int | None = None) -> Violation:
    return Violation(
        "retried-eval",
        f"{what} runs the evals again until they pass: {_odds_of_passing(retries)}.",
        "Run the evals once, and retry only the set-up, in a step of its own. `nofluke run` "
        "retries transport faults itself, and counts every sample.",
    )


def self_rerun(what: str) -> Violation:
    return Violation(
        "self-rerun",
        f"{what} starts the workflow again when it fails: {_odds_of_passing(None)}.",
        "Remove it, or make it depend on a set-up step alone: "
        "if: failure() && steps.setup.outcome == 'failure'.",
    )


def masked_failure(what: str) -> Violation:
    return Violation(
        MASKED_FAILURE,
        f"{what} keeps the check green when the evals fail.",
        "Remove it. Give later steps `if: always()` to keep them running, and quarantine known "
        "failures with `nofluke quarantine add`.",
    )


def retries_in(text: str) -> int | None:
    """The count in `text`, or None if it is not a plain number, as with a variable."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text.strip()) else None


def spares_wrong_answers(patterns: Iterable[str]) -> bool:
    """Whether there is a filter on reruns, and a failed assertion does not match it."""
    patterns = list(patterns)
    return bool(patterns) and not any(map(_matches_a_wrong_answer, patterns))


def is_narrowed(words: Sequence[str]) -> bool:
    """Whether these pytest options keep a wrong answer from being retried."""
    filters = (value for _, value in option_values(words, "--only-rerun"))
    return "--nofluke" in words or spares_wrong_answers(filters)


def bare_rerun_option(words: Sequence[str]) -> tuple[int, Violation] | None:
    """Find a rerun option that retries wrong answers. Returns its position and the violation."""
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


def option_values(words: Sequence[str], option: str) -> list[tuple[int, str]]:
    """The position and the value of each `--option value` and `--option=value`."""
    found = []
    for index, word in enumerate(words):
        name, equals, value = word.partition("=")
        if name == option:
            found.append((index, value if equals else "".join(words[index + 1 : index + 2])))
    return found
