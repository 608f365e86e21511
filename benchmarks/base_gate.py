"""How often the gate is right with `against`, and for how many calls on both versions.

python -m benchmarks.base_gate [--runs 1000] [--teams 200] [--only TEXT]

Any verdict but `pass` is red. Each run has its own seed. The rows of one depth share each seed's
history, which takes longer to read than a run takes to play.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from benchmarks.regression_gate import Row, at_least, at_most, missed, worded
from benchmarks.simulation import REFERENCE, Project, Truth, shifted, suite_of
from nofluke.model.summary import BaseCommit, Doubt

DEPTHS = (0, 15, 60)
STEADY, USUAL, SHAKY = "case-0", "case-150", "case-180"


def history(seed, depth):
    """The criteria of a pull request, after runs of three trials a case on the default branch."""
    project = Project(f"history {depth} {seed}")
    project.remember(REFERENCE, 3, runs=depth // 3)
    if depth % 3:
        project.remember(REFERENCE, depth % 3)
    run = project.planned(REFERENCE, 3, pull_request=1, against="base", base=BaseCommit("parent"))
    return project.criteria(run)


def played(seed, criteria, suite=REFERENCE, on_base=REFERENCE, repeats=3, case=STEADY, **fields):
    run = Project(seed).run(
        suite, repeats, on_base=on_base, criteria=criteria, pull_request=1, **fields
    )
    return {
        "red": run.verdict != "pass",
        "found": any(found.case == case for found in run.regressions),
        "calls": run.trials / len(run.cases),
    }


def one_falls(case, rate, **more):
    return partial(played, suite=REFERENCE | {case: Truth(rate, **more)}, case=case)


def all_fall(points):
    return partial(
        played, suite={n: t._replace(rate=t.rate - points) for n, t in REFERENCE.items()}
    )


def drifting(seed, criteria, *, shared=0.0, apart=0.0):
    gauss = Project(f"drift {seed}").random.gauss
    day = gauss(0, shared)
    today = {name: shifted(truth, day + gauss(0, apart)) for name, truth in REFERENCE.items()}
    return played(seed, criteria, today, today)


def each_depth(title, simulate, *targets, depths=DEPTHS):
    """A target's limit may be a number for each depth."""
    return {
        depth: Row(
            title,
            simulate,
            tuple((f, holds, x[depth] if isinstance(x, dict) else x) for f, holds, x in targets),
        )
        for depth in depths
    }


ERRING = {name: truth._replace(errors=0.01) for name, truth in REFERENCE.items()}
BUMPED = BaseCommit("parent", doubts=(Doubt("dependencies"),))
QUIET = at_most("red", 0.03)
ROWS = [
    each_depth("No change", played, QUIET, at_most("calls", {0: 11.2, 15: 8.1, 60: 7.0})),
    each_depth("No change, shared drift 0.3", partial(drifting, shared=0.3), QUIET),
    each_depth("No change, cases drift apart by 0.5", partial(drifting, apart=0.5), QUIET),
    each_depth("No change, 1% new errors", partial(played, suite=ERRING, on_base=ERRING), QUIET),
    each_depth("No change, 1% errors in this version alone", partial(played, suite=ERRING), QUIET),
    each_depth("No change, one repeat", partial(played, repeats=1), QUIET),
    each_depth(
        "No change, five repeats as with --against REF",
        partial(played, repeats=5),
        QUIET,
        at_most("calls", 10.62),
        depths=(0,),
    ),
    each_depth(
        "No change, with a dependency bump that the base cannot build", partial(played, base=BUMPED)
    ),
    each_depth("One case 99% to 60%", one_falls(STEADY, 0.6), at_least("found", 0.88)),
    each_depth("One case 90% to 51%", one_falls(USUAL, 0.51), at_least("found", 0.86)),
    each_depth("One case 65% to 26%", one_falls(SHAKY, 0.26), at_least("found", 0.85)),
    each_depth("Every case down 3 points", all_fall(0.03), at_least("red", 0.9), depths=(15, 60)),
    each_depth("Every case down 5 points", all_fall(0.05), at_least("red", 0.8), depths=(0,)),
    each_depth(
        "One case 99% to 60%, 80% of its failures become errors",
        one_falls(STEADY, 0.6, hidden=0.8),
        at_least("red", 0.85),
    ),
]


