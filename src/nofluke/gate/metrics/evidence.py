"""Everything that one run knows about one metric, and whether it needs more fresh pairs."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

from nofluke.gate.against.roles import roles_of
from nofluke.gate.metrics.change import is_reported, only, planned_figures
from nofluke.gate.metrics.limits import alpha_of, crosses, is_past, limits_of
from nofluke.gate.metrics.tally import in_order
from nofluke.model.criteria import Criteria
from nofluke.model.metrics import ByCase, CaseMetrics, Limit, MetricBaseline, Moments
from nofluke.model.summary import BaseCommit, Summary
from nofluke.stats.means import Shift, shift
from nofluke.stats.sequential import MOST_ROUNDS

_SCREEN_ALPHA = 0.2
_STANDARD_ERRORS_TO_STOP = 1.65


@dataclass(frozen=True)
class Evidence:
    """One metric's figures in this run, on its base commit, and in the baseline.

    A case whose base is in doubt may be both paired and unpaired. One that sends the same request
    on both versions is neither.
    """

    run: Summary
    metric: str
    limit: Limit | None
    now: ByCase  # the planned trials
    stored: MetricBaseline
    base: ByCase  # today's trials of the base commit
    pairs_now: ByCase  # the rounds of fresh pairs, on the change and on the base
    pairs_base: ByCase
    accepted: Set[str]  # the cases whose rise the base commit knows nothing of
    paired: Set[str]  # the cases that fresh pairs judge
    unpaired: Set[str]  # the cases that the stored figures judge
    unexcused: Set[str]  # the cases for which nothing shows whether the base is its old self
    alpha: float  # the false-alarm rate of each of those two tests

    @property
    def is_time(self) -> bool:
        return self.metric == "seconds"

    @property
    def before(self) -> ByCase:
        """The baseline that reports show: today's trials of the base, unless few cases have any."""
        covers = self._covers(self.base) and (self.is_time or not self.unpaired)
        return self.base if covers else self.stored.expected or self.base

    @cached_property
    def reported(self) -> Shift | None:
        return shift(self.before, self.now)

    @cached_property
    def from_stored(self) -> Shift | None:
        is_same = self.before is self.stored.expected
        return self.reported if is_same else shift(self.stored.expected, self.now)

    @cached_property
    def in_pairs(self) -> Shift | None:
        judged = self.paired if self._rounds else self.paired & self.pairs_now.keys()
        return shift(*self.over_the_suite(self.pairs_base, self.pairs_now, judged))

    @cached_property
    def _rounds(self) -> int:
        """The live rounds. Before the first, only the unchanged cases have pairs."""
        return max((len(case.rounds) for case in self.run.cases.values()), default=0)

    @cached_property
    def gone(self) -> tuple[str, ...]:
        """The cases that have the metric in the baseline, and were graded today without it."""
        kept, expected = self.run.case_metrics, self.stored.expected
        if not is_reported(self.metric, expected):
            return ()
        if self.limit is None and (kept is None or kept.one_case_in > 1):
            return ()
        lacking = ((name, self.run.cases.get(name)) for name in expected if name not in self.now)
        return tuple(name for name, c in lacking if c and c.counts.graded and not c.quarantined)

    @property
    def is_unchecked(self) -> bool:
        """Whether neither the base nor the stored figures can judge most of the cases."""
        unjudged = self.unpaired - self.stored.expected.keys()
        return not (self.reported or self.in_pairs) or 2 * len(unjudged) > len(self.now)

    @property
    def is_mostly_gone(self) -> bool:
        return len(self.gone) > len(self.now)

    def over_the_suite(
        self, before: ByCase, after: ByCase, judged: Set[str]
    ) -> tuple[ByCase, ByCase]:
        """Two sides to compare, for the `judged` cases. A limit is on the whole suite's mean, so
        the other cases are added to both sides as they are now."""
        if not (judged & before.keys() & after.keys()):
            return {}, {}
        others = {
            name: Moments(2, moments.mean, log_mean=moments.log_mean)
            for name, moments in self.now.items()
            if name not in judged
        }
        return only(before, judged) | others, only(after, judged) | others

    def pairs_cross(self, limit: Limit, pairs: Shift | None) -> bool:
        """Whether pairs cross the limit. They are tested after every round, so the rounds share
        alpha."""
        return crosses(limit, pairs, self.alpha / MOST_ROUNDS)

    def wants_round(self) -> bool:
        """Whether another round of pairs is needed to decide the limit."""
        limit = self.limit
        live = (name for name in self.paired if self.run.cases[name].replay_state != "unchanged")
        if not (limit and any(live) and is_reported(self.metric, self.now)):
            return False
        if self._rounds >= MOST_ROUNDS or self.pairs_cross(limit, self.in_pairs):
            return False
        pairs = self.in_pairs
        if pairs is None or not self._rounds:
            return not self._rounds and self._is_suspected(limit)
        if pairs.means is None:
            return self._is_suspected(limit)
        might_cross = is_past(limit, pairs, errors=_STANDARD_ERRORS_TO_STOP)
        return might_cross and (_looks_past(limit, pairs) or self._screens_show(limit))

    def _is_suspected(self, limit: Limit) -> bool:
        """Whether to take pairs at all: an earlier attempt crossed the limit, a screen suggests
        that this run does, or there is nothing to screen the suite, or a changed case, by."""
        unscreened = self.paired - self._earlier.keys()
        is_blind = any(self.run.cases[name].replay_state == "changed" for name in unscreened)
        is_blind = is_blind or not self._screens
        return self.stored.attempted.crossed or is_blind or self._screens_show(limit)

    def _screens_show(self, limit: Limit) -> bool:
        return any(_looks_past(limit, screen) for screen in self._screens)

    @cached_property
    def _screens(self) -> list[Shift | None]:
        """The comparisons that cost no extra trials, and say whether pairs are worth taking."""
        return [shift(each, self.now) for each in (self._earlier, self.base) if self._covers(each)]

    @cached_property
    def _earlier(self) -> ByCase:
        """Stored times are not used, since a faster machine would hide a slower change."""
        return self.base if self.is_time else self.base | self.stored.expected

    def _covers(self, figures: ByCase) -> bool:
        """Whether the figures are for most of the cases that have the metric now."""
        return 2 * len(figures.keys() & self.now.keys()) > len(self.now)


