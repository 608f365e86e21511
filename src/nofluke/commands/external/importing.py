"""Make one run from other tools' results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nofluke.commands.external.naming import suite_name
from nofluke.formats.secrets import mask_config
from nofluke.importers.combine import Combined, gaps, unevenness
from nofluke.importers.files import close, format_named, read_reports, refuse_if_empty
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.plan import plan_run
from nofluke.lifecycle.project import Project, load_project
from nofluke.model.summary import Origin, Summary
from nofluke.store.runs import StoredRun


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
    try:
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
    finally:
        close(reports)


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
    """What the files name, such as the model, and the project's own."""
    own = project.config.get("settings", {})
    settings: dict[str, Any] = mask_config(combined.naming.settings | more | own)
    return settings
