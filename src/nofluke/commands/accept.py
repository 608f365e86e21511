"""`nofluke accept`: record a run's counts as what is expected."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.commands.history_sync import pull_history
from nofluke.formats import clock
from nofluke.formats.text import shown
from nofluke.formats.writes import alone_with
from nofluke.gate.baseline.accept import Accepted, Move, RunSource, accept
from nofluke.hosts.provenance import Provenance, edits_since, provenance
from nofluke.lifecycle.renames import under_todays_ids
from nofluke.lifecycle.skipped import is_about_skips
from nofluke.model.criteria import AcceptedCase
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.store.accepted import (
    accepted_path,
    key_in,
    read_accepted,
    with_own_keys,
    write_accepted,
)
from nofluke.store.git import ancestry, project_root
from nofluke.store.index import IndexEntry, all_entries, find_run, readable, summaries
from nofluke.store.shared_history import was_pulled
from nofluke.suite.fingerprint import code_digests
from nofluke.suite.loader import files_of_suites_named

_MOST_READ = 20
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
_NAME_IT = "name the one that you mean: `nofluke accept RUN`. `nofluke history` lists them."


def accept_run(
    run_name: str | None, *, cases: Sequence[str] = (), reason: str | None = None
) -> Accepted:
    if reason is not None and not reason.strip():
        raise UsageError("is empty", place="--reason", fix="Say why the new rates are right.")
    run = _own_latest_run(cases) if run_name is None else _named_run(run_name)
    # Accepting a run is how a team says that its skips are intended.
    skipped = [name for flag in run.flags if is_about_skips(flag) for name in flag.cases]
    run = replace(run, flags=tuple(flag for flag in run.flags if not is_about_skips(flag)))
    path = accepted_path(run)
    if not path.parent.is_dir():
        cause = "the folder of this run's suite is not here"
        raise UsageError(cause, place=shown(path.parent), fix="Run this in the suite's project.")
    with alone_with(path):
        suites = read_accepted(path)
        if len(files := files_of_suites_named(run.suite, path.parent)) > 1:
            suites = with_own_keys(suites, run, files)
        stored = suites.get(key := key_in(suites, run), {})
        # A filtered run cannot tell a renamed case from the twin of one that it left out.
        before = stored if run.partial else under_todays_ids(stored, run)
        after, changes = accept(run, before, only=cases, reason=reason, today=clock.now().date())
        removed = tuple(name for name in changes.removed if name not in skipped)
        changes = replace(changes, removed=removed, accepted_skips=() if cases else tuple(skipped))
        after |= dict.fromkeys(changes.accepted_skips, AcceptedCase(0, 0, run=run.run_id))
        if after != stored:
            write_accepted(path, suites | {key: after})
    names = (*changes.added, *changes.updated, *changes.unchanged, *changes.kept)
    return Accepted(
        shown(path),
        run.suite,
        run.run_id,
        reason,
        run.policies.deterministic,
        median_low(after[name].counts.graded for name in names),
        changes,
        RunSource(run.commit, run.branch, bool(run.dirty), run.ci is not None),
        {name: Move(before[name].counts, after[name].counts) for name in changes.updated},
        written=after != stored,
    )


def _named_run(name: str) -> Summary:
    """CI's advice names its run by id, and that run is on the history branch until it is pulled."""
    if _RUN_ID.fullmatch(name) and all(entry.run_id != name for entry in all_entries()):
        with suppress(UsageError):
            pull_history(Path(), "origin")
        if not Path(name).exists() and all(entry.run_id != name for entry in all_entries()):
            raise UsageError(
                f"run {name} is not stored here, and could not be pulled from origin",
                fix="Fetch it with `nofluke history pull`, or download the job's runs and give "
                "them to `nofluke history add`. Or run the suite here, and accept with no id.",
            )
    return find_run(name).summary


class _CandidateRun(NamedTuple):
    """A run that could be meant. `place` counts the commits back from the checkout to the run's,
    and is None if that commit was rewritten. `pulled` says that it came from the history branch."""

    entry: IndexEntry
    place: int | None
    pulled: bool


