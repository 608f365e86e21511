"""Choose what a run is judged against, from the accepted counts and earlier runs."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from msgspec import structs

from nofluke.gate import causes
from nofluke.gate.against.causes import GateLoosened
from nofluke.gate.baseline.branch import with_branch_reds
from nofluke.gate.baseline.drops import with_asked_cases, with_inherited_drops, with_standing_drops
from nofluke.gate.baseline.eligible import (
    came_before,
    deepens_baseline,
    is_merged,
    merged_from,
)
from nofluke.gate.baseline.expectation import Expectation, PastRun, expectation, hold_of, past_run
from nofluke.gate.baseline.for_base import for_base, with_lessons
from nofluke.gate.baseline.settings import setting_differences
from nofluke.gate.messages import warning_for
from nofluke.gate.messages.baseline import project_baseline, run_baseline
from nofluke.gate.metrics.baseline import project_baselines, run_baselines
from nofluke.gate.metrics.causes import BaselineHasNoMetrics
from nofluke.gate.outage import hit_outage, real_failures_of
from nofluke.gate.reruns import since_last_green
from nofluke.gate.samples import every_trial, graded, same_definition, summed
from nofluke.gate.scoring import scored
from nofluke.model.base_commit import NO_BASE
from nofluke.model.criteria import AcceptedCase, BaselineCase, Criteria, Hold
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import CaseResult, Summary
from nofluke.stats.exact import Sample
from nofluke.stats.stratified import Stratum, excess_variance, shift, worsening

_ENOUGH_RUNS = 20
_ENOUGH_TRIALS = 60
_ERODED_Z = 3.0

Accepted = Mapping[str, AcceptedCase]


def project_criteria(
    run: Summary,
    accepted: Accepted,
    earlier: Iterable[Summary],
    attempts: Sequence[Summary] = (),
    *,
    targets: Container[str] = (),
    pushes: Sequence[Summary] = (),
    lessons: Iterable[Summary] = (),
) -> Criteria:
    """`earlier` are runs of the commit's ancestors, newest first, and read only as far as needed.

    `attempts`, and the earlier `pushes` of its own branch, are oldest first. `targets` are the
    branches that count as the default one does. `lessons` had one of the ancestors as their base.
    """
    policies = run.policies
    pooled = {attempt.run_id for attempt in since_last_green(attempts, policies.bar)}
    accepted = {name: _scored_entry(entry, policies.gate) for name, entry in accepted.items()}
    chosen = _choose_history(run, earlier, pooled, targets)
    history = [_teaching(past, run, ever_accepted=bool(accepted)) for past in chosen]
    with_base = run.against is not None
    series = with_lessons(run, history, lessons) if with_base else history
    expect = partial(expectation, deterministic=policies.deterministic, with_base=with_base)
    found = {
        name: expect(name, case, accepted.get(name), series) for name, case in run.cases.items()
    }
    positions = {position for case in found.values() for position in case.by_run}
    runs = sum(not series[position].is_lesson for position in positions)
    drift = _drift(found.values())
    if not policies.deterministic and _has_eroded(found.values(), drift):
        found = {name: _accepted_alone(case) for name, case in found.items()}
    acceptances = tuple(sorted({entry.reset for entry in accepted.values() if entry.reset}))
    criteria = Criteria(
        policies,
        description=_description(found.values(), runs, history, targets),
        runs=runs,
        cases=_last_seen(accepted, history),
        expected={name: case.counts for name, case in found.items() if case.counts.graded},
        drift=drift * (1 + 1 / runs) if runs else 0.0,
        acceptances=acceptances,
        never_graded=_never_graded(run, found, accepted, history),
        warnings=tuple(map(warning_for, _cautions(run, accepted, history))),
        metrics=project_baselines(run, accepted, chosen, attempts, merged=is_merged(run, targets)),
    )
    if is_merged(run, targets):
        criteria = with_standing_drops(criteria, found, history)
    else:
        criteria = with_inherited_drops(criteria, found, history, accepted)
    if with_base:
        criteria = for_base(criteria, run, found, history, accepted, merged=is_merged(run, targets))
    criteria = with_asked_cases(criteria, run, found, history)
    pushes = [push for push in pushes if push.run_id not in pooled]
    return _with_attempts(with_branch_reds(criteria, run, pushes, accepted), attempts, accepted)


def run_criteria(run: Summary, baseline: Summary, attempts: Sequence[Summary] = ()) -> Criteria:
    """For `--baseline RUN`."""
    counts = {
        name: case.counts
        for name, case in scored(baseline, run.policies.gate).active.items()
        if name in run.cases and same_definition(case.hash, run.cases[name].hash)
    }
    criteria = Criteria(
        run.policies,
        source="run",
        description=run_baseline(baseline),
        runs=1,
        cases={name: _seen(case) for name, case in baseline.cases.items()},
        expected={name: each for name, each in counts.items() if each.graded},
        never_graded=frozenset(n for n, each in counts.items() if each.errors and not each.graded),
        warnings=tuple(map(warning_for, (*_other_settings(baseline, run), *_too_old(baseline)))),
        metrics=run_baselines(run, baseline, attempts),
    )
    return _with_attempts(criteria, attempts, {})


def _choose_history(
    run: Summary, earlier: Iterable[Summary], pooled: set[str], targets: Container[str]
) -> list[PastRun]:
    """Runs with the same settings, or else with the default branch's latest. Oldest first."""
    by_settings: dict[str | None, list[PastRun]] = defaultdict(list)
    counted_shards, policy = merged_from(run), run.policies.gate
    for past in earlier:
        is_new_sample = past.run_id not in pooled and counted_shards.isdisjoint(merged_from(past))
        if is_new_sample and came_before(past, run) and deepens_baseline(past, targets):
            counted_shards |= merged_from(past)
            alike = by_settings[past.fingerprint.settings]
            if not _is_enough(alike):
                alike.append(past_run(scored(past, policy)))
            elif past.fingerprint.settings == run.fingerprint.settings:
                break
    same = by_settings.pop(run.fingerprint.settings, [])
    if all(past.suite_regressed for past in same):
        same += next(iter(by_settings.values()), [])
    return same[::-1]


