"""What `sweep` and `bisect` keep in the home, so that each can go on after it was stopped."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from nofluke.formats.digest import short_digest
from nofluke.formats.text import reading, shown
from nofluke.formats.writes import write_atomically
from nofluke.model.errors import UsageError
from nofluke.model.trial import Probe
from nofluke.store.runs import home, make_home

LATEST = "latest"
_FILE = "sweep.json"


class StoredSweep(Struct, frozen=True):
    """A sweep's record. Its trials are in `runs`, which names one ordinary run for each variant.

    `keys` maps what was typed to what it overrides. `files` has a digest of each file tried.
    """

    sweep_id: str
    runs: tuple[str, ...]
    keys: dict[str, str]
    files: dict[str, str] = {}
    notes: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return _sweeps_folder() / self.sweep_id


def _sweeps_folder() -> Path:
    return home() / "sweeps"


def write_sweep(sweep: StoredSweep) -> None:
    make_home()
    write_atomically(sweep.folder / _FILE, msgspec.json.encode(sweep))


def find_sweep(name: str) -> StoredSweep:
    """Read the sweep with this id or folder, or the latest one."""
    files = sorted(_sweeps_folder().glob(f"*/{_FILE}"), key=lambda file: file.stat().st_mtime_ns)
    files = [file for file in files if name == LATEST or file.parent.name == Path(name).name]
    if not files:
        raise UsageError(
            "there is no sweep yet" if name == LATEST else f'no sweep is called "{name}"',
            place=shown(_sweeps_folder()),
            fix="Give the id that `nofluke sweep` printed, or start a new one with --try.",
        )
    try:
        with reading(files[-1]):
            return msgspec.json.decode(files[-1].read_bytes(), type=StoredSweep)
    except ValueError as error:
        fix = "Start a new sweep. `nofluke compare` still opens this one's runs."
        raise UsageError(f"is not a sweep: {error}", place=shown(files[-1]), fix=fix) from None


def bisect_file(question: object) -> Path:
    """Where an unfinished bisect keeps its trials. The same command leads to the same file."""
    return home() / "bisects" / f"{short_digest(question)}.json"


def read_probes(file: Path) -> list[Probe]:
    """The trials taken so far. A missing or damaged file gives none, and they are taken again."""
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=list[Probe])
    return []


def write_probes(file: Path, probes: Sequence[Probe]) -> None:
    make_home()
    write_atomically(file, msgspec.json.encode(probes))
