"""How often the gate is right with replay, and for how many live trials on both versions.

python -m benchmarks.replay_gate [--runs 1000] [--teams 200] [--only TEXT]

Any verdict but `pass` is red. A trial that goes live half-way counts as a whole one. Unless a row
says otherwise, each case has 60 trials of history and five recordings.
"""

import statistics
import sys
from collections import defaultdict
from functools import partial

from benchmarks.base_gate import STEADY, cell, history, parsed_options
from benchmarks.regression_gate import Row, at_least, at_most
from benchmarks.replay_simulation import AGENTS, ReplayProject

# Which cases' requests a commit alters, from 200 model-labelled commits to five public apps.
MIX = {"none": 0.8, "some": 0.11, "all": 0.09}
# The share of its passes that a case loses in falling from 99% to 60%, and to 89%.
TO_60, TO_89 = 0.394, 0.101


def played(seed, criteria, agents=AGENTS, *, on_base=AGENTS, recordings=5):
    project = ReplayProject(seed)
    if recordings:
        project.record(AGENTS, recordings)
    return outcome_of(project.replay(agents, on_base, criteria=criteria, pull_request=1))


def outcome_of(run):
    return {
        "red": run.verdict != "pass",
        "found": any(found.case == STEADY for found in run.regressions),
        "calls": run.trials / len(run.cases),
    }


def with_one(agents=AGENTS, **changes):
    return agents | {STEADY: agents[STEADY]._replace(**changes)}


def one(recordings=5, **changes):
    return partial(played, agents=with_one(**changes), recordings=recordings)


EDITED = {name: agent._replace(prompt=1) for name, agent in AGENTS.items()}
QUIET, FOUND = at_most("red", 0.03), (at_least("found", 0.88), at_most("calls", 0.4))
# Each row with its trials of history.
ROWS = [
    (60, Row("No request differs", played, (at_most("red", 0), at_most("calls", 0.01)))),
    (
        0,
        Row(
            "No request differs, from nothing",
            partial(played, recordings=0),
            (QUIET, at_most("calls", 5.5)),
        ),
    ),
    (60, Row("One case 99% to 60%, by its prompt", one(prompt=1, rate=0.6), FOUND)),
    (60, Row("One case 99% to 60%, by one path", one(broken_path=TO_60), FOUND)),
    (60, Row("One case 99% to 60%, by parsing", one(misread=TO_60), FOUND)),
    (
        60,
        Row("Parsing, 99% to 89%, 20 recorded", one(20, misread=TO_89), (at_least("found", 0.8),)),
    ),
    (
        60,
        Row(
            "A harmless edit to every prompt",
            partial(played, agents=EDITED),
            (QUIET, at_most("calls", 6.8)),
        ),
    ),
]


def first_changes(seed):
    """Each change runs as a pull request, and again on the default branch, a day after the last."""
    project, agents, base, runs = ReplayProject(seed), AGENTS, "first", []
    draw = project.random
    for day, kind in enumerate(draw.choices(list(MIX), MIX.values(), k=20), 1):
        edited = {
            name: agent._replace(prompt=day)
            for name, agent in agents.items()
            if kind == "all" or (kind == "some" and draw.random() < 0.2)
        }
        before, agents, on_main = agents, agents | edited, dict(project.shelf)
        runs.append(project.replay(agents, before, against=base, pull_request=day))
        project.shelf = type(project.shelf)(on_main)  # A pull request's cache is its own.
        runs.append(project.replay(agents, before, against=base))
        base = runs[-1].commit
    broken = with_one(agents, prompt=-1, rate=0.6)
    found = outcome_of(project.replay(broken, agents, against=base, pull_request=21))["found"]
    return {"calls": statistics.fmean(run.trials / len(run.cases) for run in runs), "found": found}


FIRST_CHANGES = Row(
    "A team's first 20 changes, and then a drop",
    first_changes,
    (at_most("calls", 1.6), at_least("found", 0.88)),
)


def main():
    options = parsed_options(__doc__)
    rows, results = [(d, row) for d, row in ROWS if options.only in row.title], defaultdict(list)
    for seed in range(options.runs):
        criteria = {depth: history(seed, depth) for depth in {depth for depth, _ in rows}}
        for depth, row in rows:
            results[row.title].append(row.simulate(f"{row.title} {seed}", criteria[depth]))
    lines = [f"| {row.title} | {cell(row, results[row.title])} |" for _, row in rows]
    print("| Change | Result |\n|---|---|", *lines, sep="\n", flush=True)
    if options.only in FIRST_CHANGES.title:
        teams = [first_changes(f"{FIRST_CHANGES.title} {seed}") for seed in range(options.teams)]
        lines.append(f"| {FIRST_CHANGES.title} | {cell(FIRST_CHANGES, teams)} |")
        print(lines[-1])
    return int(any("MISSED" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
