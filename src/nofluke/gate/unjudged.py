"""A run that only measures has its figures, and no verdict that could be read as a pass."""

from msgspec.structs import replace

from nofluke.gate.causes import OnlyMeasured
from nofluke.gate.measure import measure
from nofluke.gate.messages import reason_for
from nofluke.model.summary import MISSING, CaseResult, Summary


def unjudged(run: Summary) -> Summary:
    """Rounds that nobody asked for, as after a sweep dropped the variant, are not missing."""
    if not any(flag.rule == "incomplete" for flag in run.flags):
        taken = max((len(case.outcomes.rstrip(MISSING)) for case in run.cases.values()), default=0)
        run = replace(run, cases={name: _first(taken, case) for name, case in run.cases.items()})
    return replace(
        measure(run), verdict="untrusted", reasons=(*run.flags, reason_for(OnlyMeasured(())))
    )


def _first(rounds: int, case: CaseResult) -> CaseResult:
    score = case.score and replace(case.score, of=rounds)
    return replace(case, outcomes=case.outcomes[:rounds], score=score)
