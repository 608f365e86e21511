"""The reasons and warnings about metrics. A clear move is a warning, and only a limit can fail."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from nofluke.gate.metrics.change import (
    cases_text,
    change_between,
    clear_move,
    described,
    is_reported,
    move_text,
    only,
)
from nofluke.gate.metrics.evidence import Evidence, evidence_of
from nofluke.gate.metrics.limits import crosses, is_cleared, is_past
from nofluke.gate.metrics.tally import added_up, as_stored
from nofluke.gate.reasons import Excuse, accept_step, cut_short, step_if_intended
from nofluke.gate.regression.rules import unexplained
from nofluke.gate.table import Seen, decide
from nofluke.model.criteria import Criteria
from nofluke.model.errors import suggest
from nofluke.model.metrics import BUILT_IN, ByCase, CaseMetrics, Limit, MetricChange
from nofluke.model.summary import Reason, Summary
from nofluke.model.words import counted, listed
from nofluke.stats.means import shift

_HOW_TO_REPORT = {
    "cost_usd": "Have the target report its cost or its model's tokens, or set its `prices`",
    "input_tokens": "Have the target report its tokens",
    "output_tokens": "Have the target report its tokens",
    "tool_calls": "Have the target report its tool calls",
    "seconds": "Give the results a time for each trial",
    "score": "Add a `judge` check or report a score",
}

ShownBy = Literal["this_run", "pairs", "earlier_attempt", "earlier_run"]


class LimitCrossed(Reason, frozen=True, kw_only=True):
    """The reason for a crossed limit, with the metric and the comparison that crossed it."""

    metric: str
    shown_by: ShownBy


class MetricFindings(NamedTuple):
    changes: dict[str, MetricChange]
    case_metrics: CaseMetrics | None
    reasons: list[Reason]
    warnings: list[str]


def judge_metrics(run: Summary, criteria: Criteria, *, is_red: bool = False) -> MetricFindings:
    """Judge every metric. `is_red` says that another rule fails the run, in which case a limit that
    was left undecided is not worth reporting."""
    evidence = evidence_of(run, criteria)
    crossed = {e.metric: reason for e in evidence if (reason := _limit_crossed(e, criteria))}
    found = MetricFindings({}, _with_standards(run, evidence, crossed), [*crossed.values()], [])
    for each in evidence:
        if each.limit or is_reported(each.metric, each.now, each.before):
            change = found.changes[each.metric] = _change(each, crossed.get(each.metric))
            if each.metric not in crossed:
                found.warnings.extend(_warnings(each, change))
    limited = [e for e in evidence if e.limit and is_reported(e.metric, e.now)]
    if unchecked := [e.metric for e in limited if e.metric not in crossed and e.is_unchecked]:
        found.warnings.append(
            f"The limit on {listed(unchecked, 20)} was not checked, since no baseline has that "
            "figure for these cases yet. Run `nofluke accept` and commit the file to start it."
        )
    found.reasons.extend(_unmeasured(run, evidence))
    if not (is_red or crossed):
        found.reasons.extend(r for e in evidence if e.limit for r in _not_decided(e, e.limit))
    return found


def _change(each: Evidence, crossed: LimitCrossed | None) -> MetricChange:
    """The metric's change as the summary stores it."""
    change = described(each.reported, each.before, each.now)
    if each.limit is None:
        return change
    if crossed and crossed.shown_by in ("this_run", "pairs"):
        change = replace(change, conclusion=each.limit.direction)
    return replace(change, limit=str(each.limit), crossed=crossed is not None)


def _with_standards(
    run: Summary, evidence: list[Evidence], crossed: Mapping[str, LimitCrossed]
) -> CaseMetrics | None:
    """The run's metrics, with the standards that later runs will be held to.

    If a limit is crossed before there is a standard, the base commit's figures become one.
    Otherwise this run's own would. History leaves replays out, so they start a standard here.
    """
    if run.case_metrics is None:
        return None
    replayed = {name for name, case in run.cases.items() if case.replay_state == "unchanged"}
    standards = {
        each.metric: only(each.now, () if each.stored.standard is None else replayed)
        | (each.base if each.metric in crossed else {})
        | (each.stored.standard or {})
        for each in evidence
    }
    return replace(run.case_metrics, expected=as_stored(standards, run.cases))


