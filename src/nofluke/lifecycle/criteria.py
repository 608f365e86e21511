"""Gather what a run is judged against."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from nofluke.analysis.advice import cost_of_a_trial, lacks_of_a_trial
from nofluke.analysis.samples import has_replays
from nofluke.formats.mask import public_name
from nofluke.gate.baseline.criteria import ANCESTORS_UNKNOWN, project_criteria, run_criteria
from nofluke.gate.baseline.eligible import is_earlier_attempt, is_unfinished, on_default_branch
from nofluke.gate.errors import hit_outage
from nofluke.gate.verdict import judge
from nofluke.lifecycle.lineage import (
    ancestor_runs,
    checked_out,
    earlier_pushes,
    target_branches,
)
from nofluke.lifecycle.quarantine import earlier_passes
from nofluke.lifecycle.renames import accepted_for, history_for, with_todays_ids
from nofluke.model.criteria import Criteria
from nofluke.model.errors import UsageError
from nofluke.model.summary import UNFINISHED, CostLacks, Summary
from nofluke.store.git import ancestry, project_root
from nofluke.store.index import (
    IndexEntry,
    all_entries,
    entries_like,
    find_run,
    readable,
    summaries,
    unreadable_warnings,
)

_MOST_RUNS_READ = 200
_MOST_ATTEMPTS = 50
_RUNS_FOR_A_PRICE, _RUNS_SEARCHED_FOR_A_PRICE = 3, 30


def criteria_for(
    run: Summary, *, baseline: str | None = None, pool: bool | None = None, tip: str | None = None
) -> Criteria:
    """The run's history or named `baseline`, and its earlier attempts.

    `pool` says whether earlier attempts count; unset, they do in CI and not locally. History comes
    from the commit `tip` and its ancestors, by default from the commit that the run checked out.
    """
    if tip is None and run.base and run.base.choice == "given":
        tip = run.against
    stored = all_entries()
    started = run.started_at.timestamp()
    earlier = [e for e in entries_like(run, readable(stored, run.suite)) if e.started <= started]
    attempts = _attempts(run, earlier, pool)
    if run.origin in ("oracle", "measure"):
        return Criteria(run.policies)
    if baseline is not None:
        named = _named_baseline(run, baseline)
        criteria = run_criteria(run, named, _judged_by(named, attempts))
    else:
        criteria = _from_history(run, earlier, attempts, tip, pool)
    warnings = (*criteria.warnings, *unreadable_warnings(stored, run.suite))
    # An earlier release stored tags unmasked, and they must still match today's.
    tagged = {
        n: c._replace(tags=tuple(map(public_name, c.tags)))
        for n, c in criteria.cases.items()
        if c.tags
    }
    cases = {**criteria.cases, **tagged} if tagged else criteria.cases
    criteria = replace(criteria, cases=cases, warnings=warnings, earlier_passes=earlier_passes(run))
    return _without_copies(criteria, run) if run.origin == "pytest" else criteria


def _without_copies(criteria: Criteria, run: Summary) -> Criteria:
    """Expect nothing of a test whose trials are copies: one fluke would look like a regression."""
    expected = {
        name: counts
        for name, counts in criteria.expected.items()
        if not (counts.passes and run.cases[name].copies)
    }
    return replace(criteria, expected=expected)


def _from_history(
    run: Summary,
    earlier: list[IndexEntry],
    attempts: list[Summary],
    tip: str | None,
    pool: bool | None,
) -> Criteria:
    targets = target_branches(run, earlier)
    sound = [
        entry
        for entry in earlier
        if entry.deepens_baseline
        or (entry.is_sound and entry.pull_request is None and entry.branch in targets)
    ]
    behind = ancestor_runs(tip or (checked_out(run) if sound else None), sound)
    accepted = accepted_for(run)
    for number, attempt in enumerate(attempts):
        if UNFINISHED in attempt.flags:  # It was killed, so its trials have not been judged.
            past = history_for(attempt, _candidates(attempt, behind.entries))
            its_own = project_criteria(attempt, accepted, past, attempts[:number], targets=targets)
            attempts[number] = judge(attempt, its_own)
    history = history_for(run, _candidates(run, behind.entries))
    base_runs = history_for(run, _on_bases_behind(run, earlier))
    own = earlier_pushes(run, earlier, is_target=on_default_branch(run, targets))
    pushes = list(history_for(run, (e for e in own if pool is not False or e.tree != run.tree)))
    criteria = project_criteria(
        run, accepted, history, attempts, targets=targets, pushes=pushes, base_runs=base_runs
    )
    if behind.by_clock:
        return replace(criteria, warnings=(*criteria.warnings, ANCESTORS_UNKNOWN))
    return criteria


def _on_bases_behind(run: Summary, earlier: list[IndexEntry]) -> Iterator[IndexEntry]:
    """The runs whose base commit is this run's, or an ancestor of it."""
    based = [entry for entry in earlier if entry.merged_base and not entry.unfinished]
    if based and run.against:
        behind = ancestry(project_root(), run.against).places
        yield from (entry for entry in based[:_MOST_RUNS_READ] if entry.merged_base in behind)


