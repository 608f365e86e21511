"""Work out where one case stands in a run that has a base commit.

A case is screened first. If the screen promotes it, fresh pairs test whether the change is to
blame. A case that fails but is not blamed is tested against what is expected, and the table
decides.
"""

from collections.abc import Mapping

from nofluke.gate.against.falls import case_fall
from nofluke.gate.against.pairs import confirm_in_pairs
from nofluke.gate.against.roles import roles_of
from nofluke.gate.against.screen import Sensitivity, screen, sensitivity, sides, weighted
from nofluke.gate.counts import (
    every_trial,
    graded,
    mostly_fails,
    planned_trials,
)
from nofluke.gate.regression.case_test import CLEARED_AFTER_RED
from nofluke.gate.replay.live import live_part
from nofluke.gate.reruns import pooled_cases
from nofluke.gate.table import ON_BOTH, CaseStatus, Fall, Seen, decide
from nofluke.model.criteria import Criteria
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import NO_TRIALS, BaseCommit, CaseResult, Counts, Summary
from nofluke.stats.exact import fisher
from nofluke.stats.sequential import MOST_ROUNDS, log_odds_of_drop

# How many cases are confirmed at a time. Once so many are red, more would only lengthen the list.
CONFIRMED_AT_ONCE = 10

# A warning needs less evidence than a red does, but few runs should carry one by chance.
_MOST_ALPHA_FOR_A_WARNING, _FALSE_WARNINGS_A_RUN = 0.005, 0.2
_FEWEST_TO_DECIDE = 3
_FEW_ENOUGH_FOR_LUCK = 2
# The base has fallen too once its own trials show that at this level, and it gets so many to do so.
ON_THE_BASE_ALPHA, _TRIES_ON_THE_BASE = 0.05, 10
# What is assumed of a case that was red or redefined before any run saw it pass.
_PRESUMED_STEADY = Counts(19, 1)