# Reasons


def _limit_crossed(each: Evidence, criteria: Criteria) -> LimitCrossed | None:
    metric, limit = each.metric, each.limit
    if limit is None or (first := next(_comparisons_that_cross(each, limit), None)) is None:
        return None
    shown_by, before, after = first
    change = replace(change_between(before, after), limit=str(limit))
    moved = move_text(metric, change)
    message = {
        "this_run": f"{moved}, which is past its limit of {limit}.",
        "pairs": f"Run side by side with the base commit, {moved}, which is past its limit of "
        f"{limit}.",
        "earlier_attempt": f"An earlier attempt at this code went past the limit of {limit} on "
        f"{metric}, and running again does not undo that. Over all attempts, {moved}.",
        "earlier_run": f"An earlier run on this branch went past the limit of {limit} on {metric}, "
        f"and this one is not clearly back inside it: {moved}.",
    }[shown_by]
    step = step_if_intended((), criteria)
    advice = f"Look at the cases that moved most. If the change is intended, {step}."
    message += cases_text(metric, change)
    cases = tuple(move.case for move in change.ran_away or change.moved)
    return LimitCrossed("limit", message, cases, advice, metric=metric, shown_by=shown_by)


def _comparisons_that_cross(
    each: Evidence, limit: Limit
) -> Iterator[tuple[ShownBy, ByCase, ByCase]]:
    """Each comparison that crosses the limit, with its two sides, the most direct first.

    Time depends on the machine and the hour, so only fresh pairs can show that it rose.
    """
    stored, attempted = each.stored, each.stored.attempted
    once_paired = attempted.pairs_now.keys() - each.accepted
    in_pairs = partial(each.over_the_suite, judged=once_paired | each.paired)
    if each.pairs_cross(limit, each.in_pairs):
        yield "pairs", *in_pairs(each.pairs_base, each.pairs_now)
    earlier_pairs = shift(*in_pairs(attempted.pairs_base, attempted.pairs_now))
    red_in_pairs = each.pairs_cross(limit, earlier_pairs)
    if red_in_pairs or (attempted.crossed and each.is_time):
        sides = in_pairs(
            added_up([attempted.pairs_base, each.pairs_base]),
            added_up([attempted.pairs_now, each.pairs_now]),
        )
        if not is_cleared(limit, shift(*sides)):
            yield "earlier_attempt", *sides
    if each.is_time:
        return
    # The stored figures judge only cases with no base, since a rise on both versions is not the
    # change's doing. Once the default branch has shown the rise, they judge every case.
    judged = each.now.keys() if stored.risen_here else each.unpaired
    from_stored = partial(each.over_the_suite, stored.expected, judged=judged)
    if crosses(limit, shift(*from_stored(each.now)), each.alpha):
        yield "this_run", *from_stored(each.now)
    if stored.held and each.from_stored and not is_cleared(limit, each.from_stored):
        yield "earlier_run", stored.expected, each.now
    # An attempt that was killed has its trials, but no verdict.
    was_red = attempted.crossed or crosses(
        limit, shift(*from_stored(attempted.planned)), each.alpha
    )
    if was_red and not red_in_pairs:
        before = attempted.pairs_base | stored.expected
        after = added_up([attempted.planned, each.now])
        if not is_cleared(limit, shift(before, after)):
            yield "earlier_attempt", before, after


