"""`nofluke import`: make one run from other tools' results, and name their suite."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nofluke.formats.secrets import mask_config
from nofluke.importers.combine import CombinedReports, gaps, unevenness
from nofluke.importers.files import read_reports, refuse_if_empty
from nofluke.importers.registry import format_named
from nofluke.importers.report import Report, storable
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.plan import plan_run
from nofluke.lifecycle.project import Project, load_project
from nofluke.lifecycle.skipped import skipped_reasons
from nofluke.model.summary import Origin, Summary
from nofluke.store.runs import StoredRun

UNNAMED_SUITE = "imported"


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
    combined = CombinedReports(reports)
    name = suite or suite_name(project, reports)
    plan = plan_of(combined, project, name, "import", label)
    owner = RunOwner(plan, RunOptions(out=out, label=label)).begin()
    owner.keep_evidence(combined.evidence())
    for trial in combined.trials():
        owner.add(trial)
    owner.flag(*gaps(reports), *skipped_reasons(owner.plan, owner.criteria, combined.skipped))
    owner.remark(*combined.notes(), *unevenness(combined.cases))
    return owner.finish()


def plan_of(
    combined: CombinedReports,
    project: Project,
    suite: str,
    origin: Origin,
    label: str | None,
    **more_settings: object,
) -> Summary:
    settings = settings_of(combined, project, **more_settings)
    return plan_run(
        suite,
        project.with_quarantine(combined.cases),
        origin=origin,
        folder=project.folder,
        config=project.config | {"settings": settings},
        label=label,
        fingerprint=combined.fingerprint(settings),
    )


def settings_of(combined: CombinedReports, project: Project, **more: object) -> dict[str, Any]:
    """The settings that the reports name, such as the model, with the project's own."""
    own = project.config.get("settings", {})
    settings: dict[str, Any] = mask_config(combined.naming.settings | more | own)
    return settings


def suite_name(project: Project, reports: Sequence[Report]) -> str:
    """The project's name or the reports' own. A file's name tends to hold a date or job number."""
    names = {report.suite for report in reports if report.suite}
    return project.name or (storable(names.pop()) if len(names) == 1 else UNNAMED_SUITE)