class BaseComparison:
    """Classifies single cases. It keeps no evidence: each call is given the case's counts."""

    def __init__(self, run: Summary, criteria: Criteria) -> None:
        self.run, self.criteria, self.roles = run, criteria, roles_of(run, criteria)
        self.limits = sensitivity(criteria.policies.gate)
        self.budget = extra_budget(criteria.policies.gate, run)
        recent = {**criteria.expected, **criteria.recent}
        self.history = {name: weighted(counts) for name, counts in recent.items() if counts.graded}
        self._deterministic = criteria.policies.deterministic
        self._unchanged = frozenset(self.roles.unchanged)
        self._paired = frozenset(self.roles.paired)
        self._shown = criteria.outside if criteria.is_merged else frozenset()
        self._before_edit = _before_their_edit(run, criteria, self.roles.regraded)
        # These are down on a default branch that has collapsed, which excuses nothing.
        self._unexcused = criteria.fallen.difference(criteria.inherited)
        self._unjudged = {n for run in criteria.pooled for n in run.cases_under("no_baseline")}
        unsettled = (attempt.unsettled for attempt in criteria.pooled)
        self._left_open = self._unjudged.union(*unsettled).intersection(self.roles.compared)
        # Most cases do not change between two batches, and are not screened again.
        self._screened: dict[str, tuple[CaseResult, CaseStatus | None]] = {}

    def left_open(self, own: Mapping[str, CaseResult]) -> dict[str, CaseResult]:
        """The cases that go on from the counts of earlier attempts, which left them open.

        If most of the suite failed on both versions then and passes now, that was not luck.
        """
        names = self._left_open
        passing = sum(own[name].counts.rate == 1 for name in names & self._unjudged)
        if passing > max(len(self.roles.compared) / 2, _FEW_ENOUGH_FOR_LUCK):
            names = names - self._unjudged
        return pooled_cases({name: own[name] for name in names}, self.criteria.pooled)

    def screened(self, name: str, case: CaseResult) -> CaseStatus | None:
        """A case's status without the test of its pairs. A promoted case is "pairing"."""
        known = self._screened.get(name)
        if known is None or known[0] is not case:
            known = self._screened[name] = (case, self._screen(name, case))
        return known[1]

    def screening(self, name: str, case: CaseResult) -> CaseStatus | None:
        """One case's status if it is still in the screen, which needs no other case's counts."""
        if name not in self._paired or name in self._left_open or case.missing:
            return None
        status = self._screen(name, case)
        return status if status and status.state == "screening" else None

    def since_their_edit(self, cases: Mapping[str, CaseResult]) -> dict[str, CaseStatus]:
        """Test the edited cases that the base cannot run against what they used to do.

        With no minimum pass rate there is no need, since any failure of theirs is `no_baseline`.
        """
        found = {}
        for name in self.roles.stored if self.criteria.policies.bar else ():
            case, is_new = cases[name], name not in self.criteria.expected
            if is_new and name in self._before_edit and case.confirm and not case.missing:
                found[name] = self._decided(name, None, every_trial(case))
        return {name: status for name, status in found.items() if status}

    def in_pairs(self, name: str, case: CaseResult, alpha: float) -> CaseStatus | None:
        case = as_evidence(case)
        return self._decided(name, *sides(case), confirm_in_pairs(case, alpha, self.limits))

    def _screen(self, name: str, case: CaseResult) -> CaseStatus | None:
        if case.must_pass and (every_trial(case).failures or case.errors):
            return None  # the rule for `must_pass` has decided the run already
        base, change = sides(as_evidence(case))
        if case.replay and case.replay.base_on_same_replies:
            return CaseStatus("regressed")
        # A live trial that goes wrong where no replay did may show what a replay cannot.
        is_surprise = change.errors or 0 < change.failures == every_trial(case).failures
        if case.replay_state == "unchanged" and not is_surprise:
            # What the default branch recorded is old news, unless it is graded in a new way. Any
            # other recording may be of this branch's own fall.
            is_known = self.roles.base_is_itself(name) and name in self.criteria.expected
            is_known = is_known and name not in self._before_edit and name not in self._unexcused
            status = self._decided(name, None, base + change if is_known else every_trial(case))
            is_open = status and status.state == "checking" and name in self._before_edit
            # The one live trial that a case may have so far checked the key.
            return self._on_replays(name, case, status) if is_open and change.total < 2 else status
        if name in self._unchanged:
            return self._decided(name, None, change)
        if self._deterministic:
            return self._decided(name, base, change, _without_sampling(base, change))
        if case.pairs.total or case.base_pairs.total:  # once promoted, always promoted
            weight = log_odds_of_drop(graded(base), graded(case.counts), self.limits.drop)
            return CaseStatus("pairing", weight=weight)
        status = screen(self.history.get(name, NO_TRIALS), base, change, self._limits_of(name))
        return self._decided(name, base, change, status)

    def _limits_of(self, name: str) -> Sensitivity:
        """A fall that was shown takes more to clear, since every run is another try."""
        clear = min(self.limits.clear, CLEARED_AFTER_RED)
        return self.limits._replace(clear=clear) if name in self._shown else self.limits

    def _on_replays(
        self, name: str, case: CaseResult, status: CaseStatus | None
    ) -> CaseStatus | None:
        """Spare an edited case its live trials where its replays, graded anew, are plain enough."""
        usual, now = graded(self._before_edit[name]), graded(every_trial(case))
        alpha = self.criteria.policies.gate.false_alarm_rate / len(self.roles.compared)
        if fisher(usual, now) <= alpha:
            return CaseStatus("redefined")
        return status if log_odds_of_drop(usual, now, self.limits.drop) > 0 else None

    def _decided(
        self, name: str, base: Counts | None, change: Counts, compared: CaseStatus | None = None
    ) -> CaseStatus | None:
        """Put a case through the table, once it has been `compared` with the base. Where the two
        versions send the same requests there is no `base`, and each trial stands for both."""
        if compared and compared.state != "base_ungraded":
            return compared  # It is worse than its base, or that is still open.
        if not change.failures:
            return None
        usual = self.criteria.expected.get(name)
        is_itself = False if compared else self.roles.base_is_itself(name)
        base_fell = usual is None or base is None or self._base_fell(usual, base)
        may_try = base is not None and base.total < _TRIES_ON_THE_BASE and not self._deterministic
        seen = Seen(
            "none",
            # A base that is its old self excuses only a fall that it shows too.
            base_is_itself=is_itself and (base_fell or may_try or None),
            was_shown=name in self._shown,
            is_redefined=name in self._before_edit,
        )
        if isinstance(fall := self._fall(name, seen, base, change), int):
            return CaseStatus("checking", on_change=fall)
        finding = decide(seen._replace(fall=fall))
        if finding in ON_BOTH and not base_fell and (may_try or finding == "fails_on_both"):
            return CaseStatus("checking", on_base=1) if may_try else None
        return CaseStatus(finding) if finding else None

    def _fall(self, name: str, seen: Seen, base: Counts | None, change: Counts) -> Fall | int:
        """How a case did against what is expected, or else how many more trials it takes to say."""
        expected, is_doubted = self.criteria.expected.get(name), seen.base_is_itself is False
        now = change if is_doubted or base is None else change + Counts(base.passes, base.failures)
        usual = self._before_edit.get(name) or expected
        usual = usual or (_PRESUMED_STEADY if seen.was_shown else NO_TRIALS)
        if usual.graded < (_FEWEST_TO_DECIDE if is_doubted and not self._deterministic else 1):
            base_passes = base is not None and 0 < base.total == base.passes
            return "unknown" if (not base_passes if is_doubted else mostly_fails(now)) else "none"
        fall: Fall | int = "none" if mostly_fails(usual) else "clear"
        if not self._deterministic:
            # The base cannot speak for such a case, or fell with it, so this is its only test.
            is_alone = is_doubted or seen.is_redefined or seen.was_shown or expected is None
            cases, margin = len(self.roles.compared) or 1, 0.0
            alpha = self.roles.fall_alpha / cases
            if seen.base_is_itself and not is_alone:
                alpha = min(_MOST_ALPHA_FOR_A_WARNING, _FALSE_WARNINGS_A_RUN / cases)
            elif not is_alone:
                margin = self.criteria.policies.gate.catch_drop / 2
            fall = case_fall(usual, now, alpha, self._limits_of(name), margin, is_alone)
        return "unknown" if fall == "clear" and expected is None else fall

    def _base_fell(self, usual: Counts, base: Counts) -> bool:
        if self._deterministic:
            return base.failures > 0
        return base.failures > 1 and fisher(graded(usual), graded(base)) <= ON_THE_BASE_ALPHA


