"""The JSON reports of Vitest and Jest, and the report of nofluke's own Vitest reporter."""

from typing import Any, Literal

from msgspec import Struct

from nofluke.formats.digest import file_digest
from nofluke.importers.conversions import Times, finite, portable_paths, shaped
from nofluke.importers.endings import PASSED, UNKNOWN, AttemptEnd, ending_of, worst
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import ListedCase, Report, Variant
from nofluke.model.errors import UsageError

_REPORTER_FORMAT = 1
_NO_REPEATS = (
    "Vitest's JSON report has one result for a test whatever its repeats, so with `repeats` the "
    "trials and passes are unknown: a test that failed in any repeat is one failed trial. "
    "`nofluke init --vitest` writes a reporter that keeps every attempt."
)


class _VitestResult(Struct, rename="camel"):
    title: str
    status: Literal["passed", "failed", "skipped", "pending", "todo", "disabled", "focused"]
    ancestor_titles: list[str] = []
    failure_messages: list[str] | None = None
    duration: float | None = None
    invocations: Times | None = None  # only Jest writes this and `retry_reasons`
    retry_reasons: list[Any] | None = None


class _VitestModule(Struct, rename="camel"):
    name: str
    assertion_results: list[_VitestResult]
    status: str = ""


class _VitestFile(Struct, rename="camel"):
    test_results: list[_VitestModule]
    success: bool = True
    was_interrupted: bool = False
    start_time: float | None = None


class _ReporterError(Struct):
    message: str
    type: str | None = None
    status: int | None = None
    code: str | None = None


class _ReporterAttempt(Struct):
    errors: list[_ReporterError]
    retried: bool


class _ReporterTest(Struct):
    file: str
    names: list[str]
    state: Literal["passed", "failed", "skipped", "pending"]
    attempts: list[_ReporterAttempt]
    project: str = ""


class _ReporterFile(Struct):
    finished: bool
    tests: list[_ReporterTest]
    broken: list[str]
    started: str | None = None


def _recognises(value: dict[str, Any]) -> bool:
    return "nofluke_vitest" in value or "testResults" in value


def _read(report: Report, value: Any) -> None:
    if "nofluke_vitest" in value:
        _read_reporter(report, value)
        return
    results = shaped(value, _VitestFile, "Vitest", report.place)
    report.identity = file_digest(report.path) if results.start_time else None
    paths = portable_paths(module.name for module in results.test_results)
    for module in results.test_results:
        file, tests = paths[module.name], module.assertion_results
        for test in tests:
            _add_result(report, _case(report, file, [*test.ancestor_titles, test.title]), test)
        if module.status == "failed" and all(test.status != "failed" for test in tests):
            report.gaps.append(f"{file} broke outside any test, so tests may be missing.")
    if results.was_interrupted:
        report.gaps.append("the run was interrupted.")
    elif not (results.success or report.has_failure or report.gaps):
        report.gaps.append("the run failed outside any test.")


def _case(report: Report, file: str, names: list[str], variant: Variant = ()) -> ListedCase:
    title = names[-1] if names else ""
    return report.case(f"{file}::{' > '.join(names)}", variant, title=title, file=file)


def _add_result(report: Report, case: ListedCase, test: _VitestResult) -> None:
    is_jest = test.invocations is not None
    if test.status not in ("passed", "failed"):
        # "pending" is Jest's word for skipped, and Vitest's for still running.
        (report.miss if test.status == "pending" and not is_jest else report.skip)(case)
        return
    problems = [ending_of(message) for message in test.failure_messages or []]
    final = PASSED if test.status == "passed" else worst(problems or [AttemptEnd("fail")])
    if is_jest:
        earlier = [ending_of(text) for text in test.retry_reasons or [] if isinstance(text, str)]
        earlier += [UNKNOWN] * ((test.invocations or 1) - 1 - len(earlier))
    else:
        report.note(_NO_REPEATS)
        earlier = problems if final == PASSED else []
        # Several messages on a failed test may be retries, repeats or soft assertions.
        case.shows_retries &= final == PASSED or len(problems) < 2
    report.add_attempts(case, [*earlier, final], seconds=finite(test.duration, 0.001))


def _read_reporter(report: Report, value: dict[str, Any]) -> None:
    if value["nofluke_vitest"] != _REPORTER_FORMAT:
        cause = "was written by a newer nofluke's Vitest reporter"
        raise UsageError(cause, place=report.place, fix="Upgrade nofluke.")
    results = shaped(value, _ReporterFile, "nofluke's Vitest reporter", report.place)
    report.identity = file_digest(report.path) if results.started else None
    if not results.finished:
        report.gaps.append("Vitest did not finish.")
    report.gaps += [
        f"{where} broke outside any test, so tests may be missing." for where in results.broken
    ]
    for test in results.tests:
        case = _case(report, test.file, test.names, (("project", test.project),))
        endings: list[AttemptEnd] = []
        for number, attempt in enumerate(test.attempts, 1):
            endings.append(worst([_ending(error) for error in attempt.errors] or [PASSED]))
            if not attempt.retried or number == len(test.attempts):
                report.add_attempts(case, endings)
                endings = []
        if not test.attempts:
            (report.skip if test.state == "skipped" else report.miss)(case)


def _ending(error: _ReporterError) -> AttemptEnd:
    return ending_of(error.message, type_name=error.type, status=error.status, code=error.code)


IMPORTER = Importer([Reader("object", _recognises, _read)], aliases=["jest"])
