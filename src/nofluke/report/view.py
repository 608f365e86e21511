"""Gather from the store what reports show: a run with its history, and one case's evidence."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nofluke.analysis.case_study import CaseStudy, OtherRun, counted_trials, without_base
from nofluke.analysis.compare import Comparison
from nofluke.analysis.history import with_same_settings
from nofluke.analysis.samples import as_sample
from nofluke.gate.baseline.eligible import came_before, deepens_baseline
from nofluke.gate.counts import same_definition, summed
from nofluke.model.errors import UsageError
from nofluke.model.summary import Counts, Summary
from nofluke.model.trial import REPLAY_PHASES, Trial
from nofluke.model.words import counted
from nofluke.store.evidence import keeps_evidence
from nofluke.store.index import IndexEntry, all_entries, entries_like, readable, summaries
from nofluke.store.journal import read_trials
from nofluke.store.lookup import CaseRecords
from nofluke.store.runs import StoredRun

_RUNS_SHOWN, _OWN_BRANCH_RUNS_SHOWN = 30, 5

EARLIER_RUNS_SEARCHED = 10


@dataclass(frozen=True)
class RunView:
    """What every written report is made from.

    `earlier` is oldest first, and has no replayed trial. `trials` reads the run's trials afresh at
    each call. `compared` is the comparison's run A.
    """

    run: Summary
    earlier: Sequence[Summary] = ()
    trials: Callable[[], Iterable[Trial]] = tuple
    comparison: Comparison | None = None
    folder: Path | None = None
    compared: StoredRun | None = None

    @cached_property
    def recent(self) -> list[Summary]:
        """The runs behind a case's recent rate, newest first. As for a baseline, they are the
        default branch's if it has any, and all have the same settings."""
        runs = list(filter(deepens_baseline, self.earlier)) or self.earlier
        return with_same_settings(runs[::-1], self.run)

    def series(self, name: str, runs: Sequence[Summary]) -> list[Counts | None]:
        """The case's counts in each run, or None where it was absent or defined otherwise."""
        now = self.run.cases[name].hash
        found = (run.cases.get(name) for run in runs)
        return [case.counts if case and same_definition(case.hash, now) else None for case in found]

    def recent_counts(self, name: str) -> Counts:
        return summed(filter(None, self.series(name, self.recent)))


def view_of(
    stored: StoredRun, comparison: Comparison | None = None, compared: StoredRun | None = None
) -> RunView:
    """The run with earlier runs of the default branch, and the last few of its own branch."""
    run = stored.summary
    started = run.started_at.timestamp()
    earlier = [e for e in entries_like(run) if e.started <= started and e.run_id != run.run_id]
    main = [entry for entry in earlier if entry.branch == run.default_branch]
    own = [entry for entry in earlier if entry.branch == run.branch != run.default_branch]
    shown: list[Summary] = []
    for chosen, most in (
        (main, _RUNS_SHOWN),
        (own, _OWN_BRANCH_RUNS_SHOWN if main else _RUNS_SHOWN),
    ):
        runs = summaries(_own_line(chosen, run))
        shown += islice(
            (as_sample(past) for past in runs if not (past.partial or past.shard)), most
        )
    shown.sort(key=lambda past: past.started_at.timestamp())
    return RunView(
        run, shown, partial(read_trials, stored.folder), comparison, stored.folder, compared
    )


def _own_line(newest_first: list[IndexEntry], run: Summary) -> list[IndexEntry]:
    """The runs with this run's settings, and those from before it had them. Other settings that ran
    alongside, as in a matrix's other jobs, are left out."""
    alike = [entry for entry in newest_first if entry.settings == run.fingerprint.settings]
    older = [entry for entry in newest_first if not alike or entry.started < alike[-1].started]
    return alike + older


def history_up_to(run: Summary) -> list[Summary]:
    """The runs that `history --cases` would have read just after this one, newest first.

    If they have several settings, as in a matrix, only those with this run's are kept.
    """
    started = run.started_at.timestamp()
    named = readable(all_entries(), run.suite, measured=True)
    known = [e for e in entries_like(run, named) if e.started <= started]
    runs = list(islice(summaries([e for e in known if e.deepens_baseline] or known), _RUNS_SHOWN))
    return with_same_settings(list(map(as_sample, runs)), run)


def last_runs_label(newest_first: Sequence[Summary]) -> str:
    runs = "run" if len(newest_first) == 1 else counted(len(newest_first), "run")
    is_of_branch = newest_first and deepens_baseline(newest_first[0])
    return f"Last {runs} on {newest_first[0].branch}" if is_of_branch else f"Last {runs}"


class OpenRun(NamedTuple):
    """`title` stands for the run in a sentence, if its label or id will not do."""

    summary: Summary
    records: CaseRecords
    title: str | None = None

    def as_other(self, case: str) -> OtherRun:
        name = self.title or f"run {self.summary.label or self.summary.run_id}"
        return OtherRun(self.summary, counted_trials(self.records.trials(case)), name)


def study_of(
    case: str, run: OpenRun, compared: Sequence[OpenRun] = (), earlier: Iterable[OpenRun] = ()
) -> CaseStudy:
    """One case's evidence. If it only failed, `earlier` runs are searched, in order, for a pass."""
    journal = run.records.trials(case)
    study = CaseStudy(
        run.summary,
        run.records.evidence(case),
        counted_trials(journal),
        [trial for trial in journal if trial.phase in REPLAY_PHASES],
        [other.as_other(case) for other in compared if case in other.summary.cases],
        run.title or "this run",
    )
    if study.others:
        return study
    outcomes = {trial.outcome for trial in study.trials}
    lacks_a_pass = "fail" in outcomes and "pass" not in outcomes and keeps_evidence(run.summary)
    for past in earlier if lacks_a_pass else ():
        then, now = past.summary.cases.get(case), run.summary.cases[case]
        is_alike = then and then.passes and same_definition(then.hash, now.hash)
        if is_alike and came_before(past.summary, run.summary):
            with suppress(UsageError):
                other = past.as_other(case)._replace(is_asked_for=False)
                if any(t.outcome == "pass" and t.output for t in without_base(other.trials)):
                    return replace(study, others=[other])
    return study
