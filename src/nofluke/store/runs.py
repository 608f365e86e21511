"""Run folders: making them, and reading and writing their summaries.

Every run has a folder `runs/RUN_ID` in the home. For a run written elsewhere, it holds a copy of
the summary and the other folder's location, so that history is whole.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from nofluke.formats.text import reading, shown
from nofluke.formats.writes import write_atomically, writing
from nofluke.model.errors import UsageError
from nofluke.model.summary import FORMAT, NO_TRIALS, CaseResult, Counts, Summary
from nofluke.store.git import HOME_NAME, project_root
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.recounting import with_journal

SUMMARY_FILE = "summary.json"
_LOCATION_FILE = "location"
_CASES_IN_A_PIECE = 10_000


class StoredRun(NamedTuple):
    summary: Summary
    folder: Path


class _Versioned(msgspec.Struct):
    format: int


def home() -> Path:
    """At the project's root, unless a folder on the way up to it already has one."""
    if named := os.environ.get("NOFLUKE_HOME"):
        return Path(named).absolute()
    here, root = Path.cwd(), project_root()
    nearer = (path / HOME_NAME for path in (here, *here.parents) if root in path.parents)
    return next(filter(Path.is_dir, nearer), root / HOME_NAME)


def make_home() -> Path:
    with writing(home()):
        is_new = not home().exists()
        runs_folder().mkdir(parents=True, exist_ok=True)
        if is_new:
            (home() / ".gitignore").write_text("*\n")
    return home()


def runs_folder() -> Path:
    return home() / "runs"


def new_run_id(now: datetime) -> str:
    return f"{now:%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"


def make_run_folder(run_id: str, out: Path | None) -> Path:
    """Never reuses a folder that holds a run: its failures would be lost."""
    make_home()
    folder = (out or runs_folder() / run_id).absolute()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            if (folder / SUMMARY_FILE).exists():
                raise FileExistsError
            (folder / TRIALS_FILE).touch(exist_ok=False)
        except FileExistsError:
            raise UsageError(
                "already holds a run", place=shown(folder), fix="Name a new folder with --out."
            ) from None
    return folder


def remove_unstarted_run(folder: Path, run_id: str) -> None:
    """Whatever else the user keeps in the folder stays."""
    with suppress(OSError):
        for name in (TRIALS_FILE, SUMMARY_FILE):
            (folder / name).unlink()
        folder.rmdir()
    shutil.rmtree(runs_folder() / run_id, ignore_errors=True)


def encode_summary(summary: Summary) -> bytes:
    return b"".join(_in_pieces(summary))


def _in_pieces(summary: Summary) -> Iterator[bytes]:
    """So that a summary of a million cases is never in memory twice."""
    yield msgspec.json.encode(replace(summary, cases={})).removesuffix(b"}}")
    cases = iter(summary.cases.items())
    if summary.against:
        cases = ((name, _with_base_counts(case)) for name, case in cases)
    separator = b""
    while batch := dict(islice(cases, _CASES_IN_A_PIECE)):
        yield separator + msgspec.json.encode(batch)[1:-1]
        separator = b","
    yield b"}}\n"


def _with_base_counts(case: CaseResult) -> CaseResult:
    """Programs read every case's `reference` in a run with a base commit. msgspec leaves out a
    field that holds its default object, and writes one that is only equal to it."""
    return replace(case, base=Counts()) if case.base is NO_TRIALS else case


def write_summary(folder: Path, summary: Summary) -> None:
    write_atomically(folder / SUMMARY_FILE, _in_pieces(summary))
    in_home = runs_folder() / summary.run_id
    if in_home.resolve() != folder.resolve():
        make_home()
        write_atomically(in_home / _LOCATION_FILE, os.fsencode(folder))
        write_atomically(in_home / SUMMARY_FILE, _in_pieces(summary))


def decode_summary(data: bytes, place: str) -> Summary:
    try:
        version = msgspec.json.decode(data, type=_Versioned).format
        if version > FORMAT:
            raise UsageError(
                f"is in run format {version}, and this nofluke reads up to format {FORMAT}",
                place=place,
                fix="Upgrade nofluke.",
            )
        summary = msgspec.json.decode(data, type=Summary)
        _ = summary.policies, summary.asked
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"is not a run summary: {error}",
            place=place,
            fix="Restore the file, or name a run that nofluke wrote.",
        ) from None
    return summary


def open_run(path: Path) -> StoredRun:
    """`path` is a run folder or a summary file."""
    file = path / SUMMARY_FILE if path.is_dir() else path
    with reading(file):
        summary = decode_summary(file.read_bytes(), shown(file))
    folder = whole_folder(file.parent.absolute(), summary.run_id)
    return StoredRun(with_journal(summary, folder), folder)


def whole_folder(folder: Path, run_id: str) -> Path:
    """The folder that has the trials too, if it still holds this run."""
    try:
        other = Path(os.fsdecode((folder / _LOCATION_FILE).read_bytes()))
        with (other / SUMMARY_FILE).open("rb") as file:
            return other if run_id.encode() in file.read(200) else folder
    except OSError:
        return folder
