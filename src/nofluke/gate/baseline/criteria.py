"""Build what a run is judged against, from the accepted counts and earlier runs.

This chooses the runs that count as history. `expectation` reads each case in them, and `holds`
adds the reds that still stand. docs/baselines.md gives the rules under "History".
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from msgspec import structs

from nofluke.gate.against.falls import LARGE_FOR_A_SUITE, known_drift, suite_fell
from nofluke.gate.baseline.eligible import came_before, deepens_baseline, on_default_branch
from nofluke.gate.baseline.expectation import Baseline, Expectation, PastRun, expectation, past_run
from nofluke.gate.baseline.holds import (
    with_asked_cases,
    with_attempts,
    with_branch_reds,
    with_inherited_drops,
    with_standing_drops,
)
from nofluke.gate.baseline.settings import setting_differences, shared_differences
from nofluke.gate.counts import graded, same_definition, summed
from nofluke.gate.errors import scored
from nofluke.gate.metrics.baseline import project_baselines, run_baselines
from nofluke.gate.policy_changes import gate_loosened
from nofluke.gate.replay.live import live_only
from nofluke.gate.reruns import since_last_green
from nofluke.model.criteria import AcceptedCase, AcceptedCases, BaselineCase, Criteria
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import NO_BASE, NO_TRIALS, CaseResult, Counts, Doubt, Summary
from nofluke.model.words import counted, listed
from nofluke.stats.exact import Sample
from nofluke.stats.rates import mean
from nofluke.stats.sequential import MOST_ROUNDS
from nofluke.stats.stratified import NORMAL, Stratum, excess_variance, shift, worsening

# History reaches back until it has this many runs, and this many trials of every case.
_ENOUGH_RUNS = 20
_ENOUGH_TRIALS = 60
_MOST_BASE_RUNS = 20
_ERODED_Z = 3.0

ANCESTORS_UNKNOWN = (
    "This clone is shallow and git could not fetch more of it, so earlier runs were chosen by "
    "their time, and may include commits that this branch lacks. Check out more history."
)


def project_criteria(
    run: Summary,
    accepted: AcceptedCases,
    earlier: Iterable[Summary],
    attempts: Sequence[Summary] = (),
    *,
    targets: Container[str] = (),
    pushes: Sequence[Summary] = (),
    base_runs: Iterable[Summary] = (),
) -> Criteria:
    """The criteria that the project's accepted counts and history give.

    `earlier` are the runs of the commit's ancestors, and `base_runs` those that had one of the
    ancestors as their base. Both are newest first, and are read only as far as needed. `attempts`
    at the same code, and the earlier `pushes` of the run's own branch, are oldest first. `targets`
    are the branches that count as the default one does.
    """
    policies, merged = run.policies, on_default_branch(run, targets)
    pooled = {attempt.run_id for attempt in since_last_green(attempts, policies.bar)}
    accepted = {name: _as_scored(entry, policies.gate) for name, entry in accepted.items()}
    chosen = _choose_history(run, earlier, pooled, targets)
    history = [_with_usable_cases(past, run, ever_accepted=bool(accepted)) for past in chosen]
    with_base = run.against is not None
    resets = {reset for e in accepted.values() for reset in (e.reset, e.metrics_reset) if reset}
    series = _with_base_runs(run, history, base_runs) if with_base else history
    if with_base and (undone := {id for past in history for id in past.acceptances} - resets):
        series = [past._replace(is_undone=bool(past.acceptances & undone)) for past in series]
    expect = partial(expectation, deterministic=policies.deterministic, with_base=with_base)
    found = {
        name: expect(name, case, accepted.get(name), series) for name, case in run.cases.items()
    }
    positions = {position for case in found.values() for position in case.by_run}
    runs = sum(not series[position].base_only for position in positions)
    drift = _drift(found.values())
    if not policies.deterministic:
        is_large = with_base and _has_eroded_far(found.values(), known_drift(drift, runs))
        if is_large or _has_eroded(found.values(), drift):
            found = {name: _accepted_alone(case, is_large=is_large) for name, case in found.items()}
    baseline = Baseline(run, accepted, history, found)
    criteria = Criteria(
        policies,
        description=_description(baseline, runs, targets),
        runs=runs,
        cases=_last_seen(baseline),
        expected={name: case.counts for name, case in found.items() if case.counts.graded},
        # Today's run drifts, and so does the mean of the runs that it is compared with.
        drift=drift * (1 + 1 / runs) if runs else 0.0,
        acceptances=tuple(sorted(resets)),
        accepted_skips=tuple(sorted({e.run or "" for e in accepted.values() if e.is_a_skip})),
        never_graded=_never_graded(baseline),
        warnings=tuple(_history_warnings(baseline)),
        metrics=project_baselines(run, accepted, chosen, attempts, merged=merged),
    )
    criteria = (with_standing_drops if merged else with_inherited_drops)(criteria, baseline)
    if with_base:
        criteria = _with_base_fields(criteria, baseline, merged=merged)
    criteria = with_asked_cases(criteria, baseline)
    pushes = [push for push in pushes if push.run_id not in pooled]
    return with_attempts(with_branch_reds(criteria, baseline, pushes), attempts, accepted)


def run_criteria(run: Summary, baseline: Summary, attempts: Sequence[Summary] = ()) -> Criteria:
    """The criteria for `--baseline RUN`: that one run's planned trials."""
    baseline = live_only(baseline)
    counts = {
        name: case.counts
        for name, case in scored(baseline, run.policies.gate).active.items()
        if name in run.cases and same_definition(case.hash, run.cases[name].hash)
    }
    criteria = Criteria(
        run.policies,
        source="run",
        description=f"run {baseline.label or baseline.run_id}",
        runs=1,
        cases={name: _seen(case) for name, case in baseline.cases.items()},
        expected={name: each for name, each in counts.items() if each.graded},
        never_graded=frozenset(n for n, each in counts.items() if each.errors and not each.graded),
        warnings=(*_other_settings(baseline, run), *_no_metrics(baseline)),
        metrics=run_baselines(run, baseline, attempts),
    )
    return with_attempts(criteria, attempts, {})


