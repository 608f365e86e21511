"""List the stored runs, and find the one that a folder, an id or a label names.

The run folders are the truth. An sqlite index only saves reading them, and whatever is wrong with
it is mended by building it again.
"""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from nofluke.formats.text import shown
from nofluke.gate.baseline.eligible import deepens_baseline, is_sound
from nofluke.model.errors import UsageError
from nofluke.model.summary import FORMAT, UNFINISHED, Summary
from nofluke.model.words import listed
from nofluke.store.git import project_root
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.runs import SUMMARY_FILE, StoredRun, home, open_run, runs_folder
from nofluke.suite.config import CONFIG_FILE

INDEX_FILE = "index.sqlite"
_WAIT_SECONDS = 10
# The label of a run whose summary is too damaged to show its own.
_ANY_LABEL = ""
# The origin under which a regraded run is listed. In history its outputs would count twice.
_REGRADE = "regrade"
_BYTES_WITH_THE_NAMES = 4096
_NAMES = re.compile(rb'"(suite|label|started_at)"\s*:\s*(null|"(?:[^"\\]|\\.)*")')


class IndexEntry(NamedTuple):
    """What the index knows of one run.

    `name` is the run's folder under `runs`. `stamp` changes whenever its summary file does.
    `problem` says why the summary cannot be read.
    """

    name: str
    stamp: str
    run_id: str = ""
    suite: str | None = None
    label: str | None = None
    origin: str | None = None
    started: float = 0.0
    branch: str | None = None
    tree: str | None = None
    code: str | None = None
    settings: str | None = None
    deepens_baseline: bool = False
    problem: str | None = None
    unfinished: bool = False
    merged_base: str | None = None
    commit: str | None = None
    is_sound: bool = False
    verdict: str | None = None
    in_ci: bool = False
    pull_request: int | None = None
    base_branch: str | None = None
    defined_in: str | None = None

    @property
    def folder(self) -> Path:
        return runs_folder() / self.name


# Versions of nofluke that share a home each keep their own table.
_TABLE = f"runs_4_format_{FORMAT}"


def find_run(run_name: str | None) -> StoredRun:
    return open_run(find_folder(run_name))


def find_folder(run_name: str | None) -> Path:
    """The folder that `RUN` names. None means the latest run, and a label the latest with it."""
    if run_name:
        for path in (Path(run_name), runs_folder() / run_name):
            # os.path answers False for a label that is too long to be a file's name.
            if os.path.isfile(path) or os.path.isfile(path / SUMMARY_FILE):  # noqa: PTH113
                return path
    entries = all_entries()
    if run_name is not None:
        entries = _named(run_name, entries)
    if not entries:
        raise UsageError(
            "there is no run yet" if run_name is None else f'no run is called "{run_name}"',
            place=shown(runs_folder()),
            fix="Give a run folder, or an id or label that `nofluke history` lists.",
        )
    if (latest := entries[0]).problem:
        raise UsageError(
            f"the latest run cannot be read, and an earlier one is no answer: it {latest.problem}",
            place=shown(latest.folder / SUMMARY_FILE),
            fix="Run the suite again, or name the run that you mean by its id.",
        )
    return latest.folder


def _named(run_name: str, entries: list[IndexEntry]) -> list[IndexEntry]:
    if by_id := [entry for entry in entries if entry.run_id == run_name]:
        return by_id
    if any(entry.label == run_name for entry in entries):
        return [
            entry
            for entry in entries
            if entry.label == run_name or (entry.problem and entry.label == _ANY_LABEL)
        ]
    begun = [entry for entry in entries if run_name and entry.run_id.startswith(run_name)]
    ids = list(dict.fromkeys(entry.run_id for entry in begun))
    if len(ids) > 1:
        raise UsageError(
            f'{len(ids):,} run ids start with "{run_name}": {listed(ids, 3)}',
            place=shown(runs_folder()),
            fix="Give more of the id.",
        )
    return begun


