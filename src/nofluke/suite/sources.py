"""The files and functions outside a case's row that are part of its definition."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nofluke.formats.digest import file_digest
from nofluke.formats.references import anchored, module_file
from nofluke.formats.text import lfs_digest, pointer_error, read_text, reading, shown

_LITTER = {"__pycache__", ".git", ".DS_Store", ".nofluke", ".pytest_cache", ".venv", "node_modules"}


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    children = sorted(child for child in path.iterdir() if child.name not in _LITTER)
    return [
        file
        for child in children
        if not (child.is_symlink() and child.is_dir())
        for file in files_under(child)
    ]


def refuse_pointers(path: Path) -> None:
    for file in files_under(path):
        with reading(file):
            if lfs_digest(file):
                raise pointer_error(shown(file))


class Sources:
    """Reads each source once, however many cases share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._functions: dict[tuple[str, Path], str | None] = {}
        self._digests: dict[Path, dict[str, str]] = {}

    def of_case(self, expect: dict[str, Any], home: Path, workspace: Path | None) -> Iterator[Any]:
        for reference in expect.get("python", ()):
            if (reference, home) not in self._functions:
                self._functions[reference, home] = _function_source(reference, [home, self.folder])
            yield self._functions[reference, home]
        if "command" in expect:
            written = expect["command"]["run"]
            words = anchored(written, [home, self.folder], workspace)
            for word, before in zip(words, written, strict=True):
                if word != before and Path(word).is_file():
                    yield self._digest(Path(word))
        if workspace:
            yield self._digest(workspace)

    def _digest(self, path: Path) -> dict[str, str]:
        if path not in self._digests:
            refuse_pointers(path)
            self._digests[path] = {
                file.relative_to(path).as_posix(): file_digest(file) for file in files_under(path)
            }
        return self._digests[path]


def _function_source(reference: str, folders: list[Path]) -> str | None:
    """The function alone: its file may also hold the agent, whose changes redefine no case."""
    module, _, name = reference.rpartition(":")
    if (path := module_file(module, folders)) is None:
        return None
    text = read_text(path)
    try:
        definitions = [node for node in ast.parse(text).body if getattr(node, "name", "") == name]
    except (SyntaxError, ValueError):
        return None  # importing it reports the error
    return ast.get_source_segment(text, definitions[-1]) if definitions else None
