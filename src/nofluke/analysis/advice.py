"""Advice on `min_pass_rate`, `repeats` and sensitivity, from how noisy the cases have been."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import Struct

from nofluke.analysis.history import active_counts
from nofluke.analysis.samples import as_sample, has_replays
from nofluke.gate.against.screen import likely_trials, sensitivity
from nofluke.gate.counts import graded
from nofluke.gate.regression.power import POWER
from nofluke.gate.replay.live import live_only
from nofluke.gate.spending import lacks_of
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import WHOLE, CostLacks, Counts, Summary
from nofluke.stats.exact import Sample
from nofluke.stats.noise import RateNoise, mean_variance, trial_variance
from nofluke.stats.rates import mean, sample_sd
from nofluke.stats.stratified import NORMAL

MOST_REPEATS = 1000
_NOISIEST = 10
_FEWEST_RUNS_FOR_DRIFT = 5

_OFFERED = ((0.6, 0.9), (0.4, 0.8), (0.4, 0.9), (0.4, 0.95), (0.25, 0.9))


class NoisyCase(Struct, frozen=True):
    """A case, with its `share` of the pass rate's sampling variance."""

    case: str
    rate: float
    share: float


class RunSize(Struct, frozen=True):
    """The repeats and minimum pass rate that catch a drop four times in five."""

    repeats: int
    trials: int
    min_pass_rate: float
    cost_usd: float | None


class SensitivityPrice(Struct, frozen=True):
    """What a run with no change takes at one sensitivity, on the change and the base together."""

    catch_drop: float
    catch_chance: float
    trials: int
    cost_usd: float | None
    in_use: bool


class Advice(Struct, frozen=True, kw_only=True):
    """What `advise` found.

    `sd` is the standard deviation of one run's pass rate, and includes `drift_sd`. `red_by_chance`
    is how often a run of `repeats` falls under `min_pass_rate` with nothing changed.
    """

    suite: str
    runs: int
    cases: int
    repeats: int
    pass_rate: float
    sd: float
    drift_sd: float
    min_pass_rate: float | None
    red_by_chance: float | None
    false_alarm_rate: float
    suggested_min_pass_rate: float
    drop: float
    to_see_drop: RunSize | None
    noisiest: tuple[NoisyCase, ...]
    against: tuple[SensitivityPrice, ...]
    notes: tuple[str, ...]
    cost_lacks: CostLacks = WHOLE


def advise(
    runs: Sequence[Summary],
    *,
    bar: float | None = None,
    false_alarm_rate: float | None = None,
    repeats: int | None = None,
    drop: float = 0.03,
) -> Advice:
    """Advise from `runs`, which share their settings and are newest first.

    The newest must have a graded active case. Its settings stand in for any argument that is None.
    """
    latest, samples = runs[0], case_samples(runs)
    bar = latest.policies.bar if bar is None else bar
    alpha = false_alarm_rate or latest.policies.gate.false_alarm_rate
    repeats = repeats or max(1, round(mean([latest.cases[name].planned for name in samples])))
    model = _NoiseModel(list(map(as_sample, runs)), samples)
    noise = model.noise(repeats)
    return Advice(
        suite=latest.suite,
        runs=len(runs),
        cases=len(samples),
        repeats=repeats,
        pass_rate=model.rate,
        sd=noise.sd,
        drift_sd=math.sqrt(model.drift),
        min_pass_rate=bar,
        red_by_chance=noise.chance_under(bar) if bar else None,
        false_alarm_rate=alpha,
        suggested_min_pass_rate=_rounded_down(noise.bar_for(alpha)),
        drop=drop,
        to_see_drop=_size_to_catch(model, drop, alpha, runs),
        noisiest=_noisiest(samples),
        against=_prices(samples.values(), repeats, latest.policies.gate, cost_of_a_trial(runs)),
        notes=_notes(samples, model.variance),
        cost_lacks=lacks_of_a_trial(runs),
    )


def case_samples(runs: Sequence[Summary]) -> dict[str, Sample]:
    """The newest run's active cases, each summed over the runs that had the same definition."""
    active, live = runs[0].active, list(map(live_only, runs))
    samples = {name: graded(active_counts(name, case, live)) for name, case in active.items()}
    return {name: sample for name, sample in samples.items() if sample.trials}


