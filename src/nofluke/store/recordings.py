"""`replay/`: a file for each case, with its recorded sets.

Nothing rests on a recording being there, so a file that cannot be used is passed over with a note.
Each is replaced in one step. Of two runs at once the later write stands, and a kill tears nothing.
"""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from nofluke.formats import limits
from nofluke.formats.digest import short_digest
from nofluke.formats.text import shown
from nofluke.formats.writes import write_atomically
from nofluke.model.errors import UsageError
from nofluke.model.recording import RecordedSet
from nofluke.model.words import counted
from nofluke.store.runs import home

FORMAT = 1
_SUFFIX = ".json"
_OF_THE_BRANCH = "replay-of-the-branch"
_KEYS_FILE = "key-variables.txt"


class _Format(Struct):
    format: int


class _File(Struct):
    format: int
    checksum: int
    sets: msgspec.Raw


_SETS = msgspec.json.Decoder(list[RecordedSet])


def replay_folder() -> Path:
    return home() / "replay"


def key_variables() -> list[str]:
    """The names of the variables that held a key when recordings were made."""
    with suppress(OSError, ValueError):
        return re.findall(r"(?m)^[A-Za-z_]\w*$", (replay_folder() / _KEYS_FILE).read_text())
    return []


def note_key_variables(names: set[str]) -> None:
    if not names.issubset(known := key_variables()):
        with suppress(UsageError):
            lines = "".join(f"{name}\n" for name in sorted(names.union(known)))
            write_atomically(replay_folder() / _KEYS_FILE, lines.encode())


class RecordingFiles:
    """One suite's files. `keys` says for each case what its recordings follow."""

    def __init__(self, suite: object, keys: Mapping[str, object]) -> None:
        self._folder, self._keys = replay_folder() / short_digest(suite), keys
        self._passed_over: dict[str, set[str]] = {}
        self.key_variables: set[str] = set()

    def load(self, case: str) -> list[RecordedSet]:
        """A pull request's job restores two caches, and puts its own beside its target's."""
        path = self._path(case)
        sets = self._read(case, path)
        own = self._read(case, home() / _OF_THE_BRANCH / self._folder.name / path.name)
        known = {each.id for each in sets}
        return [*sets, *(each for each in own if each.id not in known)]

    def _read(self, case: str, path: Path) -> list[RecordedSet]:
        try:
            data = path.read_bytes()
            if msgspec.json.decode(data, type=_Format).format > FORMAT:
                return self._pass_over(case, "were made by a newer nofluke")
            file = msgspec.json.decode(data, type=_File)
            if zlib.crc32(file.sets) == file.checksum:
                return _SETS.decode(file.sets)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except (OSError, ValueError, RecursionError):
            pass
        return self._pass_over(case, "were damaged")

    def save(self, case: str, sets: Sequence[RecordedSet]) -> None:
        self.key_variables.update(*(r.key_variables for each in sets for r in each.recordings))
        data = msgspec.json.encode(sets)
        file = _File(FORMAT, zlib.crc32(data), msgspec.Raw(data))
        try:
            write_atomically(self._path(case), msgspec.json.encode(file))
        except UsageError:
            self._pass_over(case, "could not be written")

    def notes(self) -> list[str]:
        return [
            f"The recordings of {counted(len(cases), 'case')} in {shown(replay_folder())} {what}, "
            "so live trials stand in for them."
            for what, cases in self._passed_over.items()
        ]

    def _path(self, case: str) -> Path:
        return self._folder / f"{short_digest(self._keys[case])}{_SUFFIX}"

    def _pass_over(self, case: str, why: str) -> list[RecordedSet]:
        self._passed_over.setdefault(why, set()).add(case)
        return []


def prune_recordings() -> None:
    """Keep the folder within its limit, by removing the files that were used longest ago."""
    files: list[tuple[os.stat_result, Path]] = []
    for path in replay_folder().glob(f"*/*{_SUFFIX}"):
        with suppress(OSError):  # Another run may be pruning too.
            files.append((path.stat(), path))
    size = 0
    for stat, path in sorted(files, key=lambda each: -each[0].st_mtime):
        size += stat.st_size
        if size > limits.RECORDINGS_BYTES:
            with suppress(OSError):
                path.unlink()
