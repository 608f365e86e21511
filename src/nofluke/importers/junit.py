"""JUnit XML, in the dialects of the runners that write it.

The format has no standard way to show a retry or a repeat, so most of this module works out what
several entries with one name mean.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element

from nofluke.formats.digest import file_digest
from nofluke.formats.values import parse_number
from nofluke.formats.xml_files import must_pass
from nofluke.importers.endings import PASSED, UNKNOWN, AttemptEnd, ending_of, worst
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import ListedCase, Report, Variant
from nofluke.model.errors import UsageError
from nofluke.model.trial import Outcome

_Dialect = Literal["pytest", "vitest", "jest", "playwright", "promptfoo", "go", "other"]

_ROOTS = ("testsuites", "testsuite")

_RETRY_TAGS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")
_NOT_RUN = {"disabled", "skipped", "skip", "notrun", "ignored", "pending", "suppressed", "untested"}
_BY_STATUS: dict[str, Outcome] = {
    **dict.fromkeys(["failed", "fail", "failure", "timeout", "timedout"], "fail"),
    **dict.fromkeys(["error", "errored", "aborted", "broken", "cancelled", "interrupted"], "error"),
}
_PYTEST_STAGE = re.compile(r'failed on (?:setup|teardown) with "')
_BLIND_SPOTS: dict[_Dialect, str] = {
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


_BY_ROOT_NAME: dict[str, _Dialect] = {
    "pytest": "pytest",
    "pytest tests": "pytest",
    "vitest tests": "vitest",
    "jest tests": "jest",
    "promptfoo": "promptfoo",
}
_SCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_PYTEST_REPEAT = re.compile(r"(?:\[|-)(\d{1,6})-(\d{1,6})\]$")
_PROMPTFOO_NAME = re.compile(r"test \d+(?:: (.*))?", re.DOTALL)
_PROMPTFOO_SUITE = re.compile(r"\[(.*)\] (prompt \d+.*)", re.DOTALL)


class _JunitTest(NamedTuple):
    """Identifies a result: equal entries are attempts at it. `step` numbers a repeat."""

    name: str
    title: str
    file: str | None = None
    variant: Variant = ()
    step: str = ""


class _Testcase(NamedTuple):
    """One `<testcase>`. It has no endings if it was skipped."""

    endings: list[AttemptEnd]
    seconds: float | None
    must_pass: bool


def _recognises(root: Element) -> bool:
    return root.tag in _ROOTS


def _read(report: Report, root: Element) -> None:
    dialect = _dialect_of(root)
    retried = any(element.tag in _RETRY_TAGS for element in root.iter())
    report.shows_retries = retried or dialect == "pytest"
    if dialect in _BLIND_SPOTS and not retried:
        report.note(_BLIND_SPOTS[dialect])
    if any(element.get("timestamp") for element in root.iter()):
        report.identity = file_digest(report.path)
    for suite in root.iter():
        if suite.tag in _ROOTS:
            _read_suite(report, suite, dialect)
            report.gaps += _suite_gaps(suite)


def _dialect_of(root: Element) -> _Dialect:
    suites = list(root.iter("testsuite"))
    if known := _BY_ROOT_NAME.get(root.get("name", "")):
        return known
    if any(suite.get("name") == "pytest" for suite in suites):
        return "pytest"
    if any(element.get("name") == "go.version" for element in root.iter("property")):
        return "go"
    if "id" in root.attrib and suites and all(_SCRIPT.search(s.get("name", "")) for s in suites):
        return "playwright"
    return "other"


def _read_suite(report: Report, suite: Element, dialect: _Dialect) -> None:
    elements = []
    for element in suite.findall("testcase"):
        if gap := _stands_for_no_test(element, dialect):
            report.gaps.append(gap)
        else:
            elements.append(element)
    entries: dict[_JunitTest, list[_Testcase]] = defaultdict(list)
    for test, element in _named_tests(report, suite, elements, dialect):
        entries[test].append(_Testcase(_endings(element), _seconds(element), must_pass(element)))
    # pytest's count of tests leaves out retried attempts, which gives it away even if the user has
    # renamed the suite.
    reruns = dialect == "pytest" or (dialect == "other" and _count(suite, "tests") == len(entries))
    repeats = dialect == "promptfoo" or (not reruns and _are_repeats(list(entries.values())))
    report.note(_SHARED_NAME, len(entries) if repeats and dialect != "promptfoo" else 0)
    for test, same_name in entries.items():
        case = report.case(test.name, test.variant, title=test.title, file=test.file)
        case.must_pass |= any(entry.must_pass for entry in same_name)
        if len(same_name) == 1 or repeats:
            _add_each(report, case, same_name)
        else:
            _add_namesakes(report, case, same_name, dialect, reruns)


def _are_repeats(tests: list[list[_Testcase]]) -> bool:
    """Whether namesakes are repeats, as with `go test -count`.

    They are if all tests ran equally often, and one ran again after a pass.
    """
    return len({len(entries) for entries in tests}) == 1 and any(
        entries[-1].endings == [PASSED] and any(e.endings == [PASSED] for e in entries[:-1])
        for entries in tests
    )


def _add_each(report: Report, case: ListedCase, entries: list[_Testcase]) -> None:
    for entry in entries:
        if entry.endings:
            report.add_attempts(case, entry.endings, seconds=entry.seconds)
        else:
            report.skip(case)


def _add_namesakes(
    report: Report, case: ListedCase, entries: list[_Testcase], dialect: _Dialect, reruns: bool
) -> None:
    """Add several entries with one name, as attempts at one result if they look like retries."""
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
    _add_each(report, case, [last._replace(endings=[*hidden, *final])])


def _endings(testcase: Element) -> list[AttemptEnd]:
    """A testcase's attempts in order: Surefire's flaky ones, its own, then Surefire's reruns."""
    before = [_ending(child) for child in testcase if child.tag.startswith("flaky")]
    after = [_ending(child) for child in testcase if child.tag in _RETRY_TAGS[2:]]
    problems = [child for child in testcase if child.tag in ("failure", "error")]
    status = (testcase.get("status") or testcase.get("result") or "").strip().lower()
    if before and [problem.get("type") for problem in problems] == ["flaky failure"]:
        own = [PASSED]  # it passed in the end, and nextest was set to fail flaky tests
    elif problems:
        own = [worst([_ending(problem) for problem in problems])]
    elif status in _BY_STATUS:
        own = [AttemptEnd(_BY_STATUS[status])]
    elif status in _NOT_RUN or testcase.find("skipped") is not None:
        own = []
    else:
        own = [PASSED]
    return [*before, *own, *after]


