"""The Common Test Report Format."""

from typing import Any, Literal

from msgspec import Struct, field

from nofluke.formats.digest import canonical_json, file_digest
from nofluke.formats.secrets import mask_config
from nofluke.importers.conversions import Times, finite, portable_paths, shaped
from nofluke.importers.endings import PASSED, UNKNOWN, AttemptEnd, ending_of
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import ListedCase, Report, variant_of


class _CtrfAttempt(Struct, rename="camel"):
    status: Literal["passed", "failed", "skipped", "pending", "other"]
    message: str | None = None
    trace: str | None = None


class _CtrfTest(_CtrfAttempt, kw_only=True):
    name: str
    duration: float | None = None
    suite: str | list[str] | None = None
    file_path: str | None = None
    browser: str | None = None
    device: str | None = None
    parameters: Any = None
    retries: Times | None = None
    retry_attempts: list[_CtrfAttempt] | None = None
    flaky: bool | None = None


class _CtrfSummary(Struct):
    tests: int = 0
    failed: int = 0
    start: float | None = None


class _CtrfResults(Struct):
    tests: list[_CtrfTest]
    summary: _CtrfSummary = field(default_factory=_CtrfSummary)


class _CtrfFile(Struct):
    results: _CtrfResults


def _recognises(value: dict[str, Any]) -> bool:
    results = value.get("results")
    return value.get("reportFormat") == "CTRF" or (isinstance(results, dict) and "tests" in results)


def _read(report: Report, value: Any) -> None:
    results = shaped(value, _CtrfFile, "a CTRF reporter", report.place).results
    tests, summary = results.tests, results.summary
    report.identity = file_digest(report.path) if summary.start else None
    report.shows_retries = any(t.retries is not None or t.retry_attempts for t in tests)
    paths = portable_paths(test.file_path for test in tests if test.file_path)
    for test in tests:
        case = _case(report, test, paths.get(test.file_path or ""))
        endings = _earlier(test)
        if test.status in ("passed", "failed"):
            endings.append(_ending(test))
        if endings:
            report.add_attempts(case, endings, seconds=finite(test.duration, 0.001))
        else:
            report.skip(case)
    if summary.tests > len(tests):
        report.gaps.append(f"it counts {summary.tests:,} tests and lists {len(tests):,}.")
    elif summary.failed and not report.has_failure:
        report.gaps.append("it counts failures and lists none.")


def _case(report: Report, test: _CtrfTest, file: str | None) -> ListedCase:
    suites = [test.suite] if isinstance(test.suite, str) else test.suite or []
    name = " > ".join([*filter(None, suites), test.name])
    if test.parameters:
        name += f" {canonical_json(mask_config(test.parameters))}"
    if file and not name.startswith(file):
        name = f"{file}::{name}"
    variant = variant_of(browser=test.browser, device=test.device)
    return report.case(name, variant, title=test.name, file=file)


def _earlier(test: _CtrfTest) -> list[AttemptEnd]:
    """The endings of the attempts that were retried.

    Some reporters list the final attempt among them, and some give only their number.
    """
    listed = list(test.retry_attempts or [])
    if listed and (listed[-1].status == "passed" or len(listed) - 1 == test.retries):
        listed.pop()
    endings = [_ending(attempt) if attempt.status == "failed" else UNKNOWN for attempt in listed]
    count = test.retries or int(bool(test.flaky) and test.status == "passed")
    return endings + [UNKNOWN] * (count - len(endings))


def _ending(attempt: _CtrfAttempt) -> AttemptEnd:
    if attempt.status == "passed":
        return PASSED
    message, trace = attempt.message or "", attempt.trace or ""
    # A JavaScript or Java trace begins with the exception's type, which the message lacks.
    return ending_of(trace if message in trace.partition("\n")[0] else message)


IMPORTER = Importer([Reader("object", _recognises, _read)])