# Which runs count


def _choose_history(
    run: Summary, earlier: Iterable[Summary], pooled: set[str], targets: Container[str]
) -> list[PastRun]:
    """The runs that count as history, oldest first.

    They are those with this run's settings. If there are none, or all show a fall of the suite, the
    runs with the latest other settings are added.
    """
    by_settings: dict[str | None, list[PastRun]] = defaultdict(list)
    # Merging the same shards a second time makes a new run, but no new sample.
    counted_shards, policy = set(run.asked.shards), run.policies.gate
    for past in earlier:
        is_new_sample = past.run_id not in pooled and counted_shards.isdisjoint(past.asked.shards)
        if is_new_sample and came_before(past, run) and deepens_baseline(past, targets):
            counted_shards.update(past.asked.shards)
            alike = by_settings[past.fingerprint.settings]
            if not _is_enough(alike):
                alike.append(past_run(scored(past, policy)))
            elif past.fingerprint.settings == run.fingerprint.settings:
                break
    same = by_settings.pop(run.fingerprint.settings, [])
    if all(past.summary.suite_regressed for past in same):
        same += next(iter(by_settings.values()), [])
    return same[::-1]


def _with_usable_cases(past: PastRun, run: Summary, *, ever_accepted: bool) -> PastRun:
    """Decide which cases of a run that ended in `no_baseline` may become history.

    For the same code almost none may, or running again would turn the run green. For later code the
    cases that it could not judge stay out, except in the first run of a suite that was never
    accepted and had no base: history has to start somewhere.
    """
    if not past.unjudged:
        return past
    then = past.summary
    if (then.commit and then.commit == run.commit) or (then.tree and then.tree == run.tree):
        return past._replace(unjudged=frozenset(then.cases.keys() - past.regressions.keys()))
    is_first = not (ever_accepted or (then.baseline and then.baseline.runs))
    # With a base, a suite in which most cases fail is never taken as usual without a word.
    working = sum(case.passes > 0 for case in then.active.values())
    if is_first and not then.against and working > (len(then.active) / 2 if run.against else 0):
        return past._replace(unjudged=frozenset())
    return past


def _is_enough(runs: list[PastRun]) -> bool:
    repeats = [past.repeats for past in runs if not past.summary.suite_regressed]
    return len(repeats) >= _ENOUGH_RUNS and sum(repeats) >= _ENOUGH_TRIALS


def _with_base_runs(
    run: Summary, history: list[PastRun], others: Iterable[Summary]
) -> list[PastRun]:
    """History, plus the runs of other branches that had one of its commits as their base.

    Their trials of the base are trials of the default branch, so each run is placed after its base
    commit's own. Runs older than history are left out, since they may have had other settings.
    """
    known = {run.run_id, *(past.summary.run_id for past in history)}
    since = history[0].summary.started_at if history else None
    found = (
        past_run(scored(other, run.policies.gate))._replace(base_only=True)
        for other in others
        if other.run_id not in known and not any(shared_differences(other, run))
        if since is None or other.started_at > since
    )
    series = list(history)
    for other in islice((p for p in found if p.unfit_on_base is not None), _MOST_BASE_RUNS):
        started, base = other.summary.started_at, other.summary.against
        places = [n for n, past in enumerate(series, 1) if past.summary.commit == base]
        earlier = sum(past.summary.started_at < started for past in series)
        series.insert(places[-1] if places else earlier, other)
    return series


