"""How often a limit on cost, time or a score is right.

python -m benchmarks.metrics_gate [--runs 1000] [--only TEXT] [--real FILE...]

Each run of a row has its own seed, suite and baseline. Only the target is simulated: the tally,
the baseline and the verdict are the ones that ship. `--real` splits tables of real trials instead.
"""

import argparse
import csv
import random
import re
import statistics
import sys
from collections import Counter, defaultdict
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.simulation import START
from nofluke.analysis.compare import compare_metrics
from nofluke.gate.baseline.criteria import project_criteria
from nofluke.gate.metrics.evidence import limits_want_round
from nofluke.gate.metrics.rules import judge_metrics
from nofluke.gate.tally import Tally
from nofluke.gate.verdict import judge
from nofluke.model.summary import Ci, Summary, planned_case
from nofluke.model.trial import Trial

AMOUNTS = ("cost_usd", "input_tokens", "output_tokens")
THREE_LIMITS = dict.fromkeys(AMOUNTS, "+25%")
COLUMNS = (*AMOUNTS, "seconds")


class Agent(NamedTuple):
    """Log-normal throughout: cases differ by `between`, and a case's trials by `within`."""

    factor: float = 1.0
    runaway: float = 1.0
    score_drop: float = 0.0
    slowdown: float = 1.0
    within: float = 0.6
    between: float = 0.7


class Team:
    """Its runs are on the default branch unless they are a pull request's."""

    def __init__(self, seed, limits=THREE_LIMITS, cases=30):
        self.random = random.Random(seed)
        self.config = {"gate": {"limits": limits}}
        draw = self.random
        self.cases = {f"case-{n}": (draw.gauss(0, 1), draw.uniform(0.6, 0.9)) for n in range(cases)}
        self.runs = []
        self.accepted = {}

    def trial(self, agent, name, repeat, **fields):
        size, quality = self.cases[name]
        level = partial(self.random.lognormvariate, agent.between * size, agent.within)
        factor = agent.factor * (agent.runaway if name == "case-0" else 1)
        mean = quality - agent.score_drop
        return Trial(
            name,
            repeat,
            "pass",
            cost_usd=0.01 * factor * level(),
            input_tokens=round(5000 * level()),
            output_tokens=round(500 * level()),
            seconds=5 * agent.slowdown * level(),
            score=self.random.betavariate(4 * mean, 4 * (1 - mean)),
            **fields,
        )

    def plan(self, repeats, *, pull_request=None, **fields):
        number = len(self.runs)
        return Summary(
            run_id=f"run-{number:04}",
            suite="simulated",
            started_at=START + timedelta(hours=number),
            commit=f"commit-{number}",
            dirty=False,
            branch="main" if pull_request is None else "change",
            default_branch="main",
            ci=Ci(pull_request=pull_request),
            config=self.config,
            cases={name: planned_case(repeats, hash="same") for name in self.cases},
            **fields,
        )

    def sampled(self, plan, agent):
        tally = Tally(plan.cases)
        for name, case in plan.cases.items():
            for repeat in range(1, case.planned + 1):
                tally.add(self.trial(agent, name, repeat))
        return tally

    def criteria(self, plan, attempts=()):
        return project_criteria(plan, self.accepted, reversed(self.runs), attempts)

    def run(self, agent, repeats=5, *, attempts=(), **fields):
        plan = self.plan(repeats, **fields)
        criteria = self.criteria(plan, attempts)
        self.runs.append(judge(self.sampled(plan, agent).counted_into(plan), criteria))
        return self.runs[-1]

    def against(self, agent, base, repeats=5):
        """Takes the rounds that the limits ask for. Returns their reasons, and how many."""
        plan = self.plan(repeats, pull_request=1, against="base")
        criteria = self.criteria(plan)
        tally, rounds = self.sampled(plan, agent), 0
        for name in () if self.runs else self.cases:
            tally.add(self.trial(base, name, 1, phase="reference"))
        while limits_want_round(run := tally.counted_into(plan), criteria):
            rounds += 1
            for name in self.cases:
                for version, phase in ((agent, "confirmation"), (base, "reference_confirmation")):
                    tally.add(self.trial(version, name, rounds, phase=phase, purpose="round"))
        return judge_metrics(run, criteria).reasons, rounds


@lru_cache(maxsize=32)
def _history(seed, limits, within):
    team = Team(seed, dict(limits))
    return [team.run(Agent(within=within)) for _ in range(4)]


def stored(seed, limits=THREE_LIMITS, within=0.6, **change):
    """A pull request after four runs of the default branch, which the rows of one seed share."""
    team = Team(seed, limits)
    team.runs += _history(seed, tuple(limits.items()), within)
    team.random.seed(f"{seed} {change}")
    return {"red": team.run(Agent(within=within, **change), pull_request=1).verdict != "pass"}


