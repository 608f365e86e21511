"""Tell from the names of a job's steps whether it failed before its tests began.

`setup` is the one answer that would justify an automatic retry, so every doubt gives `other`.
"""

import re
from collections.abc import Sequence

from nofluke.audit.triage.history import FAILED, Step

SETUP, TESTS, OTHER = "setup", "tests", "other"

_TEST_WORDS = (
    r"(?:\b|_)(?:(?:unit|py|vi|c|next)?test(?:s|ing)?|evals?|evaluat\w+|specs?|rspec|jest|e2e"
    r"|tox|nox|cypress|playwright|promptfoo|nofluke|benchmarks?|smoke)(?:\b|_)"
)
_TESTS = re.compile(_TEST_WORDS, re.IGNORECASE)
_GOES_ON_TO_TEST = re.compile(
    r"(?:\band\b|\bthen\b|&|,|;|\+) *(?:run\b|\w* ?(?:py)?test|eval)", re.I
)
_SETUP = re.compile(
    r"(?:run )?(?:set[ -]?up|install|check ?out|clone|restore|cache|download|fetch|pull|log ?in"
    r"|authenticate|initiali[sz]e|configure|prepare|provision|bootstrap|wait for)\b"
    r"|(?:run )?[\w.-]+/(?:checkout|cache|download-artifact|[\w.-]*(?:setup|login|install))"
    r"|(?:run )?(?:sudo |python3? -m |npx )?(?:[\w-]+ (?:pip )?(?:install|ci|sync)|apt(?:-get)? "
    r"|docker (?:pull|login)|nofluke (?:exec --setup|history pull))",
    re.IGNORECASE,
)
_AFTERWARDS = re.compile(r"(?:run actions/)?(?:post|upload|publish|show|stop|complete)\b", re.I)


def failing_step(steps: Sequence[Step]) -> tuple[str, str] | None:
    """The name and phase of the first step that failed, or that a timeout cut short."""
    for conclusions in (FAILED, {"cancelled"}):
        for index, step in enumerate(steps):
            if step.conclusion in conclusions:
                return step.name, _phase(steps, index)
    return None


def _phase(steps: Sequence[Step], index: int) -> str:
    kind = _kind(steps[index].name)
    if kind != SETUP:
        return kind
    before = {_kind(step.name) for step in steps[:index] if step.conclusion != "skipped"}
    tests_were_ahead = any(_kind(step.name) == TESTS for step in steps[index + 1 :])
    return SETUP if TESTS not in before and (OTHER not in before or tests_were_ahead) else OTHER


def _kind(name: str) -> str:
    if _SETUP.match(name) and not _GOES_ON_TO_TEST.search(name):
        return SETUP
    return TESTS if _TESTS.search(name) and not _AFTERWARDS.match(name) else OTHER
