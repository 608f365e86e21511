"""A comparison's differences with their 95% intervals, for the written reports."""

import math
from typing import NamedTuple

from nofluke.analysis.compare import CaseChange, Comparison, GroupChange
from nofluke.model.summary import Counts, Summary
from nofluke.model.words import counted, percent
from nofluke.stats.rates import wilson
from nofluke.stats.special import stdtrit


class Difference(NamedTuple):
    """B minus A. An interval that cannot be known is None."""

    name: str
    a: str
    b: str
    delta: float
    interval: tuple[float, float] | None
    finding: str

    @property
    def delta_text(self) -> str:
        return f"{self.delta * 100:+.1f}"

    @property
    def interval_text(self) -> str:
        if self.interval is None:
            return "unknown"
        return f"{self.interval[0] * 100:+.1f} to {self.interval[1] * 100:+.1f}"


def group_differences(found: Comparison) -> list[Difference]:
    """All paired cases, then each group. These intervals are for other cases like them."""
    if found.delta is None or found.a.pass_rate is None or found.b.pass_rate is None:
        return []
    rates = (found.a.pass_rate, found.b.pass_rate)
    whole = GroupChange(len(found.cases), *rates, found.delta, found.paired_se)
    return [
        _of_group("All paired cases", whole),
        *(_of_group(name, group) for name, group in found.groups.items()),
    ]


def _of_group(name: str, group: GroupChange) -> Difference:
    interval = None
    # Where every case moved alike the standard error is 0, which is luck and not certainty.
    if group.paired_se and group.paired_se > 1e-12:
        half = stdtrit(group.cases - 1, 0.975) * group.paired_se
        interval = (max(-1.0, group.delta - half), min(1.0, group.delta + half))
    size = counted(group.cases, "case")
    return Difference(name, percent(group.a), percent(group.b), group.delta, interval, size)


def case_differences(found: Comparison) -> list[Difference]:
    """The cases that moved: those beyond chance first, and then the largest."""
    words = {case.case: "regressed" for case in found.regressions}
    words |= {case.case: "improved" for case in found.improvements}
    moved = [
        _of_case(name, case, words.get(name, "within noise"))
        for name, case in found.cases.items()
        if case.delta
    ]
    return sorted(moved, key=lambda row: (row.name not in words, -abs(row.delta), row.delta))


def _of_case(name: str, case: CaseChange, finding: str) -> Difference:
    """Newcombe's interval, which is built from each side's Wilson interval."""
    (a_down, a_up), (b_down, b_up) = _margins(case.a), _margins(case.b)
    interval = (case.delta - math.hypot(b_down, a_up), case.delta + math.hypot(b_up, a_down))
    a, b = (f"{counts.passes}/{counts.graded}" for counts in (case.a, case.b))
    return Difference(name, a, b, case.delta, interval, finding)


def _margins(counts: Counts) -> tuple[float, float]:
    rate = counts.rate or 0.0
    low, high = wilson(rate, counts.graded)
    return rate - low, high - rate


def comparison_remarks(found: Comparison, run: Summary) -> list[str]:
    other = found.a.label or found.a.run_id
    unpaired = len(found.added) + len(found.removed) + len(found.redefined) + len(found.left_out)
    remarks = [f"A is run {other}, and B is this run. {found.message}", *found.notes]
    remarks += [f"Settings that differ: {', '.join(found.settings)}"] if found.settings else []
    if unpaired:
        why = "added, removed, redefined, quarantined or ungraded"
        remarks.append(f"Not paired: {counted(unpaired, 'case')} ({why}).")
    if run.regressions:
        remarks.append(
            "This has the planned trials of two runs alone. The verdict also had the whole "
            "baseline and the extra trials, and so can find a regression that this cannot."
        )
    return remarks
