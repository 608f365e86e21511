"""The rule for reruns that a pytest configuration file turns on."""

import configparser
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nofluke.audit.lint.findings import Fault, bare_reruns
from nofluke.audit.lint.reruns import bare_rerun_option, is_narrowed, retries_in
from nofluke.audit.lint.scripts import Script, script_faults
from nofluke.audit.lint.shell import split_words
from nofluke.formats.text import place
from nofluke.formats.toml_files import read_toml
from nofluke.model.errors import UsageError

# In the order in which pytest looks for them.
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
            words = split_words(words[0])  # quoted whole, as it would be in TOML
        filters = filters if isinstance(filters, list) else str(filters).strip().splitlines()
        return [*map(str, words), *(f"--only-rerun={pattern}" for pattern in filters)]

    def faults(self) -> Iterator[tuple[int, Fault]]:
        if found := bare_rerun_option(self.options):
            option = self.options[found[0]].partition("=")[0]
            yield self._line_with(rf"^[^#]*{option}(?![\w-])"), found[1]
        reruns = str(self.settings.get("reruns") or 0)
        if retries_in(reruns) != 0 and not is_narrowed(self.options):
            fault = bare_reruns(f"reruns = {reruns} with no only_rerun", retries_in(reruns))
            yield self._line_with(r"^\s*(?:[\w.]+\.)?reruns\s*[=:]"), fault

    def _line_with(self, pattern: str) -> int:
        start = next((index for index, line in enumerate(self.lines) if _SECTION.match(line)), 0)
        numbered = enumerate(self.lines[start:], start + 1)
        return next((number for number, line in numbered if re.search(pattern, line)), start + 1)


def tox_faults(lines: Sequence[str], options: Sequence[str]) -> Iterator[tuple[int, Fault]]:
    """The pytest commands of tox's environments. `options` are the project's own."""
    for match in _TOX_COMMANDS.finditer("\n".join(lines)):
        first_line = match.string.count("\n", 0, match.start()) + 1
        yield from script_faults(Script(match[1], lines, first_line), pytest_options=options)


def read_pytest_config(path: Path, lines: Sequence[str]) -> PytestConfig | None:
    """None if the file does not configure pytest."""
    if not any("pytest" in line for line in lines):
        return None
    settings = _from_toml(path) if path.suffix.lower() == ".toml" else _from_ini(path, lines)
    return PytestConfig(settings, lines) if isinstance(settings, dict) else None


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
