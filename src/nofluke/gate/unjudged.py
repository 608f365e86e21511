"""A run that only measures has its figures, and no verdict that could be read as a pass."""

from msgspec.structs import replace

from nofluke.gate.causes import OnlyMeasured
from nofluke.gate.messages import reason_for
from nofluke.model.summary import MISSING, CaseResult, Summary

_ABOUT_THE_FIGURES = ("incomplete", "retry_budget", "empty_suite")


def as_far_as_taken(run: Summary) -> Summary:
    """Rounds that nobody asked for, as after a sweep dropped the variant, are not missing."""
    if any(flag.rule == "incomplete" for flag in run.flags):
        return run
    taken = max((len(case.outcomes.rstrip(MISSING)) for case in run.cases.values()), default=0)
    return replace(run, cases={name: _first(taken, case) for name, case in run.cases.items()})


def _first(rounds: int, case: CaseResult) -> CaseResult:
    score = case.score and replace(case.score, of=rounds)
    return replace(case, outcomes=case.outcomes[:rounds], score=score)


def without_verdict(judged: Summary) -> Summary:
    kept = (reason for reason in judged.reasons if reason.rule in _ABOUT_THE_FIGURES)
    reasons = (*kept, reason_for(OnlyMeasured(())))
    return replace(judged, verdict="untrusted", reasons=reasons, warnings=(), baseline=None)
