"""Read one case's lines from a run's large files, without decoding the rest.

Each line of `trials.jsonl` and `evidence.jsonl` starts with its case. A large file gets an index
beside it, which only saves time: every line that it points to is checked, and what was appended
since is searched.
"""

import mmap
import re
import struct
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec

from nofluke.formats.text import reading
from nofluke.formats.writes import write_atomically
from nofluke.model.errors import UsageError
from nofluke.model.step import CaseEvidence

_INDEXED_FROM = 16 * 1024 * 1024
_KEY = re.compile(rb'\{"case":"(?:[^"\\]++|\\.)*+')
# The bytes and the lines that the index covers, and the checksum of the last of those lines.
_HEADER = struct.Struct("=QQQ")


def write_index(path: Path) -> None:
    """Does nothing for a small file, and never fails the run."""
    with suppress(OSError, UsageError):
        if path.stat().st_size < _INDEXED_FROM:
            return
        keys, starts, size, last = array("I"), array("Q"), 0, b""
        for start, last in _lines(path):
            keys.append(zlib.crc32(_key_in(last)))
            starts.append(start)
            size = start + len(last)
        header = _HEADER.pack(size, len(keys), zlib.crc32(last))
        write_atomically(_index_of(path), [header, keys.tobytes(), starts.tobytes()])


class CaseLines:
    """With `for_all`, the file is read through once, for a caller that will ask for every case."""

    def __init__(self, path: Path, *, for_all: bool = False) -> None:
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

    def _search(self, data: mmap.mmap, key: bytes) -> list[int]:
        starts: list[int] = []
        covered = 0
        with suppress(OSError, struct.error):
            starts, covered = _indexed(_index_of(self._path).read_bytes(), data, key)
        rest = _occurrences(data, key + b'"', covered, len(data))
        return starts + [at for at in rest if at == 0 or data[at - 1] == ord("\n")]


def _indexed(index: bytes, data: mmap.mmap, key: bytes) -> tuple[list[int], int]:
    size, count, checksum = _HEADER.unpack_from(index)
    end = _HEADER.size + 4 * count

    def start_of(line: int) -> int:
        return int(struct.unpack_from("=Q", index, end + 8 * line)[0])

    if not count or zlib.crc32(data[start_of(count - 1) : size]) != checksum:
        return [], 0
    hits = _occurrences(index, struct.pack("=I", zlib.crc32(key)), _HEADER.size, end)
    return [start_of((at - _HEADER.size) // 4) for at in hits if at % 4 == 0], size


def _occurrences(data: bytes | mmap.mmap, sought: bytes, start: int, end: int) -> Iterator[int]:
    while (start := data.find(sought, start, end)) >= 0:
        yield start
        start += 1


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    start = 0
    with path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                yield start, line
            start += len(line)


def _key_in(line: bytes) -> bytes:
    """The line up to the quote that closes its case's id."""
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
