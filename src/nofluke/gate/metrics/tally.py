"""Add up each case's metrics as its trials end, without keeping the values."""

import math
import zlib
from collections.abc import Collection, Container, Iterable, Mapping

from nofluke.model.metrics import BUILT_IN, LARGEST, ByCase, CaseMetrics, Measurements, Moments
from nofluke.model.trial import Trial
from nofluke.stats.means import combined, rounded

# Added before taking a logarithm, which zero does not have. Each is too small to matter.
_LOG_OFFSETS = {
    "cost_usd": 1e-7,
    "seconds": 1e-3,
    "input_tokens": 1.0,
    "output_tokens": 1.0,
    "tool_calls": 1.0,
}
# A metric takes about 200 bytes a case, so a very large run keeps it for only a sample of cases.
_MOST_CASES_KEPT_WHOLE, _MOST_CASES_IN_A_SAMPLE = 100_000, 20_000


def figures_of(trial: Trial) -> dict[str, float]:
    """The trial's metrics by name. One that it lacks is missing, and not zero."""
    used = trial.target_usage or trial
    calls = len(trial.tool_calls) or (0 if trial.called_no_tools else None)
    is_partly_priced = trial.target_usage is None and trial.unpriced
    values = (
        None if is_partly_priced else used.cost_usd,
        trial.seconds,
        used.input_tokens,
        used.output_tokens,
        calls,
        trial.score,
    )
    figures = {n: value for n, value in zip(BUILT_IN, values, strict=True) if value is not None}
    for name, value in trial.metrics.items():
        figures["reported_score" if name == "score" and name in figures else name] = value
    return figures


def moments_of(metric: str, value: float) -> Moments:
    positive = value + _LOG_OFFSETS.get(metric, 0.0)
    if metric == "score" or positive <= 0:
        return Moments(1, value)
    return Moments(1, value, 0.0, math.log(positive))


def added_up(parts: Iterable[Mapping[str, Moments]]) -> ByCase:
    total: ByCase = {}
    for part in parts:
        for case, moments in part.items():
            total[case] = combined(total[case], moments) if case in total else moments
    return total


class MetricTally:
    """Adds up graded trials, each given once. The `limited` metrics are kept for every case,
    however large the run."""

    def __init__(self, cases: int, limited: Container[str] = ()) -> None:
        self._limited = limited
        # A power of two, so that two runs of different sizes keep cases in common.
        one_case_in = 1
        if cases > _MOST_CASES_KEPT_WHOLE:
            one_case_in = 2 ** math.ceil(math.log2(cases / _MOST_CASES_IN_A_SAMPLE))
        self._kept = CaseMetrics(one_case_in=one_case_in)

    def add(self, trial: Trial) -> None:
        one_in = self._kept.one_case_in
        is_kept = one_in == 1 or not zlib.crc32(trial.case.encode(errors="replace")) % one_in
        if not (is_kept or self._limited) or not (places := self._places_for(trial)):
            return
        for metric, value in figures_of(trial).items():
            if (is_kept or metric in self._limited) and abs(value) < LARGEST:
                new = moments_of(metric, value)
                for place in places:
                    by_case = place.setdefault(metric, {})
                    so_far = by_case.get(trial.case)
                    by_case[trial.case] = new if so_far is None else combined(so_far, new)

    def _places_for(self, trial: Trial) -> tuple[Measurements, ...]:
        """The tables that a trial adds to. Trials that were taken because a case failed would skew
        its figures, so they go in none."""
        kept = self._kept
        if trial.phase == "planned":
            return (kept.planned,)
        if trial.phase == "reference":
            return (kept.base,)
        if trial.purpose != "round":
            return ()
        return (kept.base, kept.pairs_base) if trial.on_base else (kept.pairs_now,)

    def so_far(self, cases: Collection[str]) -> CaseMetrics:
        kept = self._kept
        tables = (kept.planned, kept.base, kept.pairs_now, kept.pairs_base)
        planned, base, pairs_now, pairs_base = (as_stored(table, cases) for table in tables)
        return CaseMetrics(planned, base, pairs_now, pairs_base, one_case_in=kept.one_case_in)


def as_stored(table: Measurements, cases: Collection[str]) -> Measurements:
    """The figures rounded, and in the order of `cases` rather than that in which trials ended."""
    return {
        metric: {name: rounded(table[metric][name]) for name in cases if name in table[metric]}
        for metric in in_order(table)
        if table[metric]
    }


def in_order(metrics: Iterable[str]) -> list[str]:
    """The built-in metrics first, and then the user's by name."""
    names = set(metrics)
    return [*(name for name in BUILT_IN if name in names), *sorted(names.difference(BUILT_IN))]
