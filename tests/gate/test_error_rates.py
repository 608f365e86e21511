"""The gate's error rates, worked out exactly: every way that one case's trials could go is put to
the shipped rules, with its chance. A simulation would need thousands of runs to show as much."""

from collections import defaultdict

import pytest
import scipy
from msgspec.structs import replace
from support.made_runs import accepted, case, criteria_of, gated, run_of

from nofluke.gate.regression.examination import examine
from nofluke.model.summary import Counts

CASES, DEPTH, REPEATS = 20, 60, 3
OTHERS = {f"other-{number}": "PPP" for number in range(CASES - 1)}
HALF_OF_THE_FALSE_ALARMS = 0.025


def chance_of_red(baseline_passes, rate):
    """With the baseline as given, for a case that now passes at `rate`."""
    run = run_of({"a": "PPP"} | OTHERS)
    criteria = criteria_of(run, entries={"a": accepted(baseline_passes, DEPTH - baseline_passes)})
    red = 0.0
    for failed in range(REPEATS + 1):
        planned = case("F" * failed + "P" * (REPEATS - failed))
        paths = {(0, 0): scipy.stats.binom.pmf(failed, REPEATS, 1 - rate)}
        while paths:
            longer = defaultdict(float)
            for (passes, failures), chance in paths.items():
                cases = run.cases | {"a": replace(planned, confirmation=Counts(passes, failures))}
                found = examine(cases, criteria).each.get("a")
                if found and found.state == "fell_by_history":
                    red += chance
                elif found and chance > 1e-7:
                    longer[passes + 1, failures] += chance * rate
                    longer[passes, failures + 1] += chance * (1 - rate)
            paths = longer
    return red


def test_one_unchanged_case_takes_only_its_share_of_the_false_alarms():
    baselines = {
        passes: scipy.stats.binom.pmf(passes, DEPTH, 0.9) for passes in range(50, DEPTH + 1)
    }
    # A baseline that was unluckier is no likelier to give a red than the worst of these.
    baselines[50] = scipy.stats.binom.cdf(50, DEPTH, 0.9)
    red = sum(chance * chance_of_red(passes, 0.9) for passes, chance in baselines.items())
    assert red <= HALF_OF_THE_FALSE_ALARMS / CASES


@pytest.mark.parametrize(("worse", "fell"), [(5, False), (6, True)])
def test_the_suite_takes_only_its_half(worse, fell):
    """Five cases all change for the worse by chance once in 32 times, and six once in 64."""
    cases = {
        f"c{number}": case("F" if number < worse else "P", confirm=False) for number in range(9)
    }
    run = gated(run_of(cases), entries=dict.fromkeys(cases, accepted(1)))
    assert run.baseline.suite_regressed == fell


@pytest.mark.parametrize(("baseline_passes", "rate"), [(60, 0.6), (54, 0.5)])
def test_a_case_that_fell_and_showed_it_is_seldom_cleared(baseline_passes, rate):
    showed_it = 1 - rate**REPEATS
    assert chance_of_red(baseline_passes, rate) / showed_it >= 0.99
