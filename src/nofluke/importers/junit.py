"""JUnit XML, in the dialects of the runners that write it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from xml.etree.ElementTree import Element

from nofluke.formats.digest import file_digest
from nofluke.formats.junit_properties import must_pass
from nofluke.formats.values import parse_number
from nofluke.importers.causes import PASSED, UNKNOWN, Ending, ending_of
from nofluke.importers.junit_names import Dialect, Test, dialect_of, named_tests
from nofluke.importers.report import ListedCase, Report
from nofluke.importers.retried import add_attempts, worst
from nofluke.model.trial import Outcome

ROOTS = ("testsuites", "testsuite")

_RETRY_TAGS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")
_NOT_RUN = {"disabled", "skipped", "skip", "notrun", "ignored", "pending", "suppressed", "untested"}
_BY_STATUS: dict[str, Outcome] = {
    **dict.fromkeys(["failed", "fail", "failure", "timeout", "timedout"], "fail"),
    **dict.fromkeys(["error", "errored", "aborted", "broken", "cancelled", "interrupted"], "error"),
}
_PYTEST_STAGE = re.compile(r'failed on (?:setup|teardown) with "')
_BLIND_SPOTS: dict[Dialect, str] = {
    "vitest": "Vitest's JUnit report has one result for a test whatever its repeats, and hides "
    "that a pass came on a retry. `nofluke init --vitest` writes a reporter that keeps both.",
    "playwright": "Unless it includes retries, Playwright's JUnit report hides that a pass came on "
    "a retry, so the true rate may be lower. Run it with --retries=0.",
    "jest": "Jest's JUnit report hides that a pass came on a retry, so with jest.retryTimes the "
    "true rate may be lower. Its --json report shows retries.",
    "promptfoo": "promptfoo's JUnit report does not mark cached answers, and tells cases apart "
    "by description alone. Its JSON output does both.",
}
_AMBIGUOUS = (
    "Some entries look like passes but share a name with a later one ({n}). That is how "
    "pytest-rerunfailures writes a failed attempt, so they do not count as passes. The report is "
    "ambiguous: if they are other tests, give them other names."
)
_SHARED_NAME = (
    "Some names stand on several entries, which count as trials of one case ({n}). The report does "
    "not say whether they are repeats, retries or different tests."
)
_SKIPPED_THEN_RUN = (
    "Some tests are listed as skipped and then as run ({n}). TestNG writes a failed attempt that "
    "it retried in this way, so each such skip counts as a failure."
)


class _Entry(NamedTuple):
    """One `<testcase>`. It has no endings if it was skipped."""

    endings: list[Ending]
    seconds: float | None


def recognises(root: Element) -> bool:
    return root.tag in ROOTS


def read_junit(report: Report, root: Element) -> None:
    dialect = dialect_of(root)
    retried = any(element.tag in _RETRY_TAGS for element in root.iter())
    report.shows_retries = retried or dialect == "pytest"
    if dialect in _BLIND_SPOTS and not retried:
        report.note(_BLIND_SPOTS[dialect])
    if any(element.get("timestamp") for element in root.iter()):
        report.identity = file_digest(report.path)
    for suite in root.iter():
        if suite.tag in ROOTS:
            _read_suite(report, suite, dialect)
            report.gaps += _suite_gaps(suite)


def _read_suite(report: Report, suite: Element, dialect: Dialect) -> None:
    entries: dict[Test, list[_Entry]] = {}
    elements, required = [], set()
    for element in suite.findall("testcase"):
        if gap := _stands_for_no_test(element, dialect):
            report.gaps.append(gap)
        else:
            elements.append(element)
    for test, element in named_tests(report, suite, elements, dialect):
        entries.setdefault(test, []).append(_Entry(_endings(element), _seconds(element)))
        if must_pass(element):
            required.add(test)
    # pytest's own count leaves superseded attempts out, also under a suite name of the user's.
    reruns = dialect == "pytest" or (dialect == "other" and _count(suite, "tests") == len(entries))
    repeats = dialect == "promptfoo" or (not reruns and _are_repeats(list(entries.values())))
    report.note(_SHARED_NAME, len(entries) if repeats and dialect != "promptfoo" else 0)
    for test, same_name in entries.items():
        case = report.case(test.name, test.variant, title=test.title, file=test.file)
        case.must_pass |= test in required
        if len(same_name) == 1 or repeats:
            _add_each(report, case, same_name)
        else:
            _add_namesakes(report, case, same_name, dialect, reruns)


def _are_repeats(tests: list[list[_Entry]]) -> bool:
    """As with `go test -count`: all tests ran equally often, and one went on after a pass."""
    return len({len(entries) for entries in tests}) == 1 and any(
        entries[-1].endings == [PASSED] and any(e.endings == [PASSED] for e in entries[:-1])
        for entries in tests
    )


def _add_each(report: Report, case: ListedCase, entries: list[_Entry]) -> None:
    for entry in entries:
        if entry.endings:
            add_attempts(report, case, entry.endings, seconds=entry.seconds)
        else:
            report.skip(case)


def _add_namesakes(
    report: Report, case: ListedCase, entries: list[_Entry], dialect: Dialect, reruns: bool
) -> None:
    *earlier, last = entries
    if dialect == "pytest":
        # A failure and its teardown's error are two entries for one attempt.
        blank = [entry for entry in earlier if entry.endings == [PASSED]]
        results = [e for entry in entries for e in entry.endings if e != PASSED] or last.endings
        hidden, final = [UNKNOWN] * len(blank), [worst(results)] if results else []
        report.note(_AMBIGUOUS, len(blank))
    elif all(entry.endings == [PASSED] for entry in earlier) and (
        reruns or (dialect == "other" and last.endings not in ([], [PASSED]))
    ):
        hidden, final = [UNKNOWN] * len(earlier), last.endings
        report.note(_AMBIGUOUS, len(earlier))
    elif dialect == "other" and last.endings and not any(entry.endings for entry in earlier):
        hidden, final = [UNKNOWN] * len(earlier), last.endings
        report.note(_SKIPPED_THEN_RUN)
    elif last.endings and all(e.endings and e.endings[-1] != PASSED for e in earlier):
        hidden, final = [ending for entry in earlier for ending in entry.endings], last.endings
        report.note(_SHARED_NAME)
    else:
        report.note(_SHARED_NAME)
        _add_each(report, case, entries)
        return
    _add_each(report, case, [_Entry([*hidden, *final], last.seconds)])


def _endings(testcase: Element) -> list[Ending]:
    """In the order of the attempts: Surefire's flaky ones came first, and its reruns last."""
    before = [_ending(child) for child in testcase if child.tag.startswith("flaky")]
    after = [_ending(child) for child in testcase if child.tag in _RETRY_TAGS[2:]]
    problems = [child for child in testcase if child.tag in ("failure", "error")]
    status = (testcase.get("status") or testcase.get("result") or "").strip().lower()
    if before and [problem.get("type") for problem in problems] == ["flaky failure"]:
        own = [PASSED]  # nextest: it passed in the end, and was set to fail for being flaky
    elif problems:
        own = [worst([_ending(problem) for problem in problems])]
    elif status in _BY_STATUS:
        own = [Ending(_BY_STATUS[status])]
    elif status in _NOT_RUN or testcase.find("skipped") is not None:
        own = []
    else:
        own = [PASSED]
    return [*before, *own, *after]


