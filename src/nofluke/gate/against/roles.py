"""Which cases the base commit can speak for, and which are left to the stored counts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from nofluke.model.base_commit import BaseCommit, Doubt
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, CaseResult, Summary

# The part of the false-alarm rate for a fall on both versions that the default branch shows twice.
_FOR_OUTSIDE_FALLS = 0.1


@dataclass(frozen=True)
class Roles:
    """`paired` cases run on both versions, and `unchanged` ones stand for both. The stored counts
    judge the `stored` ones: alone, or beside the pairs where the base is in doubt.

    `doubts` has each doubted case's first doubt.
    """

    paired: tuple[str, ...]
    unchanged: tuple[str, ...]
    stored: tuple[str, ...]
    doubts: dict[str, Doubt]
    criteria: Criteria

    @cached_property
    def witnessed(self) -> tuple[str, ...]:
        return self.paired + self.unchanged

    @cached_property
    def _stored_share(self) -> float:
        judged = sum(name in self.criteria.expected for name in self.stored)
        return judged / max(1, judged + len(self.witnessed))

    @property
    def alpha(self) -> float:
        """The false-alarm rate of the pairs: half for the cases, and half for the suite."""
        return self.criteria.policies.gate.false_alarm_rate * (1 - self._stored_share)

    @property
    def outside_alpha(self) -> float:
        return self.alpha * _FOR_OUTSIDE_FALLS / max(1, len(self.witnessed))

    @property
    def case_alpha(self) -> float:
        """Shared among the promoted cases."""
        share = _FOR_OUTSIDE_FALLS if self.criteria.outside_falls_block else 0.0
        return self.alpha * (0.5 - share)

    @property
    def stored_case_alpha(self) -> float:
        rate = self.criteria.policies.gate.false_alarm_rate * (self._stored_share or 0.5)
        return rate / 2 / max(1, len(self.stored))

    def stored_criteria(self) -> Criteria:
        policies = self.criteria.policies
        rate = policies.gate.false_alarm_rate * (self._stored_share or 0.5)
        gate = replace(policies.gate, false_alarm_rate=rate)
        return replace(self.criteria, policies=replace(policies, gate=gate), cases={})


def roles_of(run: Summary, cases: Mapping[str, CaseResult], criteria: Criteria) -> Roles:
    witness = run.base or BaseCommit()
    # An acceptance that records no failure accepts no drop.
    lowered = (n for n in witness.accepted if criteria.expected.get(n, NO_TRIALS).failures)
    apart = {*witness.lacking, *lowered, *criteria.holds}
    active = [name for name, case in cases.items() if not case.quarantined]
    witnessed = [name for name in active if name not in apart and cases[name].confirm]
    doubts: dict[str, Doubt] = {}
    for doubt in reversed((*witness.doubts, *criteria.doubts)):
        doubts |= dict.fromkeys(set(witnessed).intersection(doubt.cases or witnessed), doubt)
    unchanged, alone = set(witness.unchanged), set(active).difference(witnessed)
    return Roles(
        paired=tuple(name for name in witnessed if name not in unchanged),
        unchanged=tuple(name for name in witnessed if name in unchanged),
        stored=tuple(n for n in active if n in alone or n in doubts or criteria.suite_held),
        doubts=doubts,
        criteria=criteria,
    )
