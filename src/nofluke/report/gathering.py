"""Gather a run with the history that its report shows."""

from functools import partial
from itertools import islice

from nofluke.analysis.compare import Comparison
from nofluke.model.summary import Summary
from nofluke.report.view import RunView
from nofluke.store.index import Entry, entries, summaries
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun

_RUNS_SHOWN, _OWN_BRANCH_RUNS_SHOWN = 30, 5


def view_of(stored: StoredRun, comparison: Comparison | None = None) -> RunView:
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
    return RunView(run, shown, partial(read_trials, stored.folder), comparison)


def _is_part(run: Summary) -> bool:
    return run.partial or run.shard is not None


def _own_line(newest_first: list[Entry], run: Summary) -> list[Entry]:
    """Other settings are shown where they came before this run's, and not where they ran beside
    them, as a matrix's other jobs do."""
    alike = [entry for entry in newest_first if entry.settings == run.fingerprint.settings]
    older = [entry for entry in newest_first if not alike or entry.started < alike[-1].started]
    return alike + older
