"""The last word on each case and on the suite, from the base commit and the stored counts together.

A run with no base compares no case with it, so the stored counts judge them all.
"""

from functools import cached_property
from typing import get_args

from msgspec.structs import replace

from nofluke.gate.against.comparison import BaseComparison
from nofluke.gate.against.status import RunStatus
from nofluke.gate.counts import base_trials, every_trial, mostly_fails
from nofluke.gate.reasons import Names
from nofluke.gate.regression.examination import examine
from nofluke.gate.table import ON_BOTH, OPEN, REGRESSIONS, State, Statuses
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, Regression, Summary


class Findings(Statuses):
    """Each case has one state here, though `base` and `stored` may both have one for it."""

    def __init__(self, run: Summary, criteria: Criteria) -> None:
        self.run, self.criteria = (run := _with_its_pairs(run)), criteria
        self.base = base = RunStatus(BaseComparison(run, criteria), run.cases)
        self.roles, self.base_passed_nothing = base.roles, base.base_passed_nothing()
        # Another baseline may want further trials of a stored run, but has no target to take them.
        was_settled = bool(run.baseline and run.baseline.tested_trials == run.trials)
        is_closed = was_settled and not run.unsettled
        # A broken base would excuse too much, so the stored counts then judge every case.
        is_broken = bool(base.most_fell or self.base_passed_nothing)
        apart = set() if is_broken else set(self.roles.compared).difference(self.roles.stored)
        cases = {name: case for name, case in run.cases.items() if name not in apart}
        self.stored = examine(cases, self.roles.stored_criteria(), closed=is_closed or is_broken)

        self.each = {n: s for n, s in base.each.items() if not (is_closed and s.state in OPEN)}
        is_last = not (is_closed or base.is_early or base.in_state(*OPEN))
        self.wants_rounds = is_last and base.suite_state() == "open"
        for name, status in self.stored.each.items():
            both = (self.each.get(name, status), status)
            self.each[name] = min(both, key=lambda each: get_args(State).index(each.state))

        # If the red cases account for the whole fall, it is not also a fall of the suite.
        red, is_worse = self.stored.in_state(*REGRESSIONS), self.stored.suite_is_worse
        self.suite_fell_by_history = is_worse() and is_worse(without=red)
        self.suite = base.suite_finding()
        unfinished = self.stored.in_state("checking") if self.suite_fell_by_history else ()
        self.set_aside = base.set_aside.union(self.stored.set_aside, unfinished)

    def falls(self, *states: State) -> tuple[Regression, ...]:
        """How far the cases in these states fell, the furthest first."""
        falls = map(self._fall_of, self.in_state(*states))
        return tuple(sorted(falls, key=lambda fall: fall.rate - fall.baseline_rate))

    def _fall_of(self, name: str) -> Regression:
        case, since = self.base.cases[name], None
        if self.each[name].state == "regressed":
            before = (case.replay and case.replay.base_on_same_replies) or base_trials(case)
        elif name in self.stored.each and (hold := self.criteria.holds.get(name)):
            before, since = hold.baseline, hold.since
        else:
            before = self.criteria.expected[name]
        now = every_trial(case)
        counts = (before.passes, before.graded, now.passes, now.graded)
        return Regression(name, before.rate or 0.0, now.rate or 0.0, *counts, since)

    @property
    def unsettled(self) -> Names:
        in_rounds = self.base.paired_cases() if self.wants_rounds else ()
        return tuple(dict.fromkeys((*self.in_state(*OPEN, "masked"), *in_rounds)))

    @cached_property
    def excused(self) -> Names:
        """The cases whose fall is shown not to be this change's doing, now or by an earlier run."""
        # Another branch expects only what the default one has done since the fall, so it sees none.
        earlier = self.criteria.outside.intersection(self.roles.compared).difference(self.each)
        inherited = (name for name in self.criteria.inherited if name in earlier)
        failing = (name for name in inherited if every_trial(self.base.cases[name]).failures)
        return (*self.in_state("outside", "fell_again"), *failing)

    @property
    def fail_on_both(self) -> Names:
        """Also the cleared cases that pass nothing on either version, as is expected of them."""
        names = dict.fromkeys((*self.base.in_state(*ON_BOTH), *self.base.most_fell))
        for name in self.roles.compared:
            case, usual = self.base.cases[name], self.criteria.expected.get(name, NO_TRIALS)
            both = every_trial(case) + base_trials(case)
            if name not in self.each and mostly_fails(usual) and both.failures and not both.passes:
                names[name] = None
        excused = set(self.excused)
        return tuple(name for name in names if name not in excused)


def _with_its_pairs(run: Summary) -> Summary:
    """In a run stored before summaries had `base`, every extra trial was half of a fresh pair."""
    if run.against is None or run.base is not None:
        return run
    cases = {
        name: replace(case, pairs=case.confirmation, base_pairs=case.base_confirmation)
        for name, case in run.cases.items()
    }
    return replace(run, cases=cases)
