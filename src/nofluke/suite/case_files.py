"""Find a suite's case files, read each case as a document, and hash the other files that define it.

Nothing is validated here.
"""

import ast
import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.by_suffix import (
    DOCUMENT_SUFFIXES,
    LINES_SUFFIXES,
    TABLE_SUFFIXES,
    read_document,
)
from nofluke.formats.digest import file_digest
from nofluke.formats.document import BlockText, Document, map_leaves
from nofluke.formats.json_files import read_json, read_json_lines
from nofluke.formats.references import anchored, module_file
from nofluke.formats.text import lfs_digest, pointer_error, read_text, reading, shown
from nofluke.grading.table import needs_of
from nofluke.model.errors import Problem, UsageError
from nofluke.suite.case_tables import OwnChecks, read_case_table

_LISTS = (*LINES_SUFFIXES, ".json", ".yaml", ".yml", *TABLE_SUFFIXES)
_INPUT_FILES = ("input.md", "input.txt", "input.json")
_TOML_BLOCK_END = re.compile(r"\n *('{3}|\"{3})")

_LITTER = {"__pycache__", ".git", ".DS_Store", ".nofluke", ".pytest_cache", ".venv", "node_modules"}


class CaseRow(NamedTuple):
    """One case as it was written.

    `own_folder` is set for a case that has a folder to itself. `hashed_as` is set for a table's
    row, and is the tidied reading from which its hash is made (see `case_tables`).
    """

    document: Document
    own_folder: Path | None = None
    hashed_as: Any = None


def case_file_in(folder: Path) -> Path | None:
    found = [path for suffix in DOCUMENT_SUFFIXES if (path := folder / f"case{suffix}").is_file()]
    if len(found) > 1:
        names = " and ".join(path.name for path in found)
        raise UsageError(f"holds both {names}", place=shown(folder), fix="Keep one of them.")
    return found[0] if found else None


def matching(folder: Path, pattern: str) -> list[Path]:
    """The files that a path or glob names. Glob characters in `folder` itself are only text."""
    if (folder / pattern).exists():
        return [folder / pattern]
    return sorted(folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207


def read_rows(
    path: Path, problems: list[Problem], own_checks: OwnChecks = None
) -> Iterator[CaseRow]:
    """The cases of a file or folder. What cannot be read is added to `problems`."""
    try:
        if path.is_dir():
            yield from _folder_rows(path, problems, own_checks)
        elif path.stem == "case" and path.suffix in DOCUMENT_SUFFIXES:
            yield _folder_case(path)
        else:
            yield from _file_rows(path, problems, own_checks)
    except UsageError as error:
        problems.extend(error.problems)


def _file_rows(path: Path, problems: list[Problem], own_checks: OwnChecks) -> Iterator[CaseRow]:
    suffix = path.suffix.lower()
    if suffix in LINES_SUFFIXES:
        yield from map(CaseRow, read_json_lines(path, problems))
    elif suffix in TABLE_SUFFIXES:
        for document, tidied in read_case_table(path, problems, own_checks):
            yield CaseRow(document, hashed_as=tidied)
    elif suffix in _LISTS:
        yield from map(CaseRow, _listed(read_document(path)))
    else:
        fix = f"Give it one of the endings {', '.join(_LISTS)}."
        raise UsageError("is in no known case format", place=shown(path), fix=fix)


def _listed(document: Document) -> Iterator[Document]:
    if isinstance(document.value, dict) and document.value.keys() == {"cases"}:
        document = document.part("cases")
    if not isinstance(document.value, list | None):
        fix = 'Write a list of cases, or one key "cases" that holds the list.'
        raise UsageError("is not a list of cases", place=document.place(), fix=fix)
    return map(document.part, range(len(document.value or ())))


def _folder_rows(folder: Path, problems: list[Problem], own_checks: OwnChecks) -> Iterator[CaseRow]:
    if case_file := case_file_in(folder):
        yield _folder_case(case_file)
        return
    with reading(folder):
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "_")))
    for entry in entries:
        if entry.is_dir() and not _holds_cases(entry):
            fix = "Add a case.yaml, or start the folder's name with _ if it is not a case."
            problems.append(Problem("has no case file", shown(entry), fix))
        elif entry.is_dir() or entry.suffix.lower() in _LISTS:
            yield from read_rows(entry, problems, own_checks)