def entries(suite: str | None = None) -> list[IndexEntry]:
    """The readable runs, of one suite or of all, newest first. Oracle runs are left out."""
    return readable(all_entries(), suite)


def entries_like(run: Summary, found: Iterable[IndexEntry] | None = None) -> list[IndexEntry]:
    """The runs of the same suite as `run`, among `found` or else all that can be read.

    A namesake that is defined elsewhere is another suite. Only if it is gone from there, and ran
    before this one ever did, is it this suite before it was moved.
    """
    named = entries(run.suite) if found is None else list(found)
    own, root = _defined_in(run), project_root()
    starts = [entry.started for entry in named if entry.defined_in == own]
    moved_at = min([run.started_at.timestamp(), *starts])
    places = {entry.defined_in for entry in named if entry.defined_in}
    gone = {place for place in places if not (root / place).exists()}
    return [
        entry
        for entry in named
        if None in (own, entry.defined_in)
        or entry.defined_in == own
        or (entry.defined_in in gone and entry.started < moved_at)
    ]


def _defined_in(run: Summary) -> str | None:
    """The suite's file, or for another tool's tests the folder of their accepted counts."""
    is_own_suite = run.origin in ("run", "oracle", "measure")
    file = (run.asked.file or CONFIG_FILE) if is_own_suite else ""
    return run.suite_dir and PurePosixPath(run.suite_dir, file).as_posix()


def readable(
    found: Iterable[IndexEntry], suite: str | None = None, *, measured: bool = False
) -> list[IndexEntry]:
    """The runs that can be read. Those of `--measure` judge nothing, and need `measured`."""
    left_out = ("oracle", _REGRADE) if measured else ("oracle", _REGRADE, "measure")
    by_id: dict[str, IndexEntry] = {}  # a run that was copied in twice is still one run
    for entry in found:
        if not entry.problem and entry.origin not in left_out and suite in (None, entry.suite):
            by_id.setdefault(entry.run_id, entry)
    return list(by_id.values())


def summaries(chosen: Iterable[IndexEntry]) -> Iterator[Summary]:
    """Read the runs' summaries one at a time, skipping any that has just been pruned."""
    for entry in chosen:
        with suppress(UsageError):
            yield open_run(entry.folder).summary


def unreadable_warnings(found: Iterable[IndexEntry], suite: str | None = None) -> list[str]:
    bad = [e for e in found if e.problem and (suite is None or e.suite in (None, suite))]
    lines = [
        f"{shown(entry.folder / SUMMARY_FILE)} is left out of history: it {entry.problem}"
        for entry in bad[:3]
    ]
    return lines + ([f"{len(bad) - 3:,} more summaries are left out too."] if bad[3:] else [])


def all_entries() -> list[IndexEntry]:
    """Every run folder, readable or not, newest first."""
    stamps = _stamps()
    return _newest_first(_indexed(stamps) if stamps else [])


def newest_folders() -> list[Path]:
    """The folders that have a summary, newest first, judged by only its first bytes.

    This is quicker than `all_entries` after a large run, whose summary that would read whole.
    """
    names = (file.parent.name for file in runs_folder().glob(f"*/{SUMMARY_FILE}"))
    return [entry.folder for entry in _newest_first(_from_first_bytes(name) for name in names)]


def _newest_first(found: Iterable[IndexEntry]) -> list[IndexEntry]:
    return sorted(found, key=lambda entry: (entry.started, entry.name), reverse=True)


def _stamps() -> dict[str, str]:
    stamps = {}
    with suppress(OSError), os.scandir(runs_folder()) as folders:
        for folder in folders:
            if stat := _stat_of_run(Path(folder.path)):
                stamps[folder.name] = (
                    f"{stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_size} {stat.st_ino}"
                )
    return stamps


def _stat_of_run(folder: Path) -> os.stat_result | None:
    """The status of a run's summary, or else of its journal, which then marks a damaged run.

    A folder with only an empty journal is a run that is being made, and gives None.
    """
    for name in (SUMMARY_FILE, TRIALS_FILE):
        with suppress(OSError):
            stat = (folder / name).stat()
            return stat if stat.st_size or name == SUMMARY_FILE else None
    return None


