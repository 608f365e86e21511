"""Run folders: making them, and reading and writing their summaries.

Every run has a folder `runs/RUN_ID` in the home. For a run written elsewhere, it holds a copy of
the summary and the other folder's location, so that history is whole. The summary of a run that
was killed lags behind its journal, so the journal is counted again when such a run is opened.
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
from nofluke.gate.counts import base_trials, every_trial
from nofluke.gate.measure import measure
from nofluke.gate.tally import Tally, untried
from nofluke.model.errors import UsageError
from nofluke.model.summary import FORMAT, UNFINISHED, CaseResult, Summary
from nofluke.model.words import listed
from nofluke.store.git import HOME_NAME, project_root
from nofluke.store.journal import TRIALS_FILE, read_trials

SUMMARY_FILE = "summary.json"
_LOCATION_FILE = "location"
_CASES_IN_A_PIECE = 10_000

_RESTORE = "Restore the whole run folder, or start a new run."


class StoredRun(NamedTuple):
    summary: Summary
    folder: Path


class _FormatNumber(msgspec.Struct):
    format: int


def home() -> Path:
    """The `.nofluke` folder: at the project's root, unless a folder on the way there has one."""
    if named := os.environ.get("NOFLUKE_HOME"):
        return Path(named).absolute()
    here, root = Path.cwd(), project_root()
    way_up = () if here == root else (here, *here.parents)
    nearer = (path / HOME_NAME for path in way_up if root in path.parents)
    return next(filter(Path.is_dir, nearer), root / HOME_NAME)


def make_home() -> Path:
    with writing(folder := home()):
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            try:
                (folder / ".gitignore").write_text("*\n")
            except OSError:  # start afresh next time, or the folder would never be hidden from git
                (folder / ".gitignore").unlink(missing_ok=True)
                folder.rmdir()
                raise
        runs_folder().mkdir(exist_ok=True)
    return folder


def runs_folder() -> Path:
    return home() / "runs"


def new_run_id(now: datetime) -> str:
    return f"{now:%Y%m%d-%H%M%S}-{os.urandom(4).hex()}"


def make_run_folder(run_id: str, out: Path | None) -> Path:
    """Make a new run's folder. One that holds a run is refused: its failures would be lost."""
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
    """Remove a run that took no trial. Any other files that the user keeps in its folder stay."""
    with suppress(OSError):
        for name in (TRIALS_FILE, SUMMARY_FILE):
            (folder / name).unlink()
        folder.rmdir()
    shutil.rmtree(runs_folder() / run_id, ignore_errors=True)


def encode_summary(summary: Summary) -> bytes:
    return b"".join(_in_pieces(summary))


def _in_pieces(summary: Summary) -> Iterator[bytes]:
    """The summary as JSON, in pieces, so that a million cases are never in memory twice."""
    yield msgspec.json.encode(replace(summary, cases={})).removesuffix(b"}}")
    cases = iter(summary.cases.items())
    separator = b""
    while batch := dict(islice(cases, _CASES_IN_A_PIECE)):
        yield separator + msgspec.json.encode(batch)[1:-1]
        separator = b","
    yield b"}}\n"


def write_summary(folder: Path, summary: Summary) -> None:
    write_atomically(folder / SUMMARY_FILE, _in_pieces(summary))
    in_home = runs_folder() / summary.run_id
    if in_home.resolve() != folder.resolve():
        make_home()
        write_atomically(in_home / _LOCATION_FILE, os.fsencode(folder))
        write_atomically(in_home / SUMMARY_FILE, _in_pieces(summary))


def decode_summary(data: bytes, place: str) -> Summary:
    try:
        version = msgspec.json.decode(data, type=_FormatNumber).format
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
    """Read a run, given its folder or its summary file."""
    file = summary_file(path)
    with reading(file):
        summary = decode_summary(file.read_bytes(), shown(file))
    folder = whole_folder(file.parent.absolute(), summary.run_id)
    return StoredRun(_with_journal(summary, folder), folder)


def summary_file(path: Path) -> Path:
    return path / SUMMARY_FILE if path.is_dir() else path


def whole_folder(folder: Path, run_id: str) -> Path:
    """The `--out` folder that has this run's trials, if it still does, and otherwise `folder`."""
    try:
        other = Path(os.fsdecode((folder / _LOCATION_FILE).read_bytes()))
        with (other / SUMMARY_FILE).open("rb") as file:
            return other if run_id.encode() in file.read(200) else folder
    except OSError:
        return folder


def _with_journal(run: Summary, folder: Path) -> Summary:
    """Add to an unfinished run every trial that can still be read from its journal."""
    if UNFINISHED not in run.flags:
        return run
    tally = _fresh_tally(run)
    with suppress(UsageError):
        _count(folder, run, tally)
    if not tally.trials or _lost(run, tally):
        return run
    return measure(tally.counted_into(run))


def require_whole_journal(run: Summary, folder: Path) -> None:
    """Refuse a journal that does not fit its summary: a resume would redraw the lost failures."""
    tally = _fresh_tally(run)
    if unplanned := _count(folder, run, tally):
        cause = f"has trials that this run never planned, of {listed(sorted(unplanned))}"
        raise UsageError(cause, place=shown(folder / TRIALS_FILE), fix=_RESTORE)
    if lost := _lost(run, tally):
        cause = f"lacks trials that the run's summary counts, of {listed(lost)}"
        raise UsageError(cause, place=shown(folder / TRIALS_FILE), fix=_RESTORE)


def _fresh_tally(run: Summary) -> Tally:
    cases = {name: untried(case) for name, case in run.cases.items()}
    return Tally(cases, run.policies.gate.limits)


def _count(folder: Path, run: Summary, tally: Tally) -> set[str]:
    """Add the journal's trials to `tally`, and return the cases of any that were never planned."""
    unplanned = set()
    for trial in read_trials(folder):
        case = run.cases.get(trial.case)
        if case is None or (trial.phase == "planned" and not 0 < trial.repeat <= case.planned):
            unplanned.add(trial.case)
        else:
            tally.add(trial)
    return unplanned


def _lost(run: Summary, tally: Tally) -> list[str]:
    """The cases for which the summary counts trials that the journal lacks."""
    counted = tally.cases()
    return [name for name, case in run.cases.items() if _has_more(case, counted[name])]


def _has_more(one: CaseResult, other: CaseResult) -> bool:
    # A resume replaces errors with grades, so errors are compared only in the total.
    return any(
        ours.passes > theirs.passes or ours.failures > theirs.failures or ours.total > theirs.total
        for ours, theirs in ((side(one), side(other)) for side in (every_trial, base_trials))
    )
