"""Share run summaries through the history branch, and take in those that other machines wrote.

Nothing in a received summary is trusted. On the branch each run is one file, whose path says all
that pruning needs: `runs/SUITE/KIND/STARTED_RUNID.json`, where KIND is `baseline` or `other`. Each
folder is pruned by itself, and only by a push that adds to it. So neither a flood of pull requests
nor one that lowers `keep` costs a baseline run.
"""

import hashlib
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.formats.limits import DOCUMENT_BYTES, MIB
from nofluke.formats.text import read_bytes, shown
from nofluke.formats.writes import write_atomically, writing
from nofluke.gate.baseline.eligible import deepens_baseline, is_unfinished
from nofluke.gate.counts import every_trial
from nofluke.model.errors import UsageError
from nofluke.model.summary import CaseResult, Summary
from nofluke.model.words import counted
from nofluke.store.branch import Blob, Branch, GitRefused
from nofluke.store.index import entries
from nofluke.store.runs import (
    SUMMARY_FILE,
    decode_summary,
    encode_summary,
    make_home,
    open_run,
    runs_folder,
)

Sleep = Callable[[float], None]

# This file in a pulled run's folder holds the id of its blob. action.yml takes the runs that lack
# it for the job's own.
_PULLED_FILE = "pulled"
_MARK = "nofluke-history.md"
_MARK_TEXT = (
    b"Summaries of nofluke runs, one file each. `nofluke history push` writes this branch.\n"
)
_RUN_ID = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
_RUN_FILE = re.compile(rf"runs/[a-z0-9-]+/(?:baseline|other)/[0-9T.]+Z_({_RUN_ID})\.json")
_TRIES = 3
_MOST_RACES = 200

_MOST_TRIALS = 10**7


@dataclass
class Transfer:
    """What a push, a pull or an `add` did.

    The lists hold run ids, except `skipped`, which says what is wrong with each unusable file.
    `refusal` is git's reason for the `unsaved` runs. `total` counts the runs on the branch, or in
    the folders that were given.
    """

    added: list[str] = field(default_factory=list)
    pruned: list[str] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    refusal: str | None = None
    total: int = 0

    def skip(self, error: UsageError) -> None:
        cause, place, fix = error.problems[0]
        self.skipped.append(f"{place} {cause}. {fix or ''}".strip())


class _OutgoingRun(NamedTuple):
    run_id: str
    data: bytes
    replaces: str | None


def pull(branch: Branch, sleep: Sleep) -> Transfer:
    with branch.locked():
        _fetch(branch, sleep)
        runs = _runs_in(branch)
        done, wanted = Transfer(total=len(runs)), {}
        for path, run_id in runs.items():
            blob = branch.files[path]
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
    """Push our runs. Try again while other jobs keep getting in first, and else a few times."""
    refusals, refused_at, done = 0, None, Transfer()
    with branch.locked():
        for race in range(_MOST_RACES):
            try:
                _fetch(branch, sleep)
            except GitRefused as refusal:
                own = [e.run_id for e in entries() if not was_pulled(e.folder)]
                return Transfer(unsaved=done.unsaved or own, refusal=str(refusal))
            refusals = refusals + 1 if race and branch.commit == refused_at else 0
            if refusals == _TRIES:
                break
            done = _push_onto(branch, keep)
            if done.refusal is None:
                break
            refused_at = branch.commit
            sleep(random.uniform(0, min(0.2 * (race + 1), 3)))
    return done


def _push_onto(branch: Branch, keep: int) -> Transfer:
    runs, done = _runs_in(branch), Transfer()
    outgoing = dict(_outgoing(branch, done))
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
        branch.push({_MARK: _MARK_TEXT} | written, removed, why)
    except GitRefused as refusal:
        done.unsaved, done.refusal = run_ids, str(refusal)
        return done
    done.added, done.pruned = run_ids, sorted(runs[path] for path in removed - replaced)
    done.total = len(runs.keys() - removed | written.keys())
    return done


def _outgoing(branch: Branch, done: Transfer) -> Iterator[tuple[str, _OutgoingRun]]:
    """The runs to push, by path. A pulled run is not sent back, so a pruned one stays pruned."""
    paths = {run_id: path for path, run_id in _runs_in(branch).items()}
    for entry in entries():
        there, file = paths.get(entry.run_id), entry.folder / SUMMARY_FILE
        if branch.commit and not there and _pulled_blob(entry.folder):
            continue
        try:
            data = read_bytes(file)
            if entry.unfinished:  # the journal is not pushed, so count it into the summary
                data = _with_its_journal(data, file)
            if there and _is_blob(data, branch.files[there]):
                continue
            run = decode_received(data, shown(file))
            if not there or _supersedes_file(run, branch, there):
                yield _path_of(run), _OutgoingRun(run.run_id, data, there)
        except UsageError as error:
            done.skip(error)