def _indexed(stamps: dict[str, str]) -> list[IndexEntry]:
    """The entries from the index, or from a rebuilt one, or failing that from the folders."""
    path = home() / INDEX_FILE
    try:
        return _refreshed(path, stamps)
    except (sqlite3.Error, TypeError, ValueError) as error:
        if "locked" not in str(error):
            for suffix in ("", "-wal", "-shm"):
                with suppress(OSError):
                    Path(f"{path}{suffix}").unlink()
    try:
        return _refreshed(path, stamps)
    except (sqlite3.Error, TypeError, ValueError):  # a read-only home, say
        return [_read(name, stamp) for name, stamp in stamps.items()]


def _refreshed(path: Path, stamps: dict[str, str]) -> list[IndexEntry]:
    with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        columns = ", ".join(f"[{name}]" for name in IndexEntry._fields)
        database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLE} ({columns}, PRIMARY KEY (name))")
        known = {
            row[0]: IndexEntry(*row) for row in database.execute(f"SELECT {columns} FROM {_TABLE}")
        }
        fresh = [
            _read(name, stamp)
            for name, stamp in stamps.items()
            if name not in known or known[name].stamp != stamp
        ]
        gone = [(name,) for name in known.keys() - stamps.keys()]
        if fresh or gone:
            # A deferred transaction fails at once when it meets another writer.
            database.execute("BEGIN IMMEDIATE")
            database.executemany(f"DELETE FROM {_TABLE} WHERE name = ?", gone)
            marks = ", ".join("?" * len(IndexEntry._fields))
            database.executemany(f"INSERT OR REPLACE INTO {_TABLE} VALUES ({marks})", fresh)
            database.execute("COMMIT")
    known.update((entry.name, entry) for entry in fresh)
    return [known[name] for name in stamps]


def _read(name: str, stamp: str) -> IndexEntry:
    try:
        run = open_run(runs_folder() / name).summary
    except UsageError as error:
        cause, _, fix = error.problems[0]
        return _from_first_bytes(name)._replace(stamp=stamp, problem=f"{cause}. {fix}")
    return IndexEntry(
        name,
        stamp,
        run.run_id,
        run.suite,
        run.label,
        _REGRADE if run.asked.regraded else run.origin,
        run.started_at.timestamp(),
        run.branch,
        run.tree,
        run.fingerprint.code,
        run.fingerprint.settings,
        deepens_baseline(run),
        unfinished=UNFINISHED in run.flags,
        merged_base=run.against if run.base and run.base.merged and not run.shard else None,
        commit=run.commit,
        is_sound=is_sound(run),
        verdict=run.verdict,
        in_ci=run.ci is not None,
        pull_request=run.ci.pull_request if run.ci else None,
        base_branch=run.ci.base_branch if run.ci else None,
        defined_in=_defined_in(run),
    )


def _from_first_bytes(name: str) -> IndexEntry:
    """An entry from the start of a summary, which gives even a damaged run its place in time."""
    start = b""
    with suppress(OSError), (runs_folder() / name / SUMMARY_FILE).open("rb") as file:
        start = file.read(_BYTES_WITH_THE_NAMES)
    found: dict[str, str | None] = {}
    for key, value in _NAMES.findall(start):
        with suppress(ValueError):
            found.setdefault(key.decode(), msgspec.json.decode(value))
    label, started = found.get("label", _ANY_LABEL), _started(name, found.get("started_at"))
    return IndexEntry(name, "", name, found.get("suite"), label, started=started)


def _started(name: str, stated: str | None) -> float:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(stated or "").timestamp()
    with suppress(ValueError):  # a run's id begins with its starting time, in whole seconds
        return datetime.strptime(f"{name[:15]}Z", "%Y%m%d-%H%M%S%z").timestamp() + 1
    with suppress(OSError):
        return (runs_folder() / name).stat().st_mtime
    return 0.0