def _looks_past(limit: Limit, moved: Shift | None) -> bool:
    if moved is None or not is_past(limit, moved, share=0.5):
        return False
    return is_past(limit, moved) or moved.chance(limit.direction) <= _SCREEN_ALPHA


def evidence_of(run: Summary, criteria: Criteria) -> list[Evidence]:
    gate, kept = criteria.policies.gate, run.case_metrics or CaseMetrics()
    planned, base = planned_figures(run), run.base or BaseCommit()
    limits = {} if run.origin == "oracle" else limits_of(gate)
    roles = roles_of(run, criteria) if run.against else None
    found = []
    for metric in in_order({*planned, *limits, *criteria.metrics}):
        now, stored = planned.get(metric, {}), criteria.metrics.get(metric, MetricBaseline({}))
        # The base commit knows nothing of a rise that the team has accepted since.
        accepted = stored.accepted_since.union(base.accepted, base.accepted_metrics)
        if metric == "seconds" and metric in limits:  # Only pairs can hold time to its limit.
            accepted &= stored.accepted
        paired = (now.keys() & roles.paired) - accepted if roles else set()
        unpaired = now.keys() & accepted.union(roles.stored, roles.doubts) if roles else now.keys()
        found.append(
            Evidence(
                run,
                metric,
                limits.get(metric),
                now,
                stored,
                base=only(kept.base.get(metric, {}), paired),
                pairs_now=only(kept.pairs_now.get(metric, {}), paired),
                pairs_base=only(kept.pairs_base.get(metric, {}), paired),
                accepted=accepted,
                paired=paired,
                unpaired=unpaired,
                unexcused={
                    name
                    for name in (now.keys() & roles.compared if roles else ())
                    if roles and roles.base_is_itself(name) is None and name not in accepted
                },
                alpha=alpha_of(gate) / (2 if paired and unpaired else 1),
            )
        )
    return found


def limits_want_round(run: Summary, criteria: Criteria) -> bool:
    """Whether a limit needs one more round of fresh pairs. `run` has the trials so far."""
    if not criteria.policies.gate.limits:
        return False
    found = evidence_of(run, criteria)
    is_red = any(each.limit and each.pairs_cross(each.limit, each.in_pairs) for each in found)
    return not is_red and any(each.wants_round() for each in found)
