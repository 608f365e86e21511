"""What is expected of one case, from its accepted counts and its default-branch runs.

History raises and deepens an expectation. Only `accept` lowers one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nofluke.gate.regression.case_test import drop_weight
from nofluke.gate.samples import base_trials, every_trial, graded, same_definition, summed
from nofluke.model.criteria import AcceptedCase, Hold
from nofluke.model.findings import Regression
from nofluke.model.summary import NO_TRIALS, CaseResult, Counts, Summary
from nofluke.stats.change import change_point
from nofluke.stats.exact import fisher

_CHANGE_ALPHA = 0.001
_EROSION_ALPHA = 0.005
# Fewer failures, or passes, than this cannot show a change at that level.
_FEWEST_TO_CHANGE = 3
_SUSTAINED = 60
_OUTGROWN_ALPHA = 0.05


class PastRun(NamedTuple):
    """A run, with what it found arranged for looking cases up. `unjudged` cases failed in it with
    no baseline or bar. `repeats` are the fewest that any case had.

    `outside` cases fell on its base commit too. That commit's trials teach nothing about the `mute`
    cases, or at all if this is None. Of a lesson, they are all that counts.
    """

    summary: Summary
    named: dict[str, Regression]
    unsettled: frozenset[str]
    unjudged: frozenset[str]
    acceptances: frozenset[str]
    suite_regressed: bool
    can_clear: bool
    repeats: int
    outside: frozenset[str] = frozenset()
    mute: frozenset[str] | None = None
    is_lesson: bool = False

    def taught(self, name: str, seen: CaseResult) -> Counts:
        """Every trial of a default-branch commit, its own or its base's."""
        return (NO_TRIALS if self.is_lesson else every_trial(seen)) + self.of_base(name, seen)

    def of_base(self, name: str, seen: CaseResult) -> Counts:
        if self.mute is None or name in self.mute or seen.base_raised > seen.raised:
            return NO_TRIALS
        return base_trials(seen)

    def predates(self, accepted: AcceptedCase | None) -> bool:
        """Whether the team has since accepted a drop of this case."""
        return bool(accepted and accepted.reset and accepted.reset not in self.acceptances)


def past_run(run: Summary) -> PastRun:
    report = run.baseline
    return PastRun(
        run,
        {regression.case: regression for regression in run.regressions},
        frozenset(run.unsettled),
        frozenset(name for r in run.reasons if r.rule == "no_baseline" for name in r.cases),
        frozenset(report.acceptances if report else ()),
        bool(report and report.suite_regressed),
        report is None or report.source == "project" or _chose_its_base(run),
        min((case.planned for case in run.cases.values()), default=0),
        frozenset(run.outside_changes),
        _mute_cases(run),
    )


def _chose_its_base(run: Summary) -> bool:
    return run.base is not None and run.base.choice != "given"


def _mute_cases(run: Summary) -> frozenset[str] | None:
    witness = run.base
    if witness is None or not witness.merged or run.verdict == "untrusted":
        return None
    if any(not doubt.cases for doubt in witness.doubts):
        return None
    doubted = (name for doubt in witness.doubts for name in doubt.cases)
    unjudged = (name for r in run.reasons if r.rule == "no_baseline" for name in r.cases)
    return frozenset((*doubted, *unjudged, *witness.redefined, *witness.added, *witness.accepted))


class Expectation(NamedTuple):
    """`lately` are the trials since a drop that still stands, if one does. `by_run` has the
    history that went into `counts`, by position."""

    counts: Counts
    accepted: Counts
    by_run: dict[int, Counts]
    lately: Counts | None
    hold: Hold | None
    best: Counts | None = None

    @property
    def before(self) -> Counts:
        """A drop may outlast the history, and its hold then has the only counts from before it."""
        return self.hold.baseline if self.hold and not self.counts.graded else self.counts


def hold_of(regression: Regression, run: Summary) -> Hold:
    failures = regression.baseline_trials - regression.baseline_passes
    return Hold(Counts(regression.baseline_passes, failures), regression.since or run.commit)


