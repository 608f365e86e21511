"""The commits to search, and the counts that history already has of the rate before and after."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nofluke.analysis.bisect import Commit, CommitRange
from nofluke.commands.bisect.subject import Subject
from nofluke.gate.counts import every_trial, graded, same_definition
from nofluke.model.errors import UsageError
from nofluke.model.summary import Counts, Summary
from nofluke.stats.culprit import NO_SAMPLE
from nofluke.stats.exact import ChangePoint, Sample, change_point
from nofluke.store.accepted import ACCEPTED_FILE, key_in, read_accepted
from nofluke.store.git import ancestry, ask_git, in_project, project_root
from nofluke.store.index import entries, entries_like, summaries
from nofluke.store.worktree import resolve_commit

_RUNS_READ = 200
_CHANGE_ALPHA = 0.05


def find_range(root: Path, subject: Subject, good: str | None, bad: str | None) -> CommitRange:
    tip = _resolved(root, "--bad", bad or "HEAD")
    start = None if good is None else _resolved(root, "--good", good)
    runs = list(_runs_of(subject))
    samples = _samples_by_commit(root, tip, subject, runs)
    fall = _latest_fall(list(samples.values()))
    if start is None and fall:
        # A few trials can pass by luck, so the range reaches one run further each way.
        sampled = list(samples)
        start = sampled[max(0, fall.earliest - 2)]
        tip = tip if bad else sampled[min(fall.latest + 1, len(sampled) - 1)]
    known_good = _known_good(root, tip, subject, runs, samples)
    start = start or next((commit for commit in known_good if commit != tip), None)
    if start is None:
        raise UsageError(
            f'history has no earlier commit at which "{subject.case}" was good',
            fix="Name one with --good REF, or fetch your CI's runs with `nofluke history pull`.",
        )
    counts = (fall.before, fall.after) if fall else _gates_counts(subject, runs)
    return CommitRange(_commits(root, start, tip), *counts)


def _resolved(root: Path, flag: str, ref: str) -> str:
    try:
        return resolve_commit(root, ref)
    except UsageError:
        fix = "Check the name. A shallow clone needs `git fetch --unshallow` first."
        raise UsageError(f'git knows no commit "{ref}" here', place=flag, fix=fix) from None


def _runs_of(subject: Subject) -> Iterator[Summary]:
    """The case's stored runs, newest first. Runs with other settings count too, since a commit's
    change of settings may be the culprit."""
    named, folder = entries(subject.suite), in_project(subject.folder, project_root())
    in_folder = (run for run in summaries(named[:_RUNS_READ]) if run.suite_dir == folder)
    own = next((run for run in in_folder if subject.case in run.cases), None)
    for run in summaries((entries_like(own, named) if own else named)[:_RUNS_READ]):
        case = run.cases.get(subject.case)
        is_alike = case and same_definition(case.hash, subject.hash) and not run.dirty
        if is_alike and run.asked.set == subject.overrides:
            yield run


def _samples_by_commit(
    root: Path, tip: str, subject: Subject, runs: Sequence[Summary]
) -> dict[str, Sample]:
    """The stored trials of each commit behind `tip`, oldest first."""
    behind = ancestry(root, tip)
    # `places` lists each commit before its tree, so in reverse the commit wins.
    commits = {place: name for name, place in reversed(behind.places.items())}
    counts: dict[int, Counts] = defaultdict(Counts)
    for run in runs:
        case = run.cases[subject.case]
        for place, seen in (
            (behind.place(run.commit, run.tree), every_trial(case)),
            (behind.place(run.against, None), case.base + case.base_confirmation),
        ):
            if place is not None and seen.graded:
                counts[place] += seen
    return {commits[at]: graded(counts[at]) for at in sorted(counts, reverse=True)}


def _latest_fall(series: Sequence[Sample]) -> ChangePoint | None:
    """The clearest fall. If the clearest change is a rise, look after it, and then before it."""
    change = change_point(series, _CHANGE_ALPHA)
    if change is None or change.after.fails_more_than(change.before):
        return change
    if later := _latest_fall(series[change.at :]):
        at, earliest, latest = (change.at + index for index in later[:3])
        return later._replace(at=at, earliest=earliest, latest=latest)
    earlier = _latest_fall(series[: change.at])
    # The commit after the last bad one is good again, so the range must not reach it.
    return earlier and earlier._replace(latest=min(earlier.latest, change.at - 2))


def _known_good(
    root: Path, tip: str, subject: Subject, runs: Sequence[Summary], samples: dict[str, Sample]
) -> Iterator[str]:
    """Good commits for a history with no clear fall: the accepted one, or else the oldest."""
    file = subject.folder / ACCEPTED_FILE
    suites = read_accepted(file)
    accepted = suites.get(key_in(suites, runs[0]) if runs else subject.suite, {}).get(subject.case)
    if accepted and accepted.run:
        for run in runs:
            if run.run_id == accepted.run and run.commit:
                with suppress(UsageError):
                    yield resolve_commit(root, run.commit)
        log = ask_git(root, "log", "--format=%H", f"-S{accepted.run}", tip, "--", str(file))
        yield from (log or "").split()[-1:]
    rates = [sample.failure_rate for sample in samples.values()]
    if rates and rates[0] <= rates[-1]:
        yield next(iter(samples))


def _gates_counts(subject: Subject, runs: Sequence[Summary]) -> tuple[Sample, Sample]:
    for run in runs:
        for fell in run.regressions:
            if fell.case == subject.case:
                before = Sample(fell.baseline_trials - fell.baseline_passes, fell.baseline_trials)
                return before, Sample(fell.trials - fell.passes, fell.trials)
    return NO_SAMPLE, NO_SAMPLE


def _commits(root: Path, good: str, bad: str) -> list[Commit]:
    """The commits from good to bad, along first parents where possible. If the good one is on
    another branch, the line starts where the two branches parted."""
    start = ask_git(root, "merge-base", good, bad)
    if start is None or start == bad:
        raise UsageError(
            f"the good commit, {good[:7]}, does not come before the bad one, {bad[:7]}",
            fix="Give the older commit to --good. A shallow clone needs `git fetch --unshallow`.",
        )
    options = ("--no-show-signature", "--format=%H %P%x00%s")
    log = ask_git(root, "log", *options, "--ancestry-path", f"{start}..{bad}", "--") or ""
    between = {start: Commit(start, "")}
    for line in log.split("\n"):
        ids, _, subject = line.partition("\0")
        commit, *parents = ids.split()
        between[commit] = Commit(commit, subject, tuple(parents))
    line_of_descent = [between[bad]]
    while parents := [p for p in line_of_descent[-1].parents if p in between]:
        line_of_descent.append(between[parents[0]])
    return line_of_descent[::-1]