def _teaching(past: PastRun, run: Summary, *, ever_accepted: bool) -> PastRun:
    """What a run that had no baseline may teach: nothing to the same code, so that running again
    turns nothing green. Later code starts from it, in a suite that was never accepted."""
    if not past.unjudged:
        return past
    then = past.summary
    if (then.commit and then.commit == run.commit) or (then.tree and then.tree == run.tree):
        return past._replace(unjudged=frozenset(then.cases.keys() - past.named.keys()))
    is_first = not (ever_accepted or (then.baseline and then.baseline.runs))
    if is_first and any(case.passes for case in then.active.values()):
        redefined = then.base.redefined if then.base else ()
        return past._replace(unjudged=past.unjudged.intersection(redefined))
    return past


def _is_enough(runs: list[PastRun]) -> bool:
    repeats = [past.repeats for past in runs if not past.suite_regressed]
    return len(repeats) >= _ENOUGH_RUNS and sum(repeats) >= _ENOUGH_TRIALS


def _drift(cases: Iterable[Expectation]) -> float:
    strata: dict[int, list[Stratum]] = defaultdict(list)
    for case in cases:
        failures, trials = graded(summed(case.by_run.values()))
        if 0 < failures < trials:
            for position, counts in case.by_run.items():
                own = graded(counts)
                strata[position].append((Sample(failures - own.failures, trials - own.trials), own))
    return excess_variance([shift(strata[position]) for position in sorted(strata)])


def _has_eroded(cases: Iterable[Expectation], drift: float) -> bool:
    """A slow slide drags recent history with it, and shows only against the accepted counts."""
    strata = [
        (graded(case.accepted), graded(summed(case.by_run.values())))
        for case in cases
        if case.accepted.graded
    ]
    return worsening(strata, drift) >= _ERODED_Z


def _accepted_alone(case: Expectation) -> Expectation:
    if not (case.accepted.graded and case.by_run):
        return case
    return case._replace(counts=case.accepted, lately=case.lately or summed(case.by_run.values()))


