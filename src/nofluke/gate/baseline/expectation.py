"""What is expected of one case, from its accepted counts and its default-branch runs.

History can raise an expectation, and add trials to it. Only `accept` lowers one.
"""

from collections.abc import Sequence
from typing import NamedTuple

from nofluke.gate.counts import base_trials, every_trial, graded, less, same_definition, summed
from nofluke.gate.regression.case_test import drop_weight
from nofluke.gate.replay.live import live_only
from nofluke.model.criteria import AcceptedCase, AcceptedCases, Hold
from nofluke.model.summary import NO_TRIALS, CaseResult, Counts, Regression, Summary
from nofluke.stats.exact import change_point, fisher

# The levels at which history shows a sudden change, and a slow slide.
_CHANGE_ALPHA, _EROSION_ALPHA = 0.001, 0.005
# Fewer failures, or passes, than this cannot show a change at that level.
_FEWEST_TO_CHANGE = 3
# A case's best counts have been sustained once they have this many trials.
_SUSTAINED = 60
_OUTGROWN_ALPHA, _FIXED_ALPHA = 0.05, 0.03


class PastRun(NamedTuple):
    """An earlier run, with its findings arranged for looking cases up."""

    summary: Summary  # without its replays
    as_run: Summary
    regressions: dict[str, Regression]
    unsettled: frozenset[str]
    unjudged: frozenset[str]  # cases that failed in it with nothing to judge them by
    outside: frozenset[str]  # cases that fell, or could not be judged, beside its base commit
    acceptances: frozenset[str]
    can_clear: bool  # it can clear a red, since nobody chose its baseline or its base by hand
    repeats: int  # the fewest that any case had
    # The cases whose trials on its base commit are not fit for history. None means every case.
    unfit_on_base: frozenset[str] | None
    base_only: bool = False  # it ran on another branch, so only its base's trials are history
    is_undone: bool = False  # it ran under an accepted drop that has since left the file

    @property
    def suite_is_down(self) -> bool:
        report = self.summary.baseline
        return self.summary.suite_fell or bool(report and report.suite_stays_down)

    def for_history(self, name: str, seen: CaseResult) -> Counts:
        """Every trial that this run took of a default-branch commit: its own, and its base's."""
        return (NO_TRIALS if self.base_only else every_trial(seen)) + self.of_base(name, seen)

    def of_base(self, name: str, seen: CaseResult) -> Counts:
        is_unfit = self.unfit_on_base is None or name in self.unfit_on_base
        return NO_TRIALS if is_unfit or seen.base_raised > seen.raised else base_trials(seen)

    def predates(self, accepted: AcceptedCase | None) -> bool:
        """Whether the team has since accepted a drop of this case."""
        return accepted is not None and self.lacks(accepted.reset)

    def lacks(self, acceptance: str | None) -> bool:
        return acceptance is not None and acceptance not in self.acceptances


def past_run(run: Summary) -> PastRun:
    report, chose_its_base = run.baseline, run.base is not None and run.base.choice != "given"
    as_run, run = run, live_only(run)
    return PastRun(
        run,
        as_run,
        regressions={regression.case: regression for regression in run.regressions},
        unsettled=frozenset(run.unsettled),
        unjudged=run.cases_under("no_baseline"),
        outside=run.cases_under("no_baseline").union(run.outside_changes)
        if run.against
        else frozenset(),
        acceptances=frozenset(report.acceptances if report else ()),
        can_clear=report is None or report.source == "project" or chose_its_base,
        repeats=min((case.planned for case in run.cases.values()), default=0),
        unfit_on_base=_unfit_on_base(run),
    )


def _unfit_on_base(run: Summary) -> frozenset[str] | None:
    """A base's trials count as history only if it is on the default branch, was run fairly, and
    had the case as it is defined and expected today."""
    base = run.base
    if base is None or not base.merged or run.verdict == "untrusted":
        return None
    if any(not doubt.cases for doubt in base.doubts):
        return None
    doubted = [name for doubt in base.doubts for name in doubt.cases]
    doubted += (n for n, c in run.cases.items() if c.replay and c.replay.base_is_itself is False)
    return run.cases_under("no_baseline").union(doubted, base.redefined, base.added, base.accepted)


