"""How often the corrected pass rate's 95% interval holds the truth, on real labels.

Usage: python -m benchmarks.corrected_rate FOLDER [RUNS]

FOLDER holds CSV files with the columns system, judge and label. Each system in each file is a
population, whose truth is its rate by the labels. A simulated run draws 500 of its rows, `label`
picks some of those, and `calibrate` corrects the run's rate by them.
"""

import csv
import random
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from nofluke.analysis.calibration import JudgedRow, agreement_in, in_proportion
from nofluke.stats.agreement import Split, corrected_rate
from nofluke.stats.rates import mean, wilson

TRIALS = 500


class Coverage(NamedTuple):
    covered: float
    width: float
    covered_by_the_judge_alone: float


def systems_in(folder: Path) -> dict[str, list[JudgedRow]]:
    systems = defaultdict(list)
    for path in sorted(folder.glob("*.csv")):
        with path.open(newline="") as file:
            for line, row in enumerate(csv.DictReader(file)):
                judged = JudgedRow(line, None, None, row["label"] == "1", row["judge"] == "1")
                systems[f"{path.stem}/{row['system']}"].append(judged)
    return systems


def coverage(rows: list[JudgedRow], labels: int, *, runs: int, seed: object) -> Coverage:
    truth, chance, results = mean([bool(row.label) for row in rows]), random.Random(str(seed)), []
    for _ in range(runs):
        run = chance.choices(rows, k=TRIALS)
        passed, failed = [r for r in run if r.passed], [r for r in run if not r.passed]
        labelled = agreement_in(in_proportion(passed, failed, labels))
        found = corrected_rate(Split(len(passed), len(failed)), labelled)
        low, high = wilson(len(passed) / TRIALS, TRIALS)
        results.append(
            (found.low <= truth <= found.high, found.high - found.low, low <= truth <= high)
        )
    return Coverage(*map(mean, zip(*results, strict=True)))


def main(folder: str, runs: str = "1000") -> None:
    systems = systems_in(Path(folder))
    print(f"{len(systems)} populations, {runs} runs each")
    print("| Labels | Covered, mean | Worst | Width, points | Judge alone |\n|---|---|---|---|---|")
    for labels in (50, 100):
        found = [
            coverage(rows, labels, runs=int(runs), seed=name) for name, rows in systems.items()
        ]
        covered, width, alone = map(mean, zip(*found, strict=True))
        worst = min(each.covered for each in found)
        print(f"| {labels} | {covered:.1%} | {worst:.1%} | {100 * width:.1f} | {alone:.1%} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
