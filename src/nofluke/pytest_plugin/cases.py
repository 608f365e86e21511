"""Turn the tests that pytest collected into cases.

A case's id is the test's node id, its fields come from `@pytest.mark.nofluke(...)`, and its hash
is that of the test's body and parameters.
"""

import ast
import inspect
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Annotated, Any

import msgspec
import pytest
from msgspec.structs import replace
from pydantic import Field, ValidationError, create_model

from nofluke.formats.clock import real_date
from nofluke.formats.digest import short_digest
from nofluke.formats.document import at_line
from nofluke.formats.mask import masked, without_known_secrets
from nofluke.formats.secrets import mask_text, mask_values, secret_values
from nofluke.formats.text import place
from nofluke.formats.validation import Schema, problems_in
from nofluke.gate.counts import VALUES_MARK
from nofluke.lifecycle.quarantine import with_entry
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.summary import CaseResult, Definition, planned_case
from nofluke.pytest_plugin.options import given_paths, path_in
from nofluke.pytest_plugin.parameters import described, parameters_of
from nofluke.sources.pytest_plan import CollectedTests
from nofluke.store.git import in_project, project_root
from nofluke.suite.case_schema import CaseSchema
from nofluke.suite.config import MOST_REPEATS, Config

_OUR_PACKAGE = Path(__file__).parent.parent

_AS_IN_A_CASE = ("group", "tags", "must_pass", "side_effects", "confirm", "quarantine")
_FIELDS: dict[str, Any] = {
    name: (CaseSchema.model_fields[name].annotation, CaseSchema.model_fields[name])
    for name in _AS_IN_A_CASE
}
_FIELDS["repeats"] = (Annotated[int, Field(ge=1, le=MOST_REPEATS)] | None, None)
_Marker = create_model("_Marker", __base__=Schema, **_FIELDS)


def node_ids(items: Sequence[pytest.Item]) -> dict[pytest.Item, str]:
    """Each test's node id, masked, since a parameter may be a key or a URL with a password."""
    secrets = secret_values(os.environ)
    ids = (mask_text(mask_values(item.nodeid, secrets)) for item in items)
    return dict(zip(items, map(without_known_secrets, ids), strict=True))


def collected_in(
    session: pytest.Session, deselected: Sequence[pytest.Item], settings: Config
) -> CollectedTests:
    config, root = session.config, project_root()
    cases, problems = _planned(session.items, settings, root)
    raise_problems(list(dict.fromkeys(problems)))
    paths = given_paths(config)
    return CollectedTests(
        cases,
        _planned(deselected, settings, root, hashed=False)[0],
        named=tuple(_named(session.items, config)),
        narrowed=_is_narrowed(config, paths),
        paths=tuple(os.path.relpath(path, config.rootpath) for path in paths),
        imported=tuple(os.path.relpath(f, config.rootpath) for f in _own_modules(config, root)),
    )


def _planned(
    items: Sequence[pytest.Item], settings: Config, root: Path, *, hashed: bool = True
) -> tuple[dict[str, CaseResult], list[Problem]]:
    cases, problems, names = {}, [], node_ids(items)
    for item in items:
        if (name := names[item]) in cases:
            fix = "Collect it once, or give its parameters ids of their own."
            problems.append(Problem("two tests have this id", name, fix))
        try:
            definition = definition_of(item, root) if hashed else Definition(None)
            cases[name] = planned_test(item, definition, settings, root)
        except UsageError as error:
            problems += error.problems
    return cases, problems


def _named(items: Sequence[pytest.Item], config: pytest.Config) -> list[str]:
    """The tests that the command line asks for by node id."""
    files = {path_in(word, config) for word in config.args if "::" in word}
    return list(node_ids([item for item in items if item.path in files]).values())


def _is_narrowed(config: pytest.Config, paths: list[Path]) -> bool:
    """Whether only part of the suite was asked for. A folder, or all its test files, is whole."""
    if any("::" in word for word in config.args):
        return True
    if any(config.getoption(name, None) for name in ("lf", "stepwise")):
        return True
    # What the configuration file ignores is ignored in every run, and is no part of the suite.
    if any(str(word).startswith("--ignore") for word in config.invocation_params.args):
        return True
    return any(
        other not in paths
        for folder in {path.parent for path in paths if path.is_file()}
        for other in folder.glob("*.py")
        if is_test_file(other, config)
    )


def is_test_file(path: Path, config: pytest.Config) -> bool:
    return any(path.match(pattern) for pattern in config.getini("python_files"))


def _own_modules(config: pytest.Config, root: Path) -> Iterator[Path]:
    """The project's files that have been imported, but for its tests."""
    libraries = [Path(p) for p in (sys.prefix, sys.base_prefix) if not root.is_relative_to(p)]
    names = {
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    }
    # Comparing text first spares building a Path for each of some thousand library modules.
    start, installed = os.path.normcase(root), f"{os.sep}site-packages{os.sep}"
    for name in names:
        if (
            isinstance(name, str)
            and installed not in name
            and os.path.normcase(name).startswith(start)
            and (file := Path(name)).is_relative_to(root)
            and not any(map(file.is_relative_to, [_OUR_PACKAGE, *libraries]))
            and not is_test_file(file, config)
        ):
            yield file