class Expectation(NamedTuple):
    """What is expected of one case."""

    counts: Counts  # the counts to test it against
    accepted: Counts  # the part of them that was accepted
    by_run: dict[int, Counts]  # the part that is history, by each run's position in history
    lately: Counts | None  # its trials since a drop, if that drop still stands
    hold: Hold | None
    best: Counts | None = None
    recent: Counts | None = None  # its trials since it was fixed or changed, if that is not all

    @property
    def before(self) -> Counts:
        """How the case did before any drop. If the drop has outlasted history, only its hold
        still knows."""
        return self.hold.baseline if self.hold and not self.counts.graded else self.counts


class Baseline(NamedTuple):
    """The accepted counts and the history that judge a `run`, and what they say of its cases."""

    run: Summary
    accepted: AcceptedCases
    history: list[PastRun]  # oldest first
    cases: dict[str, Expectation]

    @property
    def latest(self) -> PastRun | None:
        return self.history[-1] if self.history else None


def expectation(
    name: str,
    case: CaseResult,
    entry: AcceptedCase | None,
    history: Sequence[PastRun],
    *,
    deterministic: bool,
    with_base: bool = False,
) -> Expectation:
    """Read one case's accepted `entry` and its `history`, which is oldest first.

    Some trials set no expectation: those taken in quarantine or during a drop, and failures that
    are waiting to be accepted. For a run `with_base`, extra trials and the base's count too, and
    the expectation never falls below the best that the case has sustained.
    """
    if entry is not None and not same_definition(entry.hash, case.hash):
        entry = None
    accepted = entry.counts if entry and not entry.quarantined else NO_TRIALS
    by_run: dict[int, Counts] = {}
    hold, lately, best, changed_at = None, None, None, None
    for position, past in enumerate(history):
        then = past.summary
        seen = then.cases.get(name)
        if not seen or seen.quarantined or seen.copies or not same_definition(seen.hash, case.hash):
            continue
        if entry and (past.predates(entry) or then.run_id == entry.run):
            continue
        best = seen.best or best
        if name in past.unjudged and not (accepted.graded or (by_run and name in past.outside)):
            continue
        counts = past.for_history(name, seen) if with_base else seen.counts
        if seen.replay_state == "changed" and not past.base_only:
            changed_at = position
        is_first_seen = not (by_run or accepted.graded or lately or name in past.outside)
        # If history opens with a fall of the suite, only that run's base shows the rate before it.
        if is_first_seen and then.suite_fell and (before := past.of_base(name, seen)).graded:
            by_run[position] = before
        if past.base_only:
            # That branch may have taken its base down with it, so it can never show a fall.
            known = accepted + summed(by_run.values()) if counts.failures else NO_TRIALS
            is_fall = then.suite_fell or name in past.outside or _is_worse(counts, known)
            if counts.graded and lately is None and not is_fall:
                by_run[position] = counts
        elif name in past.regressions:
            hold = renewed_hold(hold, past.regressions[name], then, every_trial(seen))
            lately = (lately or NO_TRIALS) + every_trial(seen)
        elif name in past.outside:
            lately = (lately or NO_TRIALS) + every_trial(seen)
        elif past.suite_is_down or (hold and not past.can_clear):
            lately = (lately or NO_TRIALS) + seen.counts
        elif seen.replay_state == "unchanged":  # a replay shows no recovery
            if counts.graded and lately is None:
                by_run[position] = counts
        elif name not in past.unsettled:  # this run cleared the case, which ends any drop
            hold, lately = None, None
            if counts.passes or counts.failures:
                by_run[position] = counts
    if entry and entry.run and accepted.graded:
        by_run = _without_outgrown(by_run, accepted, _runs_before(entry.run, history))
    if (undone := summed(c for p, c in by_run.items() if history[p].is_undone)).failures:
        others = {p: counts for p, counts in by_run.items() if not history[p].is_undone}
        by_run = others if _is_worse(undone, accepted + summed(others.values())) else by_run
    settle = _passes_stand if deterministic else _without_changes
    accepted, by_run, fallen = settle(accepted, by_run)
    counts = accepted + summed(by_run.values())
    found = Expectation(counts, accepted, by_run, lately or fallen, hold)
    if deterministic or not with_base:
        return found
    since = {p: counts for p, counts in by_run.items() if p >= (changed_at or 0)}
    if changed_at in since:  # That run's trials of the base are from before the change.
        since[changed_at] = every_trial(history[changed_at].summary.cases[name])
    recent = _since_a_rise([accepted] * (changed_at is None) + list(since.values()))
    return _held_to_its_best(found._replace(recent=None if recent == counts else recent), best)


