"""`nofluke report`: a stored run's reports, and the weekly digest of every suite in history."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

from nofluke.analysis.samples import as_sample, replay_notes
from nofluke.analysis.weekly import WEEKS, SuiteWeek, Weekly, day_of, is_whole, suite_week
from nofluke.commands.compare import compare_runs
from nofluke.formats.text import shown
from nofluke.gate.baseline.eligible import on_default_branch
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import counted
from nofluke.report.view import RunView, view_of
from nofluke.store.git import project_root
from nofluke.store.index import (
    IndexEntry,
    all_entries,
    find_run,
    readable,
    summaries,
    unreadable_warnings,
)
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.runs import SUMMARY_FILE, runs_folder

Kind = Literal["html", "markdown", "junit"]

_MOST_RUNS = 1000
_MOST_CASES_HELD = 1_000_000
_NO_RUN_FIX = "Run a suite first. In a scheduled job, pull the history first."


def open_report(run_name: str | None, baseline: str | None, *, vary_code: bool = True) -> RunView:
    """Gather a run with its stored verdict. `baseline` adds a comparison."""
    run = find_run(run_name)
    own = run_name or run.summary.run_id
    if not baseline:
        return view_of(run)
    return view_of(run, compare_runs(baseline, own, vary_code=vary_code), find_run(baseline))


def render(view: RunView, kind: Kind) -> bytes:
    if kind == "html":
        from nofluke.report.html import html_report

        return html_report(view).encode()
    if kind == "junit":
        from nofluke.report.junit import junit_report

        return junit_report(view)
    from nofluke.report.markdown import markdown_report

    return markdown_report(view).encode()


def check_destinations(files: Mapping[Kind, Path]) -> None:
    """Refuse paths at which one report would overwrite another, or a run."""
    seen: dict[Path, Kind] = {}
    for kind, path in files.items():
        if (first := seen.setdefault(path.resolve(), kind)) != kind:
            cause = f"is given to both --{first} and --{kind}"
            raise UsageError(cause, place=shown(path), fix="Name a file for each.")
        if path.name in (SUMMARY_FILE, TRIALS_FILE) and path.exists():
            raise UsageError("is part of a run", place=shown(path), fix="Name another file.")


def weekly_report(path: Path | None = None) -> Weekly:
    """The digest, from summaries alone. `path` narrows it to the suites in or under a folder."""
    from nofluke.suite.quarantine import today

    stored, day = all_entries(), today()
    by_suite: dict[tuple[str | None, str | None], list[IndexEntry]] = defaultdict(list)
    for entry in readable(stored):
        by_suite[entry.suite, entry.defined_in].append(entry)
    if not by_suite:
        raise UsageError("holds no run to report on", place=shown(runs_folder()), fix=_NO_RUN_FIX)
    weeks = [
        week
        for entries in by_suite.values()
        if _is_under(entries, path) and (week := _suite_week(entries, day))
    ]
    if path and not weeks:
        raise UsageError("no stored run is of a suite there", place=shown(path), fix=_NO_RUN_FIX)
    weeks.sort(key=lambda week: week.suite)
    return Weekly(day - timedelta(6), day, weeks, unreadable_warnings(stored))


def _is_under(entries: list[IndexEntry], path: Path | None) -> bool:
    if path is None:
        return True
    top = (path.parent if path.is_file() else path).resolve()
    folders = (project_root() / (run.suite_dir or ".") for run in summaries(entries[:1]))
    return any(folder.resolve().is_relative_to(top) for folder in folders)


def _suite_week(entries: list[IndexEntry], day: date) -> SuiteWeek | None:
    """One suite's digest, from the default branch if it has runs, so other work is left out."""
    default_branches = {entry.branch for entry in entries if entry.deepens_baseline}
    runs: list[Summary] = []
    warnings = []
    if not default_branches:
        warnings.append("No sound run is of the default branch, so runs of any branch are shown.")
    for run in summaries(e for e in entries if e.branch in (default_branches or {e.branch})):
        if default_branches and (run.dirty or not on_default_branch(run)):
            continue
        if (day - day_of(run)).days >= 7 * WEEKS and any(map(is_whole, runs)):
            break
        if runs and len(runs) >= min(_MOST_RUNS, _MOST_CASES_HELD / max(len(run.cases), 1)):
            warnings.append(f"Only the latest {counted(len(runs), 'run')} went into this.")
            break
        runs.append(run)
    warnings += replay_notes(runs)
    return suite_week(list(map(as_sample, runs)), day, warnings) if runs else None
