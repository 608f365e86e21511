"""`nofluke history`: read a suite's recent runs."""

from itertools import islice
from typing import NamedTuple

from nofluke.analysis.history import (
    CaseHistory,
    SuiteHistory,
    case_histories,
    commit_rows,
    every_series,
    metrics_by_commit,
    retry_warnings,
    with_same_settings,
)
from nofluke.analysis.samples import as_sample, replay_notes
from nofluke.model.errors import UsageError, suggest
from nofluke.model.summary import Summary
from nofluke.model.words import counted, listed
from nofluke.store.index import (
    IndexEntry,
    all_entries,
    entries_like,
    readable,
    summaries,
    unreadable_warnings,
)


class ChosenRuns(NamedTuple):
    """A suite's runs, newest first, and what to tell the user about the choice."""

    suite: str | None
    runs: list[Summary]
    warnings: list[str]
    notes: list[str]


def read_history(
    *,
    suite: str | None = None,
    last: int = 30,
    branch: str | None = None,
    case: str | None = None,
    cases: bool = False,
) -> SuiteHistory:
    by_case = cases or case is not None
    suite, runs, warnings, notes = choose_runs(suite, last, branch=branch, for_rates=by_case)
    runs = list(map(as_sample, runs))
    histories: list[CaseHistory] | None = None
    if case is not None:
        histories = _one_case(case, runs, notes)
    elif cases:
        histories = case_histories(runs)
        if others := len(runs) - len(with_same_settings(runs)):
            notes.append(f"Left out: {counted(others, 'run')} with other settings than the latest.")
    metrics = {} if by_case else metrics_by_commit(runs)
    if metrics and (older := sum(bool(run.trials) and run.case_metrics is None for run in runs)):
        notes.append(f"{counted(older, 'run')} stored by an older nofluke had no metrics.")
    warnings = [*retry_warnings(runs), *warnings]
    return SuiteHistory(suite, commit_rows(runs), histories, warnings, notes, metrics)


def _one_case(case: str, runs: list[Summary], notes: list[str]) -> list[CaseHistory]:
    if histories := every_series(case, runs):
        return histories
    names = dict.fromkeys(name for run in runs for name in run.cases if name != case)
    raise UsageError(
        f'the last {counted(len(runs), "run")} graded no case "{case}"'
        if runs
        else "there is no run yet",
        fix="\n".join([suggest(case, names), *notes]) if runs else "`nofluke run` makes one.",
    )


def choose_runs(suite: str | None, last: int, *, branch: str | None, for_rates: bool) -> ChosenRuns:
    """The last runs of `suite`, which is by default the latest run's.

    With `for_rates`, only the default branch's sound runs are taken if there are any, so that work
    in progress does not blur the rates.
    """
    stored = all_entries()
    suites = list(dict.fromkeys(entry.suite or "" for entry in readable(stored, measured=True)))
    notes = []
    if suite is None and suites:
        suite = suites[0]
        notes += [f"Other suites, for --suite: {listed(suites[1:], 10)}."] if suites[1:] else []
    elif suite is not None and suite not in suites:
        raise UsageError(f'no run is of "{suite}"', place="--suite", fix=suggest(suite, suites))
    entries = readable(stored, suite, measured=True)
    if latest := next(summaries(entries), None):
        named, entries = entries, entries_like(latest, entries)
        if len(entries) < len(named):
            notes.append(f"Several suites have this name. This one is {named[0].defined_in}.")
    if branch is not None:
        entries = _of_branch(entries, branch)
    elif for_rates and (sound := [entry for entry in entries if entry.deepens_baseline]):
        if len(sound) < len(entries):
            notes.append("These rates are from whole, clean runs of the default branch alone.")
        entries = sound
    runs = list(islice(summaries(entries), last))
    notes += replay_notes(runs)
    return ChosenRuns(suite, runs, unreadable_warnings(stored, suite), notes)


def _of_branch(entries: list[IndexEntry], branch: str) -> list[IndexEntry]:
    branches = {entry.branch for entry in entries if entry.branch}
    if branch not in branches:
        fix = suggest(branch, sorted(branches))
        raise UsageError(f'no run is on "{branch}"', place="--branch", fix=fix)
    return [entry for entry in entries if entry.branch == branch]
