"""The benchmark's rows, with few runs: each may miss its target only by what chance explains."""

import operator

import pytest
import scipy

from benchmarks.regression_gate import POLICIES, ROWS
from benchmarks.simulation import REFERENCE, Project

# The exact error rates are in test_error_rates.py. This only shows that every row still plays.
RUNS = 5


@pytest.mark.parametrize("row", [row for row in ROWS if row.targets], ids=lambda row: row.title)
def test_row_is_consistent_with_its_target(row):
    results = [row.simulate(f"{row.title} {number}") for number in range(RUNS)]
    for figure, holds, limit in row.targets:
        values = [result[figure] for result in results if figure in result]
        side = "greater" if holds is operator.le else "less"
        if figure == "calls":
            missed = scipy.stats.ttest_1samp(values, limit, alternative=side)
        else:
            missed = scipy.stats.binomtest(sum(values), len(values), limit, alternative=side)
        assert missed.pvalue > 0.005, (figure, values)


def test_every_simple_policy_sees_a_collapse():
    collapsed = {name: truth._replace(rate=0.2) for name, truth in REFERENCE.items()}
    assert all(policy(Project(1), collapsed)[0] for policy in POLICIES.values())
