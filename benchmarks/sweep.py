"""How often a sweep picks the best variant, and for how many calls. Only the model is simulated.

python -m benchmarks.sweep [RUNS]
"""

import math
import random
import sys
from bisect import bisect_left
from typing import NamedTuple

from nofluke.stats.race import Race

SIX = (0.68, 0.62, 0.59, 0.55, 0.49, 0.38)


class Scenario(NamedTuple):
    """`spread` is the standard deviation of the cases' difficulty, in log odds."""

    rates: tuple[float, ...]
    spread: float = 1.5
    cases: int = 100
    rounds: int = 10


class Outcome(NamedTuple):
    """Shares of the sweeps, and of the whole grid's calls. The first variant is the best."""

    best_dropped: float
    best_won: float
    any_won: float
    calls: float


SCENARIOS = {
    "68, 62, 59, 55, 49 and 38%": Scenario(SIX),
    "The same, all cases equally hard": Scenario(SIX, spread=0),
    "Six equal": Scenario((0.6,) * 6),
    "Two equal": Scenario((0.6,) * 2),
}


def chances(rate, difficulties):
    """Each case's chance of a pass, such that their mean is `rate`."""

    def at(skill):
        return [1 / (1 + math.exp(hard - skill)) for hard in difficulties]

    skills = range(-8000, 8000)
    found = bisect_left(skills, rate * len(difficulties), key=lambda s: sum(at(s / 1000)))
    return at(skills[found] / 1000)


def simulate(scenario, runs):
    dropped = best_won = any_won = calls = 0
    for seed in range(runs):
        draw = random.Random(seed)
        difficulties = [draw.gauss(0, scenario.spread) for _ in range(scenario.cases)]
        truth = {rate: chances(rate, difficulties) for rate in set(scenario.rates)}
        race = Race(range(len(scenario.rates)), scenario.cases, scenario.rounds)
        while not race.is_over:
            calls += len(race.running)
            race.add_round(
                {v: [draw.random() < p for p in truth[scenario.rates[v]]] for v in race.running}
            )
        dropped += 0 in race.dropped
        best_won += race.running == [0]
        any_won += len(race.running) == 1
    grid = len(scenario.rates) * scenario.rounds
    return Outcome(dropped / runs, best_won / runs, any_won / runs, calls / grid / runs)


def main(runs=500):
    print("| True rates | First is dropped | First wins | Any wins | Share of the grid's calls |")
    print("|---|---|---|---|---|")
    for name, scenario in SCENARIOS.items():
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in simulate(scenario, runs))} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
