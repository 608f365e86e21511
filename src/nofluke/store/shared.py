"""Run summaries on the history branch, one file a run.

A file's path says all that pruning needs: `runs/SUITE/KIND/STARTED_RUNID.json`, where KIND is
`baseline` or `other`. Each folder is pruned by itself, and only by a push that adds to it. So
neither a flood of pull requests nor one that lowers `keep` costs a baseline run.
"""

import hashlib
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import NamedTuple

from nofluke.formats.limits import DOCUMENT_BYTES, MIB
from nofluke.formats.text import read_bytes, shown
from nofluke.formats.writes import writing
from nofluke.gate.baseline.eligible import deepens_baseline
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import counted
from nofluke.store.branch import Blob, Branch, GitRefused, Snapshot
from nofluke.store.index import entries
from nofluke.store.received import (
    RUN_ID,
    Transfer,
    decode_received,
    is_news,
    store_received,
    supersedes,
)
from nofluke.store.runs import SUMMARY_FILE, encode_summary, open_run, runs_folder

Sleep = Callable[[float], None]

# In a run's folder: the id of the blob that was pulled. action.yml tells a job's own runs by it.
_PULLED_FILE = "pulled"
_MARK = "nofluke-history.md"
_MARK_TEXT = (
    b"Summaries of nofluke runs, one file each. `nofluke history push` writes this branch.\n"
)
_RUN_FILE = re.compile(rf"runs/[a-z0-9-]+/(?:baseline|other)/[0-9T.]+Z_({RUN_ID})\.json")
_TRIES = 3
_MOST_RACES = 200


class _Outgoing(NamedTuple):
    run_id: str
    data: bytes
    replaces: str | None


def pull(branch: Branch, sleep: Sleep) -> Transfer:
    with branch.locked():
        snapshot = _fetch(branch, sleep)
        runs = _runs_in(snapshot)
        done, wanted = Transfer(total=len(runs)), {}
        for path, run_id in runs.items():
            blob = snapshot.files[path]
            if blob.size > DOCUMENT_BYTES:
                done.skipped.append(f"{branch}:{path} is over {DOCUMENT_BYTES // MIB} MiB.")
            elif _pulled_blob(runs_folder() / run_id) != blob.id:
                wanted[path] = blob
        for (path, blob), data in zip(wanted.items(), branch.read(wanted.values()), strict=True):
            try:
                run = decode_received(data, f"{branch}:{path}")
            except UsageError as error:
                done.skip(error)
                continue
            if is_news(run):
                marker = store_received(run, data) / _PULLED_FILE
                with writing(marker):
                    marker.write_text(blob.id)
                done.added.append(run.run_id)
    return done


def push(branch: Branch, keep: int, sleep: Sleep) -> Transfer:
    """Tries again for as long as other jobs get in first, and a few times when nobody did."""
    refusals, refused_at, done = 0, None, Transfer()
    with branch.locked():
        for race in range(_MOST_RACES):
            try:
                snapshot = _fetch(branch, sleep)
            except GitRefused as refusal:
                own = [e.run_id for e in entries() if _pulled_blob(e.folder) is None]
                return Transfer(unsaved=done.unsaved or own, refusal=str(refusal))
            refusals = refusals + 1 if race and snapshot.commit == refused_at else 0
            if refusals == _TRIES:
                break
            done = _push_onto(snapshot, branch, keep)
            if done.refusal is None:
                break
            refused_at = snapshot.commit
            sleep(random.uniform(0, min(0.2 * (race + 1), 3)))
    return done


def _push_onto(snapshot: Snapshot, branch: Branch, keep: int) -> Transfer:
    runs, done = _runs_in(snapshot), Transfer()
    outgoing = dict(_outgoing(snapshot, branch, done))
    replaced = {new.replaces for new in outgoing.values() if new.replaces}
    too_old = _too_old(runs.keys() - replaced, set(outgoing), keep)
    written = {path: new.data for path, new in outgoing.items() if path not in too_old}
    removed = (too_old & runs.keys() | replaced) - written.keys()
    run_ids = [outgoing[path].run_id for path in written]
    done.total = len(runs)
    if not written:
        return done
    why = f"Add {counted(len(written), 'run')} [skip ci]\n"
    try:
        branch.push(snapshot.commit, {_MARK: _MARK_TEXT} | written, removed, why)
    except GitRefused as refusal:
        done.unsaved, done.refusal = run_ids, str(refusal)
        return done
    done.added, done.pruned = run_ids, sorted(runs[path] for path in removed - replaced)
    done.total = len(runs.keys() - removed | written.keys())
    return done