def expectation(
    name: str,
    case: CaseResult,
    entry: AcceptedCase | None,
    history: Sequence[PastRun],
    *,
    deterministic: bool,
    with_base: bool = False,
) -> Expectation:
    """`history` is oldest first. Trials taken in quarantine, or during a drop, set nothing, and
    nor do failures that are waiting to be accepted.

    `with_base`, every trial is learned, and the best that the case has sustained guards the rest.
    """
    if entry is not None and not same_definition(entry.hash, case.hash):
        entry = None
    accepted = entry.counts if entry and not entry.quarantined else NO_TRIALS
    by_run: dict[int, Counts] = {}
    hold, lately, best = None, None, None
    for position, past in enumerate(history):
        seen = past.summary.cases.get(name)
        if seen is None or seen.quarantined or not same_definition(seen.hash, case.hash):
            continue
        if seen.copies:
            continue
        if entry and (past.predates(entry) or past.summary.run_id == entry.run):
            continue
        best = seen.best or best
        if name in past.unjudged and not accepted.graded:
            continue
        counts = past.taught(name, seen) if with_base else seen.counts
        is_first_seen = not (by_run or accepted.graded or lately or name in past.outside)
        # Where history opens with a fall of the suite, only that run's base says from where.
        if is_first_seen and past.suite_regressed and (before := past.of_base(name, seen)).graded:
            by_run[position] = before
        if past.is_lesson:
            if counts.graded and lately is None and name not in past.outside:
                by_run[position] = counts
        elif name in past.named:
            hold = held_on(hold, past.named[name], past.summary, every_trial(seen))
            lately = (lately or NO_TRIALS) + every_trial(seen)
        elif name in past.outside:
            lately = (lately or NO_TRIALS) + every_trial(seen)
        elif past.suite_regressed or (hold and not past.can_clear):
            lately = (lately or NO_TRIALS) + seen.counts
        elif name not in past.unsettled:
            hold, lately = None, None
            if counts.passes or counts.failures:
                by_run[position] = counts
    if entry and entry.run and accepted.graded:
        by_run = _without_outgrown(by_run, accepted, _runs_before(entry.run, history))
    settle = _last_word if deterministic else _without_changes
    accepted, by_run, fallen = settle(accepted, by_run)
    counts = accepted + summed(by_run.values())
    found = Expectation(counts, accepted, by_run, lately or fallen, hold)
    return _guarded(found, best) if with_base and not deterministic else found


def _runs_before(run_id: str, history: Sequence[PastRun]) -> int:
    """A run's id starts with its time."""
    ids = [past.summary.run_id for past in history]
    return ids.index(run_id) if run_id in ids else sum(earlier < run_id for earlier in ids)


def _without_outgrown(by_run: dict[int, Counts], accepted: Counts, first: int) -> dict[int, Counts]:
    """Worse runs from before the accepted one show a rise, and must not be read as a fall."""
    earlier = summed(counts for position, counts in by_run.items() if position < first)
    if not earlier.failures or fisher(graded(accepted), graded(earlier)) > _OUTGROWN_ALPHA:
        return by_run
    return {position: counts for position, counts in by_run.items() if position >= first}


def _guarded(found: Expectation, best: Counts | None) -> Expectation:
    """A slow slide drags recent history with it, so each run hands on the best seen so far.

    That grows until it is deep enough, and then gives way only to a clear rise: the luckiest
    stretch of all would be a rate that the case never had.
    """
    now = Counts(found.counts.passes, found.counts.failures)
    if best is None:
        return found._replace(best=now if now.graded else None)
    if not now.graded or fisher(graded(best), graded(now)) <= _EROSION_ALPHA:
        lately = found.lately or (now if now.graded else None)
        return found._replace(counts=best, lately=lately, best=best)
    has_risen = fisher(graded(now), graded(best)) <= _CHANGE_ALPHA
    is_deeper = best.graded < min(_SUSTAINED, now.graded)
    return found._replace(best=now if has_risen or is_deeper else best)


def held_on(hold: Hold | None, regression: Regression, run: Summary, trials: Counts) -> Hold:
    """`later` keeps the trials since the case last looked broken, so that a fix is seen even
    where each run can take only a few."""
    if hold is None:
        return hold_of(regression, run)
    later = hold.later + trials
    looks_fixed = drop_weight(graded(hold.baseline), graded(later)) < 0
    return hold._replace(later=later if looks_fixed else NO_TRIALS)


_Settled = tuple[Counts, dict[int, Counts], Counts | None]


def _last_word(accepted: Counts, by_run: dict[int, Counts]) -> _Settled:
    """A deterministic case that has passed is expected to pass."""
    passed = {position: counts for position, counts in by_run.items() if not counts.failures}
    if not passed and (accepted.failures or not accepted.passes):
        return accepted, by_run, None
    latest = by_run[max(by_run)] if by_run else NO_TRIALS
    return NO_TRIALS if accepted.failures else accepted, passed, latest if latest.failures else None


def _without_changes(accepted: Counts, by_run: dict[int, Counts]) -> _Settled:
    """Forget what came before a rise, and set aside what came after a fall."""
    history = summed(by_run.values())
    if min((accepted + history).failures, (accepted + history).passes) < _FEWEST_TO_CHANGE:
        return accepted, by_run, None
    series = ({-1: accepted} if accepted.graded else {}) | by_run
    change = change_point([graded(counts) for counts in series.values()], _CHANGE_ALPHA)
    if change is not None:
        first_after = list(series)[change.at]
        after = {position: c for position, c in by_run.items() if position >= first_after}
        if change.before.fails_more_than(change.after):
            return NO_TRIALS, after, None
        before = {position: c for position, c in by_run.items() if position < first_after}
        return accepted, before, summed(after.values())
    if accepted.graded and fisher(graded(accepted), graded(history)) <= _EROSION_ALPHA:
        return accepted, {}, history
    return accepted, by_run, None
