"""What got better, from trials that were taken anyway. Nothing here bears on the verdict."""

from nofluke.gate.against.roles import as_before
from nofluke.gate.counts import base_trials, every_trial, graded
from nofluke.gate.replay.live import live_part
from nofluke.model.criteria import Criteria
from nofluke.model.summary import NO_TRIALS, RateBefore, Summary
from nofluke.stats.exact import Sample, fisher
from nofluke.stats.rates import mean

# The chance, at most, of naming any case when none has changed.
_ALPHA = 0.025


def improved_cases(run: Summary, criteria: Criteria) -> tuple[str, ...]:
    """The cases whose live trials are clearly better than the base's and the stored counts.

    Only cases that could show a rise at all share the chance of a false one (Tarone's correction).
    """
    chances, same = {}, as_before(run)
    for name, whole in run.active.items():
        case = live_part(whole)
        now, on_base = graded(every_trial(case)), graded(base_trials(case))
        before = graded(base_trials(case) + criteria.expected.get(name, NO_TRIALS))
        # If the base does as well today, it is the provider that improved.
        is_ahead = on_base.fails_more_than(now) or not on_base.trials
        if name in same or case.copies or not (now.trials and before.failures):
            continue
        if criteria.policies.deterministic:
            last_seen = on_base if on_base.trials else before
            chances[name] = float(now.failures > 0 or last_seen.failure_rate < 1)
        elif fisher(Sample(0, now.trials), before) <= _ALPHA:
            chances[name] = fisher(now, before) if is_ahead else 1.0
    return tuple(name for name, chance in chances.items() if chance <= _ALPHA / len(chances))


def rate_before(run: Summary, criteria: Criteria) -> RateBefore | None:
    """The pass rate without the change. The stored counts stand in where the base was not run."""
    rates: list[float] = []
    same = as_before(run)
    for name, case in run.active.items():
        on_base = base_trials(case)
        before = on_base if on_base.graded else criteria.expected.get(name, NO_TRIALS)
        rate = (case.counts if name in same else before).rate
        rates += [] if rate is None else [rate]
    return RateBefore(mean(rates), len(rates)) if rates else None