def _holds_cases(folder: Path) -> bool:
    return bool(case_file_in(folder)) or any(folder.glob("*/**/case.*"))


def _folder_case(path: Path) -> CaseRow:
    document, folder = read_document(path), path.parent
    if not isinstance(document.value, dict):
        return CaseRow(document, folder)
    given = {"id": folder.name} | document.value
    if path.suffix == ".toml" and "expect" in given and _TOML_BLOCK_END.search(read_text(path)):
        given["expect"] = map_leaves(given["expect"], _as_block)
    for file in filter(Path.is_file, (folder / name for name in _INPUT_FILES)):
        if "input" in given:
            raise UsageError("the case has two inputs", place=shown(file), fix="Keep one of them.")
        is_data = file.suffix == ".json"
        given["input"] = read_json(file).value if is_data else read_text(file).rstrip("\n")
    for name in ("workspace", "solution"):
        if (folder / name).is_dir():
            given.setdefault(name, name)
    return CaseRow(Document(given, path, document.line_of), folder)


def _as_block(value: Any) -> Any:
    """Mark text that ends in a newline as a block, since tomllib does not say which was one."""
    return BlockText(value) if isinstance(value, str) and value.endswith("\n") else value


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


class CaseSources:
    """The files and functions outside a case's row that are part of its definition.

    Each is read once, however many cases share it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._function_source, self._digests = cache(_function_source), cache(_digests)
        self.of_state = cache(partial(_state_sources, folder=folder))

    def of_case(self, expect: dict[str, Any], home: Path, workspace: Path | None) -> Iterator[Any]:
        needs = needs_of(expect)
        for reference in needs.functions:
            yield self._function_source(reference, (home, self.folder))
        for written in needs.commands:
            words = anchored(written, [home, self.folder], workspace)
            for word, before in zip(words, written, strict=True):
                if word != before and Path(word).is_file():
                    yield self._digests(Path(word))
        if workspace:
            yield self._digests(workspace)


def _digests(path: Path) -> dict[str, str]:
    """The hash of each file at or under `path`. A Git LFS pointer is refused."""
    files = files_under(path)
    for file in files:
        with reading(file):
            if lfs_digest(file):
                raise pointer_error(shown(file))
    return {file.relative_to(path).as_posix(): file_digest(file) for file in files}


def _function_source(reference: str, folders: tuple[Path, ...]) -> str | None:
    """A check function's own source. Its file may also hold the agent, which defines no case."""
    module, _, name = reference.rpartition(":")
    text, tree = _parsed(module, folders)
    definitions = [node for node in tree.body if getattr(node, "name", "") == name]
    return ast.get_source_segment(text, definitions[-1]) if definitions else None


def _state_sources(fixture: str, folder: Path) -> list[str | None]:
    """Each `state` function in the fixture's module, and in those that it imports by itself.

    It decides what the check sees. The rest of the fixture is under test, and defines no case.
    """
    modules = [own := fixture.rpartition(":")[0]]
    for node in ast.walk(_parsed(own, (folder,))[1]):
        if isinstance(node, ast.Import):
            modules += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = [*(own.split(".")[: -node.level] if node.level else ()), node.module]
            for name in (None, *(alias.name for alias in node.names)):
                modules.append(".".join(filter(None, (*source, name))))
    return [
        ast.get_source_segment(text, node)
        for text, tree in (_parsed(module, (folder,)) for module in sorted(set(modules) - {""}))
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == "state"
    ]


def _parsed(module: str, folders: tuple[Path, ...]) -> tuple[str, ast.Module]:
    """A module's text and tree. A missing or broken one is empty, and is reported on import."""
    with suppress(SyntaxError, ValueError):
        if path := module_file(module, folders):
            return (text := read_text(path)), ast.parse(text)
    return "", ast.Module([], [])
