"""The rules' findings, each with its fix, and the comment that silences one."""

import re
from collections.abc import Sequence

from msgspec import Struct

from nofluke.model.words import percent

BARE_RERUNS = "bare-reruns"
VITEST_RETRY = "vitest-retry"
RETRIED_EVAL = "retried-eval"
SELF_RERUN = "self-rerun"
MASKED_FAILURE = "masked-failure"

_EXAMPLE_RATE = 0.6
_TRANSPORT_ERRORS = "RateLimitError|APIConnectionError|APITimeoutError"
_SILENCER = re.compile(r"(?:#|//|/\*|;)\s*nofluke:\s*ignore\[([^\]]*)\]")
_COMMENT_LINE = re.compile(r"\s*(?:#|//|/\*|;)")


class LintFinding(Struct, frozen=True, order=True):
    file: str
    line: int
    rule: str
    message: str
    fix: str


class Fault(Struct, frozen=True):
    """A finding that has no place yet."""

    rule: str
    message: str
    fix: str

    def at(self, file: str, line: int) -> LintFinding:
        return LintFinding(file, line, self.rule, self.message, self.fix)


def is_silenced(finding: LintFinding, lines: Sequence[str]) -> bool:
    """By a comment on its line, or in the comment lines right above it."""
    index = min(finding.line, len(lines)) - 1
    # A shell line that goes on with a backslash can hold no comment, so look from its start.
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


def arithmetic(retries: int | None) -> str:
    """Where the number of retries is not known, two stand in for it."""
    attempts = min(retries or 2, 10**6) + 1
    passing = min(1 - (1 - _EXAMPLE_RATE) ** attempts, 0.9999)
    return f"a 60% case passes one of {attempts:,} attempts {percent(passing)} of the time"


def bare_reruns(what: str, retries: int | None, *, in_marker: bool = False) -> Fault:
    option = "only_rerun=" if in_marker else "--only-rerun "
    otherwise = "remove the marker" if in_marker else "run pytest with --nofluke"
    return Fault(
        BARE_RERUNS,
        f"{what} retries wrong answers too: {arithmetic(retries)}.",
        f'Retry transport faults alone, with {option}"{_TRANSPORT_ERRORS}", or {otherwise}.',
    )


def vitest_retry(what: str, retries: int | None) -> Fault:
    return Fault(
        VITEST_RETRY,
        f"{what} retries wrong answers too: {arithmetic(retries)}.",
        "Retry transport faults alone, with retry: { count: 2, condition: /^(429|5\\d\\d) / } "
        "(Vitest 4.1 or later), and measure variance with `nofluke exec`.",
    )


def retried_eval(what: str, retries: int | None = None) -> Fault:
    return Fault(
        RETRIED_EVAL,
        f"{what} runs the evals again until they pass: {arithmetic(retries)}.",
        "Run the evals once, and retry only the set-up, in a step of its own. `nofluke run` "
        "retries transport faults itself, and counts every sample.",
    )


def self_rerun(what: str) -> Fault:
    return Fault(
        SELF_RERUN,
        f"{what} starts the workflow again when it fails: {arithmetic(None)}.",
        "Remove it, or make it depend on a set-up step alone: "
        "if: failure() && steps.setup.outcome == 'failure'.",
    )


def masked_failure(what: str) -> Fault:
    return Fault(
        MASKED_FAILURE,
        f"{what} keeps the check green when the evals fail.",
        "Remove it. Give later steps `if: always()` to keep them running, and quarantine known "
        "failures with `nofluke quarantine add`.",
    )