def planned_test(
    item: pytest.Item, definition: Definition, settings: Config, root: Path
) -> CaseResult:
    line = (item.location[1] or 0) + 1
    given = _marker_of(item, line)
    case = planned_case(
        given.repeats or settings.repeats,
        hash=definition.hash,
        content=definition.content,
        group=given.group,
        tags=tuple(sorted(set(given.tags or ()))),
        must_pass=given.must_pass,
        side_effects=given.side_effects,
        confirm=given.side_effects is False if given.confirm is None else given.confirm,
        source=f"{in_project(item.path, root)}:{line}",
    )
    entry = None
    if given.quarantine:
        entry = given.quarantine.resolved(settings.quarantine, "quarantine", place(item.path, line))
        entry = replace(entry, since=real_date(entry.since), until=real_date(entry.until))
    return with_entry(case, entry)


def _marker_of(item: pytest.Item, line: int) -> Any:
    """Merge the test's markers. The innermost one wins for each field, but tags add up."""
    fields: dict[str, Any] = {}
    for mark in (mark for node in item.listchain() for mark in node.own_markers):
        if mark.name != "nofluke":
            continue
        if mark.args:
            cause, fix = "the nofluke marker takes keywords only", "Write, say, repeats=5."
            raise UsageError(cause, place=place(item.path, line), fix=fix)
        tags = [*fields.get("tags", ()), *_listed(mark.kwargs.get("tags"))]
        fields |= {**mark.kwargs, "tags": tags}
    try:
        return _Marker.model_validate(fields, strict=True)
    except ValidationError as error:
        raise_problems(problems_in(error, at_line(fields, item.path, line), _Marker))


def _listed(tags: object) -> list[object]:
    if isinstance(tags, list | tuple | set | frozenset):
        return list(tags)
    return [] if tags is None else [tags]


def definition_of(item: pytest.Item, root: Path) -> Definition:
    """Hash what a test asks, whatever its layout, comments, decorators and agent.

    The project's `root` is left out of the parameters, since it differs between checkouts.
    """
    function = getattr(item, "function", None)
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    body, unnamed, of_values = code and _code_digest(code), _unnamed_values(item), ""
    values = {name: described(value) for name, value in parameters_of(item).items()}
    shown = "-".join(map(str, values.values()))
    is_in_id = not values or shown == item.callspec.id  # type: ignore[attr-defined]
    if not (is_in_id or unnamed == values):
        text = json.dumps(values, sort_keys=True, default=repr).replace(root.as_posix(), "")
        of_values = VALUES_MARK + short_digest(masked(text))
    content = body and short_digest([body, item.name.partition("[")[2], unnamed, of_values])
    return Definition(short_digest([body, item.name, unnamed]) + of_values, content)


@cache
def _code_digest(code: CodeType) -> str | None:
    """Hash a function's body only, since its decorators hold other cases' parameters."""
    try:
        source = inspect.getsource(code)
    except OSError:
        return None
    try:
        # Indenting, unlike dedenting, leaves a method with a flush-left string valid.
        node = ast.parse(
            "if 1:\n" + (source if source[:1].isspace() else textwrap.indent(source, " "))
        )
    except SyntaxError:
        return short_digest(source)
    for inner in ast.walk(node):
        if isinstance(inner, ast.FunctionDef | ast.AsyncFunctionDef):
            body = inner.body[1:] if ast.get_docstring(inner) else inner.body
            return short_digest(_shape(body))
    return short_digest(source)


def _shape(node: object) -> object:
    """A syntax tree as data. Unlike `ast.dump`, it survives Python adding an optional field."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _shape(value) for name, value in ast.iter_fields(node) if value}
        return [type(node).__name__, fields]
    return list(map(_shape, node)) if isinstance(node, list) else node


def _unnamed_values(item: pytest.Item) -> dict[str, object]:
    """The parameters whose id, such as `case3`, is only a position that another value may take."""
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return {}
    return {
        name: _plain(value)
        for name, value in callspec.params.items()
        if re.search(rf"(?:^|-){re.escape(name)}\d+(?:-|$)", callspec.id)
    }


def _plain(value: object) -> object:
    """Like `described`, but coarser. Stored hashes depend on each, so they cannot be joined."""

    def as_data(other: object) -> object:
        is_model = hasattr(type(other), "model_dump")
        return other.model_dump() if is_model else type(other).__name__  # type: ignore[attr-defined]

    try:
        return msgspec.to_builtins(value, enc_hook=as_data, order="deterministic", str_keys=True)
    except (TypeError, ValueError, RecursionError):
        return type(value).__name__
