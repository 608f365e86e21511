"""Grade an answer by every check of its case.

A check that crashes is an error, never a wrong answer. A failure outranks an error, since the
trial has failed whatever the broken check would have said.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from nofluke.formats.masking import excerpt
from nofluke.formats.reasoning import TAG
from nofluke.grading import code, judge, patterns, refusals, structure, text, tools
from nofluke.grading.base import CheckError, Mismatch, Services
from nofluke.grading.cut_off import doubt_about, was_cut_off
from nofluke.model.answer import Answer
from nofluke.model.trial import CheckResult, Outcome

_Check = Callable[[Any, Answer, Mapping[str, Any]], Mismatch | None]
_CHECKS: dict[str, _Check] = {
    "equals": text.equals,
    "must_contain": text.must_contain,
    "must_not_contain": text.must_not_contain,
    "in_order": text.in_order,
    "regex": patterns.matches,
    "refusal": refusals.refusal,
    "redacted": text.redacted,
    "json_schema": structure.json_schema,
    "json_fields": structure.json_fields,
    "tool_called": tools.tool_called,
    "tool_order": tools.tool_order,
    "max_tool_calls": tools.max_tool_calls,
    "forbidden_tools": tools.forbidden_tools,
}
_LONGEST_DETAIL = 2000

# These wait for other code, or may take seconds.
SLOW_CHECKS = frozenset({"python", "command", "judge", "regex", "json_schema"})


def grade(expect: Mapping[str, Any], answer: Answer, services: Services) -> list[CheckResult]:
    results = [
        _result(name, _CHECKS[name], expected, _as_seen_by(expected, answer), expect)
        for name, expected in expect.items()
        if name in _CHECKS
    ]
    for reference in expect.get("python", ()):
        results.append(_result("python", code.python, reference, answer, services))
    if "command" in expect:
        results.append(_result("command", code.command, expect["command"], answer, services))
    if "judge" in expect:
        results.append(judge.judge(expect["judge"], answer, services))
    if answer.stop_reason is None and not answer.earlier:
        return results
    return [_despite_a_cut(result, expect[result.check], answer) for result in results]


def _as_seen_by(expected: Any, answer: Answer) -> Answer:
    """A check that names a tag of reasoning is about the tag, so the reasoning stays in."""
    if answer.as_sent is not None and TAG.search(str(expected).replace("\\", "")):
        return answer._replace(text=answer.as_sent)
    return answer


def _despite_a_cut(result: CheckResult, expected: Any, answer: Answer) -> CheckResult:
    if result.outcome == "fail" and answer.is_cut_off:
        return replace(result, got=f"{was_cut_off(answer)}: {result.got}")
    if result.outcome != "pass" or not result.blocking:
        return result
    doubt = doubt_about(result.check, expected, answer)
    return result if doubt is None else CheckResult(result.check, "error", got=doubt)


def outcome_of(results: Sequence[CheckResult]) -> Outcome:
    if any(result.outcome == "fail" and result.blocking for result in results):
        return "fail"
    return "error" if any(result.outcome == "error" for result in results) else "pass"


def _result(name: str, check: Callable[..., Mismatch | None], *arguments: Any) -> CheckResult:
    try:
        mismatch = check(*arguments)
    except CheckError as error:
        return CheckResult(name, "error", got=excerpt(str(error), _LONGEST_DETAIL))
    except RecursionError:
        return CheckResult(name, "error", got="the output is nested too deep to check")
    if mismatch is None:
        return CheckResult(name, "pass")
    expected, got = (excerpt(part, _LONGEST_DETAIL) for part in mismatch)
    return CheckResult(name, "fail", expected, got)
