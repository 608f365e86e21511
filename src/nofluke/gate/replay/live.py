"""A run without its replayed trials, which are never a new sample."""

from functools import lru_cache

from msgspec.structs import replace

from nofluke.gate.counts import less, with_outcomes
from nofluke.gate.tally import untried
from nofluke.model.summary import NO_TRIALS, CaseResult, Summary


def live_only(run: Summary) -> Summary:
    """Read a stored run through this wherever its trials count as evidence about another."""
    replayed = {name: live_part(case) for name, case in run.cases.items() if case.has_replays}
    if not replayed:
        return run
    if kept := run.case_metrics:
        stale = {name for name in replayed if run.cases[name].replayed}
        planned = {
            metric: {name: moments for name, moments in by_case.items() if name not in stale}
            for metric, by_case in kept.planned.items()
        }
        run = replace(run, case_metrics=replace(kept, planned=planned))
    return replace(run, cases=run.cases | replayed)


def live_part(case: CaseResult) -> CaseResult:
    return _without_replays(case) if case.has_replays else case


@lru_cache(maxsize=1 << 12)
def _without_replays(case: CaseResult) -> CaseResult:
    if case.replay and case.replay.kept_from:
        return replace(untried(case), outcomes="", score=None, replay=case.replay)
    outcomes = "".join(
        letter for repeat, letter in enumerate(case.outcomes, 1) if repeat not in case.replayed
    )
    return with_outcomes(
        case,
        outcomes,
        confirmation=less(case.confirmation, case.replayed_extra),
        score=None if case.replayed else case.score,
        replayed=(),
        replayed_extra=NO_TRIALS,
    )
