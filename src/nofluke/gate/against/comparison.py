"""Work out where each case stands in a run that has a base commit.

A case is screened first. If the screen promotes it, fresh pairs test whether the change is to
blame. A case that fails but is not blamed may still have fallen on both versions, which history
can show. The sampler and the verdict both read the run through `RunStatus`, so they agree.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

from nofluke.gate.against.pairs import SuiteState, confirm_in_pairs, confirm_in_rounds
from nofluke.gate.against.roles import roles_of
from nofluke.gate.against.screen import (
    PROMOTE,
    Sensitivity,
    log_odds,
    screen,
    sensitivity,
    sides,
    trials_to_settle,
    weighted,
)
from nofluke.gate.against.status import RED, CaseStatus, State
from nofluke.gate.counts import base_trials, every_trial, graded, mostly_fails, planned_trials
from nofluke.gate.regression.case_test import MOST_TRIALS
from nofluke.gate.replay.live import live_part
from nofluke.gate.reruns import pooled_cases
from nofluke.model.criteria import Criteria
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import NO_TRIALS, BaseCommit, CaseResult, Counts, Summary
from nofluke.stats.exact import Sample, critical_failures, fisher
from nofluke.stats.sequential import MOST_ROUNDS, log_odds_of_drop

# How many cases are confirmed at a time. Once so many are red, more would only lengthen the list.
CONFIRMED_AT_ONCE = 10

# A warning needs less evidence than a red does, but few runs should carry one by chance.
_MOST_ALPHA_FOR_A_WARNING, _FALSE_WARNINGS_A_RUN = 0.005, 0.2
# Log odds of a fall: enough to sample a case further, and enough to distrust a thin history.
_WORTH_A_LOOK, _STRONG_SIGN = math.log(3), math.log(50)
# Trials of history: the fewest that can judge a case, and enough to judge one that passes nothing.
_FEWEST_TO_DECIDE, _ENOUGH_FOR_A_COLLAPSE = 3, 10
# What is assumed of a case that was redefined before any run saw it.
_PRESUMED_STEADY = Counts(19, 1)
_LIKELY_FALL = CaseStatus("likely_outside")


class BaseComparison:
    """Classifies single cases. It keeps no evidence: each call is given the case's counts."""

    def __init__(self, run: Summary, criteria: Criteria) -> None:
        self.run, self.criteria, self.roles = run, criteria, roles_of(run, criteria)
        self.limits = sensitivity(criteria.policies.gate)
        self.budget = extra_budget(criteria.policies.gate, run)
        self.history = {name: weighted(counts) for name, counts in criteria.expected.items()}
        self._deterministic = criteria.policies.deterministic
        self._unchanged = frozenset(self.roles.unchanged)
        self._paired = frozenset(self.roles.paired)
        self._before_edit = _before_their_edit(run, criteria)
        self.left_open = {
            name
            for attempt in criteria.pooled
            for name in (*attempt.cases_under("no_baseline"), *attempt.unsettled)
        }
        # Most cases do not change between two batches, and are not screened again.
        self._screened: dict[str, tuple[CaseResult, CaseStatus | None]] = {}

    def screened(self, name: str, case: CaseResult) -> CaseStatus | None:
        """A case's status without the test of its pairs. A promoted case is "pairing"."""
        known = self._screened.get(name)
        if known is None or known[0] is not case:
            known = self._screened[name] = (case, self._screen(name, case))
        return known[1]

    def screening(self, name: str, case: CaseResult) -> CaseStatus | None:
        """One case's status if it is still in the screen, which needs no other case's counts."""
        if name not in self._paired or name in self.left_open or case.missing:
            return None
        status = self._screen(name, case)
        return status if status and status.state == "screening" else None

    def in_pairs(self, name: str, case: CaseResult, alpha: float) -> CaseStatus | None:
        case = as_evidence(case)
        return self._or_by_history(name, *sides(case), confirm_in_pairs(case, alpha, self.limits))

    def _screen(self, name: str, case: CaseResult) -> CaseStatus | None:
        if case.must_pass and (every_trial(case).failures or case.errors):
            return None  # the rule for `must_pass` has decided the run already
        if case.replay and case.replay.base_on_same_replies:
            return CaseStatus("regressed")
        base, change = sides(as_evidence(case))
        if case.replay_state == "unchanged" and change.passes == change.total:
            # The change is no worse than its base, but both may have fallen. Replays are old news,
            # except under checks that history has never seen.
            is_known = name in self.criteria.expected
            return self._not_blamed(
                name, NO_TRIALS, base + change if is_known else every_trial(case)
            )
        if self._deterministic:
            return self._without_sampling(name, base, change)
        if name in self._unchanged:
            return self._not_blamed(name, NO_TRIALS, change)
        if case.pairs.total or case.base_pairs.total:  # once promoted, always promoted
            weight = log_odds_of_drop(graded(base), graded(case.counts), self.limits.drop)
            return CaseStatus("pairing", weight=weight)
        status = screen(self.history.get(name, NO_TRIALS), base, change, self.limits)
        return self._or_by_history(name, base, change, status)

    def _or_by_history(
        self, name: str, base: Counts, change: Counts, status: CaseStatus | None
    ) -> CaseStatus | None:
        """Turn to history if the base cleared the case, or gave no grade to compare with."""
        if status is None:
            return self._not_blamed(name, base, change)
        return self._by_history_alone(name, change) if status.state == "base_ungraded" else status

    def _without_sampling(self, name: str, base: Counts, change: Counts) -> CaseStatus | None:
        """In a deterministic suite, one trial of the base says whether a failure is new."""
        if not change.failures:
            return None
        if name not in self._unchanged:
            if not base.total:
                return CaseStatus("screening", on_base=1)
            if base.passes and not base.failures:
                return CaseStatus("regressed")
            if not base.graded:
                return self._by_history_alone(name, change)
        return self._not_blamed(name, base, change)

    def _not_blamed(self, name: str, base: Counts, change: Counts) -> CaseStatus | None:
        """Classify a case that is no worse on the change, but may have fallen on both versions.

        This follows the table "When both versions fail" in docs/baselines.md.
        """
        if not change.failures:
            return None
        usual = self.criteria.expected.get(name)
        if name in self.roles.doubts:
            if usual is not None and not self._is_too_thin(usual, change):
                return None  # the stored counts judge it
            base_is_bad = name in self._unchanged or base.passes < base.total or not base.total
            return CaseStatus("unjudged") if base_is_bad else None
        both = Counts(base.passes, base.failures) + change
        if (before := self._before_edit.get(name)) is not None:
            if self._deterministic:
                return _exact_fall(before, "redefined")
            return _fall_since_edit(before, both, self.limits)
        if usual is None:
            return None
        if self.criteria.outside_falls_block and name in self.criteria.outside:
            fall = self._fall(usual, both, self.roles.outside_alpha, "outside_again")
            if fall != _LIKELY_FALL:
                return fall
        alpha = min(_MOST_ALPHA_FOR_A_WARNING, _FALSE_WARNINGS_A_RUN / len(self.roles.compared))
        return self._fall(usual, both, alpha, "outside")

    def _by_history_alone(self, name: str, change: Counts) -> CaseStatus | None:
        """Classify a case on which the base raises or errors, although the change answers."""
        if name in self.roles.doubts:
            return self._not_blamed(name, NO_TRIALS, change)
        if not change.failures:
            return None
        usual, limits = self.history.get(name), self.limits
        if usual is None or self._is_too_thin(usual, change):
            return CaseStatus("unjudged")
        fall = self._fall(usual, change, self.roles.outside_alpha, "fell_by_history")
        if fall == _LIKELY_FALL:
            return CaseStatus("unjudged")
        if fall is None and not self._deterministic and change.total < limits.most_screened:
            # Nothing else will look at this case, so sample it until the screen would clear it.
            is_clear = log_odds(usual, change, limits.drop) < limits.clear
            return None if is_clear else CaseStatus("checking", on_change=1)
        return fall

    def _is_too_thin(self, usual: Counts, change: Counts) -> bool:
        """Whether history is too short to judge a case: it has hardly any trials, or it strongly
        suggests a fall that no number of further trials could confirm."""
        if self._deterministic:
            return False
        fall = self._fall(usual, change, self.roles.stored_case_alpha, "fell_by_history")
        # Luck in a short history often suggests a fall, so only a strong sign counts.
        has_collapsed = not change.passes and usual.graded < _ENOUGH_FOR_A_COLLAPSE
        is_strong = has_collapsed or log_odds(usual, change, self.limits.drop) > _STRONG_SIGN
        return usual.graded < _FEWEST_TO_DECIDE or (fall == _LIKELY_FALL and is_strong)

    def _fall(self, usual: Counts, now: Counts, alpha: float, if_fell: State) -> CaseStatus | None:
        if self._deterministic:
            return _exact_fall(usual, if_fell)
        return _fall_from(usual, now, alpha, self.limits, if_fell)


