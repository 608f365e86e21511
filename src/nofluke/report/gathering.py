"""Gather a run with the history that its report shows."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from nofluke.analysis.case_study import CaseStudy
from nofluke.analysis.compare import Comparison
from nofluke.model.summary import Summary
from nofluke.report.studies import EARLIER_RUNS_SEARCHED, OpenRun, study_of
from nofluke.report.view import RunView
from nofluke.store.index import Entry, all_entries, entries, readable, summaries
from nofluke.store.journal import read_trials
from nofluke.store.one_case import CaseRecords
from nofluke.store.runs import StoredRun, runs_folder, whole_folder

_RUNS_SHOWN, _OWN_BRANCH_RUNS_SHOWN = 30, 5


def view_of(
    stored: StoredRun, comparison: Comparison | None = None, compared: StoredRun | None = None
) -> RunView:
    """Earlier runs of the default branch, and the last few of the run's own branch."""
    run = stored.summary
    started = run.started_at.timestamp()
    earlier = [e for e in entries(run.suite) if e.started <= started and e.run_id != run.run_id]
    main = [entry for entry in earlier if entry.branch == run.default_branch]
    own = [entry for entry in earlier if entry.branch == run.branch != run.default_branch]
    shown: list[Summary] = []
    for chosen, most in (
        (main, _RUNS_SHOWN),
        (own, _OWN_BRANCH_RUNS_SHOWN if main else _RUNS_SHOWN),
    ):
        whole = (past for past in summaries(_own_line(chosen, run)) if not _is_part(past))
        shown += islice(whole, most)
    shown.sort(key=lambda past: past.started_at.timestamp())
    return RunView(
        run, shown, partial(read_trials, stored.folder), comparison, stored.folder, compared
    )


def history_up_to(run: Summary) -> list[Summary]:
    """The runs that `history --cases` read just after this one, newest first.

    Where those have this run's settings among others, as in a matrix, only its own are kept.
    """
    started = run.started_at.timestamp()
    known = [e for e in readable(all_entries(), run.suite, measured=True) if e.started <= started]
    runs = list(islice(summaries([e for e in known if e.deepens_baseline] or known), _RUNS_SHOWN))
    alike = [past for past in runs if past.fingerprint.settings == run.fingerprint.settings]
    return alike or [r for r in runs if r.fingerprint.settings == runs[0].fingerprint.settings]


def studies_of(view: RunView) -> tuple[Callable[[str], CaseStudy], Callable[[str], int]]:
    """What gives a case's evidence, and what gives its size."""

    def opened(run: Summary, folder: Path | None) -> OpenRun:
        folder = folder or whole_folder(runs_folder() / run.run_id, run.run_id)
        return OpenRun(run, CaseRecords(folder, for_all=True))

    run, compared = opened(view.run, view.folder), view.compared and opened(*view.compared)
    earlier = [opened(past, None) for past in view.earlier[::-1][:EARLIER_RUNS_SEARCHED]]
    return partial(study_of, run=run, compared=compared, earlier=earlier), run.records.size_of


def _is_part(run: Summary) -> bool:
    return run.partial or run.shard is not None


def _own_line(newest_first: list[Entry], run: Summary) -> list[Entry]:
    """Other settings are shown where they came before this run's, and not where they ran beside
    them, as a matrix's other jobs do."""
    alike = [entry for entry in newest_first if entry.settings == run.fingerprint.settings]
    older = [entry for entry in newest_first if not alike or entry.started < alike[-1].started]
    return alike + older
