"""Which cases the base commit judges, which are left to the stored counts, and how their tests
share the false-alarm rate."""

from dataclasses import dataclass, replace
from functools import cached_property

from nofluke.gate.replay.sorting import SAME_REPLIES_SHARE
from nofluke.model.criteria import Criteria, Hold
from nofluke.model.summary import NO_TRIALS, BaseCommit, CaseResult, Choice, Doubt, Summary

# The part of the false-alarm rate for falls against what is expected: of a case, and of the suite.
_FOR_EACH_KIND_OF_FALL = 0.05

_CHOICES: dict[Choice | None, str] = {
    "merge_target": ", which this change would be merged onto",
    "branch_point": ", where this branch started",
    "merge_queue": ", the merge queue's base",
    "uncommitted": ", without your uncommitted changes",
    "last_pass": ", the last that passed on this branch",
    "before_push": ", the branch before this push",
    "parent": ", the one before this",
}


@dataclass(frozen=True)
class Roles:
    """How each active case is judged. While the suite is red, a case may have two roles."""

    paired: tuple[str, ...]  # run on both versions
    unchanged: tuple[str, ...]  # send the same request on both, so one trial stands for both
    stored: tuple[str, ...]  # judged by the stored counts
    doubts: dict[str, Doubt]  # the first doubt about each case that has any
    regraded: set[str]  # the change edits something that grades them
    reproduced: set[str]  # the base reproduces what the default branch's own job recorded of them
    criteria: Criteria

    def base_is_itself(self, name: str) -> bool | None:
        """Whether the base still is what the default branch ran. None if nothing shows either."""
        return False if name in self.doubts else name in self.reproduced or None

    @cached_property
    def compared(self) -> tuple[str, ...]:
        """The cases that are compared with the base."""
        return self.paired + self.unchanged

    @cached_property
    def _stored_share(self) -> float:
        judged = sum(name in self.criteria.expected for name in self.stored)
        return judged / (judged + len(self.compared)) if self.compared else 1.0

    @property
    def _alpha(self) -> float:
        return self.criteria.policies.gate.false_alarm_rate * (1 - self._stored_share)

    @property
    def fall_alpha(self) -> float:
        return self._alpha * _FOR_EACH_KIND_OF_FALL

    @property
    def suite_alpha(self) -> float:
        return self._alpha / 2 - self.fall_alpha

    @property
    def case_alpha(self) -> float:
        """The false-alarm rate that the promoted cases share."""
        replays = bool(self.criteria.policies.replay.enabled)
        return self.suite_alpha - self._alpha * SAME_REPLIES_SHARE * replays

    def stored_criteria(self) -> Criteria:
        """The criteria for judging the `stored` cases, with their part of the false-alarm rate."""
        policies = self.criteria.policies
        alpha = policies.gate.false_alarm_rate * (self._stored_share or 0.5)
        gate = replace(policies.gate, false_alarm_rate=alpha)
        return replace(self.criteria, policies=replace(policies, gate=gate))


def roles_of(run: Summary, criteria: Criteria) -> Roles:
    """The base judges a case unless it cannot run it, the change accepts its drop, it is still
    red from an earlier run, or it may take no extra trials."""
    base, active = run.base or BaseCommit(), run.active
    # An acceptance that records no failure accepts no drop, unless it is a part of the suite's.
    lowered = [name for name in base.accepted if criteria.expected.get(name, NO_TRIALS).failures]
    lowered = [*base.accepted] if criteria.level.graded else lowered
    held = (n for n, hold in criteria.holds.items() if not _replay_decides(active.get(n), hold))
    apart = {*base.lacking, *lowered, *held}
    compared = [n for n, case in active.items() if run.against and case.confirm and n not in apart]
    shown = {name: found for name in compared if (found := active[name].replay)}
    doubts = {name: Doubt("recordings") for name in shown if shown[name].base_is_itself is False}
    regraded: set[str] = set()
    for doubt in reversed((*base.doubts, *criteria.doubts)):
        names = set(compared).intersection(doubt.cases or compared)
        doubts |= dict.fromkeys(names, doubt)
        regraded |= names if doubt.kind == "checks" else set()
    replayed = {name for name in shown if shown[name].state == "unchanged"}
    # The default branch's job judges nothing that it records in quarantine.
    reproduced = {name for name in shown if shown[name].base_is_itself} - criteria.quarantined
    unchanged, alone = set(base.unchanged) - replayed, set(active).difference(compared)
    undone = replayed & reproduced
    return Roles(
        paired=tuple(name for name in compared if name not in unchanged),
        unchanged=tuple(name for name in compared if name in unchanged),
        stored=tuple(n for n in active if n in alone or (criteria.suite_held and n not in undone)),
        doubts=doubts,
        regraded=regraded,
        reproduced=reproduced,
        criteria=criteria,
    )


def _replay_decides(case: CaseResult | None, hold: Hold) -> bool:
    """Whether replay finds the case red again, or shows that the change to it was undone."""
    if case is None or case.replay is None:
        return False
    is_undone = case.replay.state == "unchanged" and hold.found_by is not None
    return is_undone or case.replay.base_on_same_replies is not None


def as_before(run: Summary) -> set[str]:
    """The cases for which both versions send the same requests, so one's trials stand for both."""
    replayed = {name for name, case in run.cases.items() if case.replay_state == "unchanged"}
    return replayed.union(run.base.unchanged if run.base else ())


def base_named(run: Summary) -> str:
    """The base commit in words, with why it was chosen."""
    choice = (run.base or BaseCommit()).choice
    return f"commit {(run.against or '')[:8]}{_CHOICES.get(choice, '')}"