# What those runs show


def _drift(cases: Iterable[Expectation]) -> float:
    """The variance, in log odds, by which history's runs differ beyond sampling."""
    strata: dict[int, list[Stratum]] = defaultdict(list)
    for case in cases:
        failures, trials = graded(summed(case.by_run.values()))
        if 0 < failures < trials:
            for position, counts in case.by_run.items():
                own = graded(counts)
                strata[position].append((Sample(failures - own.failures, trials - own.trials), own))
    return excess_variance([shift(strata[position]) for position in sorted(strata)])


def _has_eroded(cases: Iterable[Expectation], drift: float) -> bool:
    """Whether history as a whole is clearly worse than the accepted counts.

    A slow slide drags recent history with it, so it shows only in this comparison.
    """
    strata = [
        (graded(case.accepted), graded(summed(case.by_run.values())))
        for case in cases
        if case.accepted.graded
    ]
    return worsening(strata, drift) >= _ERODED_Z


def _has_eroded_far(cases: Iterable[Expectation], drift: float) -> bool:
    since = [(case.accepted, summed(case.by_run.values())) for case in cases]
    return suite_fell(since, len(since), drift, NORMAL.cdf(-_ERODED_Z), LARGE_FOR_A_SUITE)


def _accepted_alone(case: Expectation, *, is_large: bool) -> Expectation:
    """Expect only the accepted counts, and treat the case's history as a drop from them."""
    if not (case.accepted.graded and case.by_run):
        return case
    # Its best follows a short history, so it may have come down with that.
    has_sunk = is_large and case.best and graded(case.best).fails_more_than(graded(case.accepted))
    best = Counts(case.accepted.passes, case.accepted.failures) if has_sunk else case.best
    lately = case.lately or summed(case.by_run.values())
    return case._replace(counts=case.accepted, lately=lately, best=best)


def _as_scored(entry: AcceptedCase, policy: GatePolicy) -> AcceptedCase:
    if policy.errors != "fail":
        return entry
    return structs.replace(entry, failures=entry.failures + entry.errors, errors=0)


def _never_graded(baseline: Baseline) -> frozenset[str]:
    """The cases whose every stored trial errored.

    This looks at trials that set no expectation too, so that a run in which a case errored does not
    undo a failure that is waiting to be accepted.
    """
    run, accepted, history = baseline.run, baseline.accepted, baseline.history

    def only_errored(name: str) -> bool:
        seen = [accepted.get(name), *(past.summary.cases.get(name) for past in history)]
        alike = (c for c in seen if c and same_definition(c.hash, run.cases[name].hash))
        counts = summed(case.counts for case in alike if not case.quarantined)
        return bool(counts.errors) and not counts.graded

    unknown = (name for name, case in baseline.cases.items() if not case.counts.graded)
    return frozenset(filter(only_errored, unknown))


def _seen(case: CaseResult | AcceptedCase) -> BaselineCase:
    return BaselineCase(case.hash, case.counts, case.quarantined, case.tags)


def _last_seen(baseline: Baseline) -> dict[str, BaselineCase]:
    """Each case as the latest run of history, or else the accepted counts, last saw it."""
    latest = baseline.latest
    report = latest.summary.baseline if latest else None
    cases = {name: _seen(case) for name, case in latest.as_run.cases.items()} if latest else {}
    for name, entry in baseline.accepted.items():
        if entry.is_a_skip and name not in baseline.run.cases:
            # That holds until the test runs again at a commit that has the acceptance.
            if not (report and (entry.run or "") in report.accepted_skips):
                cases.pop(name, None)
        elif latest is None or name not in cases or latest.predates(entry):
            cases[name] = _seen(entry)
        else:
            seen, counts = cases[name], cases[name].counts
            if same_definition(seen.hash, entry.hash) and latest.summary.run_id != entry.run:
                counts += entry.counts
            tags = tuple(dict.fromkeys(seen.tags + entry.tags))
            cases[name] = seen._replace(counts=counts, tags=tags)
    for name in cases.keys() - baseline.run.cases.keys():
        runs = (p.as_run for p in baseline.history if not p.predates(baseline.accepted.get(name)))
        has_passed = any(name in run.cases and run.cases[name].passes for run in runs)
        cases[name] = cases[name]._replace(has_passed=has_passed)
    return cases


