"""Follow a Python function to the definitions and files that it uses, without running it.

It goes by name and not by file, since a check often shares its file with the agent.
"""

import ast
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from nofluke.formats.references import module_file
from nofluke.lifecycle.base_commit.checkout import Checkout

# A name in a module, or with None all of it.
_Use = tuple[Path, str | None]
_Definitions = dict[str | None, list[ast.stmt]]


class Reach:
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
            use = (path := Path(os.path.realpath(path)), name)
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
        now, before = (self._definitions(p).get(name, []) for p in (path, self._base.twin(path)))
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
        """Those whose name, or whose folder's, stands in a string."""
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
        is_assignment = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
        for field, value in ast.iter_fields(node):
            if field not in ("test", "iter", "context_expr") and not (
                is_assignment and field == "value"
            ):
                for child in value if isinstance(value, list) else [value]:
                    if isinstance(child, ast.AST):
                        yield from _set_by(child)
