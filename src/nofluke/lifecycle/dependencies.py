"""Find the target's own projects whose dependencies changed, and how to install the base's."""

import json
import re
import sys
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata, util
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nofluke.formats.text import decoded
from nofluke.lifecycle.environments import OURS, python_of, site_folders
from nofluke.model.summary import Summary
from nofluke.store.git import project_root

_REQUIREMENTS = r"((dev|test|eval)s?[-_])?requirements([-_./][^/]*)?\.txt"
_INCLUDED = re.compile(r"(?:^|[\r\n])[ \t]*(?:-[rc]|--requirement|--constraint)[ =]*(\S+)")
_LOCKS = {
    "python": ("uv.lock", "poetry.lock", "Pipfile.lock", "pdm.lock", "environment.yml"),
    "node": ("package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"),
}
_MANIFESTS = {"python": ("pyproject.toml", "setup.py", "setup.cfg"), "node": ("package.json",)}
# A manifest holds much else, so only its lists of dependencies count.
_DEPENDENCY_KEY = re.compile(r"(?i).*(dependenc|overrides|resolutions|sources).*")

_Lists = dict[str, list[str]]


class TargetPlaces(NamedTuple):
    """What kind of target runs, and the paths that it is known to start from."""

    kind: Literal["python", "command", "chat"] = "python"
    paths: tuple[Path, ...] = ()

    def folders(self, today: Path) -> list[Path]:
        """The folders that may hold the target's own project, outermost first."""
        paths = [path.resolve() for path in (*self.paths, *map(Path, ("", sys.prefix, *sys.path)))]
        above = {folder for path in paths for folder in (path, *path.parents)}
        return sorted(folder.relative_to(today) for folder in above if folder.is_relative_to(today))


def places_of(plan: Summary) -> TargetPlaces:
    folder, target = project_root() / (plan.suite_dir or "."), plan.config.get("target") or {}
    command = plan.config["settings"]["command"] if plan.origin == "exec" else target.get("command")
    if command:
        words = re.split(
            r"""[\s='"]+""", command if isinstance(command, str) else " ".join(command)
        )
        return TargetPlaces("command", (folder, *(folder / word for word in words)))
    files = {(case.source or "").rpartition(":")[0] for case in plan.cases.values()}
    paths = (folder, *(project_root() / file for file in files))
    return TargetPlaces("chat" if target and "python" not in target else "python", paths)


class ChangedProject(NamedTuple):
    """`folder` is relative to the repository, and the changed `files` to that folder."""

    folder: Path
    language: str
    files: list[str]


def changed_projects(
    places: TargetPlaces, today: Path, root: Path, changed: Collection[str]
) -> Iterator[ChangedProject]:
    for language in {"python": ["python"], "command": ["python", "node"], "chat": []}[places.kind]:
        workspaces: list[Path] = []
        for folder in places.folders(today):
            inside = [p.relative_to(folder) for p in map(Path, changed) if folder in p.parents]
            names = [path.as_posix() for path in inside]
            files = [name for name in names if name in _LOCKS[language]]
            workspaces += [folder] if files else []
            if language == "python":
                files += (n for n in names if re.fullmatch(f"{_REQUIREMENTS}|constraints.txt", n))
                files += _including(today / folder, {(today / name).resolve() for name in changed})
            elif not (today / folder / "node_modules").is_dir():
                continue
            if set(workspaces).isdisjoint(folder.parents):  # A workspace's lock covers its members.
                files += (
                    name
                    for name in _MANIFESTS[language]
                    if _required(today / folder / name) != _required(root / folder / name)
                )
            if files:
                yield ChangedProject(folder, language, files)


def _including(folder: Path, changed: set[Path]) -> Iterator[str]:
    """The project's lists of requirements that pull a `changed` file in, with -r or -c."""
    for top in sorted(folder.glob("*requirements*.txt")):
        reached = [top]
        for file in reached:
            with suppress(OSError):
                names = _INCLUDED.findall(decoded(file.read_bytes(), "replace"))
                reached += {(file.parent / name).resolve() for name in names}.difference(reached)
        if re.fullmatch(_REQUIREMENTS, top.name) and not changed.isdisjoint(reached[1:]):
            yield top.name


