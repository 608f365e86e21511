"""Turn a run into accepted counts."""

from collections.abc import Iterable, Sequence
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.gate.counts import counts_of, every_trial, graded, mostly_fails, same_definition
from nofluke.gate.errors import breakdown, hit_outage, scored
from nofluke.gate.metrics.baseline import figures_to_accept
from nofluke.gate.reasons import is_about_a_limit
from nofluke.gate.replay.live import live_only
from nofluke.model.criteria import AcceptedCase, AcceptedCases
from nofluke.model.errors import UsageError, suggest
from nofluke.model.metrics import MetricChange
from nofluke.model.summary import Counts, Summary
from nofluke.model.words import counted, listed
from nofluke.stats.exact import fisher

# Each side's level in a two-sided test at 5%.
_AGREE_FROM = 0.025


class Changes(Struct, frozen=True):
    """What accepting a run does to each case in the file."""

    added: tuple[str, ...]
    updated: tuple[str, ...]
    lowered: tuple[str, ...]  # these are among the updated ones
    removed: tuple[str, ...]
    unchanged: tuple[str, ...]
    skipped: tuple[str, ...]  # they had no graded trial
    kept: tuple[str, ...]  # the file has more trials of them than the run, which agrees with it
    metrics: dict[str, MetricChange] = {}  # the metrics that are new to the file, or moved
    copies: tuple[str, ...] = ()  # not accepted, since their trials only repeat one answer
    spared: tuple[str, ...] = ()  # the run was red for something else, so their rates stand
    metrics_only: tuple[str, ...] = ()  # the same, if that was a limit
    accepted_skips: tuple[str, ...] = ()  # tests that used to pass, and may now be skipped


class RunSource(Struct, frozen=True):
    """Where the accepted run was made."""

    commit: str | None
    branch: str | None
    dirty: bool
    in_ci: bool


class Move(Struct, frozen=True):
    before: Counts
    now: Counts


class Accepted(Struct, frozen=True):
    """What `nofluke accept` reports."""

    file: str
    suite: str
    run_id: str
    reason: str | None
    deterministic: bool
    trials: int  # how many the middle case of those accepted has
    changes: Changes
    source: RunSource
    moves: dict[str, Move]
    written: bool


