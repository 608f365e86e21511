"""A commit's checkout in which programs behave as they did at that commit."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nofluke.lifecycle.base_commit.changes import changed_dependencies, changed_files
from nofluke.lifecycle.base_commit.environment import base_environment, write_import_hook
from nofluke.lifecycle.base_commit.untracked import Supplies, Untracked, reads_show, were_read
from nofluke.model.base_commit import Doubt
from nofluke.model.errors import UsageError
from nofluke.store.git import project_root
from nofluke.store.worktree import worktree
from nofluke.targets.old_code import SEEN_FILE
from nofluke.workers.foreground import run_child

_INSTALLS = re.compile(r"\b(install|sync|ci|add|venv)\b")


@dataclass(frozen=True)
class Checkout:
    """Start the base's programs in `folder`, with `environment` as their whole environment.

    `root` is the base's counterpart of `today`, the repository's root. `changed` names, from the
    root, the files in which the two differ. `hook` is the folder for `old_code.OldCode`.
    """

    commit: str
    today: Path
    root: Path
    folder: Path
    hook: Path
    changed: Sequence[str]
    supplies: Supplies
    environment: dict[str, str] = field(default_factory=dict)
    known_doubts: tuple[Doubt, ...] = ()

    def twin(self, path: Path) -> Path:
        """The same place in the base, whether or not anything is there."""
        return self.root / path.relative_to(self.today)

    def own(self, word: str) -> str:
        """An absolute path into today's checkout as the base's. Any other word stays as it is,
        and so does a path to what both versions share, such as a log or a virtual environment."""
        path = Path(os.path.realpath(word)) if Path(word).is_absolute() else None
        if path is None or not path.is_relative_to(self.today):
            return word
        inside = path.relative_to(self.today)
        names = {each.as_posix() for each in (inside, *inside.parents)}
        if names & self.supplies.given and names.isdisjoint(self.supplies.lent.values()):
            return word
        is_new = any(f"{name}/".startswith(f"{inside.as_posix()}/") for name in self.changed)
        return str(self.root / inside) if is_new or os.path.lexists(self.root / inside) else word

    def doubts(self) -> list[Doubt]:
        """Ask again after the base has run: only that shows which of today's files it uses."""
        used = were_read(self.root, self.supplies.lent)
        with suppress(OSError):
            used.update(os.fsdecode((self.hook / SEEN_FILE).read_bytes()).splitlines())
        return [*self.known_doubts, *(Doubt("todays_code", name) for name in sorted(used))]


@contextmanager
def base_checkout(commit: str, setup: str | None = None) -> Iterator[Checkout]:
    """`setup` is `[gate] base_setup`. Raises UsageError where the commit cannot be made ready."""
    today = project_root().resolve()
    with worktree(today, commit) as tree:
        tracked = changed_files(today, tree)
        untracked = Untracked(today, tree)
        changed = [*tracked, *untracked.new_files]
        doubts = [Doubt("dependencies", n) for n in changed_dependencies(today, tree.root, changed)]
        folder = tree.root / Path.cwd().resolve().relative_to(today)
        folder.mkdir(parents=True, exist_ok=True)
        hook = write_import_hook(today, tree, tracked)
        base = Checkout(commit, today, tree.root, folder, hook, tracked, untracked.supplies)
        untracked.give_inputs()
        if setup:
            _set_up(base, setup, untracked)
        untracked.give_the_rest()
        doubts += (Doubt("moved", name) for name in (*tree.missing, *base.supplies.missing))
        if base.supplies.lent and not reads_show(tree.scratch):
            doubts += (Doubt("todays_code", n) for n in dict.fromkeys(base.supplies.lent.values()))
        yield replace(
            base, changed=changed, environment=_environment(base), known_doubts=tuple(doubts)
        )


def _environment(base: Checkout) -> dict[str, str]:
    return base_environment(base.own, base.hook, base.hook.with_name("programs"))


def _set_up(base: Checkout, setup: str, untracked: Untracked) -> None:
    """First without today's libraries, since an installer would change them through their links."""
    shell = [os.environ.get("COMSPEC", "cmd"), "/c"] if os.name == "nt" else ["/bin/sh", "-c"]
    while True:
        ended = run_child(
            [*shell, setup],
            timeout=None,
            keep_stdout=True,
            spare_children=False,
            folder=base.folder,
            environment=_environment(base),
        )
        _refuse_redirected_install(base)
        if ended.code == 0:
            return
        if _INSTALLS.search(setup) or not untracked.share_what_is_large():
            fix = "See what it printed above, and correct base_setup under [gate]."
            raise UsageError(f"base_setup {ended.how} on commit {base.commit[:7]}", fix=fix)
        print("Trying base_setup again, with today's installed libraries.", file=sys.stderr)


class SharedInstallChanged(UsageError):
    """Today's version would now run the base's code, so no verdict can be had."""


def _refuse_redirected_install(base: Checkout) -> None:
    for record in Path(sysconfig.get_path("purelib")).glob("*.dist-info/direct_url.json"):
        if base.root.parent.name in record.read_text(errors="replace"):
            raise SharedInstallChanged(
                f"base_setup installed the base commit's {record.parent.stem} over today's",
                fix="Install your project again, and have base_setup only build: "
                "the base finds its own modules with no install.",
            )
