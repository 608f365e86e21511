"""Where a pytest suite keeps its baseline, what it is called, and what its ids start from.

With no ini file, pytest's ids start from wherever it was started. Ours must not, and they must go
on matching what is stored, from whichever folder that was made.
"""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from nofluke.lifecycle.known import PYTEST_SUITE, accepted_ids, recent_ids
from nofluke.lifecycle.project import Project
from nofluke.store.find import find_run
from nofluke.store.git import project_root
from nofluke.suite.quarantine_file import read_quarantine_file


class Home(NamedTuple):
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


class Start(NamedTuple):
    """How pytest was started. `is_fixed` says that a file or an option set its `rootdir`, and
    `is_configured` that `project` has a configuration file."""

    project: Project
    is_configured: bool
    rootdir: Path
    is_fixed: bool

    def home_at(self, root: Path) -> Home:
        own = self.project if self.is_configured else Project(root, self.project.settings)
        return Home(own, root)


def home_of(start: Start, node_ids: Iterable[str], baseline: str | None) -> Home:
    files = {file_of(name, start.rootdir) for name in node_ids}
    given, usual = start.home_at(start.rootdir), start.home_at(_usual_root(start))
    others = map(start.home_at, _other_roots(start, files, usual.root))
    homes = list({home.root: home for home in (given, usual, *others)}.values())
    if len(homes) == 1:
        return usual

    def fits(home: Home, stored: Collection[str]) -> bool:
        """An id that names a file under the usual root is that file's."""
        return any(
            file_of(name, home.root) in files
            and (home in (given, usual) or not file_of(name, usual.root).exists())
            for name in {name.partition("::")[0] for name in stored}
        )

    named = find_run(baseline).summary.cases if baseline else {}
    sources: list[Callable[[Home], Collection[str]]] = [
        lambda home: named,
        lambda home: accepted_ids(home.project.folder, home.suite),
        lambda home: read_quarantine_file(home.project.folder, home.project.settings.quarantine),
        lambda home: recent_ids(home.suite, "pytest") if home == given != usual else (),
    ]
    return next((home for ids in sources for home in homes if fits(home, ids(home))), usual)


def file_of(name: str, root: Path) -> Path:
    return Path(os.path.normpath(root / name.partition("::")[0]))


def _usual_root(start: Start) -> Path:
    if start.is_fixed:
        return start.rootdir
    tops = [project_root(), start.project.folder]
    above = [top for top in tops if start.rootdir.is_relative_to(top)]
    return min(above, key=lambda top: len(top.parts), default=start.rootdir)


def _other_roots(start: Start, files: set[Path], usual: Path) -> list[Path]:
    """With no configuration each folder is a project, and one must hold all the tests."""
    top = min(usual, project_root(), key=lambda folder: len(folder.parts))
    folders = {file.parent for file in files}
    return sorted(
        root
        for root in {root for folder in folders for root in (folder, *folder.parents)}
        if root.is_relative_to(top)
        and (start.is_configured or all(folder.is_relative_to(root) for folder in folders))
    )