def _with_its_journal(data: bytes, file: Path) -> bytes:
    recounted = open_run(file).summary
    return data if recounted == decode_received(data, shown(file)) else encode_summary(recounted)


def _supersedes_file(run: Summary, branch: Branch, path: str) -> bool:
    blob = branch.files[path]
    if blob.size > DOCUMENT_BYTES:
        return False
    return _supersedes(run, decode_received(next(branch.read([blob])), f"{branch}:{path}"))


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


def _fetch(branch: Branch, sleep: Sleep) -> None:
    for attempt in range(1, _TRIES + 1):
        try:
            branch.fetch()
            break
        except GitRefused:
            if attempt == _TRIES:
                raise
            sleep(attempt)
    if branch.commit and _MARK not in branch.files:
        raise UsageError(
            f"is not a history branch: it has no {_MARK}",
            place=branch,
            fix="Set branch under [history] to a name that is not in use.",
        )


def _runs_in(branch: Branch) -> dict[str, str]:
    return {path: found[1] for path in branch.files if (found := _RUN_FILE.fullmatch(path))}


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


def decode_received(data: bytes, place: str) -> Summary:
    run = decode_summary(data, place)
    if flaw := _flaw(run):
        fix = "Give a run as nofluke wrote it."
        raise UsageError(f"is not a sound run summary: {flaw}", place=place, fix=fix)
    return run


def _flaw(run: Summary) -> str | None:
    if not re.fullmatch(_RUN_ID, run.run_id):
        return "its run_id may hold only letters, digits, - and _"
    if run.started_at.tzinfo is None or not 1970 < run.started_at.year < 9999:
        return "its started_at is not a time with a zone"
    named = {*run.quarantine.ids, *run.recovered, *(found.case for found in run.regressions)}
    if not named <= run.cases.keys():
        return "it names a case that it does not list"
    if not all(k.isdecimal() and len(k) < 10 for k in (*run.pass_hat_k, *run.pass_at_k)):
        return "a k of its pass^k is not a number"
    sides = [(found.passes, found.trials) for found in run.regressions]
    sides += [(found.baseline_passes, found.baseline_trials) for found in run.regressions]
    if not all(0 <= passes <= trials <= _MOST_TRIALS for passes, trials in sides):
        return "the counts of a regression do not add up"
    return None if all(map(_adds_up, run.cases.values())) else "the counts of a case do not add up"


def _adds_up(case: CaseResult) -> bool:
    return case.missing >= 0 and all(
        0 <= number <= _MOST_TRIALS
        for counts in (case.counts, case.confirmation, case.base, case.base_confirmation)
        for number in (counts.passes, counts.failures, counts.errors)
    )


def _supersedes(new: Summary, known: Summary) -> bool:
    """Whether `new` is the `known` run further on, as after a resume, with no failure lost."""
    if (new.suite, new.fingerprint) != (known.suite, known.fingerprint):
        return False
    for name, case in known.cases.items():
        failures = every_trial(case).failures
        if failures and (name not in new.cases or every_trial(new.cases[name]).failures < failures):
            return False
    return _progress(new) > _progress(known)


def _progress(run: Summary) -> tuple[int, bool, int]:
    graded = sum(every_trial(case).graded for case in run.cases.values())
    return graded, not is_unfinished(run), run.trials


def is_news(run: Summary) -> bool:
    """Whether the home lacks this run, or has only an earlier state of it."""
    with suppress(UsageError):
        return _supersedes(run, open_run(runs_folder() / run.run_id).summary)
    return True


def store_received(run: Summary, data: bytes) -> Path:
    """Store a received summary's bytes as they came, so that a later version's fields survive."""
    suite_dir = PureWindowsPath(run.suite_dir or ".")  # knows both kinds of slash
    if suite_dir.anchor or ".." in suite_dir.parts:
        # A folder outside the project is dropped: `accept` would write to it, and `--resume` would
        # run the code in it.
        data = encode_summary(replace(run, suite_dir=None))
    make_home()
    folder = runs_folder() / run.run_id
    write_atomically(folder / SUMMARY_FILE, data)
    return folder
