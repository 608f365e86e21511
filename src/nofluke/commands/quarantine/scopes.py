"""The suites that a quarantine command is about, each planned as if it ran now."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nofluke.analysis.weekly import is_whole
from nofluke.commands.suite_run.planning import plan_suite
from nofluke.formats import clock
from nofluke.formats.text import shown
from nofluke.formats.toml_files import read_toml
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.project import Project, load_project
from nofluke.lifecycle.quarantine_entries import with_entry
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.summary import Summary
from nofluke.store.git import in_project, project_root
from nofluke.store.index import Entry, entries, summaries
from nofluke.store.provenance import provenance
from nofluke.suite.config import CONFIG_FILE
from nofluke.suite.discovery import find_suites
from nofluke.suite.loading import load_suite
from nofluke.suite.quarantine_file import QUARANTINE_FILE, FileEntry, read_quarantine_file

_MOST_RUNS_READ = 30


@dataclass(frozen=True)
class Scope:
    """`rows` has each case's file, and is None for cases that `quarantine.toml` speaks for."""

    plan: Summary
    rows: dict[str, Path] | None = None


@dataclass(frozen=True)
class Scopes:
    """`project` and `filed` are those of `quarantine.toml`."""

    project: Project
    each: list[Scope] = field(default_factory=list)
    filed: dict[str, FileEntry] = field(default_factory=dict)

    @property
    def file(self) -> Path:
        return self.project.folder / QUARANTINE_FILE

    @property
    def unseen(self) -> dict[str, FileEntry]:
        """Entries for cases that no stored run has."""
        plans = [scope.plan for scope in self.each if scope.rows is None]
        return {n: e for n, e in self.filed.items() if not any(n in p.cases for p in plans)}


def folder_of(path: Path) -> Path:
    if not path.exists():
        raise UsageError("does not exist", place=shown(path), fix="Check the path.")
    return (path.parent if path.is_file() else path).resolve()


def suite_files(path: Path) -> list[Path]:
    """None is no error here: a project's cases may all be pytest's or another tool's."""
    if path.name in (QUARANTINE_FILE, "pyproject.toml"):
        return []
    try:
        found = find_suites(path).suites
    except UsageError as error:
        if path.is_dir() and error.problems[0].cause == f"holds no {CONFIG_FILE}":
            return []
        raise
    return [file for file in found if {"cases", "target"} & read_toml(file).value.keys()]


def read_scopes(path: Path) -> Scopes:
    """Imports no target, and raises the problems of every suite at once."""
    folder = folder_of(path)
    each: list[Scope] = []
    problems: list[Problem] = []
    for file in suite_files(path):
        try:
            suite = load_suite(file)
            rows = {name: case.path for name, case in suite.cases.items()}
            each.append(Scope(plan_suite(suite, RunOptions()).run, rows))
        except UsageError as error:
            problems += error.problems
    try:
        project = load_project(folder)
        filed = read_quarantine_file(folder, project.settings.quarantine)
    except UsageError as error:
        raise_problems(list(dict.fromkeys(problems + error.problems)))
        raise
    raise_problems(problems)
    return Scopes(project, [*each, *map(Scope, _plans_of_other_tools(project))], filed)


def _plans_of_other_tools(project: Project) -> Iterator[Summary]:
    """Only a run shows which cases pytest or another tool has."""
    by_suite: dict[str | None, list[Entry]] = {}
    for entry in entries():
        if entry.origin != "run":
            by_suite.setdefault(entry.suite, []).append(entry)
    here = in_project(project.folder, project_root())
    for stored in by_suite.values():
        runs: list[Summary] = []
        for run in islice(summaries(stored), _MOST_RUNS_READ):
            if run.suite_dir == here:
                runs.append(run)
                if is_whole(run):
                    break
        if runs:
            yield _planned_again(runs, project)


def _planned_again(runs: list[Summary], project: Project) -> Summary:
    """`runs` go back to the latest whole one. Policies, entries and the checkout are today's."""
    cases = {
        name: with_entry(case, case.quarantine)
        for run in reversed(runs)
        for name, case in run.cases.items()
    }
    return replace(
        runs[0],
        run_id="",
        started_at=clock.now(),
        partial=runs[-1].partial,
        config=runs[0].config | msgspec.to_builtins(project.policies),
        cases=project.with_quarantine(cases),
        **provenance(project.folder, ())._asdict(),
    )