def _with_attempts(criteria: Criteria, attempts: Sequence[Summary], accepted: Accepted) -> Criteria:
    policies = criteria.policies
    open_attempts = since_last_green(attempts, policies.bar)
    pooled = tuple(filter(None, (_evidence_in(each, policies.gate) for each in open_attempts)))
    holds: dict[str, Hold] = {}
    for past in map(past_run, pooled):
        for name, hold in holds.items():
            if case := past.summary.cases.get(name):
                holds[name] = hold._replace(later=hold.later + every_trial(case))
        for name, regression in past.named.items():
            if name not in holds and not past.predates(accepted.get(name)):
                tries = criteria.holds[name].tries if name in criteria.holds else 0
                hold = hold_of(regression, past.summary)
                holds[name] = hold._replace(by_attempt=True, tries=tries)
    return replace(
        criteria, holds={**criteria.holds, **holds}, attempts=tuple(attempts), pooled=pooled
    )


def _evidence_in(attempt: Summary, policy: GatePolicy) -> Summary | None:
    read = scored(attempt, policy)
    return real_failures_of(read) if hit_outage(attempt, policy) else read


def _scored_entry(entry: AcceptedCase, policy: GatePolicy) -> AcceptedCase:
    if policy.errors != "fail":
        return entry
    return structs.replace(entry, failures=entry.failures + entry.errors, errors=0)


def _never_graded(
    run: Summary, found: Mapping[str, Expectation], accepted: Accepted, history: list[PastRun]
) -> frozenset[str]:
    """A failure that is waiting to be accepted is not undone by a run in which it errored."""

    def only_errored(name: str) -> bool:
        seen = [accepted.get(name), *(past.summary.cases.get(name) for past in history)]
        alike = (c for c in seen if c and same_definition(c.hash, run.cases[name].hash))
        counts = summed(case.counts for case in alike if not case.quarantined)
        return bool(counts.errors) and not counts.graded

    return frozenset(n for n, case in found.items() if not case.counts.graded and only_errored(n))


def _seen(case: CaseResult) -> BaselineCase:
    return BaselineCase(case.hash, case.counts, case.quarantined, case.tags)


def _last_seen(accepted: Accepted, history: list[PastRun]) -> dict[str, BaselineCase]:
    cases = {name: _seen(c) for name, c in history[-1].summary.cases.items()} if history else {}
    for name, entry in accepted.items():
        latest = cases.get(name)
        if latest is None or history[-1].predates(entry):
            cases[name] = BaselineCase(entry.hash, entry.counts, entry.quarantined, entry.tags)
        else:
            counts = latest.counts
            if same_definition(latest.hash, entry.hash) and history[-1].summary.run_id != entry.run:
                counts += entry.counts
            tags = tuple(dict.fromkeys(latest.tags + entry.tags))
            cases[name] = latest._replace(counts=counts, tags=tags)
    return cases


def _description(
    cases: Iterable[Expectation], runs: int, history: list[PastRun], targets: Container[str]
) -> str | None:
    branches = {branch for past in history if (branch := past.summary.branch) and branch in targets}
    has_accepted = any(case.accepted.graded for case in cases)
    return project_baseline(has_accepted=has_accepted, runs=runs, branches=sorted(branches))


def _cautions(run: Summary, accepted: Accepted, history: list[PastRun]) -> Iterable[causes.Caution]:
    if history and history[0].summary.fingerprint.settings != run.fingerprint.settings:
        yield from _other_settings(history[0].summary, run)
    if history and history[-1].summary.against and run.base is None:
        before, now = (each.policies.gate.against for each in (history[-1].summary, run))
        if before != now == NO_BASE:
            yield GateLoosened((f"against from {before} to {now}",))
    if any(entry.run == run.run_id for entry in accepted.values()):
        yield causes.AcceptedFromThisRun()


def _other_settings(baseline: Summary, run: Summary) -> Iterable[causes.Caution]:
    if differences := setting_differences(baseline, run):
        yield causes.OtherSettings(tuple(differences))


def _too_old(baseline: Summary) -> Iterable[causes.Caution]:
    if baseline.case_metrics is None:
        yield BaselineHasNoMetrics(baseline.run_id)
