"""`nofluke.baseline.json`: each suite's accepted counts, one case a line, for review."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from nofluke.formats.document import Document
from nofluke.formats.json_files import read_json
from nofluke.formats.text import shown
from nofluke.formats.writes import write_atomically
from nofluke.model.criteria import AcceptedCase
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.store.git import project_root
from nofluke.suite.config import CONFIG_FILE

ACCEPTED_FILE = "nofluke.baseline.json"
_FORMAT = 1
_MOST_TRIALS = 1_000_000
_RESTORE = "Restore the file from git, or delete it and run `nofluke accept`."

AcceptedSuites = dict[str, dict[str, AcceptedCase]]


def accepted_path(run: Summary) -> Path:
    return project_root() / (run.suite_dir or ".") / ACCEPTED_FILE


def _own_key(suite: str, file: str | None) -> str:
    """The key for a suite whose folder holds another of the same name."""
    return suite if file in (None, CONFIG_FILE) else f"{suite} ({file})"


def _key_for(suites: AcceptedSuites, run: Summary, file: str | None) -> str:
    """A namesake with no key yet has that of the one whose file is gone, as after a rename."""
    if (own := _own_key(run.suite, file)) in suites:
        return own
    folder, shape = accepted_path(run).parent, rf"{re.escape(run.suite)} \((.+\.toml)\)"
    found = filter(None, (re.fullmatch(shape, key) for key in suites))
    gone = [match[0] for match in found if not (folder / match[1]).exists()]
    if len(gone) > 1:
        raise UsageError(
            f"has counts for files that are gone, and any may be this suite's: {listed(gone)}",
            place=shown(accepted_path(run)),
            fix=f'Rename its key there to "{own}", and remove those of suites that were deleted.',
        )
    return gone[0] if gone else run.suite


def key_in(suites: AcceptedSuites, run: Summary) -> str:
    return _key_for(suites, run, run.asked.file)


def with_own_keys(suites: AcceptedSuites, run: Summary, files: Sequence[str]) -> AcceptedSuites:
    """Give a key to each of the run's namesakes. Those that shared one each go on from a copy."""
    before = {_own_key(run.suite, file): _key_for(suites, run, file) for file in files}
    others = {key: suites[key] for key in suites.keys() - {*before.values()}}
    return others | {own: suites.get(key, {}) for own, key in before.items()}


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