def _candidates(run: Summary, sound: list[IndexEntry]) -> list[IndexEntry]:
    """The runs that may be history. Those with the same settings come first, and mostly suffice."""
    same = [entry for entry in sound if entry.settings == run.fingerprint.settings]
    others = [entry for entry in sound if entry.settings != run.fingerprint.settings]
    latest = [entry for entry in others if entry.settings == others[0].settings]
    return same[:_MOST_RUNS_READ] + latest[: _MOST_RUNS_READ // 2]


def _attempts(run: Summary, earlier: list[IndexEntry], pool: bool | None) -> list[Summary]:
    """Earlier runs of the same code and settings, oldest first."""
    if pool is False or (pool is None and run.ci is None):
        return []
    key = (run.tree, run.fingerprint.code, run.fingerprint.settings)
    alike = [entry for entry in earlier if (entry.tree, entry.code, entry.settings) == key]
    found = (
        past
        for past in summaries(alike[:_MOST_RUNS_READ])
        if is_earlier_attempt(past, run, asked=bool(pool))
    )
    return list(islice(found, _MOST_ATTEMPTS))[::-1]


def _judged_by(baseline: Summary, attempts: list[Summary]) -> list[Summary]:
    """Judge the attempts against this baseline too. `gate --baseline` stores no verdict, so the
    stored ones may have been reached against another."""
    judged: list[Summary] = []
    for attempt in attempts:
        if attempt.run_id == baseline.run_id:
            continue
        is_judged = attempt.baseline is not None and attempt.baseline.source == "run"
        judged.append(
            attempt if is_judged else judge(attempt, run_criteria(attempt, baseline, judged))
        )
    return judged


def _named_baseline(run: Summary, run_name: str) -> Summary:
    baseline = with_todays_ids(find_run(run_name).summary, run)
    place = f"--baseline {run_name}"
    if baseline.run_id == run.run_id:
        raise UsageError("a run cannot be its own baseline", place=place, fix="Name another run.")
    if baseline.origin == "measure":
        fix = "Name a judged run, or set the two side by side with `nofluke compare`."
        raise UsageError("that run only measured, and is never a baseline", place=place, fix=fix)
    if baseline.origin == "oracle":
        cause = "that run checked the reference solutions, not the target"
        raise UsageError(cause, place=place, fix="Name a run of the target.")
    if is_unfinished(baseline):
        fix = "Name a whole run, or resume that one first."
        raise UsageError("that run did not finish", place=place, fix=fix)
    if hit_outage(baseline) and hit_outage(baseline, run.policies.gate):
        fix = "Name another run. If its errors are usual, raise max_error_share under [gate]"
        raise UsageError(
            "that run hit an outage", place=place, fix=f"{fix}, or give `gate` --max-error-share."
        )
    if run.cases and not run.cases.keys() & baseline.cases.keys():
        cause = f'that run, of suite "{baseline.suite}", has none of these cases'
        raise UsageError(cause, place=place, fix="Name a run of the same suite.")
    return baseline


def trial_price(run: Summary) -> tuple[float | None, CostLacks]:
    """What a trial cost in the suite's latest live runs, in US dollars, and what that lacks."""
    earlier = [entry for entry in entries_like(run) if entry.run_id != run.run_id]
    live = (
        each for each in summaries(earlier[:_RUNS_SEARCHED_FOR_A_PRICE]) if not has_replays(each)
    )
    runs = list(islice(live, _RUNS_FOR_A_PRICE))
    return cost_of_a_trial(runs), lacks_of_a_trial(runs)
