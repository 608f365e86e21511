"""`nofluke.baseline.json`: each suite's accepted counts, one case a line, for review."""

import json
from collections.abc import Mapping
from pathlib import Path

import msgspec

from nofluke.formats.document import Document
from nofluke.formats.json_files import read_json
from nofluke.formats.writes import write_atomically
from nofluke.model.criteria import AcceptedCase
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.store.git import project_root
from nofluke.suite.config import CONFIG_FILE

ACCEPTED_FILE = "nofluke.baseline.json"
_FORMAT = 1
_MOST_TRIALS = 1_000_000
_RESTORE = "Restore the file from git, or delete it and run `nofluke accept`."

AcceptedSuites = dict[str, dict[str, AcceptedCase]]


def accepted_path(run: Summary) -> Path:
    return project_root() / (run.suite_dir or ".") / ACCEPTED_FILE


def own_key(suite: str, file: str | None) -> str:
    """The key for a suite whose folder holds another of the same name."""
    return suite if file in (None, CONFIG_FILE) else f"{suite} ({file})"


def key_in(suites: AcceptedSuites, run: Summary) -> str:
    own = own_key(run.suite, run.asked.file)
    return own if own in suites else run.suite


def read_accepted(path: Path) -> AcceptedSuites:
    """The accepted counts, or none if there is no file.

    A damaged file is an error, since ignoring it would let a regression through.
    """
    if not path.exists():
        return {}
    document = read_json(path)
    version = _table(document).get("format")
    if isinstance(version, int) and version > _FORMAT:
        raise UsageError(
            f"is in baseline format {version}, and this nofluke reads up to format {_FORMAT}",
            place=document.place("format"),
            fix="Upgrade nofluke.",
        )
    if version != _FORMAT or "suites" not in document.value:
        cause = 'is not a baseline file: it needs "format": 1 and "suites"'
        raise UsageError(cause, place=document.place(), fix=_RESTORE)
    suites = document.part("suites")
    return {name: _cases(suites.part(name)) for name in _table(suites)}


def _table(document: Document) -> dict[str, object]:
    if not isinstance(document.value, dict):
        raise UsageError("a JSON object is needed here", place=document.place(), fix=_RESTORE)
    return document.value


def _cases(suite: Document) -> dict[str, AcceptedCase]:
    cases = {}
    for name, value in _table(suite).items():
        try:
            case = cases[name] = msgspec.convert(value, AcceptedCase)
            if not all(0 <= n <= _MOST_TRIALS for n in (case.passes, case.failures, case.errors)):
                raise ValueError(f"a count must be from 0 to {_MOST_TRIALS:,}")
        except ValueError as error:
            cause = f'the accepted counts of "{name}" cannot be used: {error}'
            raise UsageError(cause, place=suite.place(name), fix=_RESTORE) from None
    return cases


def write_accepted(path: Path, suites: Mapping[str, Mapping[str, AcceptedCase]]) -> None:
    blocks = []
    for suite, cases in sorted(suites.items()):
        lines = [f"      {_json(name)}: {_json(cases[name])}" for name in sorted(cases)]
        blocks.append(f"    {_json(suite)}: {{\n" + ",\n".join(lines) + "\n    }")
    body = ",\n".join(blocks)
    text = f'{{\n  "format": {_FORMAT},\n  "suites": {{\n{body}\n  }}\n}}\n'
    write_atomically(path, text.encode(errors="backslashreplace"))


def _json(value: object) -> str:
    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