def _ending(problem: Element) -> Ending:
    text = problem.get("message") or problem.text or ""
    text = text.strip() or problem.findtext("stackTrace") or ""
    is_error = problem.tag.lower().endswith("error")
    if stage := _PYTEST_STAGE.match(text):
        return Ending("error", text, ending_of(text[stage.end() :]).fault)
    otherwise: Outcome = "error" if is_error else "fail"
    return ending_of(text, type_name=problem.get("type"), trace=problem.text, otherwise=otherwise)


def _stands_for_no_test(testcase: Element, dialect: Dialect) -> str | None:
    """Runners report a file that did not load, or their own crash, as if it were a test."""
    name, owner = testcase.get("name", "").strip(), testcase.get("classname", "").strip()
    problem = next((child for child in testcase if child.tag in ("failure", "error")), None)
    if not name:
        return f"{owner or 'a test'} did not finish, or could not start."
    if problem is None:
        return None
    if owner == "vitest unhandled errors":  # its name is the error's text, which may be output
        return "an error was raised outside any test."
    if (
        problem.get("message") in ("collection failure", "internal error")
        or (dialect == "vitest" and name == owner)
        or (dialect == "jest" and "Test suite failed to run" in f"{owner} {name}")
        or (dialect == "go" and name == "TestMain")
        or name in ("initializationError", "executionError", "[build failed]", "[setup failed]")
    ):
        where = name if owner in ("", name) else f"{owner} {name}"
        return f"{where} broke outside any test, so tests may be missing."
    return None


def _suite_gaps(suite: Element) -> Iterator[str]:
    if suite.find("error") is not None or suite.find("failure") is not None:
        yield "a suite broke outside any test, so tests may be missing."
    if suite.find(".//testcase") is None and (claimed := _count(suite, "tests")):
        yield f"a suite counts {claimed:,} tests and lists none."
    elif _count(suite, "failures") + _count(suite, "errors") and not any(
        element.tag in ("failure", "error", *_RETRY_TAGS)
        or element.get("status", "").strip().lower() in _BY_STATUS
        for element in suite.iter()
    ):
        yield "a suite counts failures or errors and lists none."


def _count(suite: Element, attribute: str) -> int:
    text = suite.get(attribute, "").strip()
    return int(text) if text.isdecimal() and len(text) < 19 else 0


def _seconds(testcase: Element) -> float | None:
    with suppress(ValueError):
        return parse_number(testcase.get("time"))
    return None