def _ending(problem: Element) -> AttemptEnd:
    text = problem.get("message") or problem.text or ""
    text = text.strip() or problem.findtext("stackTrace") or ""
    is_error = problem.tag.lower().endswith("error")
    if stage := _PYTEST_STAGE.match(text):
        return AttemptEnd("error", text, ending_of(text[stage.end() :]).fault)
    otherwise: Outcome = "error" if is_error else "fail"
    return ending_of(text, type_name=problem.get("type"), trace=problem.text, otherwise=otherwise)


def _stands_for_no_test(testcase: Element, dialect: _Dialect) -> str | None:
    """The gap to report, if the entry is really a file that did not load or a runner's crash."""
    name, owner = testcase.get("name", "").strip(), testcase.get("classname", "").strip()
    problem = next((child for child in testcase if child.tag in ("failure", "error")), None)
    if not name:
        return f"{owner or 'a test'} did not finish, or could not start."
    if problem is None:
        return None
    if owner == "vitest unhandled errors":  # the name is the error's text, so do not quote it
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


def _named_tests(
    report: Report, suite: Element, elements: list[Element], dialect: _Dialect
) -> Iterator[tuple[_JunitTest, Element]]:
    """Identify each entry, without the suite's name, which nextest changes on each repeat."""
    names = [(e.get("classname", "").strip(), e.get("name", "").strip()) for e in elements]
    repeated = _repeated_functions(names) if dialect == "pytest" else set()
    for (owner, title), element in zip(names, elements, strict=True):
        if dialect == "pytest":
            yield _pytest_test(owner, title, (owner, title.partition("[")[0]) in repeated), element
        elif dialect == "promptfoo":
            yield _promptfoo_test(report, owner, title), element
        else:
            # Playwright runs each test once for each project, and writes that as the host.
            variant = (("project", suite.get("hostname", "")),) if dialect == "playwright" else ()
            owner = owner.replace("\\", "/")
            name = title if owner in ("", title) else f"{owner}::{title}"
            yield _JunitTest(name, title, owner or None, variant), element


def _repeated_functions(names: list[tuple[str, str]]) -> set[tuple[str, str]]:
    """The class and name of each test function that pytest-repeat repeated.

    It ends an id in `-2-5` for the second of five, but so may ordinary parameters. A function
    counts as repeated if all its ids end in the same total, and some test has every step up to that
    total.
    """
    totals: dict[tuple[str, str], set[int]] = defaultdict(set)
    steps: dict[tuple[str, str, int], set[int]] = defaultdict(set)
    for owner, title in names:
        found = _PYTEST_REPEAT.search(title)
        step, total = (int(found[1]), int(found[2])) if found else (0, 0)
        totals[owner, title.partition("[")[0]].add(total if 1 <= step <= total else 0)
        if found and 1 <= step <= total:
            steps[owner, title[: found.start()], total].add(step)
    whole = {total for (_, _, total), seen in steps.items() if len(seen) == total > 1}
    return {function for function, seen in totals.items() if len(seen) == 1 and seen <= whole}


def _pytest_test(owner: str, title: str, is_repeated: bool) -> _JunitTest:
    """Rebuild pytest's node id as the name, so that pytest can select the test by it."""
    step = ""
    if is_repeated and (found := _PYTEST_REPEAT.search(title)):
        step, title = found[1], title[: found.start()] + ("" if found[0][0] == "[" else "]")
    if not owner:
        return _JunitTest(title, title, step=step)
    parts = owner.split(".")
    classes: list[str] = []
    while len(parts) > 1 and parts[-1][:1].isupper():
        classes.insert(0, parts.pop())
    file = "/".join(parts) + ".py"
    return _JunitTest("::".join([file, *classes, title]), title, file, step=step)


def _promptfoo_test(report: Report, owner: str, title: str) -> _JunitTest:
    numbered = _PROMPTFOO_NAME.fullmatch(title)
    if numbered and not numbered[1]:
        raise UsageError(
            f'"{title}" has only its position for a name, which changes with every repeat',
            place=report.place,
            fix="Give each test a description, or import promptfoo's JSON output.",
        )
    title = numbered[1] if numbered else title
    found = _PROMPTFOO_SUITE.fullmatch(owner)
    variant = (("provider", found[1]), ("prompt", found[2])) if found else (("prompt", owner),)
    return _JunitTest(title, title, variant=variant)


IMPORTER = Importer([Reader("xml", _recognises, _read)])
