"""Where a whole run stands beside its base commit: every case, and then the suite.

The sampler and the verdict both read the run through `RunStatus`, so they agree.
"""

from collections.abc import Mapping
from functools import cached_property

from nofluke.gate.against.comparison import (
    CONFIRMED_AT_ONCE,
    ON_THE_BASE_ALPHA,
    BaseComparison,
    as_evidence,
)
from nofluke.gate.against.falls import LARGE_FOR_A_SUITE, known_drift, suite_fell
from nofluke.gate.against.pairs import SuiteState, confirm_in_rounds
from nofluke.gate.against.roles import as_before
from nofluke.gate.against.screen import sides
from nofluke.gate.counts import (
    base_trials,
    counts_of,
    every_trial,
    mostly_fails,
)
from nofluke.gate.table import ON_BOTH, RED, Seen, State, Statuses, decide
from nofluke.model.summary import NO_TRIALS, CaseResult, Counts

# A fall of the suite that the default branch has shown stands while it shows at this level.
_STILL_DOWN_ALPHA = 0.07


class RunStatus(Statuses):
    """Where every case stands, and the suite as a whole, given the trials so far."""

    def __init__(self, comparison: BaseComparison, own: Mapping[str, CaseResult]) -> None:
        self.run, self.criteria = comparison.run, comparison.criteria
        self.roles, self.history = comparison.roles, comparison.history
        self._drift = known_drift(self.criteria.drift, self.criteria.runs)
        self.own = own  # the counts of this run alone, to which `cases` adds earlier attempts'
        self.cases = {**own, **pooled} if (pooled := comparison.left_open(own)) else own
        self.each = comparison.since_their_edit(own) if self.run.against else {}
        self.is_early = False  # some planned trial is still to come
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
        # With a minimum pass rate, the team has said how many failures it expects.
        has_bar, expected = self.criteria.policies.bar is not None, self.criteria.expected
        fell = tuple(name for name in self.in_state(*ON_BOTH) if name in expected or not has_bar)
        half = (len(self.roles.compared) + len(self.criteria.holds)) / 2
        if len(fell) > half or (len(fell) >= CONFIRMED_AT_ONCE and len(fell + waiting) > half):
            self.most_fell, self.set_aside = fell + waiting, frozenset(waiting)

    def paired_cases(self) -> dict[str, CaseResult]:
        """The cases that the suite's test is over."""
        paired = ((name, self.own[name]) for name in self.roles.paired)
        return {n: as_evidence(case) for n, case in paired if case.replay_state != "unchanged"}

    @cached_property
    def _tests_the_suite(self) -> bool:
        """Not if single cases have decided the run."""
        must_pass = (case for name in self.roles.compared if (case := self.own[name]).must_pass)
        return not (
            self.most_fell
            or self.in_state(*RED)
            or self.criteria.policies.deterministic
            or any(every_trial(case).failures for case in must_pass)
        )

    def suite_state(self) -> SuiteState:
        """Where the suite's comparison with the base stands."""
        if not self._tests_the_suite:
            return "cleared"
        red = [attempt for attempt in self.criteria.pooled if attempt.suite_regressed]
        is_suspect = bool(red or self.criteria.suite_held or self.criteria.suite_outside)
        cases, alpha = self.paired_cases(), self.roles.suite_alpha
        return confirm_in_rounds(cases, self.history, red, alpha, is_suspect=is_suspect)

    def against_expected(self) -> dict[str, tuple[Counts, Counts]]:
        """What is expected of each case that is not red against its base, and its trials that were
        not picked for looking bad. The default branch is held to its best, since a slow slide drags
        history with it."""
        criteria, found = self.criteria, {}
        best = criteria.best if criteria.is_merged else {}
        for name in self.roles.compared:
            status = self.each.get(name)
            if name in criteria.expected and (status is None or status.state in ON_BOTH):
                case = self.own[name]
                case = as_evidence(case) if self.roles.base_is_itself(name) else case
                now = case.counts + counts_of(case.rounds) if case.planned else base_trials(case)
                found[name] = (best.get(name) or criteria.expected[name], now)
        return found

    def suite_finding(self) -> State | None:
        """Put the suite through the table. The cases with the least excuse are tried first."""
        state, criteria = self.suite_state(), self.criteria
        if self.in_state("regressed") and (self.set_aside or self._others_fell()):
            return "regressed"
        if state != "cleared" or self.run.partial or not self._tests_the_suite:
            return decide(Seen("none", is_worse_than_base=state in ("regressed", "held")))
        each, group = self.against_expected(), list[str]()
        was_shown = criteria.suite_outside
        alpha = _STILL_DOWN_ALPHA if was_shown else self.roles.fall_alpha
        # Neither one case, nor those with a clear fall of their own, make a fall of the suite.
        apart = self.in_state("fell_again", "outside", "unexplained")
        apart = apart or (min(each, key=lambda name: _gain(*each[name]), default=""),)
        for is_itself in (False, None, True):
            group += (name for name in each if self.roles.base_is_itself(name) is is_itself)
            margin = 0.0 if is_itself is False or was_shown else LARGE_FOR_A_SUITE
            level = (len(self.roles.compared), self._drift, alpha, margin)
            rest = [each[name] for name in group if name not in apart]
            if not suite_fell([each[name] for name in group], *level):
                continue
            same = as_before(self.run)
            on_base = [
                each[name] if name in same else (each[name][0], base_trials(self.own[name]))
                for name in group
            ]
            if was_shown or (_is_lower(rest) and (is_itself is False or _is_lower(on_base))):
                return decide(Seen("clear", is_itself, was_shown=was_shown))
        return None

    def leaves_a_fall_standing(self) -> bool:
        """Whether the default branch had shown a fall of the suite, which this run did not test."""
        criteria = self.criteria
        was_down = criteria.is_merged and (criteria.suite_outside or criteria.suite_held)
        return was_down and not (self._tests_the_suite and self.suite_state() == "cleared")

    def _others_fell(self) -> bool:
        """Whether the cases that are not red fell too. The run is red already, so no rounds are
        taken, and this only decides whether it is a drop of the suite that is fixed or accepted."""
        red, others = self.in_state(*RED), []
        for name, case in self.paired_cases().items():
            base, change = sides(case)
            others += [] if name in red else [(base + self.history.get(name, NO_TRIALS), change)]
        return suite_fell(others, 0, self._drift, self.roles.fall_alpha, 0.0)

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


def _gain(usual: Counts, now: Counts) -> float:
    return 0.0 if now.rate is None else now.rate - (usual.rate or 0.0)


def _is_lower(cases: list[tuple[Counts, Counts]]) -> bool:
    return suite_fell(cases, 0, 0.0, ON_THE_BASE_ALPHA, 0.0)