def install_command(
    project: ChangedProject, today: Path, root: Path, todays: Path, own: Path
) -> list[str] | None:
    """The default `base_setup`, or None if the base has no list that we can install.

    It installs into `own`, which stands in for the environment `todays`. The project itself is left
    out where that can be said, since the import hook finds it.
    """
    folder, python = root / project.folder, python_of(own)
    packages = sys.path if todays == OURS else [*map(str, site_folders(todays))]
    lock = next((name for name in _LOCKS[project.language] if (folder / name).is_file()), None)
    if project.language == "node":
        npm = ["npm", "ci" if lock else "install", "--no-audit", "--no-fund"]
        is_npms = lock is None or lock.endswith(".json")
        return npm if is_npms and (folder / "package.json").is_file() else None
    manifest = _parsed(folder / "pyproject.toml")
    now = _optional_lists(_parsed(today / project.folder / "pyproject.toml"))
    extras, groups = map(partial(_in_use, packages=packages), _optional_lists(manifest), now)
    if lock == "uv.lock":
        uv = ["uv", "sync", "--frozen", "--inexact", "--all-packages", "--no-install-workspace"]
        chosen = [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]
        return [*uv, f"--python={python}", *chosen]
    if lock == "poetry.lock" or "poetry" in manifest.get("tool", {}):
        return ["poetry", "install", "--no-root", *(f"--extras={name}" for name in extras)]
    if lock:
        return None
    files = {"requirements.txt", *(n for n in project.files if re.fullmatch(_REQUIREMENTS, n))}
    wanted = [f"--requirement={name}" for name in sorted(files) if (folder / name).is_file()]
    if "pyproject.toml" in project.files or not wanted:
        lists = [manifest.get("project", {}).get("dependencies", []), *extras.values()]
        wanted += (
            each
            for one in (*lists, *groups.values())
            for each in one
            if not _is_local(each, packages)
        )
    if not wanted and (_required(folder / "setup.py") or _required(folder / "setup.cfg")):
        wanted = ["."]
    if wanted and (folder / "constraints.txt").is_file():
        wanted.append("--constraint=constraints.txt")
    pip = [sys.executable, "-m", "pip", f"--python={python}", "install"]
    uv = ["uv", "pip", "install", f"--python={python}"]  # uv's environments have no pip.
    return [*(pip if util.find_spec("pip") else uv), *wanted] if wanted else None


def _optional_lists(manifest: dict[str, Any]) -> list[_Lists]:
    """Its extras, and its groups."""
    extras = manifest.get("project", {}).get("optional-dependencies", {})
    return [
        {name: [each for each in one if isinstance(each, str)] for name, one in lists.items()}
        for lists in (extras, manifest.get("dependency-groups", {}))
    ]


def _in_use(lists: _Lists, todays: _Lists, packages: list[str]) -> _Lists:
    """The extras or groups that are installed today. Others may be huge, or conflict with these."""
    return {
        name: one
        for name, one in lists.items()
        if all(";" in each or _installed(each, packages) for each in todays.get(name, one))
    }


def _installed(requirement: str, packages: list[str]) -> metadata.Distribution | None:
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    return next(iter(metadata.distributions(name=name, path=packages)), None) if name else None


def _is_local(requirement: str, packages: list[str]) -> bool:
    """Whether it names one of the user's own packages, whose name in an index is a stranger's."""
    found = None if "@" in requirement else _installed(requirement, packages)
    return bool(found and '"dir_info"' in (found.read_text("direct_url.json") or ""))


def _parsed(manifest: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        text = decoded(manifest.read_bytes())
        if manifest.stem == "setup":
            return {"dependencies": text} if "_require" in text else {}
        return dict(json.loads(text) if manifest.suffix == ".json" else tomllib.loads(text))
    return {}


def _required(manifest: Path) -> dict[str, Any]:
    def lists_in(table: Any) -> dict[str, Any]:
        found = {
            key: value if _DEPENDENCY_KEY.fullmatch(key) else lists_in(value)
            for key, value in (table.items() if isinstance(table, dict) else ())
            if key not in ("nofluke", "pytest", "scripts")
        }
        return {key: value for key, value in found.items() if value}

    return lists_in(_parsed(manifest))