# What a run with a base commit also needs


def _with_base_fields(criteria: Criteria, baseline: Baseline, *, merged: bool) -> Criteria:
    run, accepted, latest = baseline.run, baseline.accepted, baseline.latest
    differences = shared_differences(latest.summary, run) if latest else ()
    outside = (n for n in latest.outside if not latest.predates(accepted.get(n))) if latest else ()
    report = latest and latest.summary.baseline
    was_down = report and (report.suite_fell_on_both or report.suite_stays_down)
    failed = latest.summary.cases_under("must_pass") if latest else frozenset[str]()
    is_merged = merged and not run.dirty
    is_unaccepted = latest and latest.acceptances >= {*criteria.acceptances}
    return replace(
        criteria,
        outside=frozenset(outside),
        suite_outside=bool(is_merged and was_down and is_unaccepted),
        recent={
            name: case.recent
            for name, case in baseline.cases.items()
            if case.recent is not None and not case.lately
        },
        fallen=failed.union(name for name, case in baseline.cases.items() if case.lately),
        is_merged=is_merged,
        formerly=dict(_formerly(criteria, baseline)),
        best={name: case.best for name, case in baseline.cases.items() if case.best},
        doubts=tuple(Doubt("settings", what) for what in differences),
        level=_accepted_level(run, criteria),
    )


def _accepted_level(run: Summary, criteria: Criteria) -> Counts:
    """The suite's level, if the change accepts most cases, and even those that took no trials for
    a drop of their own have failures. Each case weighs the same, however many trials it took."""
    names = run.cases.keys() & criteria.expected.keys() & {*(run.base.accepted if run.base else ())}
    each = [(criteria.expected[name], run.cases[name].planned) for name in names]
    usual = summed(c for c, planned in each if c.passes and c.graded <= planned + MOST_ROUNDS)
    if not usual.failures or 2 * len(names) <= len(run.cases):
        return NO_TRIALS
    passes = int(mean([counts.rate or 0.0 for counts, _ in each]) * usual.graded)
    return Counts(passes, usual.graded - passes)


def _formerly(criteria: Criteria, baseline: Baseline) -> Iterator[tuple[str, Counts]]:
    """The counts of each case that was removed or redefined, under its earlier definitions."""
    run, history = baseline.run, baseline.history
    for name, known in criteria.cases.items():
        today = run.cases.get(name)
        if today is None and run.partial:
            continue
        if today and same_definition(known.hash, today.hash):
            continue
        runs = ((p, p.summary.cases.get(name)) for p in history if name not in p.unjudged)
        seen = [(case.hash, past.for_history(name, case)) for past, case in runs if case]
        seen += [(entry.hash, entry.counts)] if (entry := baseline.accepted.get(name)) else []
        earlier = (c for hash, c in seen if not (today and same_definition(hash, today.hash)))
        yield name, summed(earlier)


# The baseline in words


def _description(baseline: Baseline, runs: int, targets: Container[str]) -> str | None:
    cases, history = baseline.cases.values(), baseline.history
    parts = ["the accepted counts"] if any(case.accepted.graded for case in cases) else []
    branches = {branch for past in history if (branch := past.summary.branch) and branch in targets}
    if branches:
        parts.append(f"{counted(runs, 'run')} in the history of {listed(sorted(branches))}")
    elif runs:
        parts.append(counted(runs, "default-branch run"))
    return " and ".join(parts) or None


def _history_warnings(baseline: Baseline) -> Iterator[str]:
    run, accepted, history = baseline.run, baseline.accepted, baseline.history
    gave_counts = history and any(case.by_run for case in baseline.cases.values())
    if gave_counts and history[0].summary.fingerprint.settings != run.fingerprint.settings:
        yield from _other_settings(history[0].summary, run)
    if history and history[-1].summary.against and run.base is None:
        before, now = (each.policies.gate.against for each in (history[-1].summary, run))
        if before != now == NO_BASE:
            yield gate_loosened([f"against from {before} to {now}"])
    if any(entry.run == run.run_id for entry in accepted.values()):
        yield "The baseline was accepted from this very run, so it is no evidence about it."


def _other_settings(baseline: Summary, run: Summary) -> Iterator[str]:
    if differences := setting_differences(baseline, run):
        yield f"The baseline ran with other settings ({listed(differences)})."


def _no_metrics(baseline: Summary) -> Iterator[str]:
    if baseline.case_metrics is None:
        yield (
            f"The baseline, run {baseline.run_id}, has no metrics: an older nofluke stored it. "
            "Cost, time and scores are not compared."
        )
