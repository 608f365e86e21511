"""Plan the run of the tests that pytest collected, and give each test its case id.

With no ini file, pytest's node ids depend on the folder that it was started in. Case ids must not,
and must go on matching those that are stored, whichever folder that run was started in.
"""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import fields, replace

from nofluke.formats.digest import digest, file_digest
from nofluke.formats.secrets import mask_config
from nofluke.formats.text import shown
from nofluke.gate.counts import without_values
from nofluke.lifecycle.plan import plan_run, whole_suite_reasons
from nofluke.lifecycle.project import PYTEST_SUITE, Project, accepted_ids, recent_ids
from nofluke.model.errors import UsageError
from nofluke.model.summary import NO_TRIALS, CaseResult, Fingerprint, Summary
from nofluke.store.git import project_root
from nofluke.store.index import find_run
from nofluke.suite.case_files import files_under, matching
from nofluke.suite.fingerprint import code_digests
from nofluke.suite.quarantine import read_quarantine_file

_COUNTS = [field.name for field in fields(CaseResult) if field.default is NO_TRIALS]


class SuiteHome(NamedTuple):
    """The project that holds the suite's baseline, and the folder that its case ids start from."""

    project: Project
    root: Path

    @property
    def suite(self) -> str:
        folder = self.project.folder
        return self.project.name or (
            PYTEST_SUITE if self.root.is_relative_to(folder) else f"{PYTEST_SUITE}-{folder.name}"
        )

    def case_id(self, node_id: str, rootdir: Path) -> str:
        if self.root == rootdir:
            return node_id
        file, separator, rest = node_id.partition("::")
        return Path(os.path.relpath(rootdir / file, self.root)).as_posix() + separator + rest


class PytestStart(NamedTuple):
    """How pytest was started. `is_fixed` says that a file or an option set its `rootdir`, and
    `is_configured` that `project` has a configuration file."""

    project: Project
    is_configured: bool
    rootdir: Path
    is_fixed: bool

    def home_at(self, root: Path) -> SuiteHome:
        own = self.project if self.is_configured else Project(root, self.project.settings)
        return SuiteHome(own, root)


@dataclass(frozen=True)
class CollectedTests:
    """What pytest collected, by node id.

    `narrowed` says that some tests were never collected, so `deselected` does not list them.
    `named` are the tests that were asked for by node id. `paths` are the files and folders that
    pytest was given, and `imported` the project's modules that the tests loaded; both are relative
    to pytest's rootdir.
    """

    cases: dict[str, CaseResult]
    deselected: dict[str, CaseResult]
    named: tuple[str, ...] = ()
    narrowed: bool = False
    paths: tuple[str, ...] = ()
    imported: tuple[str, ...] = ()


def plan_tests(
    collected: CollectedTests, home: SuiteHome, rootdir: Path, label: str | None
) -> Summary:
    project = home.project
    found = collected.cases | collected.deselected
    ids = {node_id: home.case_id(node_id, rootdir) for node_id in found}
    everything = project.with_quarantine({ids[node_id]: c for node_id, c in found.items()})
    cases = {ids[node_id]: _as_stored(everything[ids[node_id]]) for node_id in collected.cases}
    tests = sorted({file_of(node_id, rootdir) for node_id in collected.cases})
    code = _code_files(project, [rootdir / name for name in collected.imported], tests)
    hashes = [(Path(os.path.relpath(f, project.folder)).as_posix(), file_digest(f)) for f in code]
    run = plan_run(
        home.suite,
        cases,
        origin="pytest",
        folder=project.folder,
        config=project.config,
        label=label,
        partial=collected.narrowed or bool(collected.deselected),
        fingerprint=Fingerprint(
            digest(hashes), digest(mask_config(project.settings.settings)), cases_digest(cases)
        ),
        inputs=[*code, *tests],
    )
    run = replace(run, code_files=code_digests(project.folder, code))
    if collected.named:
        run = run.with_asked(cases=tuple(ids[node_id] for node_id in collected.named))
    if collected.deselected and not collected.narrowed:
        return replace(run, flags=whole_suite_reasons(run, everything))
    return run


def cases_digest(cases: dict[str, CaseResult]) -> str:
    return digest(
        {
            n: [c.hash and without_values(c.hash), c.group, c.tags, c.must_pass]
            for n, c in cases.items()
        }
    )


def _as_stored(case: CaseResult) -> CaseResult:
    """Restore the default counts of a case that came from a worker as a copy. msgspec leaves a
    field out of the summary only if it holds the default object itself."""
    return replace(
        case, **{name: NO_TRIALS for name in _COUNTS if getattr(case, name) == NO_TRIALS}
    )


def _code_files(project: Project, imported: list[Path], tests: list[Path]) -> list[Path]:
    """The files behind the code fingerprint: those of `code`, or else what the tests import. If
    they import nothing of the project's, the agent must be in the test files."""
    patterns = project.settings.code
    if patterns is None:
        return [file for file in sorted(imported) or tests if file.is_file()]
    files: set[Path] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        paths = matching(project.folder, pattern)
        if not paths:
            fix = "Correct the path; it is relative to the configuration file."
            raise UsageError(
                f'code: no file matches "{pattern}"', place=shown(project.folder), fix=fix
            )
        files.update(*map(files_under, paths))
    return sorted(files)


def home_of(start: PytestStart, node_ids: Iterable[str], baseline: str | None) -> SuiteHome:
    """The first home under which stored ids name these tests, or else the usual one."""
    files = {file_of(name, start.rootdir) for name in node_ids}
    given, usual = start.home_at(start.rootdir), start.home_at(_usual_root(start))
    others = map(start.home_at, _other_roots(start, files, usual.root))
    homes = list({home.root: home for home in (given, usual, *others)}.values())
    if len(homes) == 1:
        return usual

    def fits(home: SuiteHome, stored: Collection[str]) -> bool:
        """An id that also names a file under the usual root belongs there, and not here."""
        return any(
            file_of(name, home.root) in files
            and (home in (given, usual) or not file_of(name, usual.root).exists())
            for name in {name.partition("::")[0] for name in stored}
        )

    named = find_run(baseline).summary.cases if baseline else {}
    sources: list[Callable[[SuiteHome], Collection[str]]] = [
        lambda home: named,
        lambda home: accepted_ids(home.project.folder, home.suite),
        lambda home: read_quarantine_file(home.project.folder, home.project.settings.quarantine),
        lambda home: recent_ids(home.suite, "pytest") if home == given != usual else (),
    ]
    return next((home for ids in sources for home in homes if fits(home, ids(home))), usual)


def file_of(name: str, root: Path) -> Path:
    return Path(os.path.normpath(root / name.partition("::")[0]))


def _usual_root(start: PytestStart) -> Path:
    if start.is_fixed:
        return start.rootdir
    tops = [project_root(), start.project.folder]
    above = [top for top in tops if start.rootdir.is_relative_to(top)]
    return min(above, key=lambda top: len(top.parts), default=start.rootdir)


def _other_roots(start: PytestStart, files: set[Path], usual: Path) -> list[Path]:
    """The folders that an earlier run may have been started in. With no configuration file each
    is a project of its own, so it must hold all the tests."""
    top = min(usual, project_root(), key=lambda folder: len(folder.parts))
    folders = {file.parent for file in files}
    return sorted(
        root
        for root in {root for folder in folders for root in (folder, *folder.parents)}
        if root.is_relative_to(top)
        and (start.is_configured or all(folder.is_relative_to(root) for folder in folders))
    )
