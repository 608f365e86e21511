"""DeepEval's run files: `.deepeval/.latest_test_run.json`, and those in its results folder."""

import re
from typing import Any

from msgspec import Struct

from nofluke.formats.digest import file_digest, short_digest
from nofluke.importers.conversions import Tokens, finite, name_from_content, shaped, ungraded
from nofluke.importers.endings import PASSED, AttemptEnd
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import Report, storable
from nofluke.model.errors import UsageError
from nofluke.model.metrics import BUILT_IN, MOST_METRICS
from nofluke.stats.rates import mean_of_known

_POSITIONAL = re.compile(r"(conversational_)?test_case_\d+")
_LONGEST_METRIC_NAME = 80
# Many versions of DeepEval score these higher for a worse answer, so they are in no mean.
_LOWER_IS_BETTER = {"bias", "toxicity", "hallucination", "misuse"}


class _DeepEvalMetric(Struct):
    name: str = "Expectations"
    success: bool | None = None
    score: float | None = None
    reason: str | None = None
    error: str | None = None
    flaky: bool = False
    skipped: bool = False


class _DeepEvalTurn(Struct):
    role: str = ""
    content: str | None = None


class _DeepEvalCase(Struct, rename="camel"):
    name: str = ""
    input: str | None = None
    actual_output: str | None = None
    expected_output: str | None = None
    scenario: str | None = None
    expected_outcome: str | None = None
    turns: list[_DeepEvalTurn] | None = None
    success: bool | None = None
    metrics_data: list[_DeepEvalMetric] | None = None
    expectations_data: _DeepEvalMetric | None = None
    classifications: list[_DeepEvalMetric] | None = None
    completion_time: float | None = None
    token_cost: float | None = None
    input_token_count: Tokens | None = None
    output_token_count: Tokens | None = None

    @property
    def asked(self) -> Any:
        said = [turn.content for turn in self.turns or () if turn.role == "user"]
        return self.input or self.scenario or said

    @property
    def expected(self) -> str | None:
        return self.expected_output or self.expected_outcome

    @property
    def answer(self) -> str | None:
        said = [turn.content for turn in self.turns or () if turn.role == "assistant"]
        return said[-1] if said else self.actual_output

    @property
    def metrics(self) -> list[_DeepEvalMetric]:
        given = [*(self.metrics_data or ()), self.expectations_data, *(self.classifications or ())]
        return [metric for metric in given if metric and not metric.skipped]


class _DeepEvalEntry(Struct):
    entry: _DeepEvalCase


class _DeepEvalRun(Struct, rename="camel"):
    test_cases: list[_DeepEvalCase] = []
    conversational_test_cases: list[_DeepEvalCase] = []
    cases: list[_DeepEvalEntry] = []  # as the TypeScript package writes them
    test_passed: int | None = None
    test_failed: int | None = None
    dataset_alias: str | None = None


def _recognises(value: dict[str, Any]) -> bool:
    if "testRunData" in value or value.keys() == {"testRunLink"}:
        return True
    is_a_run = not value.keys().isdisjoint({"testPassed", "conversationalTestCases"})
    return is_a_run and ("testCases" in value or "cases" in value)


def _read(report: Report, value: Any) -> None:
    if value.keys() == {"testRunLink"}:
        fix = "Set DEEPEVAL_RESULTS_FOLDER, run the evals again, and import that folder."
        raise UsageError("holds only a link to the results", place=report.place, fix=fix)
    run = shaped(value.get("testRunData", value), _DeepEvalRun, "DeepEval", report.place)
    results = [*run.test_cases, *run.conversational_test_cases, *(c.entry for c in run.cases)]
    report.suite, report.shows_retries = run.dataset_alias, False
    report.identity = file_digest(report.path)
    if (counted := (run.test_passed or 0) + (run.test_failed or 0)) > len(results):
        report.gaps.append(f"it counts {counted:,} results and lists {len(results):,}.")
    for result, name in zip(results, _names(results), strict=True):
        case = report.case(name, hash=_definition(result), title=result.name)
        report.describe(case, result.asked, result.expected)
        ending = _ending(report, result)
        scores = {} if ending.outcome == "error" else _scores(result)
        report.add_attempts(
            case,
            [ending],
            output=result.answer,
            score=mean_of_known(s for n, s in scores.items() if n not in _LOWER_IS_BETTER),
            metrics=scores,
            seconds=finite(result.completion_time),
            input_tokens=result.input_token_count,
            output_tokens=result.output_token_count,
            cost_usd=finite(result.token_cost),
        )


def _definition(result: _DeepEvalCase) -> str:
    """One input under other metrics is another test, and not a repeat."""
    metrics = sorted({metric.name for metric in result.metrics_data or ()})
    return short_digest([result.asked, result.expected, metrics])


def _names(results: list[_DeepEvalCase]) -> list[str]:
    """Each result's case. A name that is only a number, or that several share, is not enough."""
    names = [
        name_from_content(r.asked) if not r.name or _POSITIONAL.fullmatch(r.name) else r.name
        for r in results
    ]
    pairs = list(zip(names, map(_definition, results), strict=True))
    first: dict[str, str] = {}
    shared = {
        name for name, definition in pairs if first.setdefault(name, definition) != definition
    }
    return [f"{name} #{definition[:8]}" if name in shared else name for name, definition in pairs]


def _scores(result: _DeepEvalCase) -> dict[str, float]:
    """Each metric's score, under a name such as answer_relevancy."""
    scores = {}
    for metric in result.metrics[:MOST_METRICS]:
        name = re.sub(r"\W+", "_", storable(metric.name).lower()).strip("_")[:_LONGEST_METRIC_NAME]
        if name and name not in BUILT_IN and (score := finite(metric.score)) is not None:
            scores[name] = score
    return scores


def _ending(report: Report, result: _DeepEvalCase) -> AttemptEnd:
    """DeepEval fails a case whose metric crashed, and passes one that no metric graded."""
    deciding = [metric for metric in result.metrics if not metric.flaky]
    if failed := [m for m in deciding if m.success is False and not m.error]:
        return AttemptEnd("fail", "\n".join(f"{m.name}: {m.reason or 'failed'}" for m in failed))
    if crashed := [metric for metric in deciding if metric.error]:
        return AttemptEnd("error", f"{crashed[0].name}: {crashed[0].error}")
    if result.success is False:
        return AttemptEnd("fail")
    return PASSED if any(metric.success for metric in deciding) else ungraded(report)


IMPORTER = Importer([Reader("object", _recognises, _read)])
