"""Read what a run folder holds about one case, in a time that hardly grows with the run.

Each line of `trials.jsonl` and `evidence.jsonl` starts with its case. A large file gets an sqlite
index beside it, which only saves time: every line that it points to is checked, what was appended
since is searched, and without a usable index the whole file is searched.
"""

import mmap
import re
import sqlite3
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from nofluke.formats.text import reading, shown
from nofluke.formats.writes import draft_of
from nofluke.model.errors import UsageError
from nofluke.model.trial import CaseEvidence, Trial
from nofluke.store.evidence import EVIDENCE_FILE
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.runs import StoredRun, decode_summary, summary_file, whole_folder

_Fields = dict[str, msgspec.Raw]
_TRIAL, _EVIDENCE = msgspec.json.Decoder(Trial), msgspec.json.Decoder(CaseEvidence)

_INDEXED_FROM = 16 * 1024 * 1024
_KEY = re.compile(rb'\{"case":"(?:[^"\\]++|\\.)*+')
_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE lines (key_checksum, start);
    CREATE TABLE last_line (start, end, checksum);
"""


class CaseRecords:
    """A run's trials and evidence, a case at a time.

    With `for_all`, each file is read through once, which is faster if every case will be asked for.
    """

    def __init__(self, folder: Path, *, for_all: bool = False) -> None:
        self.folder = folder
        self._trials = _CaseLines(folder / TRIALS_FILE, for_all=for_all)
        self._evidence = _CaseLines(folder / EVIDENCE_FILE, for_all=for_all)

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
    """Open a run, but decode only this case. The summary lists no other."""
    file = summary_file(path)
    with reading(file):
        data = file.read_bytes()
    with suppress(ValueError, KeyError, RecursionError):  # `decode_summary` says what is wrong
        fields = msgspec.json.decode(data, type=_Fields)
        fields.pop("case_metrics", None)
        data = msgspec.json.encode({**fields, "cases": _only(case, fields["cases"])})
    summary = decode_summary(data, shown(file))
    return StoredRun(summary, whole_folder(file.parent.absolute(), summary.run_id))


def _only(case: str, cases: msgspec.Raw) -> _Fields:
    """Pick one case out of a summary's undecoded cases.

    Decoding into a struct with one field is the fastest way, but not every id can name a field.
    """
    try:
        wanted = [("found", msgspec.Raw, msgspec.Raw())]
        one: Any = msgspec.defstruct("One", wanted, rename={"found": case})
        found = msgspec.json.decode(cases, type=one).found
    except ValueError:
        found = msgspec.json.decode(cases, type=_Fields).get(case)
    return {case: found} if found else {}


def case_ids(path: Path) -> list[str]:
    file = summary_file(path)
    with reading(file):
        cases = msgspec.json.decode(file.read_bytes(), type=_Fields).get("cases")
    return list(msgspec.json.decode(cases, type=_Fields)) if cases else []


def index_cases(folder: Path) -> None:
    """Index the run's large files. A failure costs only time later, so it never fails the run."""
    for path in (folder / TRIALS_FILE, folder / EVIDENCE_FILE):
        with suppress(OSError, sqlite3.Error):
            if path.stat().st_size >= _INDEXED_FROM:
                _write_index(path)


def _write_index(path: Path) -> None:
    last_line: list[int] = []

    def rows() -> Iterator[tuple[int, int]]:
        start, line = 0, b""
        for start, line in _lines(path):
            yield zlib.crc32(_key_in(line)), start
        last_line.extend((start, start + len(line), zlib.crc32(line)))

    with draft_of(_index_of(path)) as draft, closing(sqlite3.connect(draft)) as index, index:
        index.executescript(_TABLES)
        index.executemany("INSERT INTO lines VALUES (?, ?)", rows())
        index.execute("INSERT INTO last_line VALUES (?, ?, ?)", last_line)
        index.execute("CREATE INDEX by_key ON lines (key_checksum)")


class _CaseLines:
    """One file's lines, by case."""

    def __init__(self, path: Path, *, for_all: bool) -> None:
        self._path, self._for_all = path, for_all

    def of(self, case: str) -> list[bytes]:
        if (data := self._data) is None:
            return []
        # Another program may have written the file again, with spaces or in another order.
        key, can_search = _key_of(case), not self._for_all and _KEY.match(data)
        starts = self._search(data, key) if can_search else self._starts.get(key, ())
        lines = (data[start : data.find(b"\n", start) + 1] for start in starts)
        return [line for line in lines if line and _key_in(line) == key]

    @cached_property
    def _data(self) -> mmap.mmap | None:
        if not self._path.is_file() or not self._path.stat().st_size:
            return None
        with reading(self._path), self._path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    @cached_property
    def _starts(self) -> dict[bytes, Sequence[int]]:
        starts: dict[bytes, array[int]] = defaultdict(lambda: array("Q"))
        with reading(self._path):
            for start, line in _lines(self._path):
                starts[_key_in(line)].append(start)
        return dict(starts)

    def _search(self, data: mmap.mmap, key: bytes) -> Iterator[int]:
        starts, at = self._indexed(data, key)
        yield from starts
        while (at := data.find(key + b'"', at)) >= 0:
            if at == 0 or data[at - 1] == ord("\n"):
                yield at
            at += 1

    def _indexed(self, data: mmap.mmap, key: bytes) -> tuple[list[int], int]:
        """Where the index says that the key's lines start, and how many bytes it covers."""
        # An index is replaced whole and never changed, so reading it needs no lock.
        address = f"{_index_of(self._path).absolute().as_uri()}?mode=ro&immutable=1"
        with (
            suppress(sqlite3.Error, TypeError, ValueError),
            closing(sqlite3.connect(address, uri=True)) as index,
        ):
            start, end, checksum = index.execute("SELECT * FROM last_line").fetchone()
            if zlib.crc32(data[start:end]) == checksum:
                query = "SELECT start FROM lines WHERE key_checksum = ? ORDER BY rowid"
                return [int(at) for (at,) in index.execute(query, [zlib.crc32(key)])], end
        return [], 0


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    start = 0
    with path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                yield start, line
            start += len(line)


def _key_in(line: bytes) -> bytes:
    """A line's key: its start as we write it, up to the quote that closes its case's id."""
    if found := _KEY.match(line):
        return found[0]
    try:
        return _key_of(msgspec.json.decode(line, type=CaseEvidence).case)
    except (ValueError, RecursionError):
        return b""


def _key_of(case: str) -> bytes:
    return msgspec.json.encode({"case": case})[:-2]


def _index_of(path: Path) -> Path:
    return path.with_suffix(".index")