def accept(
    run: Summary,
    before: AcceptedCases,
    *,
    only: Sequence[str] = (),
    reason: str | None = None,
    today: date,
) -> tuple[dict[str, AcceptedCase], Changes]:
    """The entries after accepting a run, or `only` some of its cases, and how they changed.

    Lowering what is expected needs a `reason`. Accepting a whole run also removes the cases that it
    no longer has.
    """
    run = _without_replays(run, only)
    _check(run, only)
    names = list(dict.fromkeys(only) or run.cases)
    read = scored(run, run.policies.gate)
    copies = dict.fromkeys(name for name in names if run.cases[name].copies)
    names = [name for name in names if name not in copies]
    taken = _entries(read, [name for name in names if read.cases[name].counts.graded])
    spared = _spared(run, taken) if reason and not only else {}
    metrics_only = spared if any(map(is_about_a_limit, run.reasons)) else {}
    better_known = _better_known(run, taken, before)
    blamed = run.cases_under("regression").union(run.unsettled)
    taken |= {
        name: replace(_counts_only(before[name]), tags=taken[name].tags) for name in better_known
    }
    taken |= {name: _no_lower(taken[name], before.get(name)) for name in spared}
    lowered = tuple(n for n in _lowered(blamed, taken, before) if n not in spared)
    if lowered and not reason:
        raise UsageError(
            f"this would lower what is expected of {counted(len(lowered), 'case')}: "
            f"{listed(lowered)}",
            place=f"run {run.run_id}",
            fix="Say why with --reason, or pick other cases with --case.",
        )
    figures, moved = figures_to_accept(run, taken, before, reason)
    changed = {}  # the entries to write anew, with today's date
    for name, entry in taken.items():
        prior = before.get(name)
        why = None if name in spared and not metrics_only else reason
        is_needed = name in blamed or name in metrics_only or (why and moved)
        if prior and name in better_known and not is_needed:
            continue
        if why or prior is None or entry != _counts_only(prior):
            entry = replace(entry, date=today.isoformat(), reason=why, run=run.run_id)
            if prior:
                entry = replace(entry, reset=prior.reset, metrics_reset=prior.metrics_reset)
            if name in metrics_only:
                source = prior.run if prior and prior.counts == entry.counts else run.run_id
                entry = replace(entry, run=source, metrics_reset=run.run_id)
            elif why:
                entry = replace(entry, reset=run.run_id, metrics_reset=None)
            changed[name] = entry
    gone = (name for name in before if name not in run.cases and not before[name].is_a_skip)
    removed = () if only or run.partial else tuple(gone)
    changes = Changes(
        added=tuple(name for name in changed if name not in before),
        updated=tuple(name for name in changed if name in before),
        lowered=lowered,
        removed=removed,
        unchanged=tuple(name for name in taken if name not in changed and name not in better_known),
        kept=tuple(name for name in better_known if name not in changed),
        skipped=tuple(name for name in names if name not in taken),
        metrics=moved,
        copies=tuple(copies),
        spared=tuple(spared),
        metrics_only=tuple(metrics_only),
    )
    kept = {name: before[name] for name in before.keys() - set(removed)}
    for name in better_known:  # these keep their counts, but take today's tags and hash
        hash = run.cases[name].hash or before[name].hash
        kept[name] = replace(before[name], tags=taken[name].tags, hash=hash)
    # Record the cases that only errored, so that a later run can say why they have no baseline.
    ungraded = [name for name in changes.skipped if name not in before and run.cases[name].errors]
    after = kept | _entries(run, ungraded) | changed
    for name in taken:
        prices = run.list_prices if "cost_usd" in figures.get(name, ()) else {}
        content = run.cases[name].content
        after[name] = replace(
            after[name], metrics=figures.get(name), list_prices=prices, content=content
        )
    return after, changes


def _without_replays(run: Summary, only: Sequence[str]) -> Summary:
    """A replay is no new sample. But a case that is red on replays alone has no other."""
    live = live_only(run)
    red = {name for reason in run.reasons for name in reason.cases}.intersection(only)
    cases = live.cases | {name: run.cases[name] for name in red if not live.cases[name].planned}
    asked = [name for name in only or cases if name in cases]
    if any(run.cases[n].has_replays for n in asked) and not any(cases[n].planned for n in asked):
        raise UsageError(
            "its trials were replayed, and only live ones can be accepted",
            place=f"run {run.run_id}",
            fix="Run the suite with --no-replay, and accept that run.",
        )
    return replace(live, cases=cases)


def _check(run: Summary, only: Sequence[str]) -> None:
    """Refuse a run whose counts do not measure the target."""
    place = f"run {run.run_id}"
    if run.origin == "measure":
        fix = "Run the suite without --measure, and accept that run."
        raise UsageError("it only measured, and is never a baseline", place=place, fix=fix)
    if run.origin == "oracle":
        cause = "it checked the reference solutions, not the target"
        raise UsageError(cause, place=place, fix="Accept a run of the target.")
    if is_unfinished(run):
        cause = "it did not finish, so its counts cannot be accepted"
        raise UsageError(cause, place=place, fix="Resume it, or run the suite again.")
    if broke := breakdown(run.cases):
        cause = f"nearly every trial ended in {broke.exception}, so it measured nothing"
        raise UsageError(cause, place=place, fix="Fix the cause, and run the suite again.")
    if hit_outage(run):
        cause = "it hit an outage (too many errors or retries), so its counts cannot be accepted"
        fix = "Fix the cause, or raise max_error_share under [gate], and run the suite again."
        raise UsageError(cause, place=place, fix=fix)
    if not any(case.counts.graded for case in run.cases.values()):
        raise UsageError("it has no graded trial", place=place, fix="Accept another run.")
    for name in only:
        if name not in run.cases:
            raise UsageError(f'it has no case "{name}"', place=place, fix=suggest(name, run.cases))
        if not run.cases[name].counts.graded:
            cause = f'"{name}" has no graded trial in it'
            raise UsageError(cause, place=place, fix="Fix its errors, and run it again.")
    if all(run.cases[n].copies for n in only or run.cases if run.cases[n].counts.graded):
        cause = "its repeats are copies of one answer, so their counts cannot be accepted"
        fix = "Make the repeats differ, as the run's notes say, and run it again."
        raise UsageError(cause, place=place, fix=fix)


