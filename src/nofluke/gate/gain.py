"""A run can fail on a few cases while the suite as a whole did better than its baseline."""

from collections.abc import Iterator

from nofluke.gate.causes import Caution, SuiteGained
from nofluke.gate.samples import graded
from nofluke.model.criteria import Criteria
from nofluke.model.summary import Summary
from nofluke.stats.rates import Z_95, mean
from nofluke.stats.stratified import worsening

_WORTH_SAYING = 0.01


def gain_cautions(run: Summary, criteria: Criteria) -> Iterator[Caution]:
    strata = []
    for name, case in run.active.items():
        before = criteria.expected.get(name, case.base)
        if before.graded and case.counts.graded:
            strata.append((graded(case.counts), graded(before)))
    if not strata:
        return
    now, then = (1 - mean([pair[side].failure_rate for pair in strata]) for side in (0, 1))
    is_clear = now > then and worsening(strata, criteria.drift) >= Z_95
    if is_clear or now - then >= _WORTH_SAYING:
        yield SuiteGained(then, now, len(strata), is_clear)
