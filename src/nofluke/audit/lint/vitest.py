"""The rule for Vitest's `retry`, in its configuration and in a test's options.

The JavaScript is scanned, never run: comments and strings are blanked, and brackets are matched.
"""

import re
from collections.abc import Iterator

from nofluke.audit.lint.findings import Violation, retries_in, vitest_retry
from nofluke.model.words import shortened

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*[\s\S]*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`(?:[^`\\]|\\[\s\S])*`"""
    r"""|(?<=[(,:=])[ ]*/(?![/*])(?:[^/\\\n]|\\.)+/"""
)
_MARK = re.compile(r"[(\[{]|[)\]}]|(?<![\w.$])retry\b(?=\s*[:,}])")
_TEST_TABLE = re.compile(r"\btest(?:Config|Options)?\s*(?::\s*\w*\s*)?=?\s*$")
_FUNCTION = re.compile(r"(?:async\b|function\b|(?:\([^)]*\)[^=]*|[\w$]+\s*)=>)")
_NAME = re.compile(r"[A-Za-z_$][\w$]*")
_TEST_CALL = re.compile(r"(?<![\w.$])(?:test|it|describe|suite)(?:\.\w+)*(?:\([\s\S]*\))?\s*$")


def vitest_violations(text: str) -> Iterator[tuple[int, Violation]]:
    code = _NOT_CODE.sub(_blanked, text)
    opened: list[int] = []
    callees: dict[int, int] = {}
    for mark in _MARK.finditer(code):
        if mark[0] in "([{":
            opened.append(mark.start())
        elif mark[0] != "retry":
            callees[mark.end()] = opened.pop() if opened else 0
        elif _is_vitest_option(code, opened, callees) and (
            violation := _violation(code, mark.end())
        ):
            yield code.count("\n", 0, mark.start()) + 1, violation


def _blanked(match: re.Match[str]) -> str:
    """Blank a comment or string, keeping every offset and line, and any key that we look for."""
    text = match[0]
    if text[1:-1] in ("retry", "test", "count", "condition") and re.match(
        r"\s*:", match.string[match.end() : match.end() + 20]
    ):
        return f" {text[1:-1]} "
    return re.sub(r"[^\n]", " " if text.startswith(("//", "/*")) else "_", text)


def _is_vitest_option(code: str, opened: list[int], callees: dict[int, int]) -> bool:
    """Whether we are directly in `test: {...}`, or in an object passed to `test(...)`."""
    if not opened or code[opened[-1]] != "{":
        return False
    if _TEST_TABLE.search(code[max(0, opened[-1] - 80) : opened[-1]]):
        return True
    if len(opened) < 2 or code[opened[-2]] != "(":
        return False
    # In `test.each(rows)(name, options)` the callee's name stands before the first brackets.
    call = callees.get(opened[-2], opened[-2])
    is_argument = code[opened[-2] : opened[-1]].rstrip().endswith(",")
    return is_argument and bool(_TEST_CALL.search(code[max(0, call - 80) : call].split(")")[-1]))


def _violation(code: str, start: int) -> Violation | None:
    # A name that this file does not define, such as an import, may hold a condition, so let it be.
    value = count = _resolved(code, _property(code, start) or "retry") or "0"
    what = f"`retry: {shortened(value, 60)}` with no condition"
    if "{" in value:
        if condition := re.search(r"\bcondition\b", value):
            if not _is_function(code, _property(value, condition.end()) or "condition"):
                return None
            what = "Vitest 4.1 drops a `condition` that is a function, so this `retry`"
        elif "..." in value:
            return None
        match = re.search(r"\bcount\b(?:\s*:([^,}]+))?", value)
        count = (match[1] or "") if match else "0"
    return None if retries_in(count) == 0 else vitest_retry(what, retries_in(count))


def _property(code: str, start: int) -> str:
    """The value of the property whose name ends at `start`.

    It is empty for a shorthand, as in `{ retry }`. A method is returned as a function.
    """
    text = " ".join(_value(code, start).split())
    return f"function {text}" if text.startswith("(") else text.removeprefix(":").strip()


def _resolved(code: str, value: str) -> str | None:
    """The value, or what it stands for if it is a name. None if this file does not define it."""
    if not _NAME.fullmatch(value):
        return value
    if re.search(rf"\bfunction +{re.escape(value)}\s*[(<]", code):
        return "function"
    defined = re.search(rf"\b(?:const|let|var) +{re.escape(value)}\b[^=\n]*=\s*", code)
    return " ".join(_value(code, defined.end(), ends=",;\n").split()) if defined else None


def _is_function(code: str, value: str) -> bool:
    return bool(_FUNCTION.match(_resolved(code, value) or ""))


def _value(code: str, start: int, ends: str = ",") -> str:
    depth = 0
    for mark in re.compile(r"[()\[\]{},;\n]").finditer(code, start):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0 or (depth == 0 and mark[0] in ends):
            return code[start : mark.start()]
    return code[start:]
