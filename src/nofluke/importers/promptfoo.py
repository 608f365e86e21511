"""promptfoo's JSON and JSON Lines output: a row for each test, prompt, provider and repeat."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from nofluke.formats.digest import short_digest
from nofluke.formats.json_files import read_json_lines
from nofluke.importers.conversions import (
    CACHED_NOTE,
    Tokens,
    as_text,
    finite,
    name_from_content,
    shaped,
    ungraded,
)
from nofluke.importers.endings import PASSED, AttemptEnd
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import Report, Variant, storable
from nofluke.model.errors import Problem, raise_problems
from nofluke.model.trial import Step
from nofluke.shapes.messages import parsed, read_steps

# The `failureReason` of an error. The `error` field cannot tell: a failed assertion sets it too.
_ERROR = 2
_LONGEST_LABEL = 40
# promptfoo adds these to a test's variables as it runs, with new values each time.
_RUNTIME_VARIABLES = ("_conversation", "sessionId", "sessionIds")


class _PromptfooGrade(Struct, rename="camel"):
    passed: bool = field(name="pass", default=False)
    reason: str | None = None
    metadata: dict[str, Any] | None = None
    component_results: "list[_PromptfooGrade | None] | None" = None


class _PromptfooUsage(Struct):
    prompt: Tokens | None = None
    completion: Tokens | None = None


class _PromptfooResponse(Struct, rename="camel"):
    output: Any = None
    cached: bool | None = None
    finish_reason: str | None = None
    token_usage: _PromptfooUsage | None = None


class _PromptfooLabelled(Struct):
    id: str | None = None
    label: str | None = None
    display: str | None = None  # the label, in older output
    raw: Any = None


class _PromptfooTestCase(Struct):
    description: str | None = None
    vars: dict[str, Any] | None = None
    checks: Any = field(name="assert", default=None)


class _PromptfooRow(Struct, rename="camel"):
    success: bool
    provider: _PromptfooLabelled
    prompt: _PromptfooLabelled
    test_case: _PromptfooTestCase = field(default_factory=_PromptfooTestCase)
    id: str | None = None
    vars: dict[str, Any] | None = None
    prompt_idx: int | None = None
    failure_reason: int | None = None
    error: str | None = None
    grading_result: _PromptfooGrade | None = None
    response: _PromptfooResponse | None = None
    score: float | None = None
    latency_ms: float | None = None
    cost: float | None = None

    @property
    def variables(self) -> dict[str, Any]:
        given = self.test_case.vars or self.vars or {}
        hidden = _RUNTIME_VARIABLES
        return {k: v for k, v in given.items() if k not in hidden and not k.startswith("__")}


class _PromptfooStats(Struct):
    successes: int = 0
    failures: int = 0
    errors: int = 0


class _PromptfooResults(Struct):
    results: list[_PromptfooRow]
    stats: _PromptfooStats = field(default_factory=_PromptfooStats)


class _PromptfooConfig(Struct):
    description: str | None = None


class _PromptfooFile(Struct):
    results: _PromptfooResults
    config: _PromptfooConfig = field(default_factory=_PromptfooConfig)


def _recognises(value: dict[str, Any]) -> bool:
    return _is_summary(value) or (
        isinstance(value.get("results"), dict) and "results" in value["results"]
    )


def _is_summary(value: dict[str, Any]) -> bool:
    """What the Node package returns. The command line writes the same under "results"."""
    rows = value.get("results")
    if not isinstance(rows, list):
        return False
    has_rows = any(isinstance(row, dict) and _recognises_row(row) for row in rows[:1])
    return has_rows or {"version", "stats"} <= value.keys()


def _recognises_row(value: dict[str, Any]) -> bool:
    return {"success", "provider", "prompt"} <= value.keys()


def _read(report: Report, value: Any) -> None:
    value = {"results": value} if _is_summary(value) else value
    file = shaped(value, _PromptfooFile, "promptfoo", report.place)
    report.suite = file.config.description
    rows, stats = file.results.results, file.results.stats
    if (counted := stats.successes + stats.failures + stats.errors) > len(rows):
        report.gaps.append(f"it counts {counted:,} results and lists {len(rows):,}.")
    _add_rows(report, rows)


def _read_lines(report: Report, _: object) -> None:
    problems: list[Problem] = []
    lines = read_json_lines(report.path, problems)
    rows = [shaped(line.value, _PromptfooRow, "promptfoo", line.place()) for line in lines]
    raise_problems(problems)
    report.note("promptfoo's JSONL does not show whether the run finished. Its JSON output does.")
    _add_rows(report, rows)


def _add_rows(report: Report, rows: list[_PromptfooRow]) -> None:
    report.shows_retries = False
    report.identity = min((row.id for row in rows if row.id), default=None)
    shared, twins = _shared_descriptions(rows), _twins(rows)
    for row in rows:
        description, variables = row.test_case.description, row.variables
        definition = short_digest([variables, row.test_case.checks])
        name = description or name_from_content(variables or row.test_case.checks)
        if description in shared:
            name += f": {name_from_content(variables)}"
        variant = _variant(row)
        if twin := twins.get((variant, row.prompt_idx)):
            variant = (("provider", f"{variant[0][1]} ({twin})"), variant[1])
        case = report.case(name, variant, hash=definition, title=description)
        if case.hash != definition:  # the same variables, under other assertions
            case = report.case(f"{name} #{definition[:8]}", variant, hash=definition)
        report.describe(case, variables, row.test_case.checks)
        response = row.response or _PromptfooResponse()
        if response.cached:
            report.miss(case)
            report.note(CACHED_NOTE)
            continue
        ending, usage = _ending(report, row), response.token_usage or _PromptfooUsage()
        report.add_attempts(
            case,
            [ending],
            output=as_text(response.output),
            steps=_prompt_sent(row.prompt.raw),
            stop_reason=response.finish_reason and storable(response.finish_reason),
            score=None if ending.outcome == "error" else finite(row.score),
            seconds=finite(row.latency_ms, 0.001),
            input_tokens=usage.prompt,
            output_tokens=usage.completion,
            cost_usd=finite(row.cost) or None,  # promptfoo writes 0 if it knows no price
        )


def _prompt_sent(raw: Any) -> tuple[Step, ...]:
    """The prompt as steps. promptfoo stores a chat prompt as the JSON text of its messages."""
    if isinstance(messages := parsed(raw), list):
        return read_steps(messages)
    return (Step("user", raw),) if raw and isinstance(raw, str) else ()


def _shared_descriptions(rows: Iterable[_PromptfooRow]) -> set[str]:
    """The descriptions that several tests share, as happens when a variable holds a list."""
    first: dict[str, dict[str, Any]] = {}
    described = ((row.test_case.description, row.variables) for row in rows)
    return {name for name, given in described if name and first.setdefault(name, given) != given}


def _variant(row: _PromptfooRow) -> Variant:
    label = row.prompt.label or row.prompt.display or row.prompt.id or ""
    if len(label) > _LONGEST_LABEL or "\n" in label:  # with no label, it is the prompt's text
        label = name_from_content(label)
    return (("provider", row.provider.label or row.provider.id or ""), ("prompt", label))


def _twins(rows: Iterable[_PromptfooRow]) -> dict[tuple[Variant, int | None], int]:
    """Number the result columns that share a name, such as one model at two temperatures."""
    columns: dict[Variant, set[int]] = {}
    for row in rows:
        columns.setdefault(_variant(row), set()).add(row.prompt_idx or 0)
    return {
        (variant, column): number
        for variant, found in columns.items()
        if len(found) > 1
        for number, column in enumerate(sorted(found), 1)
    }


def _ending(report: Report, row: _PromptfooRow) -> AttemptEnd:
    grade = row.grading_result
    if row.failure_reason == _ERROR or (grade is None and row.error):
        return AttemptEnd("error", row.error)
    if grade is None or grade.reason == "No assertions":
        return ungraded(report) if row.success else AttemptEnd("fail")
    parts = [part for part in grade.component_results or [grade] if part]
    crashed = [part for part in parts if (part.metadata or {}).get("graderError")]
    wrong = any(not part.passed and part not in crashed for part in parts)
    if crashed and (row.success or not wrong):
        return AttemptEnd("error", crashed[0].reason)
    return PASSED if row.success else AttemptEnd("fail", grade.reason)


IMPORTER = Importer(
    [Reader("object", _recognises, _read), Reader("lines", _recognises_row, _read_lines)]
)