def _outgoing(
    snapshot: Snapshot, branch: Branch, done: Transfer
) -> Iterator[tuple[str, _Outgoing]]:
    """A pulled run is not sent back, so one that was removed from the branch stays removed."""
    paths = {run_id: path for path, run_id in _runs_in(snapshot).items()}
    for entry in entries():
        there, file = paths.get(entry.run_id), entry.folder / SUMMARY_FILE
        if snapshot.commit and not there and _pulled_blob(entry.folder):
            continue
        try:
            data = read_bytes(file)
            if entry.unfinished:  # the next attempt's machine gets no journal to count
                data = _with_its_journal(data, file)
            if there and _is_blob(data, snapshot.files[there]):
                continue
            run = decode_received(data, shown(file))
            if not there or _supersedes_file(run, branch, snapshot, there):
                yield _path_of(run), _Outgoing(run.run_id, data, there)
        except UsageError as error:
            done.skip(error)


def _with_its_journal(data: bytes, file: Path) -> bytes:
    recounted = open_run(file).summary
    return data if recounted == decode_received(data, shown(file)) else encode_summary(recounted)


def _supersedes_file(run: Summary, branch: Branch, snapshot: Snapshot, path: str) -> bool:
    blob = snapshot.files[path]
    if blob.size > DOCUMENT_BYTES:
        return False
    return supersedes(run, decode_received(next(branch.read([blob])), f"{branch}:{path}"))


def _too_old(present: set[str], new: set[str], keep: int) -> set[str]:
    folders = defaultdict(list)
    for path in sorted(present | new, reverse=True):
        folders[path.rpartition("/")[0]].append(path)
    return {
        path
        for paths in folders.values()
        for path in paths[keep:]
        if path in new or not new.isdisjoint(paths[:keep])
    }


def _fetch(branch: Branch, sleep: Sleep) -> Snapshot:
    for wait in range(1, _TRIES):
        try:
            return _ours(branch.fetch(), branch)
        except GitRefused:
            sleep(wait)
    return _ours(branch.fetch(), branch)


def _ours(snapshot: Snapshot, branch: Branch) -> Snapshot:
    if snapshot.commit and _MARK not in snapshot.files:
        raise UsageError(
            f"is not a history branch: it has no {_MARK}",
            place=branch,
            fix="Set branch under [history] to a name that is not in use.",
        )
    return snapshot


def _runs_in(snapshot: Snapshot) -> dict[str, str]:
    return {path: found[1] for path in snapshot.files if (found := _RUN_FILE.fullmatch(path))}


def _path_of(run: Summary) -> str:
    readable = "-".join(re.findall(r"[a-z0-9]+", run.suite.lower()))[:40] or "suite"
    suite = f"{readable}-{hashlib.sha256(run.suite.encode()).hexdigest()[:6]}"
    kind = "baseline" if deepens_baseline(run) else "other"
    started = f"{run.started_at.astimezone(UTC):%Y%m%dT%H%M%S.%f}Z"
    return f"runs/{suite}/{kind}/{started}_{run.run_id}.json"


def _is_blob(data: bytes, blob: Blob) -> bool:
    algorithm = "sha1" if len(blob.id) == 40 else "sha256"
    content = b"blob %d\0%s" % (len(data), data)
    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == blob.id


def was_pulled(folder: Path) -> bool:
    return _pulled_blob(folder) is not None


def _pulled_blob(folder: Path) -> str | None:
    with suppress(OSError, ValueError):
        if (folder / SUMMARY_FILE).is_file():
            return (folder / _PULLED_FILE).read_text()
    return None
