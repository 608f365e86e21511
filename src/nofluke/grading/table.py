"""The table of checks, and grading an answer by those that its case names.

A check that crashes is an error, never a wrong answer. A failure outranks an error, since the
trial has failed whatever the broken check would have said.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import Field

from nofluke.formats.fields import Flag, Number, Texts, as_list
from nofluke.formats.mask import excerpt
from nofluke.grading.base import (
    Check,
    CheckContext,
    CheckError,
    Mismatch,
    Needs,
    Options,
    Services,
    Several,
)
from nofluke.grading.checks import (
    code,
    json_schema,
    judge,
    patterns,
    phrases,
    refusal,
    tools,
    values,
)
from nofluke.model.stop_reasons import is_void
from nofluke.model.transcript import Transcript
from nofluke.model.trial import CheckResult, Outcome
from nofluke.shapes.reasoning import TAG
from nofluke.stats.rates import mean

# Results are reported in this order.
CHECKS = {
    check.name: check
    for check in (
        values.EQUALS,
        phrases.MUST_CONTAIN,
        phrases.CONTAINS_ANY,
        phrases.MUST_NOT_CONTAIN,
        phrases.IN_ORDER,
        patterns.REGEX,
        json_schema.JSON_SCHEMA,
        values.JSON_FIELDS,
        values.STATE,
        tools.TOOL_CALLED,
        tools.TOOL_ORDER,
        tools.MAX_TOOL_CALLS,
        tools.FORBIDDEN_TOOLS,
        refusal.REFUSAL,
        phrases.REDACTED,
        code.PYTHON,
        code.COMMAND,
        judge.JUDGE,
    )
}
# The keys of `expect` that are no checks, but change how checks compare.
OPTIONS: dict[str, Any] = {
    "ignore_case": Flag,
    "exact": Flag,
    "tolerance": Annotated[Number, Field(ge=0)],
    "ignore_fields": Texts,
}

# Any other key of `expect` is a slow check, as all the user's own are.
_QUICK = {*OPTIONS, *(name for name, check in CHECKS.items() if not check.slow)}
_LONGEST_DETAIL = 2000
_NO_NEEDS = Needs()


def checks_in(expect: Options) -> list[tuple[Check, Any]]:
    """Each check that a loaded case names, with its argument. An unknown name is the user's own."""
    return [
        (CHECKS.get(name) or code.own_check(name), argument)
        for name, given in expect.items()
        if name not in OPTIONS
        for argument in (given if isinstance(given, Several) else [given])
    ]


def slow_checks(expect: Options) -> set[str]:
    return set(expect) - _QUICK


def needs_of(expect: Options) -> Needs:
    """All that a case's checks need."""
    needs = [check.needs(argument) for check, argument in checks_in(expect) if check.needs]
    if not needs:
        return _NO_NEEDS
    return Needs(
        tuple(function for each in needs for function in each.functions),
        tuple(command for each in needs for command in each.commands),
        any(each.judge for each in needs),
    )


def grade(expect: Options, transcript: Transcript, services: Services) -> list[CheckResult]:
    context = CheckContext(expect, services)
    return [
        _over_all_replies(check, item, transcript, context)
        for check, argument in checks_in(expect)
        for item in (as_list(argument) if check.per_item else [argument])
    ]


def own_scores(results: Sequence[CheckResult]) -> dict[str, float]:
    """The mean score of each of the user's checks that gave one, by the check's name."""
    scores: dict[str, list[float]] = {}
    for result in results:
        if result.scores and result.check != judge.JUDGE.name:
            scores.setdefault(result.check, []).extend(result.scores)
    return {name: mean(each) for name, each in scores.items()}


def score_of(results: Sequence[CheckResult]) -> float | None:
    """A trial's one score: the judge's, or else the mean over the user's checks."""
    judged = [mean(r.scores) for r in results if r.scores and r.check == judge.JUDGE.name]
    scores = judged or list(own_scores(results).values())
    return mean(scores) if scores else None


def outcome_of(results: Sequence[CheckResult]) -> Outcome:
    found = {result.outcome for result in results if result.blocking or result.outcome != "fail"}
    return "fail" if "fail" in found else "error" if "error" in found else "pass"


def names_a_tag(check: Check, argument: Any) -> bool:
    """An argument that names a tag such as <think> is about the reasoning, so its check gets that
    too. The user's code and the judge always get the answer alone."""
    return not check.needs and bool(TAG.search(str(argument).replace("\\", "")))


def _over_all_replies(
    check: Check, argument: Any, transcript: Transcript, context: CheckContext
) -> CheckResult:
    """What a check forbids is forbidden in every reply, since the last may be only a goodbye."""

    def result_of(part: Any, reply: Transcript) -> CheckResult:
        return _allowing_for_a_cut(_result(check, part, reply, context), check, part, reply)

    results, replies = [result_of(argument, transcript)], transcript.earlier_replies
    if not replies or (part := check.of_each_reply(argument)) is None:
        return results[0]
    for reply in replies:
        text, refusal = reply.text, (reply.text or "a refusal") if reply.refused else None
        found = result_of(part, Transcript(text, text, refusal=refusal, stop_reason=reply.cut))
        results.append(replace(found, got=f"in turn {reply.turn}, {found.got}"))
    return min(results, key=lambda result: ("fail", "error", "pass").index(result.outcome))


def _result(
    check: Check, argument: Any, transcript: Transcript, context: CheckContext
) -> CheckResult:
    if transcript.as_sent and names_a_tag(check, argument):
        transcript = replace(transcript, output=transcript.as_sent)
    try:
        found = check.grade(argument, transcript, context)
    except CheckError as error:
        return CheckResult(check.name, "error", got=excerpt(str(error), _LONGEST_DETAIL))
    except RecursionError:
        return CheckResult(check.name, "error", got="the output is nested too deep to check")
    if not isinstance(found, Mismatch):
        return found or CheckResult(check.name, "pass")
    expected, got = (excerpt(part, _LONGEST_DETAIL) for part in found)
    return CheckResult(check.name, "fail", expected, got)


def _allowing_for_a_cut(
    result: CheckResult, check: Check, argument: Any, transcript: Transcript
) -> CheckResult:
    """Mention a cut in a failure, and turn a pass that the cut leaves unproven into an error."""
    if transcript.cut is None:
        return result
    if result.outcome == "fail" and transcript.is_cut_off:
        return replace(result, got=f"{_was_cut_off(transcript.stop_reason)}: {result.got}")
    cut = transcript.cut if check.every_turn else replace(transcript, steps=()).cut
    if result.outcome != "pass" or not result.blocking or cut is None:
        return result
    if is_void(transcript.stop_reason):
        doubt = f"the provider says not to use the reply (stop reason: {transcript.stop_reason})"
    elif not (cut.text.strip() or transcript.tool_calls):
        doubt = f"{_was_cut_off(cut.cut)} before it said anything"
    elif check.for_absence(argument) if callable(check.for_absence) else check.for_absence:
        doubt = f"{_was_cut_off(cut.cut)}, so the rest of it could not be checked"
    else:
        return result
    return CheckResult(check.name, "error", got=doubt)


def _was_cut_off(stop_reason: str | None) -> str:
    return f"the reply was cut off (stop reason: {stop_reason})"
