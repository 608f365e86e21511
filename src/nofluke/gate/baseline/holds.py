"""Carry the reds of earlier runs into a run's criteria, so that running again is no fresh draw.

A case that regressed is held red until it shows a recovery or its drop is accepted. The red may be
from the default branch, from an earlier push of this branch, or from an earlier attempt. A branch
is not blamed for a drop that it inherits from the default branch.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from nofluke.gate.baseline.eligible import is_experiment, is_sound
from nofluke.gate.baseline.expectation import (
    Baseline,
    Expectation,
    PastRun,
    expectation,
    hold_of,
    past_run,
    renewed_hold,
)
from nofluke.gate.counts import every_trial, graded, same_definition
from nofluke.gate.reruns import pooled_attempts
from nofluke.model.criteria import AcceptedCases, Criteria, Hold
from nofluke.model.summary import NO_TRIALS, Summary
from nofluke.model.words import percent
from nofluke.stats.exact import fisher
from nofluke.stats.rates import side_means

# A branch that is under this share of its usual pass rate has collapsed, and excuses nothing.
_COLLAPSED_UNDER = 0.5
_SAME_BASELINE_FROM = 0.05


# Drops on the default branch


def with_standing_drops(criteria: Criteria, baseline: Baseline) -> Criteria:
    """For a run of the default branch: hold every drop that still stands there."""
    holds = {name: case.hold for name, case in baseline.cases.items() if case.hold}
    decisive = (p for p in reversed(baseline.history) if p.can_clear or p.summary.suite_regressed)
    return replace(criteria, holds=holds, suite_held=_suite_is_held(next(decisive, None), criteria))


def with_inherited_drops(criteria: Criteria, baseline: Baseline) -> Criteria:
    """For a run of another branch: expect only what the default branch has done since each drop.

    If the default branch has collapsed, that would excuse anything, so expect what it did before.
    """
    accepted, history, found = baseline.accepted, baseline.history, baseline.cases
    lately = {name: c.lately for name, c in found.items() if c.lately and c.lately.graded}
    if not lately:
        return criteria
    # Look at the whole suite: a filtered run has too few cases to tell a collapse from one drop.
    deterministic = criteria.policies.deterministic
    others = [
        expectation(name, case, accepted.get(name), history, deterministic=deterministic)
        for name, case in history[-1].summary.active.items()
        if name not in found
    ]
    if warning := _collapse_warning([*found.values(), *others]):
        before = {name: found[name].before for name in lately if found[name].before.graded}
        warnings = (*criteria.warnings, warning)
        return replace(criteria, expected={**criteria.expected, **before}, warnings=warnings)
    return replace(criteria, expected={**criteria.expected, **lately}, inherited=tuple(lately))


def _collapse_warning(cases: Iterable[Expectation]) -> str | None:
    rates = [
        (before, before if case.lately is None or case.lately.rate is None else case.lately.rate)
        for case in cases
        if (before := case.before.rate) is not None
    ]
    before, now = side_means(rates)
    if now >= before * _COLLAPSED_UNDER:
        return None
    return (
        f"The branch that this change builds on is itself broken: it passes {percent(now)}, down "
        f"from {percent(before)}. That is not this change's doing, but too little works there to "
        "excuse a failure here. Fix that branch first."
    )


def with_asked_cases(criteria: Criteria, baseline: Baseline) -> Criteria:
    """Hold a case that is down on the default branch if the run asks for it by name.

    Such a run asks whether the case is fixed, so the default branch's drop must not excuse it.
    """
    holds = {
        name: hold._replace(later=NO_TRIALS, asked=True)
        for name in baseline.run.asked.cases
        if name in baseline.cases and name not in criteria.holds
        if (hold := _hold_if_down(name, baseline, criteria))
    }
    return replace(
        criteria,
        holds={**criteria.holds, **holds},
        expected={**criteria.expected, **{name: hold.baseline for name, hold in holds.items()}},
        inherited=tuple(name for name in criteria.inherited if name not in holds),
    )


def _hold_if_down(name: str, baseline: Baseline, criteria: Criteria) -> Hold | None:
    """A hold on a case that is down, even if it only fell with the suite and was never blamed, or
    is a `must_pass` case that failed in the latest run of history."""
    case, run = baseline.cases[name], baseline.run
    if case.hold:
        return case.hold
    if case.lately and graded(case.lately).fails_more_than(graded(case.counts)):
        return Hold(case.counts, None)
    last = baseline.latest.summary if baseline.latest else None
    if last is None or name not in last.cases_under("must_pass") & last.cases.keys():
        return None
    is_same = same_definition(last.cases[name].hash, run.cases[name].hash)
    return _must_pass_hold(name, last, run, criteria) if is_same else None


# Reds of earlier pushes


def with_branch_reds(criteria: Criteria, baseline: Baseline, pushes: Sequence[Summary]) -> Criteria:
    """Hold the cases that were red in earlier `pushes` of this branch, which are oldest first."""
    run, accepted = baseline.run, baseline.accepted
    history = [past for past in map(past_run, _relevant_pushes(run, pushes)) if past.can_clear]
    holds: dict[str, Hold] = {}
    committed: dict[str, Summary] = {}  # each case's latest red run on a clean checkout
    for past in history:
        then = past.summary
        for name in then.recovered:
            if name not in committed or _may_clear(then, committed[name], run):
                holds.pop(name, None)
                committed.pop(name, None)
        for name, hold in _reds(past, run, criteria, holds):
            if not past.predates(accepted.get(name)):
                holds[name] = hold
                if not then.dirty:
                    committed[name] = then
    own = {name: hold for name, hold in holds.items() if _is_own(name, hold, criteria)}
    # The default branch's holds take priority, unless they exist only because of `--case`.
    own |= {
        name: hold for name, hold in criteria.holds.items() if name not in own or not hold.asked
    }
    suite_held = not run.partial and _suite_is_held(_deciding_push(history), criteria)
    return replace(criteria, holds=own, suite_held=criteria.suite_held or suite_held)


def _relevant_pushes(run: Summary, pushes: Sequence[Summary]) -> list[Summary]:
    """The pushes without experiments, or jobs that ran the same commit with other settings."""
    settings = run.fingerprint.settings
    covered = {past.commit for past in pushes if past.fingerprint.settings == settings}
    return [
        past
        for past in pushes
        if not is_experiment(past, run)
        if past.fingerprint.settings == settings
        or past.ci is None
        or past.commit not in {*covered, run.commit if run.ci else None}
    ]


def _may_clear(green: Summary, red: Summary, run: Summary) -> bool:
    """Whether a recovery clears a committed red. An uncommitted fix may have been thrown away, and
    a pass under other settings shows nothing."""
    settings = (red.fingerprint.settings, run.fingerprint.settings)
    return not green.dirty and green.fingerprint.settings in settings


def _reds(
    past: PastRun, run: Summary, criteria: Criteria, holds: Mapping[str, Hold]
) -> Iterator[tuple[str, Hold]]:
    """The new or renewed hold of each case that was red in one earlier push."""
    then = past.summary
    required = then.cases_under("must_pass")
    for name in sorted((past.regressions.keys() | required) & run.cases.keys() & then.cases.keys()):
        if not same_definition(then.cases[name].hash, run.cases[name].hash):
            continue
        before = holds.get(name)
        if name in past.regressions:
            hold: Hold | None = renewed_hold(
                before, past.regressions[name], then, every_trial(then.cases[name])
            )
        else:
            hold = _must_pass_hold(name, then, run, criteria)
        if hold:
            # A push counts as a try only if the case looked broken in it.
            tries = before.tries if before else 0
            yield name, hold._replace(tries=tries + (not hold.later.graded))


def _must_pass_hold(name: str, red: Summary, run: Summary, criteria: Criteria) -> Hold | None:
    """Hold a `must_pass` case that failed in the `red` run, if it usually passes and extra trials
    could clear it."""
    usual, case = criteria.expected.get(name), run.cases[name]
    can_sample = case.confirm and criteria.policies.gate.confirmation_trials(case.planned) > 0
    if usual and usual.passes > usual.failures and case.must_pass and can_sample:
        return Hold(usual, red.commit, tries=1)
    return None


def _is_own(name: str, hold: Hold, criteria: Criteria) -> bool:
    """Whether a red is this branch's doing. If the default branch has fallen too, it is only if the
    case fell from the default branch's new rate."""
    if name not in criteria.inherited:
        return True
    return fisher(graded(hold.baseline), graded(criteria.expected[name])) > _SAME_BASELINE_FROM


