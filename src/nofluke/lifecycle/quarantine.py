"""Put quarantine entries into force for a run, and check them against earlier runs."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from nofluke.formats.mask import masked, public_name
from nofluke.gate.baseline.eligible import is_experiment, on_default_branch, shares_branch
from nofluke.gate.quarantine.past import CaseDrop, CasePast
from nofluke.lifecycle.renames import accepted_for, history_for
from nofluke.model.case import Quarantine
from nofluke.model.errors import Problem, raise_problems
from nofluke.model.policy import QuarantinePolicy
from nofluke.model.summary import CaseResult, Summary
from nofluke.store.git import ask_git, in_project, project_root
from nofluke.store.index import entries_like
from nofluke.suite.quarantine import (
    QUARANTINE_FILE,
    last_day,
    read_quarantine_file,
    today,
    too_long,
)

_MOST_RUNS = 40
_MOST_RUNS_READ = 120
_MOST_ANCESTORS = 100


def with_entry(case: CaseResult, entry: Quarantine | None) -> CaseResult:
    """Give a case its entry. One that has ended stays on the case, so that reports can name it."""
    if entry is None:
        return case
    entry = replace(entry, owner=public_name(entry.owner), reason=masked(entry.reason))
    return replace(case, quarantine=entry, quarantined=today() <= entry.until)


def quarantine_from_file(
    cases: dict[str, CaseResult], folder: Path, policy: QuarantinePolicy
) -> dict[str, CaseResult]:
    """Apply today's quarantine file to the cases, in place of whatever it said before.

    Such a case's `source` is its entry in the file, which tells it from one that a pytest marker
    quarantines. Entries for other cases are ignored, since one file serves all of a project.
    """
    entries = read_quarantine_file(folder, policy)
    path = in_project(folder / QUARANTINE_FILE, project_root())
    changed = {
        name: replace(case, quarantine=None, quarantined=False, source=None)
        for name, case in cases.items()
        if case.quarantine and _is_from_file(case)
    }
    for name, (entry, line) in entries.items():
        if name in cases:
            changed[name] = with_entry(replace(cases[name], source=f"{path}:{line}"), entry)
    return cases | changed if changed else cases


def _is_from_file(case: CaseResult) -> bool:
    return PurePosixPath((case.source or "").rpartition(":")[0]).name == QUARANTINE_FILE


def refuse_hidden_regressions(plan: Summary) -> None:
    """Refuse an entry that hides a regression, or whose `since` was moved to evade `max_days`."""
    if any(case.quarantined for case in plan.cases.values()):
        raise_problems(list(history_problems(plan, runs_behind(plan))))


def earlier_passes(plan: Summary) -> dict[str, int]:
    """Each entry's passes in a row before this run, for `quarantine_warnings`."""
    names = [name for name, case in plan.cases.items() if case.quarantine]
    runs = runs_behind(plan) if names else []
    return {name: CasePast(plan, name, runs).passes_in_a_row() for name in names}


def runs_behind(plan: Summary, *also: str) -> list[Summary]:
    """Earlier runs of the plan's branch, its ancestors and the default branch, newest first.

    To save memory, they hold only the cases that have an entry in the plan, and those in `also`.
    """
    names = {*also, *(name for name, case in plan.cases.items() if case.quarantine)}
    started = plan.started_at.timestamp()
    earlier = [e for e in entries_like(plan) if e.started <= started and e.run_id != plan.run_id]
    if not earlier:
        return []
    log = plan.commit and ask_git(
        project_root(), "log", f"-{_MOST_ANCESTORS}", "--format=%T", plan.commit, "--"
    )
    trees = set((log or "").split())
    default = {plan.default_branch, *(e.branch for e in earlier if e.deepens_baseline)}
    # The two lists are capped apart, so that a busy default branch cannot crowd this one out.
    own = [e for e in earlier if e.branch == plan.branch]
    others = [e for e in earlier if e.branch in default or e.tree in trees]
    found: dict[str, Summary] = {}
    for candidates in (own, [entry for entry in others if entry.branch != plan.branch]):
        related = (
            replace(run, cases={name: run.cases[name] for name in names if name in run.cases})
            for run in history_for(plan, candidates[:_MOST_RUNS_READ])
            if not is_experiment(run, plan)
            if shares_branch(run, plan)
            or on_default_branch(run)
            or (run.tree in trees and not run.dirty)
        )
        found |= {run.run_id: run for run in islice(related, _MOST_RUNS)}
    return sorted(found.values(), key=lambda run: run.started_at.timestamp(), reverse=True)


def history_problems(plan: Summary, runs: Sequence[Summary]) -> Iterator[Problem]:
    policy = plan.policies.quarantine
    accepted = accepted_for(plan) if runs else {}
    oldest = plan.started_at.date() - timedelta(policy.max_days)
    for name, case in plan.cases.items():
        if not (case.quarantined and (entry := case.quarantine)):
            continue
        past = CasePast(plan, name, runs)
        if (since := past.first_day()) and entry.until > last_day(since, policy):
            cause, fix = too_long(since, entry.until, policy)
            yield Problem(f'"{name}" is in quarantine since {since}: {cause}', case.source, fix)
        if entry.kind == "policy_change":
            continue
        if drop := past.standing_drop(accepted.get(name), oldest):
            yield _hidden(name, drop, case.source)


def _hidden(name: str, drop: CaseDrop, source: str | None) -> Problem:
    run, before, after = drop
    earlier = (
        f"against {before.passes:,} of {before.graded:,} before" if before else "as the suite fell"
    )
    return Problem(
        f'"{name}" has just regressed, and its definition is unchanged: it passed '
        f"{after.passes:,} of {after.graded:,} (run {run.run_id}), {earlier}",
        source,
        "Quarantine would hide that. Fix the product, and run the case outside quarantine.\n"
        "If the right answer has changed, the kind is policy_change.\n"
        f"If the drop has another cause, record it: `nofluke accept {run.run_id} "
        f"--case {shlex.quote(name)} "
        "--reason WHY`.",
    )
