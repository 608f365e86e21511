"""Check out another commit in a temporary folder, with its submodules and Git LFS files."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct, field

from nofluke.formats.text import lfs_digest
from nofluke.formats.writes import NoSpaceError, try_lock
from nofluke.model.errors import UsageError
from nofluke.store.git import LOCK_FILE, ask_git, git_folder, git_names, run_git

_PREFIX = "nofluke-against-"
_SUBMODULE, _LINK = "160000", "120000"
# How git says that it ran out of space in a checkout, where it does not give the system's words.
_WRITE_FAILED = re.compile(rb"unable to write file|write error|died of signal 25")
_KILLED_FOR_SIZE = -25  # by SIGXFSZ, with no word


class Worktree(Struct):
    """A temporary checkout. `scratch` is an empty folder that is removed together with it.

    `commits` has the commit of the root, under "", and of each submodule that was checked out.
    `files` are the tracked files, and `missing` the submodules and LFS files that could not be had.
    Their names are relative to `root`, also inside submodules.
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
def worktree(original: Path, commit: str) -> Iterator[Worktree]:
    """A checkout of `commit`, for as long as the block lasts. `original` is the user's checkout."""
    remove_abandoned_worktrees(original)
    parent = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    tree = Worktree(parent / (original.name or "root"), parent / "nofluke.scratch")
    with (parent / LOCK_FILE).open("w") as lock:
        try:
            try_lock(lock.fileno())
            tree.scratch.mkdir()
            if refusal := _add_worktree(original, tree.root, commit):
                fix = "Mend what git complains of, until `git worktree add` works for that commit."
                raise UsageError(f"git could not check out {commit[:7]}: {refusal}", fix=fix)
            _complete(tree, original, "", commit)
            yield tree
        finally:
            _remove(original, tree.root)


def remove_abandoned_worktrees(original: Path) -> None:
    """Remove the checkouts that killed runs left behind. git is started only if there is one."""
    with suppress(OSError, ValueError):
        git = original / ".git"
        if git.is_file():
            git = original / git.read_text().removeprefix("gitdir:").strip()
        if (git / "commondir").is_file():
            git /= (git / "commondir").read_text().strip()
        for record in list(git.glob("worktrees/*/gitdir")):
            root = (record.parent / record.read_text().strip()).resolve().parent
            if root.parent.name.startswith(_PREFIX) and root != original and _is_abandoned(root):
                _remove(original, root)


def _add_worktree(original: Path, root: Path, commit: str) -> str | None:
    """Returns git's reason if it fails.

    The files are written from the user's own git folder, where a filter such as git-crypt keeps
    its key.
    """
    add = ("worktree", "add", "--quiet", "--no-checkout", "--detach", str(root), commit)
    if refusal := _refusal(original, *add):
        return refusal
    index = root / (root / ".git").read_text().removeprefix("gitdir:").strip() / "index"
    whole = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", f"--work-tree={root}")
    fill = ("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    return _refusal(original, *whole, *fill, GIT_INDEX_FILE=str(index))


def _refusal(folder: Path, *arguments: str, **more: str) -> str | None:
    """Run a git command that writes a checkout's files, and return its last words if it fails.

    The user's hooks are meant for the user's checkouts, and do not run. LFS files are filled in
    afterwards, so that one which cannot be had does not cost the whole checkout.
    """
    variables = {"GIT_LFS_SKIP_SMUDGE": "1", "LANGUAGE": "en", **more}
    done = run_git(folder, "-c", f"core.hooksPath={os.devnull}", *arguments, variables=variables)
    if done.returncode == _KILLED_FOR_SIZE or (
        done.returncode and _WRITE_FAILED.search(done.stderr)
    ):
        raise NoSpaceError("git has no room to check out another commit")
    last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last.removeprefix("fatal: ") or "it gave no reason") if done.returncode else None


def _is_abandoned(root: Path) -> bool:
    try:
        with (root.parent / LOCK_FILE).open() as lock:
            return try_lock(lock.fileno()) is True
    except FileNotFoundError:
        return True


def _remove(original: Path, root: Path) -> None:
    shutil.rmtree(root.parent, ignore_errors=True)
    ask_git(original, "worktree", "remove", "--force", "--force", str(root))


def _complete(tree: Worktree, original: Path, prefix: str, commit: str) -> None:
    """List a checkout's files, and add its LFS files and submodules.

    `prefix` is "" for the root, or a submodule's name with a slash.
    """
    folder = tree.root / prefix
    tree.commits[prefix] = commit
    tree.missing += (prefix + name for name in _fill_pointers(folder, original / prefix))
    for entry in git_names(folder, "ls-tree", "-r", "-z", commit):
        details, _, name = entry.partition("\t")
        mode, _, target = details.split()
        if mode == _LINK:
            _redirect_link(tree.root, original, prefix + name)
        if mode != _SUBMODULE:
            tree.files.add(prefix + name)
        elif _is_unused(original / prefix / name):
            continue
        elif _check_out_submodule(folder, original / prefix, name, target):
            _complete(tree, original, f"{prefix}{name}/", target)
        else:
            tree.missing.append(prefix + name)


def _is_unused(submodule: Path) -> bool:
    """Whether the user left the submodule empty. The base must then do without it too."""
    return submodule.is_dir() and not any(submodule.iterdir())


def _check_out_submodule(folder: Path, original: Path, name: str, commit: str) -> bool:
    """Check a submodule out, if possible from the user's copy of it, which needs no network."""
    ours, theirs = folder / name, original / name
    if not (theirs / ".git").exists():
        update = ("-c", f"submodule.active={name}", "submodule", "update", "--checkout", "--", name)
        _refusal(folder, *update)
        return (ours / ".git").exists() and ask_git(ours, "rev-parse", "HEAD") == commit
    store = git_folder(theirs) or theirs / ".git"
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
    return not _refusal(ours, "checkout", "--detach", commit)


def _redirect_link(root: Path, original: Path, name: str) -> None:
    """Point a link where it points in the user's checkout, or at this checkout's copy of that."""
    link = root / name
    if not link.is_symlink():
        return
    meant = Path(os.path.normpath((original / name).parent / link.readlink()))
    if meant.is_relative_to(original):
        meant = root / meant.relative_to(original)
    if meant != Path(os.path.normpath(link.parent / link.readlink())):
        link.unlink()
        link.symlink_to(meant)


def _fill_pointers(folder: Path, original: Path) -> list[str]:
    """Replace Git LFS pointers by their files, and return the names of those that cannot be had.

    A file that is only a pointer in the user's own checkout stays one here.
    """
    wanted = {
        name: digest
        for name in git_names(folder, "ls-files", "-z", ":(attr:filter=lfs)")
        if (digest := _pointed_to(folder / name)) and not _pointed_to(original / name)
    }
    if not wanted:
        return []
    objects = (git_folder(original) or original / ".git") / "lfs/objects"
    for name, digest in list(wanted.items()):
        for source in (objects / digest[:2] / digest[2:4] / digest, original / name):
            if _digest_of(source) == digest:
                shutil.copyfile(source, folder / name)
                del wanted[name]
                break
    if wanted:
        ask_git(folder, "lfs", "pull", "--include", ",".join(wanted))
    return [name for name in wanted if _pointed_to(folder / name)]


def _pointed_to(path: Path) -> str | None:
    with suppress(OSError):
        return lfs_digest(path)
    return None


def _digest_of(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None