def _entries(run: Summary, names: list[str]) -> dict[str, AcceptedCase]:
    """The counts to accept. A regressed case keeps its extra trials, which showed its new rate.
    Another keeps those of the suite's rounds, which were not taken for how it did."""
    regressed = {regression.case for regression in run.regressions}
    entries = {}
    for name in names:
        case = run.cases[name]
        counts = every_trial(case) if name in regressed else case.counts + counts_of(case.rounds)
        entries[name] = AcceptedCase(
            counts.passes, counts.failures, counts.errors, case.hash, case.tags, case.quarantined
        )
    return entries


def _counts_only(entry: AcceptedCase) -> AcceptedCase:
    return AcceptedCase(
        entry.passes, entry.failures, entry.errors, entry.hash, entry.tags, entry.quarantined
    )


def _spared(run: Summary, names: Iterable[str]) -> dict[str, None]:
    """If the run is red for a limit, or against its base for some cases: the other cases. A reason
    is not about their pass rates."""
    others = [reason for reason in run.reasons if not is_about_a_limit(reason)]
    red = {*run.unsettled, *(name for reason in others for name in reason.cases)}
    if not run.reasons:
        red.update(run.outside_changes)
    if run.suite_fell or not (others != [*run.reasons] or (run.against and red)):
        return {}
    return dict.fromkeys(name for name in names if name not in red)


def _no_lower(entry: AcceptedCase, prior: AcceptedCase | None) -> AcceptedCase:
    """The earlier counts. With none, a case that fails gets none, as it may be red elsewhere."""
    if prior and same_definition(prior.hash, entry.hash):
        return replace(_counts_only(prior), tags=entry.tags)
    return replace(entry, passes=0, failures=0) if mostly_fails(entry.counts) else entry


def _better_known(run: Summary, taken: AcceptedCases, before: AcceptedCases) -> dict[str, None]:
    """The cases whose accepted counts agree with the run's and have more trials, and so stay.

    After a fall of the suite there are none, even though no single case shows the fall.
    """
    if run.suite_fell:
        return {}

    def agree(prior: AcceptedCase, new: AcceptedCase) -> bool:
        if run.policies.deterministic:
            return bool(prior.failures) == bool(new.failures)
        one, other = graded(prior.counts), graded(new.counts)
        return min(fisher(one, other), fisher(other, one)) > _AGREE_FROM

    return dict.fromkeys(
        name
        for name, new in taken.items()
        if (prior := before.get(name)) and prior.counts.graded > new.counts.graded
        if same_definition(prior.hash, new.hash) and prior.quarantined == new.quarantined
        if agree(prior, new)
    )


def _lowered(
    blamed: frozenset[str], taken: AcceptedCases, before: AcceptedCases
) -> tuple[str, ...]:
    """The cases that did worse than was accepted, or than the history that judged the run."""

    def is_lower(name: str, entry: AcceptedCase) -> bool:
        prior = before.get(name)
        if prior is None or not prior.counts.graded or entry.quarantined:
            return name in blamed
        if prior.quarantined:
            return name in blamed or entry.failures > 0
        return name in blamed or graded(entry.counts).fails_more_than(graded(prior.counts))

    return tuple(name for name, entry in taken.items() if is_lower(name, entry))
