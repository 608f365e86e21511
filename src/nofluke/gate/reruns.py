"""A re-run adds to the evidence and does not replace it.

Only the attempts since the last green one are pooled, and pooling never excuses a run that is
red by itself. So weeks of green nightly runs cannot dilute a bad night.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nofluke.gate import causes
from nofluke.gate.messages import reason_for
from nofluke.gate.samples import every_trial, summed
from nofluke.model.criteria import Criteria
from nofluke.model.findings import EarlierAttempt
from nofluke.model.summary import CaseResult, Reason, Summary
from nofluke.stats.rates import mean

_STANDARD_ERRORS_TO_CLEAR = 0.8
_ROUNDING = 1e-9


def since_last_green(attempts: Sequence[Summary], bar: float | None) -> tuple[Summary, ...]:
    """A green clears only the attempts that it was judged with, so not a parallel job's red.

    One that was stored under a lower bar than today's clears no attempt under today's:
    `gate --min-pass-rate` does not store its verdict.
    """
    pooled: list[Summary] = []
    for run in attempts:
        is_lenient = (run.policies.bar or 0) < (bar or 0)
        if run.verdict != "pass" or (is_lenient and any(_is_under(r, bar) for r in (*pooled, run))):
            pooled.append(run)
        else:
            cleared = {attempt.run_id for attempt in run.attempts}
            pooled = [earlier for earlier in pooled if earlier.run_id not in cleared]
    return tuple(pooled)


def _is_under(run: Summary, bar: float | None) -> bool:
    rate = run.pass_rate.mean
    return bool(bar and run.trials and rate is not None and rate < bar - _ROUNDING)


def pooled_cases(
    cases: Mapping[str, CaseResult], attempts: Sequence[Summary]
) -> dict[str, CaseResult]:
    """The cases with the attempts' counts added, phase by phase."""
    if not attempts:
        return dict(cases)
    return {
        name: _added([case, *(run.cases[name] for run in attempts if name in run.cases)])
        for name, case in cases.items()
    }


def _added(parts: list[CaseResult]) -> CaseResult:
    planned = summed(part.counts for part in parts)
    return replace(
        parts[0],
        passes=planned.passes,
        failures=planned.failures,
        errors=planned.errors,
        outcomes="".join(part.outcomes for part in parts),
        confirmation=summed(part.confirmation for part in parts),
        base=summed(part.base for part in parts),
        base_confirmation=summed(part.base_confirmation for part in parts),
    )


def pooled_bar(active: Mapping[str, CaseResult], criteria: Criteria) -> Iterator[causes.Cause]:
    """Plain pooling would still let a suite under its bar through, given enough tries."""
    bar = criteria.policies.bar
    if not bar or not any(_is_under(run, bar) for run in criteria.pooled):
        return
    pooled = pooled_cases(active, criteria.pooled)
    cases = [
        (c.passes / c.counts.graded, c.counts.graded) for c in pooled.values() if c.counts.graded
    ]
    if not cases:
        return
    error = math.sqrt(sum(p * (1 - p) / max(n - 1, 1) for p, n in cases)) / len(cases)
    rate, needed = mean([p for p, _ in cases]), min(bar + _STANDARD_ERRORS_TO_CLEAR * error, 1.0)
    if rate < needed - _ROUNDING:
        failed = tuple(name for name, case in pooled.items() if case.failures)
        yield causes.PooledUnderBar(failed, bar, len(criteria.pooled) + 1, rate, needed)


def pooled_must_pass(active: Mapping[str, CaseResult], criteria: Criteria) -> Iterator[Reason]:
    return map(reason_for, must_pass_failed_earlier(active, criteria))


def must_pass_failed_earlier(
    active: Mapping[str, CaseResult], criteria: Criteria
) -> Iterator[causes.Cause]:
    required = {n: c for n, c in active.items() if c.must_pass and not every_trial(c).failures}
    pooled = pooled_cases(required, criteria.pooled)
    if failed := tuple(name for name, case in pooled.items() if every_trial(case).failures):
        yield causes.MustPassFailedEarlier(failed)


def earlier_attempts(criteria: Criteria) -> tuple[EarlierAttempt, ...]:
    return tuple(
        EarlierAttempt(
            run.run_id,
            run.ci.attempt if run.ci else None,
            run.verdict,
            run.pass_rate.mean if run.trials else None,
        )
        for run in criteria.attempts
    )


def attempt_cautions(run: Summary, criteria: Criteria) -> Iterator[causes.Caution]:
    if attempts := earlier_attempts(criteria):
        yield causes.RanBefore(attempts, any_counts=bool(criteria.pooled))
    if run.ci is None or run.ci.attempt is None:
        return
    found = {a.ci.attempt for a in criteria.attempts if a.ci and a.ci.run_id == run.ci.run_id}
    if missing := tuple(number for number in range(1, run.ci.attempt) if number not in found):
        yield causes.AttemptsMissing(run.ci.attempt, missing)
