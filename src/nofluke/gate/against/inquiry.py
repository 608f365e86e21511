"""Read a run that has a base commit. The sampler and the verdict use the same reading."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nofluke.gate.against.both_fail import (
    NO_FALL,
    PRESUMED_STEADY,
    Fall,
    fall_after_redefinition,
    fall_from,
)
from nofluke.gate.against.pairs import confirm_in_pairs
from nofluke.gate.against.roles import roles_of
from nofluke.gate.against.screen import CLEARED, Screened, log_odds, screen, sides, weighted
from nofluke.gate.against.sensitivity import CONFIRMED_AT_ONCE, extra_budget, sensitivity
from nofluke.gate.reruns import pooled_cases
from nofluke.gate.samples import graded
from nofluke.model.base_commit import BaseCommit
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, CaseResult, Counts, Summary
from nofluke.stats.screen import log_odds_of_drop

# A warning needs less than a red does, but few runs should carry one by chance.
_MOST_FOR_A_WARNING, _WARNINGS_A_RUN = 0.005, 0.2

_FEWEST_TO_DECIDE, _ENOUGH_FOR_A_COLLAPSE = 3, 10
_STRONG_SIGN = math.log(50)

State = Literal[
    "screening",
    "pairing",
    "checking",  # not the change's doing, and sampled to see whether it fell on both versions
    "regressed",
    "masked",
    "outside",  # it fell on both versions
    "outside_again",  # and an earlier run of the default branch showed that too
    "likely_outside",  # it looks so, but history is too thin to show it
    "redefined",
    "unwitnessed",  # it fails on both, the base is in doubt, and nothing is stored
    "fell_unwitnessed",  # the base gives no grade, and the stored counts show a fall
]
OPEN: tuple[State, ...] = ("screening", "pairing", "checking")


class Reading(NamedTuple):
    """`new` and `old` trials, or `pairs`, are wanted next. `weight` is the log odds of a fall."""

    state: State
    new: int = 0
    old: int = 0
    pairs: int = 0
    weight: float = 0.0


@dataclass
class Readings:
    """`cases` are the run's `own`, with what earlier attempts left open. `each` has those that are
    not cleared, and `set_aside` ones are not worth more trials. `is_early` says that some
    planned trial is still to come.
    """

    own: Mapping[str, CaseResult]
    cases: Mapping[str, CaseResult]
    each: dict[str, Reading] = field(default_factory=dict)
    set_aside: frozenset[str] = frozenset()
    most_fell: tuple[str, ...] = ()
    is_early: bool = False

    def named(self, *states: State) -> tuple[str, ...]:
        return tuple(name for name, found in self.each.items() if found.state in states)


class Inquiry:
    """Holds no evidence: it only remembers its reading of the cases that have not changed."""

    def __init__(self, run: Summary, cases: Mapping[str, CaseResult], criteria: Criteria) -> None:
        self.run, self.criteria, self.roles = run, criteria, roles_of(run, cases, criteria)
        self.limits = sensitivity(criteria.policies.gate)
        self.budget = extra_budget(criteria.policies.gate, cases, whole_goes=run.asked.whole_goes)
        self.history = {name: weighted(counts) for name, counts in criteria.expected.items()}
        self._unchanged = frozenset(self.roles.unchanged)
        self._paired_cases = frozenset(self.roles.paired)
        self._before = _under_old_definitions(run.base or BaseCommit(), cases, criteria)
        self._carried = {
            name
            for past in criteria.pooled
            for reason in past.reasons
            for name in (reason.cases if reason.rule == "no_baseline" else ())
        }.union(*(past.unsettled for past in criteria.pooled))
        self._read: dict[str, tuple[CaseResult, Screened, Reading | None]] = {}

    def read(self, cases: Mapping[str, CaseResult]) -> Readings:
        """A case that an earlier attempt left open goes on from where it stopped."""
        own = cases
        if carried := self._carried & cases.keys():
            pooled = pooled_cases({name: cases[name] for name in carried}, self.criteria.pooled)
            cases = {**cases, **pooled}
        found, promoted = Readings(own, cases), {}
        for name in self.roles.witnessed:
            case, known = cases[name], self._read.get(name)
            if known is None or known[0] is not case:
                if case.missing:
                    found.is_early = True
                    continue
                known = self._read[name] = (case, *self._screened(name, case))
            if known[2] is not None:
                found.each[name] = known[2]
            elif known[1].state == "promoted":
                promoted[name] = known[1].weight
        for name, weight in promoted.items():
            if reading := self._paired(name, cases[name], len(promoted), weight):
                found.each[name] = reading
        self._set_aside(found)
        return found

    def screening(self, name: str, case: CaseResult) -> Reading | None:
        """One case's screen, which needs no other case. None where it is not plainly open."""
        if name not in self._paired_cases or name in self._carried or case.missing:
            return None
        reading = self._screened(name, case)[1]
        return reading if reading and reading.state == "screening" else None

    def _screened(self, name: str, case: CaseResult) -> tuple[Screened, Reading | None]:
        old, new = sides(case)
        if case.must_pass and (new.failures or case.errors):
            return CLEARED, None  # it has decided the run already
        if self.criteria.policies.deterministic:
            return CLEARED, self._deterministic(name, old, new)
        if name in self._unchanged:
            return CLEARED, self._on_both(name, NO_TRIALS, new)
        if case.pairs.total or case.base_pairs.total:
            weight = log_odds_of_drop(graded(old), graded(case.counts), self.limits.drop)
            return Screened("promoted", weight=weight), None
        result = screen(self.history.get(name, NO_TRIALS), old, new, self.limits)
        if result.state == "open":
            return result, Reading("screening", result.new, result.old, weight=result.weight)
        if result.state == "mute":
            return result, self._without_grades(name, new)
        return result, None if result.state == "promoted" else self._on_both(name, old, new)

    def _paired(self, name: str, case: CaseResult, promoted: int, weight: float) -> Reading | None:
        state, wanted = confirm_in_pairs(case, self.roles.case_alpha / promoted, self.limits)
        if state == "cleared":
            return self._on_both(name, *sides(case))
        if state == "mute":
            return self._without_grades(name, sides(case)[1])
        return Reading("pairing" if state == "open" else state, pairs=wanted, weight=weight)

    def _deterministic(self, name: str, old: Counts, new: Counts) -> Reading | None:
        if not new.failures:
            return None
        if name not in self._unchanged:
            if not old.total:
                return Reading("screening", old=1)
            if not old.failures:
                return Reading("regressed") if old.passes else self._without_grades(name, new)
        return self._on_both(name, old, new)

    def _on_both(self, name: str, old: Counts, new: Counts) -> Reading | None:
        """The design's table for a case that is bad on both versions, from its second row."""
        if not new.failures:
            return None
        usual = self.criteria.expected.get(name)
        if name in self.roles.doubts:
            is_bad_on_both = name in self._unchanged or old.passes < old.total or not old.total
            if usual is not None and not self._is_too_thin(usual, new):
                return None
            return Reading("unwitnessed") if is_bad_on_both else None
        both = Counts(old.passes, old.failures) + new
        if (before := self._before.get(name)) is not None:
            fall = self._exact_fall(before) or fall_after_redefinition(before, both, self.limits)
            return _reading(fall, "redefined")
        if usual is None:
            return None
        if self.criteria.outside_falls_block and name in self.criteria.outside:
            alpha = self.roles.outside_alpha
            fall = self._exact_fall(usual) or fall_from(usual, both, alpha, self.limits)
            if fall.state != "likely":
                return _reading(fall, "outside_again")
        alpha = min(_MOST_FOR_A_WARNING, _WARNINGS_A_RUN / len(self.roles.witnessed))
        fall = self._exact_fall(usual) or fall_from(usual, both, alpha, self.limits)
        return _reading(fall, "outside")

    def _is_too_thin(self, usual: Counts, new: Counts) -> bool:
        """Stored counts that could not show the fall that they suggest decide nothing."""
        if self.criteria.policies.deterministic:
            return False
        fall = fall_from(usual, new, self.roles.stored_case_alpha, self.limits)
        # Luck in a short history often suggests a fall, so only a strong sign counts.
        has_collapsed = not new.passes and usual.graded < _ENOUGH_FOR_A_COLLAPSE
        is_strong = has_collapsed or log_odds(usual, new, self.limits.drop) > _STRONG_SIGN
        return usual.graded < _FEWEST_TO_DECIDE or (fall.state == "likely" and is_strong)

    def _without_grades(self, name: str, new: Counts) -> Reading | None:
        """The base raises or errors where the new version answers, so the stored counts decide."""
        if name in self.roles.doubts:
            return self._on_both(name, NO_TRIALS, new)
        if not new.failures:
            return None
        usual = self.history.get(name)
        if usual is None or self._is_too_thin(usual, new):
            return Reading("unwitnessed")
        fall = self._exact_fall(usual)
        if fall is None:
            fall = fall_from(usual, new, self.roles.outside_alpha, self.limits)
            is_clear = log_odds(usual, new, self.limits.drop) < self.limits.clear
            if fall == NO_FALL and not is_clear and new.total < self.limits.most_screened:
                fall = Fall("open", 1)
        return (
            Reading("unwitnessed") if fall.state == "likely" else _reading(fall, "fell_unwitnessed")
        )

    def _exact_fall(self, before: Counts) -> Fall | None:
        if not self.criteria.policies.deterministic:
            return None
        return Fall("fell") if before.passes > before.failures else NO_FALL

    def _set_aside(self, found: Readings) -> None:
        """Once the run is red for certain, the remaining cases could only add names."""
        waiting = found.named("pairing", "checking")
        if len(found.named("regressed", "masked", "redefined")) >= CONFIRMED_AT_ONCE:
            found.set_aside = frozenset(waiting)
            return
        fell = found.named("outside", "outside_again", "likely_outside")
        most = (len(self.roles.witnessed) + len(self.criteria.holds)) / 2
        if len(fell) > most or (len(fell) >= CONFIRMED_AT_ONCE and len(fell + waiting) > most):
            found.most_fell, found.set_aside = fell + waiting, frozenset(waiting)


def _reading(fall: Fall, fell: State) -> Reading | None:
    if fall.state == "open":
        return Reading("checking", new=fall.wanted)
    return {"fell": Reading(fell), "likely": Reading("likely_outside")}.get(fall.state)


def _under_old_definitions(
    witness: BaseCommit, cases: Mapping[str, CaseResult], criteria: Criteria
) -> dict[str, Counts]:
    """How each case that was redefined or renamed used to do, until it is accepted.

    Any new case may be one that left, under another name.
    """

    def used_to_do(name: str) -> Counts:
        counts = criteria.formerly.get(name, NO_TRIALS)
        return weighted(counts) if counts.graded else PRESUMED_STEADY

    gone = {*witness.removed, *(name for name in criteria.formerly if name not in cases)}
    best_gone = max(map(used_to_do, sorted(gone)), key=lambda c: c.rate or 0.0, default=None)
    redefined, added = {*witness.redefined, *criteria.formerly}, set(witness.added)
    found = {}
    for name in cases.keys() - criteria.expected.keys():
        if name in redefined:
            found[name] = used_to_do(name)
        elif best_gone and (name in added or (criteria.cases and name not in criteria.cases)):
            found[name] = best_gone
    return found