class RunStatus:
    """Where every case stands, and the suite as a whole, given the trials so far."""

    def __init__(self, comparison: BaseComparison, own: Mapping[str, CaseResult]) -> None:
        self.run, self.criteria = comparison.run, comparison.criteria
        self.roles, self.history = comparison.roles, comparison.history
        self.own = own  # the counts of this run alone
        self.cases = own  # the same, plus earlier attempts' for the cases that they left open
        if left_open := {name: own[name] for name in comparison.left_open & own.keys()}:
            self.cases = {**own, **pooled_cases(left_open, self.criteria.pooled)}
        self.each: dict[str, CaseStatus] = {}  # the cases that are not cleared
        self.is_early = False  # some planned trial is still to come
        self.set_aside = frozenset[str]()  # open cases that are not worth more trials
        self.most_fell: tuple[str, ...] = ()  # the cases that fell on both versions, if most did
        self._classify(comparison)
        self._stop_sampling()

    def _classify(self, comparison: BaseComparison) -> None:
        promoted = {}
        for name in self.roles.compared:
            if (case := self.cases[name]).missing:
                self.is_early = True
            elif (status := comparison.screened(name, case)) and status.state == "pairing":
                promoted[name] = status.weight
            elif status:
                self.each[name] = status
        for name, weight in promoted.items():
            alpha = self.roles.case_alpha / len(promoted)
            if status := comparison.in_pairs(name, self.cases[name], alpha):
                self.each[name] = status._replace(weight=weight)

    def _stop_sampling(self) -> None:
        """Set the open cases aside once many are red, or most have fallen on both versions."""
        waiting = self.in_state("pairing", "checking")
        if len(self.in_state(*RED)) >= CONFIRMED_AT_ONCE:
            self.set_aside = frozenset(waiting)
            return
        fell = self.in_state("outside", "outside_again", "likely_outside")
        half = (len(self.roles.compared) + len(self.criteria.holds)) / 2
        if len(fell) > half or (len(fell) >= CONFIRMED_AT_ONCE and len(fell + waiting) > half):
            self.most_fell, self.set_aside = fell + waiting, frozenset(waiting)

    def in_state(self, *states: State) -> tuple[str, ...]:
        return tuple(name for name, status in self.each.items() if status.state in states)

    def paired_cases(self) -> dict[str, CaseResult]:
        """The cases that the suite's test is over."""
        paired = ((name, self.own[name]) for name in self.roles.paired)
        return {n: as_evidence(case) for n, case in paired if case.replay_state != "unchanged"}

    def suite_state(self) -> SuiteState:
        """Where the test of the whole suite stands. It is skipped if single cases have decided
        the run, or the change accepts a drop of most cases."""
        accepted = self.run.base.accepted if self.run.base else ()
        is_decided = self.most_fell or self.in_state(*RED)
        if is_decided or self.criteria.policies.deterministic or 2 * len(accepted) > len(self.own):
            return "cleared"
        cases = self.paired_cases()
        if any(case.must_pass and every_trial(case).failures for case in cases.values()):
            return "cleared"
        red = [attempt for attempt in self.criteria.pooled if attempt.suite_regressed]
        is_suspect, alpha = bool(red or self.criteria.suite_held), self.roles.alpha / 2
        return confirm_in_rounds(cases, self.history, red, alpha, is_suspect=is_suspect)

    def base_passed_nothing(self) -> tuple[str, ...]:
        """If the base was tried and has yet to pass any trial: the cases that fail today."""
        cases, roles = self.cases, self.roles
        if any(base_trials(cases[name]).passes for name in roles.paired):
            return ()
        replayed = (name for name in roles.paired if cases[name].replay_state == "unchanged")
        if any(every_trial(cases[name]).passes for name in (*roles.unchanged, *replayed)):
            return ()
        if not (roles.unchanged or any(base_trials(cases[name]).total for name in roles.paired)):
            return ()
        failing = tuple(name for name in roles.compared if every_trial(cases[name]).failures)
        # A filter may pick just the cases that are known to fail, which say nothing of the base.
        are_known = all(mostly_fails(self.history.get(name, NO_TRIALS)) for name in failing)
        return () if self.run.partial and are_known else failing