def _without_sampling(base: Counts, change: Counts) -> CaseStatus | None:
    """In a deterministic suite, one trial of the base says whether a failure is new."""
    if not change.failures or base.failures:
        return None
    if not base.total:
        return CaseStatus("screening", on_base=1)
    return CaseStatus("regressed" if base.passes else "base_ungraded")


def as_evidence(case: CaseResult) -> CaseResult:
    """The trials that the tests read. Only a changed case's replays are among them."""
    return case if case.replay_state == "changed" else live_part(case)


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


def _before_their_edit(run: Summary, criteria: Criteria, regraded: set[str]) -> dict[str, Counts]:
    """How each case that was redefined or renamed used to do, until it has counts of its own.

    A new case may be a removed one under another name, so it is held to the best of those.
    """

    def used_to_do(name: str) -> Counts:
        counts = criteria.formerly.get(name, NO_TRIALS)
        return weighted(counts) if counts.graded else _PRESUMED_STEADY

    base = run.base or BaseCommit()
    # An edit that only history shows is an older commit's, which the default branch answers for.
    older = criteria.formerly if criteria.is_merged else ()
    gone = {*base.removed, *(name for name in older if name not in run.cases)}
    best_gone = max(map(used_to_do, sorted(gone)), key=lambda c: c.rate or 0.0, default=None)
    redefined, added = {*base.redefined, *older}, set(base.added)
    found = {name: criteria.expected.get(name, _PRESUMED_STEADY) for name in regraded}
    for name in run.cases.keys() - criteria.expected.keys():
        if name in redefined:
            found[name] = used_to_do(name)
        elif best_gone and (name in added or (criteria.cases and name not in criteria.cases)):
            found[name] = best_gone
    return found
