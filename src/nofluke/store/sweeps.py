"""A sweep's folder. It says which runs are its variants, and those hold all the trials."""

from pathlib import Path

import msgspec
from msgspec import Struct

from nofluke.formats.text import reading, shown
from nofluke.formats.writes import write_atomically
from nofluke.model.errors import UsageError
from nofluke.store.runs import home, make_home

LATEST = "latest"
_FILE = "sweep.json"


class StoredSweep(Struct, frozen=True):
    """`keys` maps what was typed to what it overrides. `files` has a digest of each file tried."""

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
    """By its id or its folder, or the latest."""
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
