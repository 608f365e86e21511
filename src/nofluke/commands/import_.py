"""`nofluke import`: make one run from other tools' results, and name their suite."""

from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from nofluke.formats.secrets import mask_config
from nofluke.importers.combine import Combined, gaps, unevenness
from nofluke.importers.files import read_reports, refuse_if_empty
from nofluke.importers.registry import format_named
from nofluke.importers.report import Report, storable
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.plan import plan_run
from nofluke.lifecycle.project import PYTEST_SUITE, Project, accepted_ids, load_project, recent_ids
from nofluke.model.summary import Origin, Summary
from nofluke.store.index import entries, summaries
from nofluke.store.runs import StoredRun

_UNNAMED_SUITE = "imported"
_MOST_RUNS_READ = 20


def import_results(
    paths: Sequence[Path],
    *,
    out: Path | None = None,
    label: str | None = None,
    suite: str | None = None,
    format: str | None = None,
) -> StoredRun:
    """Nothing is stored unless every file could be read."""
    project = load_project()
    reports = read_reports(paths, format_named(format))
    refuse_if_empty(reports)
    combined = Combined(reports)
    name = suite or suite_name(project, reports)
    plan = plan_of(combined, project, name, "import", label)
    owner = RunOwner(plan, RunOptions(out=out, label=label)).begin()
    owner.keep_evidence(combined.evidence())
    for trial in combined.trials():
        owner.add(trial)
    owner.flag(*gaps(reports))
    owner.remark(*combined.notes(), *unevenness(combined.cases))
    return owner.finish()


def plan_of(
    combined: Combined,
    project: Project,
    suite: str,
    origin: Origin,
    label: str | None,
    **more_settings: object,
) -> Summary:
    config = project.config
    settings = settings_of(combined, project, **more_settings)
    return plan_run(
        suite,
        project.with_quarantine(combined.cases),
        origin=origin,
        folder=project.folder,
        config=config | {"settings": settings},
        label=label,
        fingerprint=combined.fingerprint(settings),
    )


def settings_of(combined: Combined, project: Project, **more: object) -> dict[str, Any]:
    """The settings that the reports name, such as the model, with the project's own."""
    own = project.config.get("settings", {})
    settings: dict[str, Any] = mask_config(combined.naming.settings | more | own)
    return settings


def suite_name(project: Project, reports: Sequence[Report]) -> str:
    """The project's name or the reports' own. A file's name tends to hold a date or job number."""
    names = {report.suite for report in reports if report.suite}
    return project.name or (storable(names.pop()) if len(names) == 1 else _UNNAMED_SUITE)


def executed_suite(project: Project, reports: Sequence[Report], cases: Collection[str]) -> str:
    """As `suite_name`, but unnamed pytest tests share the plugin's suite, unless the project has
    already stored them as imported ones."""
    name = suite_name(project, reports)
    if project.name or name != _UNNAMED_SUITE or not all(".py::" in case for case in cases):
        return name
    known = accepted_ids(project.folder, name) | recent_ids(name, "exec")
    return PYTEST_SUITE if known.isdisjoint(cases) else name


def likely_suite(project: Project, command: list[str]) -> str:
    """A guess at the suite's name, for a run whose runner has not yet written a report."""
    if project.name:
        return project.name
    executed = (entry for entry in entries() if entry.origin == "exec")
    for run in summaries(islice(executed, _MOST_RUNS_READ)):
        if run.config.get("settings", {}).get("command") == command:
            return run.suite
    is_pytest = any(PurePath(word).stem == "pytest" for word in command)
    return PYTEST_SUITE if is_pytest else _UNNAMED_SUITE
