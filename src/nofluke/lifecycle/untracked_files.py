"""Give another commit's checkout the files that today's has and git does not track.

- An input, such as `.env`, is the same for both versions, and is copied.
- Litter, such as a cache or a log, is left behind.
- Installed libraries are shared through links, and a virtual environment through a stand-in.
- A build product may come from today's code. It is copied ("lent") only if `base_setup` has not
  built it.
"""

import filecmp
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal

from nofluke.formats.writes import refuse_if_no_space
from nofluke.lifecycle.environments import make_stand_in
from nofluke.store.git import ask_git, git_names
from nofluke.store.runs import home
from nofluke.store.worktree import Worktree

_Kind = Literal["litter", "libraries", "product", "input"]

_LITTER = re.compile(
    r"(.*[._-])?(py)?cache[sd]?([._-].*)?|\.(git|nofluke|idea|vscode|DS_Store|tox|nox|hypothesis"
    r"|coverage.*|turbo|vite.*)|htmlcov|coverage|nofluke-against-.*"
    r"|.*\.(egg-info|py[co]|log|tsbuildinfo|swp)"
)
_PRODUCT = re.compile(
    r"_?build|dist|target|out|bin|obj|gen|_*generated_*|\.(next|nuxt|output|build)"
    r"|.*\.(py|pyd|so|dylib|dll|exe|o|a|jar|class|wasm|[cm]?js|[cm]?ts|sh|rb|whl)"
)
_SETTINGS = re.compile(r"\.env(rc|\..*)?|.*\.env")
_WORDS_PER_SEARCH = 500
_MOST_FILES_COPIED = 2000
_MOST_FILES_COMPARED = 20_000
_MOST_BYTES_COPIED = 64 << 20
# The time given to every supplied file. It is older than any source, so `make` rebuilds it.
_LONG_AGO = 400_000_000


@dataclass
class Supplies:
    """What the base was `given` of today's files, and what is `missing` since that failed.

    `lent` are the build products among them. All are relative to the root.
    `environments` has the stand-in for each of today's Python environments.
    """

    given: set[str] = field(default_factory=set)
    lent: set[str] = field(default_factory=set)
    missing: list[str] = field(default_factory=list)
    environments: dict[Path, Path] = field(default_factory=dict)

    def product_at(self, path: Path) -> str | None:
        """The lent product that holds this path, which is relative to the root."""
        return next(filter(path.is_relative_to, self.lent), None)


