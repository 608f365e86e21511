"""Earlier attempts at the same code. A re-run adds to their evidence and does not replace it.

Only the attempts since the last green one are pooled, and pooling never excuses a run that is
red by itself. So weeks of green nightly runs cannot dilute a bad night.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nofluke.gate.counts import ROUNDING, every_trial, summed, with_outcomes
from nofluke.gate.errors import hit_outage, scored
from nofluke.model.criteria import Criteria
from nofluke.model.policy import Policies
from nofluke.model.summary import ERROR, CaseResult, EarlierAttempt, Rate, Summary
from nofluke.model.words import counted, listed, percent
from nofluke.stats.rates import mean


def pooled_attempts(attempts: Sequence[Summary], policies: Policies) -> tuple[Summary, ...]:
    """The attempts that still count, as the rules read them. An outage keeps only its failures."""
    found = []
    for attempt in since_last_green(attempts, policies.bar):
        read = scored(attempt, policies.gate)
        found.append(_real_failures_of(read) if hit_outage(attempt, policies.gate) else read)
    return tuple(filter(None, found))


def since_last_green(attempts: Sequence[Summary], bar: float | None) -> tuple[Summary, ...]:
    """The attempts that no green attempt has cleared.

    A green clears only the attempts that it was judged with, and so not a parallel job's red. If
    it was stored under a lower bar than today's, it does not count as green while any attempt is
    under today's bar. That happens because `gate --min-pass-rate` does not store its verdict.
    """
    pooled: list[Summary] = []
    for run in attempts:
        is_lenient = (run.policies.bar or 0) < (bar or 0)
        is_short = is_lenient and any(is_under_bar(each, bar) for each in (*pooled, run))
        if run.verdict != "pass" or is_short:
            pooled.append(run)
        else:
            cleared = {attempt.run_id for attempt in run.attempts}
            pooled = [earlier for earlier in pooled if earlier.run_id not in cleared]
    return tuple(pooled)


def is_under_bar(run: Summary, bar: float | None) -> bool:
    rate = run.pass_rate.mean
    return bool(bar and run.trials and rate is not None and rate < bar - ROUNDING)


def _real_failures_of(outage: Summary) -> Summary | None:
    """An outage without its errors, or None if it had no wrong answer to hold against a re-run."""
    failed = {name for name, case in outage.cases.items() if every_trial(case).failures}
    if not (failed or outage.regressions):
        return None
    at_best = [1 - case.failures / case.planned for case in outage.active.values() if case.planned]
    return replace(
        outage,
        cases={name: _without_errors(case) for name, case in outage.cases.items()},
        pass_rate=Rate(mean(at_best) if at_best else None),
        unsettled=tuple(name for name in outage.unsettled if name in failed),
    )


def _without_errors(case: CaseResult) -> CaseResult:
    confirmation = replace(case.confirmation, errors=0)
    return with_outcomes(case, case.outcomes.replace(ERROR, ""), confirmation=confirmation)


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
    return with_outcomes(
        parts[0],
        "".join(part.outcomes for part in parts),
        confirmation=summed(part.confirmation for part in parts),
        base=summed(part.base for part in parts),
        base_confirmation=summed(part.base_confirmation for part in parts),
    )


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


def attempt_warnings(run: Summary, criteria: Criteria) -> Iterator[str]:
    """List the earlier attempts, and any that CI says there were but that are not on record."""
    if each := [_described(attempt) for attempt in reversed(earlier_attempts(criteria))]:
        text = f"The same code ran {counted(len(each), 'time')} before: {listed(each)}."
        if criteria.pooled:
            text += " A red one counts until all the attempts together clear it."
        yield text
    if run.ci is None or run.ci.attempt is None:
        return
    found = {a.ci.attempt for a in criteria.attempts if a.ci and a.ci.run_id == run.ci.run_id}
    if missing := [str(number) for number in range(1, run.ci.attempt) if number not in found]:
        which = "attempt" if len(missing) == 1 else "attempts"
        yield (
            f"This is CI attempt {run.ci.attempt}, not a first try, and the record of earlier "
            f"{which} {listed(missing)} is missing: a failure there is not counted here."
        )


def _described(attempt: EarlierAttempt) -> str:
    name = f"attempt {attempt.attempt}, run" if attempt.attempt else "run"
    rate = "unfinished" if attempt.pass_rate is None else percent(attempt.pass_rate)
    return f"{name} {attempt.run_id} ({attempt.verdict}, {rate})"
