"""A test's hash: what it asks, whatever its layout, comments, decorators and agent."""

import ast
import inspect
import json
import re
import textwrap
from functools import cache
from pathlib import Path
from types import CodeType

import msgspec
import pytest

from nofluke.formats.digest import short_digest
from nofluke.formats.masking import masked
from nofluke.gate.samples import VALUES_MARK
from nofluke.pytest_plugin.parameters import described, parameters_of


def definition_hash(item: pytest.Item, root: Path) -> str:
    """`root` is the project's, which differs from one checkout to the next."""
    function = getattr(item, "function", None)
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    unnamed = _unnamed_values(item)
    digest = short_digest([code and _code_digest(code), item.name, unnamed])
    values = {name: described(value) for name, value in parameters_of(item).items()}
    shown = "-".join(map(str, values.values()))
    is_in_id = not values or shown == item.callspec.id  # type: ignore[attr-defined]
    if is_in_id or unnamed == values:
        return digest
    text = masked(json.dumps(values, sort_keys=True, default=repr).replace(root.as_posix(), ""))
    return f"{digest}{VALUES_MARK}{short_digest(text)}"


@cache
def _code_digest(code: CodeType) -> str | None:
    """Decorators hold the marker and the other parameters, which must not redefine this case."""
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
    """Unlike `ast.dump`, the same in a version of Python that adds an optional field."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _shape(value) for name, value in ast.iter_fields(node) if value}
        return [type(node).__name__, fields]
    return list(map(_shape, node)) if isinstance(node, list) else node


def _unnamed_values(item: pytest.Item) -> dict[str, object]:
    """An id such as `case3` is only a position, at which another case may stand tomorrow."""
    callspec = getattr(item, "callspec", None)
    if callspec is None:
        return {}
    return {
        name: _plain(value)
        for name, value in callspec.params.items()
        if re.search(rf"(?:^|-){re.escape(name)}\d+(?:-|$)", callspec.id)
    }


def _plain(value: object) -> object:
    def described(other: object) -> object:
        is_model = hasattr(type(other), "model_dump")
        return other.model_dump() if is_model else type(other).__name__  # type: ignore[attr-defined]

    try:
        return msgspec.to_builtins(value, enc_hook=described, order="deterministic", str_keys=True)
    except (TypeError, ValueError, RecursionError):
        return type(value).__name__
