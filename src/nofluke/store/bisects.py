"""The trials of a bisect that has no answer yet, so that the same command goes on from them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from nofluke.formats.digest import short_digest
from nofluke.formats.writes import write_atomically
from nofluke.model.probe import Probe
from nofluke.store.runs import home, make_home


def bisect_file(question: object) -> Path:
    return home() / "bisects" / f"{short_digest(question)}.json"


def read_probes(file: Path) -> list[Probe]:
    """A damaged file only costs its trials."""
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=list[Probe])
    return []


def write_probes(file: Path, probes: Sequence[Probe]) -> None:
    make_home()
    write_atomically(file, msgspec.json.encode(probes))
