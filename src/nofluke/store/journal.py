"""`trials.jsonl`: one line for each trial, appended as it ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

import msgspec

from nofluke.formats.text import place, reading
from nofluke.formats.writes import try_lock, writing
from nofluke.model.errors import UsageError
from nofluke.model.trial import Trial, TrialRequest

T = TypeVar("T")

TRIALS_FILE = "trials.jsonl"
EFFECTS_FILE = "side_effects.jsonl"

_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(Trial)
_OPEN: WeakSet[FileIO] = WeakSet()


def _close_in_fork() -> None:
    """Close the journals in a forked process, which may outlive the run and would keep its lock."""
    for file in list(_OPEN):
        file.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_in_fork)


class Journal:
    """Appends a run's trials, and holds the lock that keeps a second process out of the run.

    A line counts once its newline is written, so a kill or a full disk loses one trial at most.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / TRIALS_FILE
        with writing(self._path):
            self._file = self._path.open("ab", buffering=0)
            if try_lock(self._file.fileno()) is False:
                fix = "Wait for it to end, or stop it."
                raise UsageError("this run is still going", place=place(folder), fix=fix)
            self._file.truncate(_whole_lines_size(self._path))
        _OPEN.add(self._file)

    def append(self, trial: Trial) -> None:
        line = _ENCODER.encode(trial) + b"\n"
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError:
            with writing(self._path):
                raise

    def clear(self) -> None:
        with writing(self._path):
            self._file.truncate(0)

    def close(self) -> None:
        if not self._file.closed:
            with writing(self._path), self._file:
                os.fsync(self._file.fileno())


def _whole_lines_size(path: Path) -> int:
    with path.open("rb") as file:
        return sum(len(line) for line in file if line.endswith(b"\n"))


def read_trials(folder: Path) -> Iterator[Trial]:
    """The trial on every whole line. A run whose summary alone was shared has none."""
    path = folder / TRIALS_FILE
    if not path.exists():
        return
    with reading(path), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") or line.isspace():
                continue
            try:
                yield _DECODER.decode(line)
            except ValueError as error:
                raise UsageError(
                    f"is not a trial: {error}",
                    place=place(path, number),
                    fix="Restore the run folder, or start a new run.",
                ) from None


def note_side_effect(folder: Path, request: TrialRequest) -> None:
    """Record, before it happens, that a trial may write something: a resume must not repeat it."""
    path = folder / EFFECTS_FILE
    with writing(path), path.open("ab") as file:
        file.write(b"\n" + _ENCODER.encode(request))
        file.flush()
        os.fsync(file.fileno())


def read_side_effects(folder: Path) -> set[TrialRequest]:
    """A torn line is skipped, since it means that its trial never started."""
    return set(intact_lines(folder / EFFECTS_FILE, TrialRequest))


def intact_lines(path: Path, kind: type[T]) -> Iterator[T]:
    """The records in a JSONL file, without any torn or damaged line. A missing file has none."""
    if not path.is_file():
        return
    decoder = msgspec.json.Decoder(kind)
    with reading(path), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, RecursionError):
                yield decoder.decode(line)
