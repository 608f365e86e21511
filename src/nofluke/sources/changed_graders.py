"""Find the changed files that a check or the judge loads.

Both versions are graded with today's checks, so a fault in one fails its cases on both. The base
must not excuse such a failure.
"""

import ast
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from nofluke.formats.references import anchored, module_file
from nofluke.grading.table import needs_of
from nofluke.lifecycle.checkout import Checkout
from nofluke.model.case import Case
from nofluke.model.summary import Doubt
from nofluke.suite.config import Config, JudgeConfig
from nofluke.suite.fingerprint import prompt_files
from nofluke.workers.workload import Workload

_LONGEST_SCRIPT = 1 << 20
# A module's file and a name in it. The name None stands for the whole module.
_Use = tuple[Path, str | None]
_Definitions = dict[str | None, list[ast.stmt]]


def grader_doubts(workload: Workload, base: Checkout, base_config: Config | None) -> list[Doubt]:
    """One doubt for each such file, with the cases that it grades."""
    graders, judge = _GraderFiles(workload, base), workload.suite.config.judge
    by_judge = (
        graders.of_judge(judge, base_config.judge if base_config else None) if judge else set()
    )
    cases: dict[str, list[str]] = {}
    for case in workload.suite.cases.values():
        for name in graders.of_case(case) | (by_judge if needs_of(case.expect).judge else set()):
            cases.setdefault(name, []).append(case.id)
    return [Doubt("checks", name, tuple(ids)) for name, ids in sorted(cases.items())]


class _GraderFiles:
    """Each method gives the changed files that one kind of grader loads."""

    def __init__(self, workload: Workload, base: Checkout) -> None:
        self._base, self._folder = base, workload.suite.folder
        installed = (Path(entry) for entry in sys.path if "-packages" not in entry)
        self._search = [*workload.search, *(p for p in installed if p.is_relative_to(base.today))]
        self._calls = _CallGraph(base, self._search)
        self._of_function, self._of_command = cache(self._function), cache(self._command)

    def of_case(self, case: Case) -> set[str]:
        found: set[str] = set()
        needs = needs_of(case.expect)
        for reference in needs.functions:
            found |= self._of_function(reference, case.folder)
        for words in needs.commands:
            found |= self._of_command(tuple(words), case.folder)
        if case.folder != self._folder and (needs.functions or needs.commands):
            found |= self._changed_under(case.folder) - self._changed_under(case.path)
        return found

    def of_judge(self, judge: JudgeConfig, before: JudgeConfig | None) -> set[str]:
        found = set() if _behaviour(judge) == _behaviour(before) else {"[judge]"}
        for file in prompt_files(judge, self._folder):
            found |= self._changed_under(file)
        if judge.python:
            found |= self._of_function(judge.python, self._folder)
        if judge.command:
            found |= self._of_command(judge.words, self._folder)
        return found

    def _function(self, reference: str, home: Path) -> set[str]:
        module, _, name = reference.rpartition(":")
        file = module_file(module, [home, *self._search])
        return self._calls.changed_from(file, name.partition(".")[0]) if file else set()

    def _command(self, written: Sequence[str], home: Path) -> set[str]:
        found: set[str] = set()
        for path in self._named_by(anchored(written, [home, self._folder]), home):
            if path.suffix == ".py":
                found |= self._calls.changed_from(path, None)
            elif path not in (self._folder, self._base.today):
                found |= self._changed_under(path) | self._mentioned_in(path)
        return found

    def _named_by(self, words: list[str], home: Path) -> Iterator[Path]:
        paths: list[Path | None] = [Path(w) for w in (shutil.which(words[0]), *words) if w]
        if "-m" in words[:-1]:
            paths.append(module_file(words[words.index("-m") + 1], [home, *self._search]))
        for path in filter(None, paths):
            if path.is_absolute() and (real := _real(path)).is_relative_to(self._base.today):
                yield real

    def _changed_under(self, path: Path) -> set[str]:
        name = Path(os.path.relpath(_real(path), self._base.today)).as_posix()
        return {each for each in self._base.changed if f"{each}/".startswith(f"{name}/")}

    def _mentioned_in(self, script: Path) -> set[str]:
        with suppress(OSError), script.open("rb") as file:
            text = file.read(_LONGEST_SCRIPT)
            return {name for name in self._base.changed if os.fsencode(Path(name).name) in text}
        return set()


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _behaviour(judge: JudgeConfig | None) -> object:
    return judge and judge.model_dump(exclude={judge.kind: {"prices"}} if judge.chat else None)