def _is_worse(counts: Counts, than: Counts) -> bool:
    return bool(than.graded) and fisher(graded(than), graded(counts)) <= _OUTGROWN_ALPHA


def _since_a_rise(series: list[Counts]) -> Counts:
    """The latest counts alone if they look better than those before, and else all of them.

    This errs towards a rise, since that costs only a few trials of the base.
    """
    total, later = summed(series), NO_TRIALS
    for counts in reversed(series) if total.failures >= _FEWEST_TO_CHANGE else ():
        if counts.failures:
            break
        later += counts
    has_risen = later.graded and fisher(graded(later), graded(less(total, later))) <= _FIXED_ALPHA
    return later if has_risen else total


def hold_of(regression: Regression, run: Summary) -> Hold:
    hold = Hold(regression.baseline_counts, regression.since or run.commit)
    case = run.cases.get(regression.case)
    if case and case.replay and case.replay.base_on_same_replies:
        return hold._replace(found_by="same_replies")
    is_by_pairs = case and case.replay_state == "changed" and case.pairs.total
    return hold._replace(found_by="pairs" if is_by_pairs else None)


def renewed_hold(hold: Hold | None, regression: Regression, run: Summary, trials: Counts) -> Hold:
    """The hold on a case after one more run in which it was red.

    Its trials are carried over for as long as they look like a fix, so that a fix is seen even if
    each run can take only a few.
    """
    if hold is None:
        return hold_of(regression, run)
    if (found_by := hold_of(regression, run).found_by) == "same_replies":
        return hold._replace(later=NO_TRIALS, found_by=found_by)
    later = hold.later + trials
    looks_fixed = drop_weight(graded(hold.baseline), graded(later)) < 0
    return hold._replace(later=later if looks_fixed else NO_TRIALS)


def _runs_before(run_id: str, history: Sequence[PastRun]) -> int:
    """How many runs of history came before this one. Run ids sort by time."""
    ids = [past.summary.run_id for past in history]
    return ids.index(run_id) if run_id in ids else sum(earlier < run_id for earlier in ids)


def _without_outgrown(by_run: dict[int, Counts], accepted: Counts, first: int) -> dict[int, Counts]:
    """Drop the runs before the accepted one, at position `first`, if they are clearly worse.

    The case has risen since, and they must not be read as a fall from the accepted counts.
    """
    earlier = summed(counts for position, counts in by_run.items() if position < first)
    if not (earlier.failures and _is_worse(earlier, accepted)):
        return by_run
    return {position: counts for position, counts in by_run.items() if position >= first}


def _held_to_its_best(found: Expectation, best: Counts | None) -> Expectation:
    """Expect the best counts that the case has sustained, if recent history is clearly worse.

    A slow slide drags recent history with it, so each run stores the best so far. The best follows
    history until it has enough trials. After that only a clear rise replaces it, since the luckiest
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


# The accepted counts and the history to keep, and the trials since a fall if there was one.
_Settled = tuple[Counts, dict[int, Counts], Counts | None]


def _passes_stand(accepted: Counts, by_run: dict[int, Counts]) -> _Settled:
    """A deterministic case that has ever passed is expected to pass, so its failures are a drop."""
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
