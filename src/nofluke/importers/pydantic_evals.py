"""A pydantic-evals report, as `EvaluationReportAdapter.dump_json` writes it."""

import re
from typing import Any

from msgspec import Struct

from nofluke.formats.digest import file_digest, short_digest
from nofluke.importers.conversions import (
    Tokens,
    as_text,
    finite,
    name_from_content,
    shaped,
    ungraded,
)
from nofluke.importers.endings import PASSED, AttemptEnd, ending_of
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import ListedCase, Report, variant_of

_POSITIONAL = re.compile(r"Case \d+")


class _PydanticAssertion(Struct):
    value: bool


class _PydanticScore(Struct):
    value: float | None = None


class _PydanticMetrics(Struct):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cost: float | None = None


class _PydanticNamed(Struct):
    name: str
    source_case_name: str | None = None
    inputs: Any = None
    expected_output: Any = None
    error_message: str = ""


class _PydanticCase(_PydanticNamed, kw_only=True):
    assertions: dict[str, _PydanticAssertion]
    scores: dict[str, _PydanticScore] = {}
    evaluator_failures: list[_PydanticNamed] = []
    metrics: _PydanticMetrics | None = None
    output: Any = None
    task_duration: float | None = None


class _PydanticFile(Struct):
    cases: list[_PydanticCase]
    failures: list[_PydanticNamed] = []
    dataset_name: str | None = None


def _recognises(value: dict[str, Any]) -> bool:
    cases = value.get("cases")
    return isinstance(cases, list) and (
        "failures" in value or any(isinstance(c, dict) and "assertions" in c for c in cases[:1])
    )


def _read(report: Report, value: Any) -> None:
    file = shaped(value, _PydanticFile, "pydantic-evals", report.place)
    report.suite, report.shows_retries = file.dataset_name, False
    if any(result.task_duration for result in file.cases):
        report.identity = file_digest(report.path)
    for result in file.cases:
        metrics = result.metrics or _PydanticMetrics()
        scores = [s for score in result.scores.values() if (s := finite(score.value)) is not None]
        report.add_attempts(
            _case(report, result),
            [_ending(report, result)],
            output=as_text(result.output),
            score=finite(sum(scores) / len(scores)) if scores else None,
            seconds=finite(result.task_duration),
            input_tokens=metrics.input_tokens,
            output_tokens=metrics.output_tokens,
            cost_usd=finite(metrics.cost),
        )
    for failure in file.failures:
        ending = ending_of(failure.error_message, otherwise="error")
        report.add_attempts(_case(report, failure), [ending])


def _case(report: Report, result: _PydanticNamed) -> ListedCase:
    title = result.source_case_name or result.name
    definition = short_digest([result.inputs, result.expected_output])
    name = name_from_content(result.inputs) if _POSITIONAL.fullmatch(title) else title
    variant = variant_of(dataset=report.suite)
    case = report.case(name, variant, hash=definition, title=title)
    report.describe(case, result.inputs, result.expected_output)
    return case


def _ending(report: Report, result: _PydanticCase) -> AttemptEnd:
    if failed := [name for name, assertion in result.assertions.items() if not assertion.value]:
        return AttemptEnd("fail", f"Failed: {', '.join(failed)}")
    if result.evaluator_failures:
        crash = result.evaluator_failures[0]
        return AttemptEnd("error", f"{crash.name}: {crash.error_message}")
    return PASSED if result.assertions else ungraded(report)


IMPORTER = Importer([Reader("object", _recognises, _read)])
