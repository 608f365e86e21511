"""Check another commit out, so that programs behave there as they did at that commit.

Paths, variables and imports that lead into today's files are pointed at the checkout. Where that
is known to have failed, the checkout has a doubt.
"""

import filecmp
import marshal
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nofluke.formats.env_files import env_file_in_force, environment_with
from nofluke.lifecycle import environments
from nofluke.lifecycle.base_setup import set_up
from nofluke.lifecycle.dependencies import TargetPlaces
from nofluke.lifecycle.environments import OURS, PROGRAMS
from nofluke.lifecycle.untracked_files import Supplies, UntrackedFiles
from nofluke.model.summary import Doubt
from nofluke.model.words import listed
from nofluke.store.git import git_names, project_root, without_repository_variables
from nofluke.store.worktree import Worktree, worktree
from nofluke.targets import base_imports

_ANY_PYTHON_READS = 2  # a version of marshal's format
_MACHINE_VARIABLES = ("NOFLUKE_", "HOME", "TMPDIR")


@dataclass(frozen=True)
class Checkout:
    """Start the base's programs in `folder`, with `environment` as their whole environment.

    `today` is the root of the user's repository, and `root` that of this checkout. `changed` are
    the files in which they differ, relative to the root. `hook` is the folder of the import hook
    that keeps the base's Python processes away from today's code.
    """

    commit: str
    today: Path
    root: Path
    folder: Path
    hook: Path
    changed: Sequence[str]
    supplies: Supplies
    environment: dict[str, str] = field(default_factory=dict)
    doubts: tuple[Doubt, ...] = ()

    @property
    def python(self) -> str:
        """The Python that runs the base's target or pytest."""
        own = self.supplies.environments.get(OURS)
        has_its_own = own and environments.has_packages(own)
        return environments.python_of(own) if own and has_its_own else sys.executable

    @property
    def changed_env_file(self) -> str | None:
        """The name of today's `env_file`, if the change adds, edits or removes that file."""
        path = env_file_in_force()
        name = Path(os.path.relpath(path.resolve(), self.today)).as_posix() if path else None
        return name if name in self.changed else None

    def variables_now(self) -> dict[str, str]:
        """What `environment` would be with only what has been set up so far."""
        return _environment(self)

    def counterpart(self, path: Path) -> Path:
        """Where one of today's paths is in this checkout, whether or not anything is there."""
        return self.root / path.relative_to(self.today)

    def own(self, word: str) -> str:
        """Turn an absolute path into today's checkout into the base's own.

        Any other word stays as it is. So does a path to what both versions share, such as a log.
        """
        if not Path(word).is_absolute():
            return word
        # An environment's Python is a link that leads out of it, so only its folder is followed.
        path, folder = Path(os.path.realpath(word)), Path(os.path.realpath(Path(word).parent))
        leads_to_code = path.is_relative_to(self.today) and path.parent != folder
        for todays, own in self.supplies.environments.items():
            if (todays / "pyvenv.cfg").exists():
                if path in (todays, todays / PROGRAMS):
                    return str(own / path.relative_to(todays))
                if folder == todays / PROGRAMS and not leads_to_code:
                    return str(own / PROGRAMS / Path(word).name)
        if not path.is_relative_to(self.today):
            return word
        inside = path.relative_to(self.today)
        names = {each.as_posix() for each in (inside, *inside.parents)}
        if names & self.supplies.given and names.isdisjoint(self.supplies.lent):
            return word
        is_new = any(f"{name}/".startswith(f"{inside.as_posix()}/") for name in self.changed)
        return str(self.root / inside) if is_new or os.path.lexists(self.root / inside) else word

    def own_argument(self, word: str) -> str:
        """Like `own`, also for a path inside a word: `--report=PATH`, or a line for `sh -c`."""
        if (whole := self.own(word)) != word:
            return whole
        inside = re.escape(str(self.today)) + r"""(?![\w.-])[^\s'":;,|&]*"""
        return re.sub(inside, lambda path: self.own(path[0]), word)


@contextmanager
def base_checkout(
    commit: str, setup: str | None = None, places: TargetPlaces | None = None
) -> Iterator[Checkout]:
    """Check the commit out and run `[gate] base_setup` there. Raises UsageError if that fails."""
    today, places = project_root().resolve(), places or TargetPlaces()
    with worktree(today, commit) as tree:
        tracked = _changed_files(today, tree)
        untracked = UntrackedFiles(today, tree)
        changed = [*tracked, *untracked.new_files]
        folder = tree.root / Path.cwd().resolve().relative_to(today)
        folder.mkdir(parents=True, exist_ok=True)
        hook = _write_import_hook(today, tree, tracked)
        base = Checkout(commit, today, tree.root, folder, hook, tracked, untracked.supplies)
        doubts = set_up(replace(base, changed=changed), setup, untracked, places)
        if (env_file := base.changed_env_file) and not (tree.root / env_file).is_file():
            # The base is given today's variables, since they may hold the key.
            doubts += (Doubt("settings", env_file),)
        doubts += (Doubt("moved", name) for name in (*tree.missing, *base.supplies.missing))
        copies = (*untracked.copies_of(tracked), *_todays_builds(base, places))
        doubts += (Doubt("todays_code", name) for name in dict.fromkeys(copies))
        yield replace(base, changed=changed, environment=base.variables_now(), doubts=tuple(doubts))


