"""The rule for `flaky` markers in Python files. The code is parsed, never run."""

import ast
import warnings
from collections.abc import Iterator
from pathlib import Path

from nofluke.audit.lint.findings import Fault, bare_reruns
from nofluke.audit.lint.reruns import spares_wrong_answers
from nofluke.formats.text import place
from nofluke.model.errors import UsageError

_CATCH_ALL = ("AssertionError", "Exception", "BaseException")


def marker_faults(text: str, path: Path, *, is_filtered: bool) -> Iterator[tuple[int, Fault]]:
    """`is_filtered`: the project's options narrow a marker that has no filter of its own."""
    nodes = list(ast.walk(_parsed(text, path)))
    calls = {id(node.func): node for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        if not isinstance(node, ast.Attribute) or node.attr != "flaky":
            continue
        if ast.unparse(node.value).rpartition(".")[2] != "mark":
            continue
        call = calls.get(id(node), ast.Call(node, [], []))
        options = {keyword.arg: keyword.value for keyword in call.keywords}
        retries = _retries(call, options)
        if retries != 0 and not _is_narrow(options, is_filtered):
            how = "an only_rerun that matches assertions" if "only_rerun" in options else None
            what = f"The flaky marker with {how or 'no only_rerun'}"
            yield node.lineno, bare_reruns(what, retries, in_marker=True)


def _parsed(text: str, path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UsageError(
            f"not valid Python: {getattr(error, 'msg', error)}",
            place=place(path, getattr(error, "lineno", None)),
            fix="Correct it, run nofluke under the project's Python, or name other paths to lint.",
        ) from None


def _retries(call: ast.Call, options: dict[str | None, ast.expr]) -> int | None:
    count = options.get("reruns") or options.get("retries") or next(iter(call.args), None)
    if count is None:
        return 1
    is_written_out = isinstance(count, ast.Constant) and isinstance(count.value, int)
    return int(ast.literal_eval(count)) if is_written_out else None


def _is_narrow(options: dict[str | None, ast.expr], is_filtered: bool) -> bool:
    condition = options.get("condition")
    if isinstance(condition, ast.Lambda) or (condition and ast.unparse(condition) == "False"):
        return True
    # `only_on` is the same filter in pytest-retry, which shares the marker.
    given = options.get("only_rerun") or options.get("only_on")
    if given is None:
        return is_filtered
    items = given.elts if isinstance(given, ast.List | ast.Tuple | ast.Set) else [given]
    patterns = [str(item.value or "") for item in items if isinstance(item, ast.Constant)]
    names = [ast.unparse(item) for item in items if not isinstance(item, ast.Constant)]
    if any(name in _CATCH_ALL for name in names):
        return False
    return spares_wrong_answers(patterns) if patterns else bool(names)
