"""What a run folder holds about one case. The time this takes hardly grows with the run."""

import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from nofluke.formats.text import reading, shown
from nofluke.model.errors import UsageError
from nofluke.model.step import CaseEvidence
from nofluke.model.trial import Trial
from nofluke.store.evidence import EVIDENCE_FILE
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.lookup import CaseLines, write_index
from nofluke.store.runs import SUMMARY_FILE, StoredRun, decode_summary, runs_folder, whole_folder

_Fields = dict[str, msgspec.Raw]
_TRIAL, _EVIDENCE = msgspec.json.Decoder(Trial), msgspec.json.Decoder(CaseEvidence)
_STARTED = re.compile(rb'"started_at": ?("[^"]*")')
_HEAD_BYTES = 4096


def index_cases(folder: Path) -> None:
    for name in (TRIALS_FILE, EVIDENCE_FILE):
        write_index(folder / name)


class CaseRecords:
    """`for_all` is for a caller that will ask for every case."""

    def __init__(self, folder: Path, *, for_all: bool = False) -> None:
        self.folder = folder
        self._trials = CaseLines(folder / TRIALS_FILE, for_all=for_all)
        self._evidence = CaseLines(folder / EVIDENCE_FILE, for_all=for_all)

    def trials(self, case: str) -> list[Trial]:
        try:
            return list(map(_TRIAL.decode, self._trials.of(case)))
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f'a line of "{case}" is not a trial: {error}',
                place=shown(self.folder / TRIALS_FILE),
                fix="Restore the run folder, or start a new run.",
            ) from None

    def evidence(self, case: str) -> CaseEvidence:
        for line in self._evidence.of(case):
            with suppress(ValueError, RecursionError):
                return _EVIDENCE.decode(line)
        return CaseEvidence(case)

    def size_of(self, case: str) -> int:
        return sum(map(len, (*self._trials.of(case), *self._evidence.of(case))))


def open_for_case(path: Path, case: str) -> StoredRun:
    """The run with no other case in its summary, and with none where it lacks this one."""
    file = path / SUMMARY_FILE if path.is_dir() else path
    with reading(file):
        data = file.read_bytes()
    with suppress(ValueError, KeyError, RecursionError):  # `decode_summary` says what is wrong
        fields = msgspec.json.decode(data, type=_Fields)
        fields.pop("case_metrics", None)
        data = msgspec.json.encode({**fields, "cases": _only(case, fields["cases"])})
    summary = decode_summary(data, shown(file))
    return StoredRun(summary, whole_folder(file.parent.absolute(), summary.run_id))


def _only(case: str, cases: msgspec.Raw) -> _Fields:
    """A struct of one field has the decoder pass over the rest. Not every id can name a field."""
    try:
        wanted = [("found", msgspec.Raw, msgspec.Raw())]
        one: Any = msgspec.defstruct("One", wanted, rename={"found": case})
        found = msgspec.json.decode(cases, type=one).found
    except ValueError:
        found = msgspec.json.decode(cases, type=_Fields).get(case)
    return {case: found} if found else {}


def case_ids(path: Path) -> list[str]:
    file = path / SUMMARY_FILE if path.is_dir() else path
    with reading(file):
        cases = msgspec.json.decode(file.read_bytes(), type=_Fields).get("cases")
    return list(msgspec.json.decode(cases, type=_Fields)) if cases else []


def newest_folders() -> list[Path]:
    """By the start of each summary. The index would first read the whole of a new one."""
    started = {}
    with suppress(OSError), os.scandir(runs_folder()) as folders:
        for folder in map(Path, folders):
            with suppress(OSError, ValueError), (folder / SUMMARY_FILE).open("rb") as file:
                found = _STARTED.search(file.read(_HEAD_BYTES))
                when = found and msgspec.json.decode(found[1], type=datetime).timestamp()
                started[folder] = (when or os.fstat(file.fileno()).st_mtime, folder.name)
    return sorted(started, key=started.__getitem__, reverse=True)
