"""The benchmark with few runs: a figure may miss its target only by what chance explains."""

import pytest
import scipy

from benchmarks.metrics_gate import ROWS, split_at_random

RUNS, SPLITS = 12, 30


def could_be(count, of, bound, side):
    return scipy.stats.binomtest(count, of, bound, alternative=side).pvalue > 0.005


@pytest.mark.parametrize("row", [row for row in ROWS if row.target], ids=lambda row: row.title)
def test_row_is_consistent_with_its_target(row):
    reds = sum(row.simulate(seed)["red"] for seed in range(RUNS))

    assert could_be(reds, RUNS, row.most, "greater")
    assert could_be(reds, RUNS, row.least, "less")


@pytest.mark.parametrize("model", ["gemini-2.5-flash", "gemma4-e4b"])
def test_real_trials_split_at_random_show_only_a_real_change(shared_data, model):
    counts = split_at_random(shared_data / f"trials/vault-agent-{model}.csv", SPLITS)

    bounds = {"moved": (0.07, "greater"), "covers zero": (0.93, "less"), "higher": (0.9, "less")}
    assert len(counts) == 9
    for (metric, what), count in counts.items():
        assert could_be(count, SPLITS, *bounds[what]), (metric, what)