def _unmeasured(run: Summary, evidence: list[Evidence]) -> Iterator[Reason]:
    """A limit cannot be checked if no trial, or only a few cases, reported its metric."""
    limited = [each for each in evidence if each.limit]
    # A run with nothing graded is red for that already.
    if not limited or not any(case.counts.graded for case in run.active.values()):
        return
    known = [each.metric for each in evidence if is_reported(each.metric, each.now)]
    for each in limited:
        metric = each.metric
        if not (each.now and is_reported(metric, each.now, each.before)):
            message = f'[gate.limits] has a limit on "{metric}", but no trial reported that metric.'
            if how := _HOW_TO_REPORT.get(metric):
                advice = f"{how}, or remove the limit."
            else:
                message += f" {suggest(metric, dict.fromkeys((*known, *BUILT_IN)))}"
                advice = "Correct its name, report it in `metrics`, or remove the limit."
            yield Reason("incomplete", message, (), advice)
        elif each.is_mostly_gone:
            message = f"Most cases no longer report {metric}, so its limit cannot be checked."
            advice = "Report it again. If that is intended, run `nofluke accept --reason WHY`."
            yield Reason("incomplete", message, each.gone, advice)


def _not_decided(each: Evidence, limit: Limit) -> Iterator[Reason]:
    """A limit that wants more pairs, or that both versions cross with nothing to excuse it."""
    if each.wants_round():
        yield cut_short(f"{each.metric} is inside its limit of {limit}")
        return
    run, expected = each.run, each.stored.expected
    edited = only(each.stored.formerly, {*run.base.redefined} if run.base else ())
    for before, judged in ((expected, each.unexcused), (edited, edited.keys())):
        sides = each.over_the_suite(before, each.now, judged)
        is_crossed = not each.is_time and crosses(limit, shift(*sides), each.alpha)
        finding = decide(Seen("clear" if is_crossed else "none", is_redefined=before is edited))
        moved = finding and move_text(each.metric, change_between(*sides))
        if finding == "unexplained":
            yield unexplained(run, f"{moved}, which is past its limit of {limit}", ())
        elif finding and run.policies.bar != 0:
            yield Reason(
                "no_baseline",
                f"{moved} since {counted(len(edited), 'case was', 'cases were')} edited, which is "
                f"past its limit of {limit}.",
                (),
                f"Check the edit. If the new level is right, {accept_step()}.",
            )


# Warnings


def _warnings(each: Evidence, change: MetricChange) -> Iterator[str]:
    metric, limit = each.metric, each.limit
    if limit and each.stored.inherited:
        yield Excuse(
            f"{metric} is past its limit of {limit} on the default branch already. "
            "That is not this change's doing, so it is compared with that branch's latest runs."
        )
    if limit and (warning := _past_limit(each, limit, change)):
        yield warning
    elif clear_move(metric, each.reported):
        remark = " Time also depends on the machine and the hour." if each.is_time else ""
        if limit:
            remark += f" That does not cross its limit of {limit}."
        yield f"{move_text(metric, change)}.{cases_text(metric, change)}{remark}"
    if (gone := each.gone) and not (limit and each.is_mostly_gone):
        yield (
            f"The baseline has {metric} for {counted(len(gone), 'case')} that no longer reported "
            f"it: {listed(gone)}."
        )


def _past_limit(each: Evidence, limit: Limit, change: MetricChange) -> str | None:
    """The warning for an estimate that is past its limit, saying why that does not fail the run."""
    has_base = each.now.keys() != each.unpaired
    why = "runs side by side with the base commit did not show this change to be the cause"
    if is_excused := has_base and not each.is_time and crosses(limit, each.from_stored, each.alpha):
        change = described(each.from_stored, each.stored.expected, each.now)
        change = replace(change, limit=str(limit))
    elif not is_past(limit, each.reported):
        return None
    elif not crosses(limit, each.reported, each.alpha):
        why = "these trials cannot tell it from chance. More repeats would show"
    elif each.is_time and not has_base:
        why = "time depends on the machine and the hour, so only the base commit can judge it"
        why += "" if each.run.against else '. Set against = "auto" under [gate] to check it'
    return (Excuse if is_excused else str)(
        f"{move_text(each.metric, change)}. That is past its limit of {limit}, but "
        f"{why}.{cases_text(each.metric, change)}"
    )
