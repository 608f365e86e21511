"""How today's files differ from the base's."""

import filecmp
import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nofluke.store.git import git_names
from nofluke.store.worktree import Worktree

_DEPENDENCY_FILE = re.compile(
    r"(^|/)([^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/.*\.(txt|in)"
    r"|[^/]*[.-]lock(\.(json|ya?ml|toml|b)|b|file)?|pylock\.([^/]*\.)?toml|npm-shrinkwrap\.json"
    r"|Pipfile|Gemfile|go\.(mod|sum)|setup\.(py|cfg)|environment\.ya?ml|pom\.xml"
    r"|build\.gradle(\.kts)?|\.(python-version|nvmrc|node-version|tool-versions))$"
)
# These hold much else, so only their lists of dependencies count.
_MANIFESTS = {"pyproject.toml", "Cargo.toml", "pixi.toml", "package.json", "composer.json"}
_DEPENDENCY_KEY = re.compile(r"(?i).*(dependenc|require|overrides|resolutions|sources).*")


def changed_files(today: Path, tree: Worktree) -> list[str]:
    """Those that either version tracks, uncommitted edits included."""
    names: set[str] = set()
    for prefix, commit in tree.commits.items():
        if (today / prefix / ".git").exists():
            # Unlike `git diff`, this never writes the index. It also lists files only touched.
            listed = git_names(today / prefix, "diff-index", "-z", "--name-only", commit, "--")
            names.update(prefix + name for name in listed)
        else:
            names.update(name for name in tree.files if name.startswith(prefix))
    return sorted(name for name in names if differs(today / name, tree.root / name))


def differs(one: Path, other: Path) -> bool:
    if one.is_file() and other.is_file():
        return not filecmp.cmp(one, other, shallow=False)
    return one.is_file() or other.is_file()


def changed_dependencies(today: Path, old: Path, changed: Iterable[str]) -> list[str]:
    return [
        name
        for name in changed
        if _DEPENDENCY_FILE.search(name)
        or (Path(name).name in _MANIFESTS and _required(today / name) != _required(old / name))
    ]


def _required(manifest: Path) -> object:
    try:
        text = manifest.read_text(encoding="utf-8-sig")
    except (OSError, ValueError):
        return {}
    try:
        return _lists_in(json.loads(text) if manifest.suffix == ".json" else tomllib.loads(text))
    except ValueError:
        return text


def _lists_in(table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        return {}
    found = {
        key: value if _DEPENDENCY_KEY.fullmatch(key) else _lists_in(value)
        for key, value in table.items()
        if key not in ("nofluke", "pytest", "scripts")
    }
    return {key: value for key, value in found.items() if value}