class _NoiseModel:
    """The pass rate's noise, if each case keeps its own rate and the suite drifts between runs."""

    def __init__(self, runs: Sequence[Summary], samples: Mapping[str, Sample]) -> None:
        self.cases = len(samples)
        self.rate = 1 - mean([sample.failure_rate for sample in samples.values()])
        self.variance = mean_variance(list(samples.values()))
        self.drift = self._drift([r for r in runs if r.active.keys() == runs[0].active.keys()])

    def _drift(self, runs: Sequence[Summary]) -> float:
        """The variance between runs beyond that of sampling, or 0 unless the excess is clear."""
        rated = [run for run in runs if run.trials and run.pass_rate.mean is not None]
        if len(rated) < _FEWEST_RUNS_FOR_DRIFT:
            return 0.0
        spread = (sample_sd([run.pass_rate.mean or 0.0 for run in rated]) or 0.0) ** 2
        sizes = [sum(case.counts.graded for case in run.active.values()) for run in rated]
        sampling = mean([self.variance / max(size, 1) for size in sizes])
        is_clear = spread > sampling * (1 + 2.5 * math.sqrt(2 / (len(rated) - 1)))
        return spread - sampling if is_clear else 0.0

    def noise(self, repeats: int, drop: float = 0.0) -> RateNoise:
        """The pass rate's noise after a `drop` that takes an equal share of each case's passes."""
        kept = max(0.0, 1 - drop / self.rate) if self.rate else 0.0
        variance = kept * self.rate - kept**2 * (self.rate - self.variance)
        trials = repeats * self.cases
        return RateNoise(kept * self.rate, max(variance, 0.0) + self.drift * trials, trials)


def _rounded_down(bar: float) -> float:
    return math.floor(bar * 1000 + 1e-6) / 1000


def _size_to_catch(
    model: _NoiseModel, drop: float, alpha: float, runs: Sequence[Summary]
) -> RunSize | None:
    if drop > model.rate:
        return None

    def margin_fits(repeats: int) -> bool:
        quiet = NORMAL.inv_cdf(1 - alpha) * model.noise(repeats).sd
        return quiet + NORMAL.inv_cdf(POWER) * model.noise(repeats, drop).sd <= drop

    # Counts are whole numbers, so the normal approximation only says where to start looking.
    least = 1 + bisect_left(range(1, MOST_REPEATS + 1), True, key=margin_fits)
    for repeats in range(least, MOST_REPEATS + 1):
        bar = _rounded_down(model.noise(repeats).bar_for(alpha))
        if model.noise(repeats, drop).chance_under(bar) >= POWER:
            trials, price = repeats * model.cases, cost_of_a_trial(runs)
            return RunSize(repeats, trials, bar, None if price is None else price * trials)
    return None


def lacks_of_a_trial(runs: Sequence[Summary]) -> CostLacks:
    """What `cost_of_a_trial` leaves out."""
    return lacks_of(run.cost_lacks for run in _priced(runs))


def cost_of_a_trial(runs: Sequence[Summary]) -> float | None:
    if not (priced := _priced(runs)):
        return None
    return sum(run.cost_usd or 0.0 for run in priced) / sum(run.trials for run in priced)


def _priced(runs: Sequence[Summary]) -> list[Summary]:
    """A run with replays paid for parts of trials, so its cost is no trial's price."""
    return [run for run in runs if run.cost_usd is not None and run.trials and not has_replays(run)]


def _noisiest(samples: Mapping[str, Sample]) -> tuple[NoisyCase, ...]:
    variances = {name: v for name, sample in samples.items() if (v := trial_variance(sample))}
    total = math.fsum(variances.values())
    return tuple(
        NoisyCase(name, 1 - samples[name].failure_rate, variances[name] / total)
        for name in sorted(variances, key=lambda name: -variances[name])[:_NOISIEST]
    )


def _notes(samples: Mapping[str, Sample], variance: float) -> tuple[str, ...]:
    if any(sample.trials < 2 for sample in samples.values()):
        return ("A case with one trial is taken to be as noisy as the pass rate allows.",)
    if not variance:
        return ("No case has both passed and failed. A rare failure may yet be unseen.",)
    return ()


def _prices(
    history: Iterable[Sample], repeats: int, policy: GatePolicy, trial_cost: float | None
) -> tuple[SensitivityPrice, ...]:
    """The prices of the policy's own sensitivity and of a few others, the cheapest first."""
    cases = [(repeats, Counts(each.trials - each.failures, each.failures)) for each in history]
    own, found = (policy.catch_drop, policy.catch_chance), []
    for drop, chance in {own, *_OFFERED}:
        limits = sensitivity(replace(policy, catch_drop=drop, catch_chance=chance))
        trials = likely_trials(cases, limits)
        cost = None if trial_cost is None else trials * trial_cost
        found.append(SensitivityPrice(drop, chance, trials, cost, (drop, chance) == own))
    return tuple(sorted(found, key=lambda each: (each.trials, -each.catch_drop, each.catch_chance)))
