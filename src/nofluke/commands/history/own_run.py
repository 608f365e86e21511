"""Which run a bare `accept` means: the latest of this commit or branch, and nobody else's."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.store.ancestry import ancestry
from nofluke.store.find import find_run
from nofluke.store.git import project_root
from nofluke.store.index import Entry, all_entries, readable, summaries
from nofluke.store.provenance import Provenance, provenance
from nofluke.store.shared import was_pulled

_MOST_READ = 20
_NAME_IT = "name the one that you mean: `nofluke accept RUN`. `nofluke history` lists them."


class _Candidate(NamedTuple):
    """`place` counts commits back from the checkout, and is None for one that was rewritten."""

    entry: Entry
    place: int | None
    pulled: bool


def own_latest_run(cases: Collection[str]) -> Summary:
    """Where there are runs of several suites, it is of one that has the `cases`."""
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
    if chosen.pulled:
        _refuse_parallel_jobs(chosen, ranked, cases)
    return run


def _candidates(entries: Sequence[Entry], here: Provenance) -> list[_Candidate]:
    behind = ancestry(project_root(), here.commit) if here.commit else None
    found = []
    for entry in entries:
        place = behind.place(entry.commit, entry.tree) if behind else None
        on_branch = entry.branch is not None and entry.branch == here.branch
        if pulled := was_pulled(entry.folder):
            # What a colleague ran on their own machine is theirs, whatever its commit.
            is_other_change = entry.pull_request is not None and entry.commit != here.commit
            is_here = place == 0 and not is_other_change
            is_mine = entry.in_ci and (is_here or (on_branch and place is not None))
        else:
            is_mine = on_branch or place is not None or None in (entry.commit, here.commit)
        if is_mine:
            found.append(_Candidate(entry, place, pulled))
    return found


def _ranked(candidates: list[_Candidate], here: Provenance) -> list[_Candidate]:
    """By git, so that an old job that ran again is not the latest. The clock places the rest."""

    def order(each: _Candidate) -> tuple[int, bool, float]:
        # CI has not seen uncommitted changes, or this branch if it ran for another.
        is_remote = each.pulled and bool(here.dirty or each.entry.branch != here.branch)
        return each.place or 0, is_remote, -each.entry.started

    placed = sorted((each for each in candidates if each.place is not None), key=order)
    rewritten = [each for each in candidates if each.place is None]
    newest = placed[0].entry.started if placed else 0
    newer = [each for each in rewritten if each.entry.started > newest]
    return [*newer, *placed, *rewritten[len(newer) :]]


def _refuse_parallel_jobs(
    chosen: _Candidate, ranked: list[_Candidate], cases: Collection[str]
) -> None:
    """Which of a commit's jobs happened to start last says nothing about which one is meant."""
    beside = [each.entry for each in ranked if each.pulled and each.place == chosen.place]
    jobs: dict[tuple[str, str | None], str] = {}
    for run in summaries(beside[:_MOST_READ]):
        if run.shard is None and run.cases.keys() >= {*cases}:
            jobs.setdefault((run.suite, run.fingerprint.settings), f"{run.run_id} ({run.suite})")
    if len(jobs) > 1:
        raise UsageError(
            f"CI ran this commit with several suites or settings: {listed([*jobs.values()])}",
            fix=f"Please {_NAME_IT}",
        )


def _described(entry: Entry) -> str:
    commit = f" at {entry.commit[:7]}" if entry.commit else ""
    return f"{entry.run_id}, made on {entry.branch or 'no branch'}{commit}"
