"""How often `bisect` blames the right commit, and for how many calls. Only the model is simulated.

python -m benchmarks.bisect_search [RUNS]
"""

import random
import sys
from statistics import mean, quantiles
from typing import NamedTuple

from nofluke.analysis.bisect import BisectState, Commit, CommitRange
from nofluke.model.trial import Probe
from nofluke.stats.culprit import DEFAULT_TRIALS
from nofluke.stats.exact import Sample

# About what the gate holds when it reports a regression.
STORED_GOOD_TRIALS, STORED_BAD_TRIALS = 60, 30
# The search's constants were tuned on seeds from 0 up, which would flatter it here.
FIRST_SEED = 1_000_000


class Scenario(NamedTuple):
    """The stored pass rates `before` and `after` a fall. `everywhere` is every commit's today."""

    commits: int
    before: float = 0.99
    after: float = 0.6
    everywhere: float | None = None
    has_history: bool = True


class Outcome(NamedTuple):
    right: float
    wrongly_blamed: float
    mean_calls: float
    calls_in_nine_of_ten: float


SCENARIOS = {
    "99% to 60%, 32 commits": Scenario(32),
    "99% to 60%, 256 commits": Scenario(256),
    "99% to 60%, 32 commits, no history": Scenario(32, has_history=False),
    "90% to 50%, 32 commits": Scenario(32, 0.9, 0.5),
    "All 32 at 99%: the red was chance": Scenario(32, everywhere=0.99),
    "All 32 at 60%: the provider changed": Scenario(32, everywhere=0.6),
    "All 32 at 80%, where history says 99% and 60%": Scenario(32, everywhere=0.8),
}


def search_once(scenario, draw):
    """The true culprit, the answer (None for no commit, "unsure" for neither), and the calls."""

    def stored(rate, trials):
        trials *= scenario.has_history
        return Sample(sum(draw.random() >= rate for _ in range(trials)), trials)

    culprit = None if scenario.everywhere else draw.randint(1, scenario.commits)
    good = stored(scenario.before, STORED_GOOD_TRIALS)
    commits = [Commit(str(number), "") for number in range(scenario.commits + 1)]
    span, probes = CommitRange(commits, good, stored(scenario.after, STORED_BAD_TRIALS)), []
    while (
        not (state := BisectState(span, probes, {})).belief.is_sure and len(probes) < DEFAULT_TRIALS
    ):
        commit = state.next_commit().id
        rate = scenario.everywhere or (scenario.before if int(commit) < culprit else scenario.after)
        probes.append(Probe(commit, "pass" if draw.random() < rate else "fail"))
    found = state.result("case", probes)
    answer = int(found.culprit) if found.culprit else None
    return culprit, "unsure" if found.finding == "undecided" else answer, found.trials


def simulate(scenario, runs):
    found = [search_once(scenario, random.Random(FIRST_SEED + n)) for n in range(runs)]
    calls = [calls for _, _, calls in found]
    return Outcome(
        mean(truth == answer for truth, answer, _ in found),
        mean(answer not in (truth, None, "unsure") for truth, answer, _ in found),
        mean(calls),
        quantiles(calls, n=10)[-1],
    )


def main(runs=500):
    print("| Truth | Right | Blames a wrong commit | Mean calls | Nine in ten take at most |")
    print("|---|---|---|---|---|")
    for name, scenario in SCENARIOS.items():
        right, wrong, calls, most = simulate(scenario, runs)
        print(f"| {name} | {right:.1%} | {wrong:.1%} | {calls:.1f} | {most:.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