def _own_latest_run(cases: Collection[str]) -> Summary:
    """The run that `accept` takes by default: the latest of this commit or branch that has the
    `cases`, and never somebody else's or one of other code."""
    stored = all_entries()
    entries = readable(stored)
    if not entries or stored[0].problem:
        return find_run(None).summary
    here = provenance(project_root())
    ranked = _ranked(_candidates(entries, here), here)
    if not ranked:
        raise UsageError(
            f"no stored run is of this commit or branch. The latest is {_described(entries[0])}",
            fix=f"Run the suite here, fetch CI's run with `nofluke history pull`, or {_NAME_IT}",
        )
    read = zip(ranked, summaries(each.entry for each in ranked[:_MOST_READ]), strict=False)
    whole = (
        (each, run) for each, run in read if run.shard is None and run.cases.keys() >= {*cases}
    )
    chosen, run = next(whole, None) or (ranked[0], find_run(str(ranked[0].entry.folder)).summary)
    if not _is_of_todays_code(chosen, run):
        fix = "Run the suite again, or name the run that you mean, as CI's advice does: "
        cause = f"the files have changed since the latest run here, {_described(chosen.entry)}"
        if (found := next((each for each in whole if _is_of_todays_code(*each)), None)) is None:
            raise UsageError(cause, fix=f"{fix}`nofluke accept RUN`.")
        chosen, run = found
    if chosen.pulled:
        _refuse_parallel_jobs(chosen, ranked, cases)
    return run


def _is_of_todays_code(candidate: _CandidateRun, run: Summary) -> bool:
    """git does not see an edit to a file that it has yet to track, but the fingerprint may. A job
    runs a test merge, and may edit files, so there only its commit says anything."""
    if candidate.pulled:
        return run.commit is None or edits_since(project_root(), run.commit) is None
    folder, known = accepted_path(run).parent, run.code_files or {}
    files = [folder / name for name in known if (folder / name).is_file()]
    if any(known.get(name, now) != now for name, now in code_digests(folder, files).items()):
        return False
    return run.commit is None or edits_since(project_root(), run.commit) == run.edits


def _candidates(entries: Sequence[IndexEntry], here: Provenance) -> list[_CandidateRun]:
    behind = ancestry(project_root(), here.commit) if here.commit else None
    found = []
    for entry in entries:
        place = behind.place(entry.commit, entry.tree) if behind else None
        on_branch = entry.branch is not None and entry.branch == here.branch
        if pulled := was_pulled(entry.folder):
            # A pulled run must be CI's. A colleague's local run is theirs, whatever its commit.
            is_other_change = entry.pull_request is not None and entry.commit != here.commit
            is_here = place == 0 and not is_other_change
            is_mine = entry.in_ci and (is_here or (on_branch and place is not None))
        else:
            is_mine = on_branch or place is not None or None in (entry.commit, here.commit)
        if is_mine:
            found.append(_CandidateRun(entry, place, pulled))
    return found


def _ranked(candidates: list[_CandidateRun], here: Provenance) -> list[_CandidateRun]:
    """Order runs by git, so that a re-run of an earlier commit is not the latest. Runs of rewritten
    commits are placed by their start time."""

    def order(each: _CandidateRun) -> tuple[int, bool, float]:
        # Prefer a local run if CI did not see this code: it is uncommitted, or on another branch.
        is_remote = each.pulled and bool(here.dirty or each.entry.branch != here.branch)
        return each.place or 0, is_remote, -each.entry.started

    placed = sorted((each for each in candidates if each.place is not None), key=order)
    rewritten = [each for each in candidates if each.place is None]
    newest = placed[0].entry.started if placed else 0
    newer = [each for each in rewritten if each.entry.started > newest]
    return [*newer, *placed, *rewritten[len(newer) :]]


def _refuse_parallel_jobs(
    chosen: _CandidateRun, ranked: list[_CandidateRun], cases: Collection[str]
) -> None:
    """Refuse to guess among a commit's CI jobs, since which started last is chance."""
    beside = [each.entry for each in ranked if each.pulled and each.place == chosen.place]
    jobs: dict[tuple[str | None, ...], str] = {}
    for run in summaries(beside[:_MOST_READ]):
        if run.shard is None and run.cases.keys() >= {*cases}:
            job = (run.suite, run.suite_dir, run.fingerprint.settings)
            jobs.setdefault(job, f"{run.run_id} ({run.suite})")
    if len(jobs) > 1:
        raise UsageError(
            f"CI ran this commit with several suites or settings: {listed([*jobs.values()])}",
            fix=f"Please {_NAME_IT}",
        )


def _described(entry: IndexEntry) -> str:
    commit = f" at {entry.commit[:7]}" if entry.commit else ""
    return f"{entry.run_id}, made on {entry.branch or 'no branch'}{commit}"