class _CallGraph:
    """Follows a Python function to the definitions and files that it uses, without running it.

    It goes by name and not by file, since a check often shares its file with the agent.
    """

    def __init__(self, base: Checkout, search: Sequence[Path]) -> None:
        self._base, self._search = base, search
        self._changed = set(base.changed)
        self._definitions = cache(_definitions)

    def changed_from(self, file: Path, name: str | None) -> set[str]:
        """The files, named from the root, in which something that `name` uses has changed."""
        found: set[str] = set()
        pending: list[_Use] = [(file, name)]
        seen: set[_Use] = set()
        while pending:
            path, name = pending.pop()
            use = (path := _real(path), name)
            if use in seen or not path.is_relative_to(self._base.today):
                continue
            seen.add(use)
            statements = self._definitions(path).get(name, [])
            if self._differs(path, name):
                found.add(path.relative_to(self._base.today).as_posix())
            for statement in statements:
                pending += self._uses(path, statement)
                found.update(self._data_files(statement))
            if not statements:
                for star in self._definitions(path).get("*", ()):
                    pending += ((module, name) for module, _ in self._imported(path, star))
        return found

    def _differs(self, path: Path, name: str | None) -> bool:
        inside = path.relative_to(self._base.today)
        if self._changed.isdisjoint(map(Path.as_posix, (inside, *inside.parents))):
            return False
        now = self._definitions(path).get(name, [])
        before = self._definitions(self._base.counterpart(path)).get(name, [])
        return list(map(ast.dump, now)) != list(map(ast.dump, before))

    def _uses(self, path: Path, statement: ast.stmt) -> Iterator[_Use]:
        definitions, followed = self._definitions(path), set[ast.AST]()
        for node in ast.walk(statement):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                bound = definitions.get(node.value.id, [])
                modules = [m for each in bound for m, n in self._imported(path, each) if n is None]
                if modules and not self._module(path, f"{node.value.id}.{node.attr}"):
                    followed.add(node.value)
                    yield from ((module, node.attr) for module in modules)
            elif isinstance(node, ast.Name) and node not in followed:
                yield path, node.id
            else:
                yield from self._imported(path, node)

    def _imported(self, path: Path, node: ast.AST) -> Iterator[_Use]:
        if isinstance(node, ast.Import):
            yield from ((m, None) for alias in node.names if (m := self._module(path, alias.name)))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                dotted = ".".join(filter(None, (node.module, alias.name)))
                if submodule := self._module(path, dotted, node.level):
                    yield submodule, None
                elif module := self._module(path, node.module or "__init__", node.level):
                    yield module, None if alias.name == "*" else alias.name

    def _module(self, importer: Path, name: str, level: int = 0) -> Path | None:
        folders = importer.parents[level - 1 : level] if level else [importer.parent, *self._search]
        return module_file(name, folders)

    def _data_files(self, statement: ast.stmt) -> Iterator[str]:
        """The changed files whose name, or whose folder's name, is in one of its strings."""
        words = {
            part
            for node in ast.walk(statement)
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
            for part in node.value.split("/")
        } - {""}
        for name in self._changed if words else ():
            file = PurePosixPath(name)
            if file.name in words or (file.parent.name in words and file.suffix != ".py"):
                yield name


def _definitions(path: Path) -> _Definitions:
    """For each name of a module, the statements that set or alter it."""
    found: _Definitions = defaultdict(list)
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError, RecursionError):
        return found
    for statement in body:
        found[None].append(statement)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                alone = type(statement)(**{**vars(statement), "names": [alias]})
                found[alias.asname or alias.name.partition(".")[0]].append(alone)
        elif not (isinstance(statement, ast.If) and "__main__" in ast.dump(statement.test)):
            for name in dict.fromkeys(_set_by(statement)):
                found[name].append(statement)
    return found


def _set_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds, or may alter by calling a method on them."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        if isinstance(node.value.func, ast.Attribute):
            yield from _set_by(node.value.func)
    else:
        only_read = {"test", "iter", "context_expr"}
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            only_read.add("value")
        for field, value in ast.iter_fields(node):
            for child in value if isinstance(value, list) else [value]:
                if field not in only_read and isinstance(child, ast.AST):
                    yield from _set_by(child)
