import math
import random

import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from nofluke.stats.exact import Sample, binomial_tail, change_point, critical_failures, fisher
from nofluke.stats.noise import RateNoise
from nofluke.stats.rates import wilson
from nofluke.stats.sequential import log_e_value
from nofluke.stats.stratified import exact_tail, excess_variance, shift, worsening

samples = st.integers(1, 90).flatmap(lambda n: st.builds(Sample, st.integers(0, n), st.just(n)))


@given(samples, samples)
def test_fisher_agrees_with_scipy(base, new):
    table = [[s.failures, s.trials - s.failures] for s in (new, base)]
    expected = scipy.stats.fisher_exact(table, alternative="greater").pvalue
    assert fisher(base, new) == pytest.approx(expected, rel=1e-8)


@given(samples, st.sampled_from([0.02, 1e-4]))
def test_the_critical_count_is_the_first_that_rejects(base, alpha):
    rejecting = [k for k in range(81) if fisher(base, Sample(k, 80)) <= alpha]
    assert critical_failures(base, 80, alpha) == min(rejecting, default=None)


@given(samples, st.floats(0, 1, allow_subnormal=False).map(lambda p: round(p, 6)))
def test_binomial_tail_agrees_with_scipy(sample, chance):
    expected = scipy.stats.binom.sf(sample.failures - 1, sample.trials, chance)
    assert binomial_tail(*sample, chance) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("passes", "trials"), [(10, 10), (0, 25), (7, 19)])
def test_wilson_agrees_with_scipy(passes, trials):
    expected = scipy.stats.binomtest(passes, trials).proportion_ci(method="wilson")
    assert wilson(passes / trials, trials) == pytest.approx(tuple(expected))


@given(st.lists(st.tuples(samples, samples), min_size=1, max_size=4))
def test_the_stratified_test_agrees_with_scipys_hypergeometric(strata):
    chances, variance = np.ones(1), 0.0
    for base, new in strata:
        shape = (base.trials + new.trials, base.failures + new.failures, new.trials)
        pmf = scipy.stats.hypergeom.pmf(np.arange(new.trials + 1), *shape)
        chances = np.convolve(chances, pmf)
        variance += pmf @ np.arange(len(pmf)) ** 2 - (pmf @ np.arange(len(pmf))) ** 2
    seen = sum(new.failures for _, new in strata)
    assert exact_tail(strata) == pytest.approx(chances[seen:].sum(), abs=1e-9)
    assert shift(strata).variance == pytest.approx(variance, abs=1e-6)


@given(st.lists(st.tuples(samples, samples), max_size=5))
def test_drift_never_makes_a_fall_look_surer(strata):
    assert 0 <= worsening(strata, 0.09) <= worsening(strata) + 1e-9


@pytest.mark.parametrize(("base", "new"), [(0.02, 0.02), (0.3, 0.3), (0.8, 0.8), (0.5, 0.2)])
def test_the_e_value_has_a_mean_of_at_most_one_when_nothing_got_worse(base, new):
    counts = np.arange(13)
    chances = np.outer(
        scipy.stats.binom.pmf(counts, 12, base), scipy.stats.binom.pmf(counts, 12, new)
    )
    values = np.exp([[log_e_value(a, b, 12) for b in range(13)] for a in range(13)])
    assert (chances * values).sum() <= 1


@pytest.mark.parametrize("sd", [0.0, 0.3])
def test_drift_between_runs_is_recovered(sd):
    draw = np.random.default_rng(1)
    rates = 1 / (1 + np.exp(1.5 + draw.normal(0, sd, 300)))
    failures = draw.binomial(1000, rates).tolist()
    shifts = [
        shift([(Sample(sum(failures) - own, 299_000), Sample(own, 1000))]) for own in failures
    ]
    assert excess_variance(shifts) == pytest.approx(sd**2, abs=0.02)


def test_a_bar_inside_the_noise_is_priced_exactly():
    noise = RateNoise(0.93, 0.93 * 0.07, 200)
    assert noise.chance_under(0.92) == pytest.approx(scipy.stats.binom.sf(16, 200, 0.07))
    assert noise.chance_under(0.92) == pytest.approx(0.238, abs=5e-4)
    assert noise.bar_for(0.05) == pytest.approx(1 - scipy.stats.binom.isf(0.05, 200, 0.07) / 200)
    assert noise.sd == pytest.approx(math.sqrt(0.93 * 0.07 / 200))


def test_a_steady_case_seldom_has_a_change_point():
    draw = random.Random(1)
    series = (
        [Sample(sum(draw.random() < 0.3 for _ in range(3)), 3) for _ in range(30)]
        for _ in range(300)
    )
    assert sum(change_point(each, 0.01) is not None for each in series) <= 3