def as_evidence(case: CaseResult) -> CaseResult:
    """The trials that the tests read. Only a changed case's replays are among them."""
    return live_part(case) if case.has_replays and case.replay_state != "changed" else case


def extra_budget(policy: GatePolicy, run: Summary) -> int:
    """The most extra trials, on both versions together.

    Unless the user set it, the budget has room for every case to be screened and to take part in
    every round, and for a few cases to be screened and paired at full length.
    """
    if policy.confirm_budget is not None:
        return policy.confirmation_trials(planned_trials(run.cases))
    limits, cases = sensitivity(policy), len(run.cases)
    each = 4 * limits.steady_passes + 2 * MOST_ROUNDS
    longest = 2 * (limits.most_screened + limits.most_pairs)
    at_full_length = cases if run.asked.all_cases_at_once else min(cases, 2 * CONFIRMED_AT_ONCE)
    return cases * each + at_full_length * longest


def _exact_fall(before: Counts, if_fell: State) -> CaseStatus | None:
    """In a deterministic suite, a failing case fell if it used to pass."""
    return CaseStatus(if_fell) if before.passes > before.failures else None


@lru_cache(maxsize=1 << 16)
def _fall_from(
    usual: Counts, now: Counts, alpha: float, limits: Sensitivity, if_fell: State
) -> CaseStatus | None:
    """Test a case against its history by Fisher's test, but only if the fall also looks large."""
    before, after = graded(usual), graded(now)
    if not before.trials or log_odds_of_drop(before, after, limits.drop) < _WORTH_A_LOOK:
        return None
    if fisher(before, after) <= alpha:
        return CaseStatus(if_fell)
    needed = critical_failures(before, MOST_TRIALS, alpha)
    if needed is None or now.total >= MOST_TRIALS or needed / MOST_TRIALS > after.failure_rate:
        return _LIKELY_FALL
    for more in range(1, 4):
        if fisher(before, Sample(after.failures + more, after.trials + more)) <= alpha:
            return CaseStatus("checking", on_change=more)
    return CaseStatus("checking", on_change=4)


