"""Another commit's files in a temporary folder, with its submodules and LFS files."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from nofluke.model.errors import UsageError
from nofluke.store.git import ask_git, git_names
from nofluke.store.lfs import fill_pointers

_PREFIX = "nofluke-against-"
_LOCK = "nofluke.lock"
_SUBMODULE, _LINK = "160000", "120000"
# The user's hooks are for the user's checkouts. LFS files are filled in afterwards, so that one
# which cannot be had does not cost the whole checkout.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_NO_SMUDGE = {"GIT_LFS_SKIP_SMUDGE": "1"}


@dataclass
class Worktree:
    """Names are from the root, and reach into submodules. `scratch` goes with the worktree.

    `commits` has the commit of the root, as "", and of each submodule that was checked out.
    """

    root: Path
    scratch: Path
    commits: dict[str, str] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)
    missing: list[str] = field(default_factory=list)


def resolve_commit(root: Path, ref: str) -> str:
    for name in (ref, f"origin/{ref}"):
        if commit := ask_git(
            root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
        ):
            return commit
    raise UsageError(
        f'--against: git knows no commit "{ref}" here',
        fix=f"Check the name. In a shallow clone: git fetch --depth 1 origin {ref}:{ref}",
    )


@contextmanager
def worktree(today: Path, commit: str) -> Iterator[Worktree]:
    remove_abandoned_worktrees(today)
    parent = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    tree = Worktree(parent / (today.name or "root"), parent / "nofluke.scratch")
    with (parent / _LOCK).open("w") as lock:
        try:
            _lock(lock.fileno())
            tree.scratch.mkdir()
            add = (*_NO_HOOKS, "worktree", "add", "--detach", str(tree.root), commit)
            if ask_git(today, *add, variables=_NO_SMUDGE) is None:
                fix = "Check that the repository is writable and that the commit is whole."
                raise UsageError(f"git could not check out {commit[:7]}", fix=fix)
            _complete(tree, today, "", commit)
            yield tree
        finally:
            _remove(today, tree.root)


def remove_abandoned_worktrees(today: Path) -> None:
    """Ours, from runs that were killed. This starts no process unless it finds one."""
    with suppress(OSError, ValueError):
        git = today / ".git"
        if git.is_file():
            git = today / git.read_text().removeprefix("gitdir:").strip()
        if (git / "commondir").is_file():
            git /= (git / "commondir").read_text().strip()
        for record in list(git.glob("worktrees/*/gitdir")):
            root = (record.parent / record.read_text().strip()).resolve().parent
            if root.parent.name.startswith(_PREFIX) and root != today and _is_abandoned(root):
                _remove(today, root)


def _lock(descriptor: int) -> bool:
    """False where another process holds it, or there are no locks. It ends with the process."""
    if sys.platform == "win32":
        return False
    import fcntl

    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _is_abandoned(root: Path) -> bool:
    try:
        with (root.parent / _LOCK).open() as lock:
            return _lock(lock.fileno())
    except FileNotFoundError:
        return True


def _remove(today: Path, root: Path) -> None:
    shutil.rmtree(root.parent, ignore_errors=True)
    ask_git(today, "worktree", "remove", "--force", "--force", str(root))


def _complete(tree: Worktree, today: Path, prefix: str, commit: str) -> None:
    """`prefix` is "" or a submodule's name with a slash."""
    folder = tree.root / prefix
    tree.commits[prefix] = commit
    tree.missing += (prefix + name for name in fill_pointers(folder, today / prefix))
    for entry in git_names(folder, "ls-tree", "-r", "-z", commit):
        details, _, name = entry.partition("\t")
        mode, _, target = details.split()
        if mode == _LINK:
            _redirect_link(tree.root, today, prefix + name)
        if mode != _SUBMODULE:
            tree.files.add(prefix + name)
        elif _is_unused(today / prefix / name):
            continue
        elif _check_out_submodule(folder, today / prefix, name, target):
            _complete(tree, today, f"{prefix}{name}/", target)
        else:
            tree.missing.append(prefix + name)


def _is_unused(submodule: Path) -> bool:
    """Today's version does without it, so the base must too."""
    return submodule.is_dir() and not any(submodule.iterdir())


def _check_out_submodule(folder: Path, today: Path, name: str, commit: str) -> bool:
    """From the objects of today's submodule where it can, which needs no network."""
    ours, theirs = folder / name, today / name
    if not (theirs / ".git").exists():
        update = ("-c", f"submodule.active={name}", "submodule", "update", "--checkout", "--", name)
        ask_git(folder, *_NO_HOOKS, *update, variables=_NO_SMUDGE)
        return (ours / ".git").exists() and ask_git(ours, "rev-parse", "HEAD") == commit
    store = theirs / (ask_git(theirs, "rev-parse", "--git-common-dir") or ".git")
    if ask_git(theirs, "cat-file", "-e", commit) is None:
        depth = ["--depth=1"] if (store / "shallow").exists() else []
        ask_git(theirs, "fetch", "--no-tags", *depth, "origin", commit)
    if ask_git(ours, "init", "--template=") is None:
        return False
    (ours / ".git/objects/info/alternates").write_bytes(os.fsencode(store.resolve() / "objects"))
    if (store / "shallow").exists():
        shutil.copy(store / "shallow", ours / ".git")
    if url := ask_git(theirs, "remote", "get-url", "origin"):
        ask_git(ours, "remote", "add", "origin", url)
    return (
        ask_git(ours, *_NO_HOOKS, "checkout", "--detach", commit, variables=_NO_SMUDGE) is not None
    )


def _redirect_link(root: Path, today: Path, name: str) -> None:
    """A link into today's checkout leads into this one, and one that leaves it leads as far."""
    link = root / name
    if not link.is_symlink():
        return
    meant = Path(os.path.normpath((today / name).parent / link.readlink()))
    if meant.is_relative_to(today):
        meant = root / meant.relative_to(today)
    if meant != Path(os.path.normpath(link.parent / link.readlink())):
        link.unlink()
        link.symlink_to(meant)
