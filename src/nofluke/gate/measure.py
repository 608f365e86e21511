"""The reported rates. They come from the active cases' planned trials alone.

An errored trial is in no rate: it is neither a pass nor a failure.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from msgspec.structs import replace

from nofluke.model.summary import FAIL, PASS, CaseResult, QuarantineUse, Rate, Score, Summary
from nofluke.stats.rates import all_pass, any_pass, mean, sample_sd, wilson

_EVERY_K_UP_TO = 20


def measure(run: Summary) -> Summary:
    """The run with every figure that follows from its cases filled in."""
    active = list(run.active.values())
    groups = defaultdict(list)
    for case in active:
        if case.group is not None:
            groups[case.group].append(case)
    quarantined = tuple(name for name, case in run.cases.items() if case.quarantined)
    share = len(quarantined) / len(run.cases) if quarantined else 0.0
    return replace(
        run,
        pass_rate=pass_rate(active),
        pass_hat_k=_by_k(active, all_pass),
        pass_at_k=_by_k(active, any_pass),
        groups={name: pass_rate(groups[name]) for name in sorted(groups)},
        flaky=tuple(name for name, case in run.cases.items() if is_flaky(case)),
        quarantine=QuarantineUse(quarantined, len(quarantined), share),
        score=_score([case.score for case in active if case.score]),
    )


def is_flaky(case: CaseResult) -> bool:
    """Whether a case both passed and failed, in planned trials, extra ones or another tool's
    retries."""
    extra = case.confirmation
    return bool((case.passes or extra.passes) and (case.failures or extra.failures))


def pass_rate(cases: Collection[CaseResult]) -> Rate:
    """The mean of the cases' own rates. It is 0 with no case, and unknown if none was graded."""
    rates = [c.passes / (c.passes + c.failures) for c in cases if c.passes or c.failures]
    if not rates:
        return Rate(None if cases else 0.0)
    # n is the cases, not the trials: repeats of one case share its difficulty.
    return Rate(mean(rates), sample_sd(_repeat_rates(cases)), *wilson(mean(rates), len(rates)))


def _repeat_rates(cases: Collection[CaseResult]) -> list[float]:
    """The suite's pass rate in each repeat, as if each repeat were a run of its own."""
    passes, graded = Counter[int](), Counter[int]()
    for outcomes, times in Counter(case.outcomes for case in cases).items():
        for repeat, outcome in enumerate(outcomes):
            if outcome in (PASS, FAIL):
                graded[repeat] += times
                passes[repeat] += times if outcome == PASS else 0
    return [passes[repeat] / graded[repeat] for repeat in graded]


def _by_k(cases: list[CaseResult], chance: Callable[[int, int, int], float]) -> dict[str, float]:
    """pass@k or pass^k, for only the k that every graded case reaches, so that all the figures are
    about the same cases."""
    shapes = Counter((c.passes, c.passes + c.failures) for c in cases if c.passes or c.failures)
    most = min((trials for _, trials in shapes), default=0)
    return {
        str(k): sum(chance(*shape, k) * times for shape, times in shapes.items()) / shapes.total()
        for k in sorted({*range(1, min(most, _EVERY_K_UP_TO) + 1), most} - {0})
    }


def _score(scores: list[Score]) -> Score | None:
    if not scores:
        return None
    means = [score.mean for score in scores if score.mean is not None]
    splits = [score.disagreement for score in scores if score.disagreement is not None]
    return Score(
        mean(means) if means else None,
        sum(score.scored for score in scores),
        sum(score.of for score in scores),
        mean(splits) if splits else None,
    )
