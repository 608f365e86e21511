"""The suite that the reports of another runner belong to."""

from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import PurePath

from nofluke.importers.report import Report, storable
from nofluke.lifecycle.known import PYTEST_SUITE, accepted_ids, recent_ids
from nofluke.lifecycle.project import Project
from nofluke.store.index import entries, summaries

_UNNAMED_SUITE = "imported"
_MOST_RUNS_READ = 20


def suite_name(project: Project, reports: Sequence[Report]) -> str:
    """Never from a file's name, which tends to hold a date or a job number."""
    names = {report.suite for report in reports if report.suite}
    return project.name or (storable(names.pop()) if len(names) == 1 else _UNNAMED_SUITE)


def executed_suite(project: Project, reports: Sequence[Report], cases: Collection[str]) -> str:
    """pytest's tests are the plugin's suite, unless the project has them under the other name."""
    name = suite_name(project, reports)
    if project.name or name != _UNNAMED_SUITE or not all(".py::" in case for case in cases):
        return name
    known = accepted_ids(project.folder, name) | recent_ids(name, "exec")
    return PYTEST_SUITE if known.isdisjoint(cases) else name


def likely_suite(project: Project, command: list[str]) -> str:
    """For a run whose runner has not yet written a report."""
    if project.name:
        return project.name
    executed = (entry for entry in entries() if entry.origin == "exec")
    for run in summaries(islice(executed, _MOST_RUNS_READ)):
        if run.config.get("settings", {}).get("command") == command:
            return run.suite
    is_pytest = any(PurePath(word).stem == "pytest" for word in command)
    return PYTEST_SUITE if is_pytest else _UNNAMED_SUITE
