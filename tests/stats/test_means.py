import math
import random
import statistics
from functools import reduce

import pytest
import scipy

from nofluke.gate.metrics.tally import moments_of
from nofluke.stats.means import combined, shift


def figures(cases, metric="own"):
    return {
        str(number): reduce(combined, (moments_of(metric, value) for value in values))
        for number, values in enumerate(cases)
    }


def drawn(seed, cases, trials):
    draw = random.Random(seed)
    return [[draw.lognormvariate(case, 0.5) for _ in range(trials)] for case in range(cases)]


def test_moments_add_up_in_any_grouping():
    values = drawn(0, 1, 50)[0]
    logs = list(map(math.log, values))

    total = reduce(combined, figures([values[:7], values[7:8], values[8:]]).values())

    assert (total.trials, total.mean, total.sd) == pytest.approx(
        (50, statistics.mean(values), statistics.stdev(values))
    )
    assert (total.log_mean, total.log_sd) == pytest.approx(
        (statistics.mean(logs), statistics.stdev(logs))
    )


@pytest.mark.parametrize("seed", range(5))
def test_one_case_is_scipys_welch_test(seed):
    before, after = drawn(seed, 1, 8), drawn(seed + 100, 1, 8)

    found = shift(figures(before), figures(after))

    expected = scipy.stats.ttest_ind(after[0], before[0], equal_var=False)
    assert found.means.interval() == pytest.approx(tuple(expected.confidence_interval()))
    on_logs = scipy.stats.ttest_ind(
        *([math.log(v) for v in s[0]] for s in (after, before)), equal_var=False
    )
    assert 2 * min(map(found.logs.chance, ("higher", "lower"))) == pytest.approx(on_logs.pvalue)


@pytest.mark.parametrize("seed", range(5))
def test_cases_without_repeats_are_scipys_paired_test(seed):
    before, after = drawn(seed, 9, 1), drawn(seed + 100, 9, 1)

    found = shift(figures(before), figures(after))

    expected = scipy.stats.ttest_rel([v for [v] in after], [v for [v] in before])
    assert found.means.interval() == pytest.approx(tuple(expected.confidence_interval()))
    assert 2 * min(map(found.means.chance, ("higher", "lower"))) == pytest.approx(expected.pvalue)


def test_a_runaway_case_shows_where_its_own_spread_hides_it_from_the_means():
    before, after = (
        [[v / math.e**n for v in c] for n, c in enumerate(drawn(s, 30, 3))] for s in (1, 2)
    )
    after[4] = [100 * value for value in after[4]]

    found = shift(figures(before), figures(after))

    assert found.means.chance("higher") > 0.025
    assert (found.direction(0.05), list(found.outliers)) == ("higher", ["4"])


def test_too_few_trials_decide_nothing():
    assert shift(figures([[1, 1]]), figures([[9, 9]])).means is None
    one_flip = shift(figures([[1, 1]] * 9, "score"), figures([[0, 0]] + [[1, 1]] * 8, "score"))
    assert one_flip.direction(0.05) is None


def test_figures_that_never_vary():
    same, dearer = figures([[0.1] * 3] * 2), figures([[0.11] * 3] * 2)

    assert shift(same, same).means.interval() == (0, 0)
    assert (shift(same, same).direction(0.05), shift(same, dearer).direction(0.05)) == (
        None,
        "higher",
    )