@lru_cache(maxsize=1 << 12)
def _fall_since_edit(before: Counts, now: Counts, limits: Sensitivity) -> CaseStatus | None:
    """Whether a case does clearly worse than it did under its earlier definition."""
    now = Counts(now.passes, now.failures)
    odds = log_odds_of_drop(graded(before), graded(now), limits.drop)
    if odds < limits.clear:
        return None
    if odds > PROMOTE or now.total >= limits.most_screened // 2:
        return CaseStatus("redefined") if odds > 0 else None
    return CaseStatus("checking", on_change=trials_to_settle(before, now, limits))


def _before_their_edit(run: Summary, criteria: Criteria) -> dict[str, Counts]:
    """How each case that was redefined or renamed used to do, until it has counts of its own.

    A new case may be a removed one under another name, so it is held to the best of those.
    """

    def used_to_do(name: str) -> Counts:
        counts = criteria.formerly.get(name, NO_TRIALS)
        return weighted(counts) if counts.graded else _PRESUMED_STEADY

    base = run.base or BaseCommit()
    # An edit that only history shows is an older commit's, which the default branch answers for.
    older = criteria.formerly if criteria.outside_falls_block else ()
    gone = {*base.removed, *(name for name in older if name not in run.cases)}
    best_gone = max(map(used_to_do, sorted(gone)), key=lambda c: c.rate or 0.0, default=None)
    redefined, added = {*base.redefined, *older}, set(base.added)
    found = {}
    for name in run.cases.keys() - criteria.expected.keys():
        if name in redefined:
            found[name] = used_to_do(name)
        elif best_gone and (name in added or (criteria.cases and name not in criteria.cases)):
            found[name] = best_gone
    return found