def _deciding_push(history: Sequence[PastRun]) -> PastRun | None:
    """The latest push that showed a fall of the suite, or was sound enough to clear one."""
    whole = (past for past in reversed(history) if not past.summary.partial)
    return next((p for p in whole if p.summary.suite_regressed or is_sound(p.summary)), None)


def _suite_is_held(last: PastRun | None, criteria: Criteria) -> bool:
    """Whether that run showed a fall of the suite, and no drop has been accepted since."""
    if last is None:
        return False
    return last.summary.suite_regressed and last.acceptances >= {*criteria.acceptances}


# Reds of earlier attempts


def with_attempts(
    criteria: Criteria, attempts: Sequence[Summary], accepted: AcceptedCases
) -> Criteria:
    """Add the earlier attempts at the same code, and hold the cases that regressed in them."""
    pooled = pooled_attempts(attempts, criteria.policies)
    holds: dict[str, Hold] = {}
    for past in map(past_run, pooled):
        for name, hold in holds.items():
            if case := past.summary.cases.get(name):
                holds[name] = hold._replace(later=hold.later + every_trial(case))
        for name, regression in past.regressions.items():
            if name not in holds and not past.predates(accepted.get(name)):
                tries = criteria.holds[name].tries if name in criteria.holds else 0
                hold = hold_of(regression, past.summary)
                holds[name] = hold._replace(by_attempt=True, tries=tries)
    return replace(
        criteria, holds={**criteria.holds, **holds}, attempts=tuple(attempts), pooled=pooled
    )