def commits(seed, suites):
    """Runs of the default branch, from nothing. Each has the last that passed as its base."""
    project, base = Project(seed), REFERENCE
    for suite in suites:
        run = project.run(suite, 3, on_base=base)
        base = suite if run.verdict == "pass" else base
        yield run


def slide(seed):
    """Only a red that blames the case counts, since 42 runs often have one red by chance."""
    rates = [0.99 - 0.59 * step / 6 for step in range(7) for _ in range(6)]
    runs = commits(seed, (REFERENCE | {STEADY: Truth(rate)} for rate in rates))
    return {"red": any(found.case == STEADY for run in runs for found in run.regressions)}


def first_commits(seed):
    runs = list(commits(seed, [REFERENCE] * 20))
    return {"calls": statistics.fmean(run.trials / len(run.cases) for run in runs)}


SMALL = suite_of([0.99] * 12 + [0.9] * 2 + [0.65, 0.3])


def day_one(seed, *, runs_the_commit):
    """The run straight after `init` is of uncommitted files, and so is no history. The commit that
    adds the suite has no base either, and only CI would run it."""
    project = Project(seed)
    project.runs.append(replace(project.planned(SMALL, 3), dirty=True))
    if runs_the_commit:
        project.run(SMALL, 3, base=BaseCommit(absent="this is the first commit"))
    run = project.run(SMALL, 3, on_base=SMALL, pull_request=1)
    return {"red": run.verdict != "pass", "calls": run.trials / len(SMALL)}


DAY_ONE = (QUIET, at_most("calls", 250 / len(SMALL)))
OVER_TIME = [
    Row("16 cases, the first change", partial(day_one, runs_the_commit=False), DAY_ONE),
    Row(
        "16 cases, the first change, after CI ran the suite's commit",
        partial(day_one, runs_the_commit=True),
        DAY_ONE,
    ),
    Row("One case slides from 99% to 40% in six steps", slide, (at_least("red", 0.85),)),
    Row("A team's first 20 commits", first_commits, (at_most("calls", 7.3),)),
]


def cell(row, results):
    found = {name: statistics.fmean(result[name] for result in results) for name in results[0]}
    shown = ({name for name, *_ in row.targets} or {"red"}) | ({"calls"} & found.keys())
    return ", ".join(
        worded(name, value).removesuffix(" per case") + " (MISSED)" * (name in missed(row, found))
        for name, value in found.items()
        if name in shown
    )


def parsed_options(description, *, has_teams=True):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=1000, help="simulated runs a cell")
    if has_teams:
        parser.add_argument("--teams", type=int, default=200, help="for the rows of many commits")
    parser.add_argument("--only", default="", help="only the rows whose title has this text")
    return parser.parse_args()


def print_by_depth(all_rows, depths, options):
    """Play the rows at each depth of history, and return the table's lines."""
    rows = [row for row in all_rows if options.only in next(iter(row.values())).title]
    results, lines = defaultdict(list), []
    for depth in depths:
        chosen = [row[depth] for row in rows if depth in row]
        for seed in range(options.runs if chosen else 0):
            criteria = history(seed, depth)
            for row in chosen:
                results[row.title, depth].append(
                    row.simulate(f"{row.title} {depth} {seed}", criteria)
                )
    print(f"| Trials of history a case | {' | '.join(map(str, depths))} |\n|---|---|---|---|")
    for row in rows:
        title = next(iter(row.values())).title
        cells = [cell(row[d], results[title, d]) if d in row else "" for d in depths]
        lines.append(f"| {title} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    return lines


def main():
    options = parsed_options(__doc__)
    lines = print_by_depth(ROWS, DEPTHS, options)
    for row in (row for row in OVER_TIME if options.only in row.title):
        number = options.teams if row.simulate in (slide, first_commits) else options.runs
        teams = [row.simulate(f"{row.title} {seed}") for seed in range(number)]
        lines.append(f"| {row.title} | {cell(row, teams)} | | |")
        print(lines[-1], flush=True)
    return int(any("MISSED" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
