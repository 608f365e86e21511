"""A red follows its branch: a later push has to show a recovery, and gets no fresh draw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nofluke.gate.baseline.eligible import is_sound
from nofluke.gate.baseline.expectation import PastRun, held_on, past_run
from nofluke.gate.quarantine.past import is_experiment
from nofluke.gate.samples import every_trial, graded, same_definition
from nofluke.model.criteria import AcceptedCase, Criteria, Hold
from nofluke.model.summary import Summary
from nofluke.stats.exact import fisher

_SAME_BASELINE_FROM = 0.05


def with_branch_reds(
    criteria: Criteria,
    run: Summary,
    pushes: Sequence[Summary],
    accepted: Mapping[str, AcceptedCase],
) -> Criteria:
    """`pushes` are the earlier runs of this pull request or branch, oldest first."""
    history = [past for past in map(past_run, _telling(run, pushes)) if past.can_clear]
    holds: dict[str, Hold] = {}
    committed: dict[str, Summary] = {}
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
    own |= {
        name: hold for name, hold in criteria.holds.items() if name not in own or not hold.asked
    }
    return replace(
        criteria,
        holds=own,
        suite_held=criteria.suite_held or _suite_is_held(run, history, criteria),
    )


def _telling(run: Summary, pushes: Sequence[Summary]) -> list[Summary]:
    """Leaves out experiments, and the jobs that ran beside this one with other settings."""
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
    """A fix that was never committed may have been thrown away."""
    settings = (red.fingerprint.settings, run.fingerprint.settings)
    return not green.dirty and green.fingerprint.settings in settings


def _reds(
    past: PastRun, run: Summary, criteria: Criteria, holds: Mapping[str, Hold]
) -> Iterator[tuple[str, Hold]]:
    then = past.summary
    required = {name for r in then.reasons if r.rule == "must_pass" for name in r.cases}
    for name in sorted((past.named.keys() | required) & run.cases.keys() & then.cases.keys()):
        if not same_definition(then.cases[name].hash, run.cases[name].hash):
            continue
        before = holds.get(name)
        if name in past.named:
            hold: Hold | None = held_on(
                before, past.named[name], then, every_trial(then.cases[name])
            )
        else:
            hold = must_pass_hold(name, then, run, criteria)
        if hold:
            tries = before.tries if before else 0
            yield name, hold._replace(tries=tries + (not hold.later.graded))


def must_pass_hold(name: str, red: Summary, run: Summary, criteria: Criteria) -> Hold | None:
    """A case that must pass is red with no test. It is held where sampling could clear it."""
    usual, case = criteria.expected.get(name), run.cases[name]
    can_sample = case.confirm and criteria.policies.gate.confirmation_trials(case.planned) > 0
    if usual and usual.passes > usual.failures and case.must_pass and can_sample:
        return Hold(usual, red.commit, tries=1)
    return None


def _is_own(name: str, hold: Hold, criteria: Criteria) -> bool:
    """Where the default branch has fallen too, only a fall below its new rate is this branch's."""
    if name not in criteria.inherited:
        return True
    return fisher(graded(hold.baseline), graded(criteria.expected[name])) > _SAME_BASELINE_FROM


def _suite_is_held(run: Summary, history: Sequence[PastRun], criteria: Criteria) -> bool:
    whole = (p for p in reversed(history) if not p.summary.partial)
    last = next((past for past in whole if past.suite_regressed or is_sound(past.summary)), None)
    if run.partial or last is None:
        return False
    return last.suite_regressed and last.acceptances >= {*criteria.acceptances}
