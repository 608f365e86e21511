"""The rules for pytest's reruns, in a configuration file and in `flaky` markers.

Python files are parsed, never run.
"""

import ast
import configparser
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nofluke.audit.lint.findings import (
    Violation,
    bare_rerun_option,
    bare_reruns,
    is_narrowed,
    retries_in,
    spares_wrong_answers,
)
from nofluke.audit.lint.scripts import Script, script_violations
from nofluke.audit.lint.shell import split_words
from nofluke.formats.text import place
from nofluke.formats.toml_files import read_toml
from nofluke.model.errors import UsageError

# pytest looks for its configuration in this order.
CONFIG_FILES = (
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_TOX_COMMANDS = re.compile(r"^commands *=(.*(?:\n[ \t].*)*)", re.MULTILINE)
_SECTION = re.compile(r"\s*\[(?:tool[:.])?pytest\b")

_CATCH_ALL = ("AssertionError", "Exception", "BaseException")


@dataclass(frozen=True)
class PytestConfig:
    settings: dict[str, Any]
    lines: Sequence[str]

    @property
    def options(self) -> list[str]:
        """`addopts`, and the `only_rerun` setting in the form of options."""
        addopts, filters = (self.settings.get(key, []) for key in ("addopts", "only_rerun"))
        words = addopts if isinstance(addopts, list) else split_words(str(addopts))
        if len(words) == 1 and str(addopts).lstrip().startswith(("'", '"')):
            words = split_words(words[0])  # the whole value was quoted, as in TOML
        filters = filters if isinstance(filters, list) else str(filters).strip().splitlines()
        return [*map(str, words), *(f"--only-rerun={pattern}" for pattern in filters)]

    def violations(self) -> Iterator[tuple[int, Violation]]:
        if found := bare_rerun_option(self.options):
            option = self.options[found[0]].partition("=")[0]
            yield self._line_with(rf"^[^#]*{option}(?![\w-])"), found[1]
        reruns = str(self.settings.get("reruns") or 0)
        if retries_in(reruns) != 0 and not is_narrowed(self.options):
            violation = bare_reruns(f"reruns = {reruns} with no only_rerun", retries_in(reruns))
            yield self._line_with(r"^\s*(?:[\w.]+\.)?reruns\s*[=:]"), violation

    def _line_with(self, pattern: str) -> int:
        start = next((index for index, line in enumerate(self.lines) if _SECTION.match(line)), 0)
        numbered = enumerate(self.lines[start:], start + 1)
        return next((number for number, line in numbered if re.search(pattern, line)), start + 1)


def read_pytest_config(path: Path, lines: Sequence[str]) -> PytestConfig | None:
    """Read pytest's settings from a file, or return None if it has none."""
    if not any("pytest" in line for line in lines):
        return None
    settings = _from_toml(path) if path.suffix.lower() == ".toml" else _from_ini(path, lines)
    return PytestConfig(settings, lines) if isinstance(settings, dict) else None


def tox_violations(lines: Sequence[str], options: Sequence[str]) -> Iterator[tuple[int, Violation]]:
    """Check the commands in tox.ini. `options` are those of the project's pytest settings."""
    for match in _TOX_COMMANDS.finditer("\n".join(lines)):
        first_line = match.string.count("\n", 0, match.start()) + 1
        yield from script_violations(Script(match[1], lines, first_line), pytest_options=options)


def marker_violations(
    text: str, path: Path, *, is_filtered: bool
) -> Iterator[tuple[int, Violation]]:
    """Yield each `flaky` marker that retries wrong answers, with its line.

    `is_filtered` says that the project's options filter the reruns of a marker that has no filter.
    """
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


def _from_toml(path: Path) -> Any:
    table = read_toml(path).value
    for key in ("tool", "pytest", "ini_options"):
        if isinstance(table, dict) and key in table:
            table = table[key]
        elif key == "pytest":
            return None
    return table


def _from_ini(path: Path, lines: Sequence[str]) -> dict[str, str] | None:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string("\n".join(lines))
    except (configparser.Error, AttributeError) as error:
        raise UsageError(
            "not a valid INI file",
            place=place(path, getattr(error, "lineno", None)),
            fix="Start with a [section], and indent the further lines of a value.",
        ) from None
    section = next((name for name in ("pytest", "tool:pytest") if name in parser), None)
    return {key: value or "" for key, value in parser[section].items()} if section else None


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
