"""Find the files that can hold a retry policy."""

import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from pathlib import Path

from nofluke.audit.lint.pytest_config import CONFIG_FILES
from nofluke.formats.text import shown
from nofluke.model.errors import UsageError

_SKIPPED = {"node_modules", "site-packages", "__pycache__", "vendor", "third_party", "dist"}
_JAVASCRIPT = r"\.[cm]?[jt]sx?"
_VITEST_FILE = re.compile(
    rf"(?:vitest(?:\..+)?|vite\.(?:.+\.)?config(?:\..+)?|.+\.(?:test|spec|eval)){_JAVASCRIPT}"
    r"|vitest\.(?:workspace|projects)\.json"
)


class Kind(Enum):
    WORKFLOW = auto()
    PYTEST_CONFIG = auto()
    PYTHON = auto()
    VITEST = auto()
    PACKAGE = auto()


def find_files(paths: Sequence[Path]) -> dict[Path, Kind]:
    found: dict[Path, Kind] = {}
    for given in paths:
        path = Path(os.path.abspath(given))  # noqa: PTH100 (resolving links would rename the file)
        if path.is_dir():
            found |= {file: kind for file in _walk(path) if (kind := _kind_in_a_folder(file))}
        elif not path.is_file():
            raise UsageError("does not exist", place=shown(path), fix="Name a file or a folder.")
        elif kind := _kind_when_named(path):
            found[path] = kind
        else:
            raise UsageError(
                "is not a kind of file that lint reads",
                place=shown(path),
                fix="Name a workflow, action.yml, a pytest or Vitest file, or package.json.",
            )
    return found


def _walk(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if _is_ours(Path(folder, name)))
        yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names)))


def _is_ours(folder: Path) -> bool:
    is_hidden = folder.name.startswith(".") and folder.name != ".github"
    is_environment = any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))  # noqa: PTH110
    return not (is_hidden or is_environment or folder.name in _SKIPPED)


def _kind_in_a_folder(path: Path) -> Kind | None:
    if path.suffix in (".yml", ".yaml"):
        return Kind.WORKFLOW if path.parent.name == "workflows" or path.stem == "action" else None
    if path.name in CONFIG_FILES:
        return Kind.PYTEST_CONFIG
    if path.name == "package.json":
        return Kind.PACKAGE
    if path.suffix == ".py":
        return Kind.PYTHON
    return Kind.VITEST if _VITEST_FILE.fullmatch(path.name) else None


def _kind_when_named(path: Path) -> Kind | None:
    suffix = path.suffix.lower()
    if suffix in (".yml", ".yaml"):
        return Kind.WORKFLOW
    if suffix in (".ini", ".cfg", ".toml"):
        return Kind.PYTEST_CONFIG
    return Kind.VITEST if re.fullmatch(_JAVASCRIPT, suffix) else _kind_in_a_folder(path)