def _todays_builds(base: Checkout, places: TargetPlaces) -> Iterator[str]:
    """The builds of today's code that the target starts from, or that stay installed."""
    if base.changed and (lent := sorted(base.supplies.lent)):
        given = (
            f"Commit {base.commit[:7]} is given today's {listed(lent)}, which git does not hold."
        )
        print(f"{given} Have base_setup build any that the target uses.", file=sys.stderr)
        yield from (n for n in lent if any(p.is_relative_to(base.today / n) for p in places.paths))
    imports, folders = base_imports.BaseImports(str(base.hook)), [*sys.path]
    for todays in base.supplies.environments:
        folders += map(str, environments.site_folders(todays))
    for folder in folders:
        yield from imports.unswappable(folder)


def _write_import_hook(today: Path, tree: Worktree, changed: Iterable[str]) -> Path:
    folder = tree.scratch / "python"
    folder.mkdir()
    shutil.copyfile(base_imports.__file__, folder / "sitecustomize.py")
    layout = {"today": str(today), "base": str(tree.root), "changed": list(changed)}
    (folder / base_imports.LAYOUT_FILE).write_bytes(marshal.dumps(layout, _ANY_PYTHON_READS))
    return folder


def _environment(base: Checkout) -> dict[str, str]:
    """Today's variables, with each path into today's files pointed at the base's."""
    environment = environment_with(lambda env_file: Path(base.own(str(env_file))))
    variables = {
        name: value
        if name.startswith(_MACHINE_VARIABLES)
        else os.pathsep.join(map(base.own, value.split(os.pathsep)))
        for name, value in without_repository_variables(environment).items()
    }
    variables["PYTHONPATH"] = _joined(str(base.hook), variables.get("PYTHONPATH"))
    if own := base.supplies.environments.get(OURS):
        # Our Python may be the system's, whose folder on PATH `own` leaves alone.
        scripts, path = sysconfig.get_path("scripts"), variables.get("PATH", "").split(os.pathsep)
        at = path.index(scripts) if scripts in path else len(path)
        variables["PATH"] = _joined(*path[:at], str(own / PROGRAMS), *path[at:])
        # An installer that is sent to the system's Python, or to none, must write here too.
        for name in environments.VARIABLES:
            given = Path(variables.get(name, ""))
            if given.is_absolute() and not (given / "pyvenv.cfg").is_file():
                variables[name] = str(own)
        if len(base.supplies.environments) == 1:
            variables.setdefault("VIRTUAL_ENV", str(own))
        variables.pop("UV_SYSTEM_PYTHON", None)
    programs = base.hook.with_name("programs")
    if _link_programs(variables.get("PATH", ""), base, programs):
        variables["PATH"] = _joined(str(programs), variables["PATH"])
    return variables


def _joined(*entries: str | None) -> str:
    return os.pathsep.join(filter(None, entries))


def _link_programs(path: str, base: Checkout, programs: Path) -> bool:
    """For each program on PATH that is a link into today's files, link the base's into the
    folder `programs`. Returns whether there was any."""
    shutil.rmtree(programs, ignore_errors=True)
    programs.mkdir()
    seen: set[str] = set()
    # A system has hundreds of links on PATH, and `own` can only move one that touches these.
    todays = tuple(map(str, (base.today, *base.supplies.environments)))
    for folder in filter(os.path.isabs, path.split(os.pathsep)):
        is_inside = os.path.realpath(folder).startswith(todays)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                is_link = entry.name not in seen and entry.is_symlink()
                may_move = is_link and (is_inside or os.path.realpath(entry).startswith(todays))
                if may_move and (ours := base.own(entry.path)) != entry.path:
                    (programs / entry.name).symlink_to(ours)
                seen.add(entry.name)
    return any(programs.iterdir())


def _changed_files(today: Path, tree: Worktree) -> list[str]:
    """The tracked files that differ between the two versions, uncommitted edits included."""
    names: set[str] = set()
    for prefix, commit in tree.commits.items():
        if (today / prefix / ".git").exists():
            # Unlike `git diff`, this never writes the index. It also lists files that were
            # only touched, so the contents are compared below.
            listed = git_names(today / prefix, "diff-index", "-z", "--name-only", commit, "--")
            names.update(prefix + name for name in listed)
        else:
            names.update(name for name in tree.files if name.startswith(prefix))
    return sorted(name for name in names if _differs(today / name, tree.root / name))


def _differs(one: Path, other: Path) -> bool:
    if one.is_file() and other.is_file():
        return not filecmp.cmp(one, other, shallow=False)
    return one.is_file() or other.is_file()