def paired(seed, limits=THREE_LIMITS, **change):
    reasons, rounds = Team(seed, limits).against(Agent(**change), Agent())
    return {"red": bool(reasons), "rounds": rounds}


class Row(NamedTuple):
    """The share of red runs must be from `least` to `most`."""

    title: str
    simulate: partial
    least: float = 0.0
    most: float = 1.0

    @property
    def target(self):
        if self.least:
            return f"at least {self.least:.0%}"
        return f"at most {self.most:.0%}" if self.most < 1 else ""


SCORE = THREE_LIMITS | {"score": "-0.1"}
TIME = {"seconds": "+25%"}
ROWS = [
    Row("No change", partial(stored), most=0.03),
    Row("Cost up 10%", partial(stored, factor=1.1), most=0.05),
    Row("Cost up 50%", partial(stored, factor=1.5), least=0.95),
    Row("One case at 100 times its cost", partial(stored, runaway=100), least=0.95),
    Row("Score down 0.2, limit 0.1", partial(stored, limits=SCORE, score_drop=0.2), least=0.95),
    Row("Limits of +0%: no change", partial(stored, limits=dict.fromkeys(AMOUNTS, "+0%"))),
    Row("Heavier tails: no change", partial(stored, within=1.0)),
    Row("Heavier tails: cost up 10%", partial(stored, within=1.0, factor=1.1)),
    Row("Heavier tails: cost up 50%", partial(stored, within=1.0, factor=1.5)),
    Row("`against`, no history: no change", partial(paired)),
    Row("`against`, no history: cost up 10%", partial(paired, factor=1.1)),
    Row("`against`, no history: cost up 50%", partial(paired, factor=1.5)),
    Row("`against`, no history: one case at 100 times", partial(paired, runaway=100)),
    Row("`against`, no history: time up 50%", partial(paired, limits=TIME, slowdown=1.5)),
]


def split_at_random(path, splits):
    """Counts, over the splits of each case's trials into two runs, what `compare` concludes."""
    by_case = defaultdict(list)
    with Path(path).open() as file:
        for row in csv.DictReader(file):
            by_case[row["case"]].append({column: float(row[column]) for column in COLUMNS})
    counts = Counter()
    for number in range(splits):
        draw = random.Random(number)
        mixed = {name: draw.sample(rows, len(rows)) for name, rows in by_case.items()}
        a = _run_of({name: rows[: len(rows) // 2] for name, rows in mixed.items()})
        rest = {name: rows[len(rows) // 2 :] for name, rows in mixed.items()}
        for metric, change in compare_metrics(a, _run_of(rest)).items():
            counts[metric, "moved"] += change.conclusion != "within_noise"
            counts[metric, "covers zero"] += change.low <= 0 <= change.high
        slower = {name: [{"seconds": 1.2 * r["seconds"]} for r in rest[name]] for name in rest}
        found = compare_metrics(a, _run_of(slower))["seconds"]
        counts["seconds times 1.2", "higher"] += found.conclusion == "higher"
    return counts


def _run_of(rows):
    cases = {name: planned_case(len(trials)) for name, trials in rows.items()}
    tally = Tally(cases)
    for name, trials in rows.items():
        for repeat, figures in enumerate(trials, 1):
            tally.add(Trial(name, repeat, "pass", **figures))
    return tally.counted_into(Summary(run_id="split", suite="real", started_at=START))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="simulated runs, or splits, a row")
    parser.add_argument("--only", default="", help="only the rows whose title matches this")
    parser.add_argument("--real", nargs="+", default=(), help=f"CSV with case, {COLUMNS}")
    options = parser.parse_args()
    for path in options.real:
        for (metric, what), count in split_at_random(path, options.runs).items():
            print(f"| {Path(path).stem} | {metric} | {what} | {count / options.runs:.1%} |")
    if options.real:
        return 0
    print("| Scenario | Red | Target |\n|---|---|---|")
    any_missed = False
    rows = [row for row in ROWS if re.search(options.only, row.title)]
    by_seed = [[row.simulate(seed) for row in rows] for seed in range(options.runs)]
    for row, results in zip(rows, zip(*by_seed, strict=True), strict=True):
        red = statistics.fmean(result["red"] for result in results)
        rounds = [result["rounds"] for result in results if "rounds" in result]
        shown = f"{red:.1%}" + (f", in {statistics.fmean(rounds):.1f} rounds" if rounds else "")
        missed = not row.least <= red <= row.most
        any_missed |= missed
        print(f"| {row.title} | {shown} | {row.target}{' (MISSED)' * missed} |", flush=True)
    return int(any_missed)


if __name__ == "__main__":
    sys.exit(main())
