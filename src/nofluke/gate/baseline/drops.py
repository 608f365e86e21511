"""What a drop on the default branch means for a run there, for other branches, and for a run that
asks whether it is fixed."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from nofluke.gate import causes
from nofluke.gate.baseline.branch import must_pass_hold
from nofluke.gate.baseline.expectation import Expectation, PastRun, expectation
from nofluke.gate.messages import warning_for
from nofluke.gate.samples import graded, same_definition
from nofluke.model.criteria import AcceptedCase, Criteria, Hold
from nofluke.model.summary import NO_TRIALS, Summary
from nofluke.stats.rates import mean

# The share of its usual pass rate under which a branch excuses nothing.
_COLLAPSED_UNDER = 0.5


def with_standing_drops(
    criteria: Criteria, found: Mapping[str, Expectation], history: list[PastRun]
) -> Criteria:
    """A drop keeps the default branch red."""
    holds = {name: case.hold for name, case in found.items() if case.hold}
    last = next((p for p in reversed(history) if p.can_clear or p.suite_regressed), None)
    held = bool(last and last.suite_regressed and last.acceptances >= {*criteria.acceptances})
    return replace(criteria, holds=holds, suite_held=held)


def with_inherited_drops(
    criteria: Criteria,
    found: Mapping[str, Expectation],
    history: list[PastRun],
    accepted: Mapping[str, AcceptedCase],
) -> Criteria:
    """Other branches are judged by the default one's runs since its drop, unless it collapsed."""
    lately = {name: c.lately for name, c in found.items() if c.lately and c.lately.graded}
    if not lately:
        return criteria
    # A filtered run sees too few cases to tell a collapse from one broken case.
    deterministic = criteria.policies.deterministic
    others = [
        expectation(name, case, accepted.get(name), history, deterministic=deterministic)
        for name, case in history[-1].summary.active.items()
        if name not in found
    ]
    if collapse := _collapse([*found.values(), *others]):
        before = {name: found[name].before for name in lately if found[name].before.graded}
        warnings = (*criteria.warnings, warning_for(collapse))
        return replace(criteria, expected={**criteria.expected, **before}, warnings=warnings)
    return replace(criteria, expected={**criteria.expected, **lately}, inherited=tuple(lately))


def _collapse(cases: Iterable[Expectation]) -> causes.DefaultBranchCollapsed | None:
    rates = [
        (before, before if case.lately is None or case.lately.rate is None else case.lately.rate)
        for case in cases
        if (before := case.before.rate) is not None
    ]
    before, now = (mean([pair[side] for pair in rates] or [0.0]) for side in (0, 1))
    return causes.DefaultBranchCollapsed(before, now) if now < before * _COLLAPSED_UNDER else None


def with_asked_cases(
    criteria: Criteria, run: Summary, found: Mapping[str, Expectation], history: list[PastRun]
) -> Criteria:
    """A case that is run by name is not excused by the default branch: that is the question."""
    holds = {
        name: hold._replace(later=NO_TRIALS, asked=True)
        for name in run.asked.cases
        if name in found and name not in criteria.holds
        if (hold := _fall(found[name]) or _failed_must_pass(name, run, criteria, history))
    }
    return replace(
        criteria,
        holds={**criteria.holds, **holds},
        expected={**criteria.expected, **{name: hold.baseline for name, hold in holds.items()}},
        inherited=tuple(name for name in criteria.inherited if name not in holds),
    )


def _fall(case: Expectation) -> Hold | None:
    """It need not have been found by itself: it may have fallen with the suite."""
    if case.hold or not (case.lately and case.counts.graded):
        return case.hold
    fell = graded(case.lately).fails_more_than(graded(case.counts))
    return Hold(case.counts, None) if fell else None


def _failed_must_pass(
    name: str, run: Summary, criteria: Criteria, history: list[PastRun]
) -> Hold | None:
    if not history or (seen := (last := history[-1].summary).cases.get(name)) is None:
        return None
    is_red = any(reason.rule == "must_pass" and name in reason.cases for reason in last.reasons)
    if is_red and same_definition(seen.hash, run.cases[name].hash):
        return must_pass_hold(name, last, run, criteria)
    return None
