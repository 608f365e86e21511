"""Write a stored run's reports."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from nofluke.commands.history.compare import compare_runs
from nofluke.formats.text import shown
from nofluke.model.errors import UsageError
from nofluke.report.gathering import view_of
from nofluke.report.view import RunView
from nofluke.store.find import find_run
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.runs import SUMMARY_FILE

Kind = Literal["html", "markdown", "junit"]


def open_report(run_name: str | None, baseline: str | None) -> RunView:
    """The verdict is the stored one. `baseline` adds a comparison, whatever code it ran."""
    run = find_run(run_name)
    own = run_name or run.summary.run_id
    if not baseline:
        return view_of(run)
    return view_of(run, compare_runs(baseline, own, vary_code=True), find_run(baseline))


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
    """One report must not overwrite another, or a run."""
    seen: dict[Path, Kind] = {}
    for kind, path in files.items():
        if (first := seen.setdefault(path.resolve(), kind)) != kind:
            cause = f"is given to both --{first} and --{kind}"
            raise UsageError(cause, place=shown(path), fix="Name a file for each.")
        if path.name in (SUMMARY_FILE, TRIALS_FILE) and path.exists():
            raise UsageError("is part of a run", place=shown(path), fix="Name another file.")