class UntrackedFiles:
    """Today's untracked files, by kind. `new_files` are those that the change itself adds."""

    def __init__(self, today: Path, tree: Worktree) -> None:
        self._today, self._tree = today, tree
        self.supplies = Supplies()
        self.new_files: list[str] = []
        self._kinds: dict[str, _Kind] = {}
        for prefix in tree.commits:
            if (today / prefix / ".git").exists():
                self._survey(prefix)
        for name in self._kinds:
            if (today / name / "pyvenv.cfg").is_file():
                self.stand_in((today / name).resolve())

    def stand_in(self, todays: Path) -> None:
        if todays not in (own := self.supplies.environments):
            own[todays] = make_stand_in(todays, self._tree.scratch / f"environment-{len(own)}")

    def copies_of(self, changed: Sequence[str]) -> Iterator[str]:
        """What the base was given that holds today's version of a `changed` file."""
        by_size, installed = defaultdict(list), []
        for file in filter(Path.is_file, (self._today / name for name in changed)):
            by_size[file.stat().st_size].append(file)
            for folder in file.parents[: len(file.relative_to(self._today).parts)]:
                with suppress(OSError, ValueError, KeyError, TypeError):
                    package = json.loads((folder / "package.json").read_bytes())["name"]
                    installed.append(Path(package, file.relative_to(folder)))
        by_size.pop(0, None)
        for name in sorted(self.supplies.given):
            given = self._tree.root / name
            inside = islice(given.rglob("*"), _MOST_FILES_COMPARED)
            if self._kinds[name] == "libraries":
                inside = islice((given / path for path in installed), _MOST_FILES_COMPARED)
            for copy in filter(os.path.isfile, (given, *inside)):
                with suppress(OSError):
                    if any(filecmp.cmp(copy, f, False) for f in by_size[copy.stat().st_size]):
                        yield copy.relative_to(self._tree.root).as_posix()
                        break

    def give_inputs(self) -> None:
        """Give only what can be copied, since `base_setup` could write through a link."""
        for name, kind in self._kinds.items():
            if kind == "input" and _is_small(self._today / name):
                self._supply(name, kind)

    def share_what_is_large(self) -> bool:
        """Link the libraries and the large inputs. Returns whether there were any."""
        before = len(self.supplies.given)
        for name, kind in self._kinds.items():
            if kind != "product":
                self._supply(name, kind)
        return len(self.supplies.given) > before

    def give_the_rest(self) -> None:
        """Give everything that `base_setup` has not built."""
        for name, kind in self._kinds.items():
            self._supply(name, kind)

    def _survey(self, prefix: str) -> None:
        folder = self._today / prefix
        others = ("ls-files", "-z", "--others", "--exclude-standard", "--directory")
        ignored = {prefix + name.rstrip("/") for name in git_names(folder, *others, "--ignored")}
        new = {
            prefix + name.rstrip("/") for name in git_names(folder, *others, "--no-empty-directory")
        }
        for name in sorted(ignored - new):
            if ignored.isdisjoint(map(Path.as_posix, Path(name).parents)):
                self._kinds.update(self._classified(name))
        mentioned = self._mentioned([self._today / name for name in new])
        for name in sorted(new):
            path = self._today / name
            if (kind := _kind_of(path)) == "libraries" or _SETTINGS.fullmatch(path.name):
                self._kinds[name] = kind
            elif kind != "litter":
                self.new_files.append(name)
                if (kind == "product" and path.is_dir()) or path in mentioned:
                    self._kinds[name] = "product"

    def _classified(self, name: str) -> Iterator[tuple[str, _Kind]]:
        """The kind of an ignored path. A folder of inputs is entered, as it may hold a program."""
        path = self._today / name
        kind = _kind_of(path)
        is_folder = kind == "input" and path.is_dir() and not path.is_symlink() and _is_small(path)
        children = list(path.iterdir()) if is_folder and os.access(path, os.R_OK) else []
        for child in children:
            yield from self._classified(f"{name}/{child.name}")
        if not children:
            yield name, kind

    def _mentioned(self, paths: list[Path]) -> set[Path]:
        """The new files that the base needs too, since its code names them or PATH has them."""
        words = {path: path.stem if path.suffix == ".py" else path.name for path in paths}
        patterns, found = [f"-e{word}" for word in set(words.values())], set[str]()
        for start in range(0, len(patterns), _WORDS_PER_SEARCH):
            some = patterns[start : start + _WORDS_PER_SEARCH]
            grep = ("grep", "-IFwoh", "--no-color", "--no-line-number", "--no-column", *some)
            found.update((ask_git(self._tree.root, *grep) or "").splitlines())
        on_path = os.get_exec_path()
        return {path for path, word in words.items() if word in found or str(path) in on_path}

    def _supply(self, name: str, kind: _Kind) -> None:
        source, copy = self._today / name, self._tree.root / name
        if kind == "litter" or name in self.supplies.given or os.path.lexists(copy):
            return
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.name == "node_modules":
                self._mirror(source, copy)
            elif kind == "libraries" or not _is_small(source):
                copy.symlink_to(self.supplies.environments.get(source.resolve(), source))
            else:
                self._copy(source, copy)
        except OSError as error:
            refuse_if_no_space(error, copy)
            self.supplies.missing.append(name)
            return
        self.supplies.given.add(name)
        if kind == "product":
            self.supplies.lent.add(name)
        for path in [copy, *(() if copy.is_symlink() or kind == "libraries" else copy.rglob("*"))]:
            with suppress(OSError, NotImplementedError):
                os.utime(path, (_LONG_AGO, _LONG_AGO), follow_symlinks=False)

    def _copy(self, source: Path, copy: Path) -> None:
        if source.is_symlink():
            copy.symlink_to(self._own(source))
        elif source.is_dir():
            copy.mkdir()
            for child in source.iterdir():
                if child.name != "__pycache__":
                    self._copy(child, copy / child.name)
        elif source.is_file():
            shutil.copy(source, copy)

    def _mirror(self, source: Path, copy: Path) -> None:
        """Link node_modules package by package. npm links a workspace's own packages in there
        too, and for those the base must get its own version."""
        copy.mkdir()
        for child in source.iterdir():
            if child.name.startswith("@") or child.name == ".bin":
                self._mirror(child, copy / child.name)
            elif not (child.name.startswith(".") and _LITTER.fullmatch(child.name)):
                (copy / child.name).symlink_to(self._own(child) if child.is_symlink() else child)

    def _own(self, link: Path) -> Path:
        meant = link.resolve()
        if not meant.is_relative_to(self._today) or "node_modules" in meant.parts:
            return meant
        return self._tree.root / meant.relative_to(self._today)


def _kind_of(path: Path) -> _Kind:
    if path.name == "node_modules" or any(
        os.path.lexists(path / sign) for sign in ("pyvenv.cfg", "conda-meta")
    ):
        return "libraries"
    if _SETTINGS.fullmatch(path.name):
        return "input"
    if path == home() or (os.path.lexists(path / "CACHEDIR.TAG") and path.name != "target"):
        return "litter"
    if _PRODUCT.fullmatch(path.name) or (path.is_file() and _is_program(path)):
        return "product"
    return "litter" if _LITTER.fullmatch(path.name) else "input"


def _is_program(path: Path) -> bool:
    return not path.suffix and os.name != "nt" and os.access(path, os.X_OK)


def _is_small(path: Path) -> bool:
    if path.is_symlink():
        return True
    paths = [path, *islice(path.rglob("*"), _MOST_FILES_COPIED)]
    with suppress(OSError):
        size = sum(each.lstat().st_size for each in paths)
        return len(paths) <= _MOST_FILES_COPIED and size <= _MOST_BYTES_COPIED
    return False
