"""How often the regression gate is right, and for how many model calls.

python -m benchmarks.regression_gate [--runs 1000] [--only TEXT]

Each simulated run has its own seed and its own baseline. An `incomplete` run counts as red.
"""

import argparse
import operator
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from benchmarks.simulation import DAMAGED, REFERENCE, Project, Truth, shifted, suite_of, with_case
from nofluke.stats.exact import Sample, fisher

DROPPED = with_case(REFERENCE, 0.6)
DOWN_3 = {name: truth._replace(rate=truth.rate - 0.03) for name, truth in REFERENCE.items()}
ERRING = {name: truth._replace(errors=0.01) for name, truth in REFERENCE.items()}
BAR = 0.92


def measured(run):
    return {
        "red": run.verdict != "pass",
        "named": any(found.case == DAMAGED for found in run.regressions),
        "calls": run.trials / len(run.cases),
    }


def gated(seed, suite=REFERENCE, repeats=3, *, past=REFERENCE, runs=20, drift=0.0, **gate):
    project = Project(seed, **gate)
    project.remember(past, 3, runs=runs, drift=drift)
    today = project.drifted(suite, drift) if drift else suite
    return measured(project.run(today, repeats, pull_request=1))


def drifting_apart(seed):
    """Each case has its own good and bad days."""
    project = Project(seed)

    def day():
        return {n: shifted(t, project.random.gauss(0, 0.5)) for n, t in REFERENCE.items()}

    for _ in range(20):
        project.remember(day(), 3)
    return measured(project.run(day(), 3, pull_request=1))


def re_run(seed, rate):
    """Every case has the same true rate, and the job is run again, up to five times, if red."""
    project, suite = Project(seed, min_pass_rate=BAR), suite_of([rate] * 200)
    runs = [project.run(suite, 3, pull_request=1, tree="same")]
    while runs[-1].verdict != "pass" and len(runs) < 6:
        runs.append(project.run(suite, 3, pull_request=1, tree="same"))
    first, last = runs[0].verdict == "pass", runs[-1].verdict == "pass"
    fresh = any(run.pass_rate.mean >= BAR - 1e-9 for run in runs)
    result = {"green at first": first, "gained": last - first, "green with fresh re-runs": fresh}
    return result if first else result | {"reds cleared": last}


def re_run_drop(seed):
    project = Project(seed)
    project.remember(REFERENCE, 3, runs=20)
    runs = [project.run(DROPPED, 6, pull_request=1, tree="same")]
    while runs[-1].verdict != "pass" and len(runs) < 6:
        runs.append(project.run(DROPPED, 6, pull_request=1, tree="same"))
    first, last = runs[0].verdict == "pass", runs[-1].verdict == "pass"
    return {"green at first": first, "gained": last - first}


def after_merge(seed):
    project = Project(seed)
    project.remember(REFERENCE, 3, runs=20)
    project.run(DROPPED, 3)
    on_main = project.run(DROPPED, 3)
    pull_request = project.run(DROPPED, 3, pull_request=1)
    return {"red": pull_request.verdict != "pass", "default branch red": on_main.verdict != "pass"}


def harmless_pushes(seed):
    """The drop stays, and up to five more commits are pushed while the pull request is red."""
    project = Project(seed)
    project.remember(REFERENCE, 3, runs=20)
    runs = [project.run(DROPPED, 6, pull_request=1)]
    while runs[-1].verdict != "pass" and len(runs) < 6:
        runs.append(project.run(DROPPED, 3, pull_request=1))
    first, last = runs[0].verdict == "pass", runs[-1].verdict == "pass"
    return {"green at first": first, "gained": last - first}


def is_it_fixed(seed, rate, *, usual=0.99, fallen=0.6):
    """The default branch is red for one case, and a branch runs that case by name."""
    project = Project(seed)
    project.remember(with_case(REFERENCE, usual), 3, runs=20)
    if not measured(project.run(with_case(REFERENCE, fallen), 6))["named"]:
        return {}
    asked = project.run({DAMAGED: Truth(rate)}, 3, pull_request=1, by_name=True)
    return {"recovered": asked.recovered == (DAMAGED,), "calls": asked.trials}


def imported(seed, suite):
    project = Project(seed, confirm_budget=0)
    project.remember(REFERENCE, 3, runs=20)
    run = project.run(suite, 3, pull_request=1)
    return {"red": run.verdict != "pass", "told to run again": bool(run.baseline.unconfirmed)}


class Row(NamedTuple):
    """`targets` are (figure, comparison, limit)."""

    title: str
    simulate: Callable
    targets: tuple = ()


def at_most(figure, limit):
    return figure, operator.le, limit


def at_least(figure, limit):
    return figure, operator.ge, limit


HIDDEN = with_case(REFERENCE, 0.6, hidden=0.8)
QUIET, THIN = (at_most("red", 0.05),), (at_most("red", 0.05), at_most("calls", 4))
ROWS = [
    Row("No change, 3 repeats", gated, QUIET),
    Row("No change, 6 repeats", partial(gated, repeats=6), QUIET),
    Row(
        "No change, drift of sd 0.3, 3 repeats", partial(gated, drift=0.3), (at_most("red", 0.07),)
    ),
    Row(
        "No change, drift of sd 0.3, 6 repeats",
        partial(gated, repeats=6, drift=0.3),
        (at_most("red", 0.07),),
    ),
    Row(
        "One case 99% to 60%, 6 repeats",
        partial(gated, suite=DROPPED, repeats=6),
        (at_least("named", 0.92), at_most("calls", 8)),
    ),
    Row(
        "One case 99% to 60%, 3 repeats",
        partial(gated, suite=DROPPED),
        (at_least("named", 0.75), at_most("calls", 4.8)),
    ),
    Row("No change, baseline of 3 trials, 3 repeats", partial(gated, runs=1), THIN),
    Row("No change, baseline of 9 trials, 3 repeats", partial(gated, runs=3), THIN),
    Row(
        "One case 99% to 0%, baseline of 3 trials, 3 repeats",
        partial(gated, suite=with_case(REFERENCE, 0.0), runs=1),
        (at_least("named", 0.9),),
    ),
    Row(
        "Every case down 3 points, 6 repeats",
        partial(gated, suite=DOWN_3, repeats=6),
        (at_least("red", 0.95),),
    ),
    Row("True 91%, bar 92%, five re-runs", partial(re_run, rate=0.91), (at_most("gained", 0.02),)),
    Row(
        "True 93%, bar 92%, five re-runs",
        partial(re_run, rate=0.93),
        (at_least("reds cleared", 0.75),),
    ),
    Row("One case 99% to 60%, 6 repeats, five re-runs", re_run_drop),
    Row(
        "One case 99% to 60%, 80% of its failures become errors, 6 repeats",
        partial(gated, suite=HIDDEN, repeats=6),
        (at_least("red", 0.85),),
    ),
    Row(
        "No change, 1% errors as in the baseline, 6 repeats",
        partial(gated, suite=ERRING, past=ERRING, repeats=6),
    ),
    Row(
        "No change, 1% errors and none in the baseline, 6 repeats",
        partial(gated, suite=ERRING, repeats=6),
        QUIET,
    ),
    Row("Innocent pull request, two runs after that drop", after_merge, (at_most("red", 0.1),)),
    Row("That drop, then five harmless pushes", harmless_pushes, (at_most("gained", 0.02),)),
    Row(
        "--case after that drop, not fixed",
        partial(is_it_fixed, rate=0.6),
        (at_most("recovered", 0.05),),
    ),
    Row(
        "--case after that drop, fixed",
        partial(is_it_fixed, rate=0.99),
        (at_least("recovered", 0.95),),
    ),
    Row(
        "--case after a fall from 90% to 30%, fixed",
        partial(is_it_fixed, rate=0.9, usual=0.9, fallen=0.3),
        (at_least("recovered", 0.95),),
    ),
    Row("No change, 1 repeat", partial(gated, repeats=1), (at_most("red", 0.04),)),
    Row("No change, no confirmation (an import), 3 repeats", partial(imported, suite=REFERENCE)),
    Row(
        "One case 99% to 60%, baseline of 15 trials, 6 repeats",
        partial(gated, suite=DROPPED, repeats=6, runs=5),
    ),
    Row(
        "One case 99% to 60%, baseline of 30 trials, 6 repeats",
        partial(gated, suite=DROPPED, repeats=6, runs=10),
    ),
    Row("No change, cases drift apart by sd 0.5, 3 repeats", drifting_apart),
]


def passes(project, suite, repeats):
    return [project.outcomes(truth, repeats).count("P") for truth in suite.values()]


def retry_until_green(project, suite):
    tries = [project.outcomes(truth, 3) for truth in suite.values()]
    calls = statistics.fmean(each.find("P") + 1 or 3 for each in tries)
    return statistics.fmean("P" in each for each in tries) < BAR, calls


def one_run(project, suite):
    return sum(passes(project, suite, 1)) < round(BAR * len(suite)), 1


def mean_of_three(project, suite):
    earlier, today = (
        [sum(passes(project, each, 1)) for _ in range(3)] for each in (REFERENCE, suite)
    )
    return statistics.fmean(earlier) - statistics.fmean(today) > statistics.stdev(earlier), 3


def paired_t(project, suite):
    earlier, today = passes(project, REFERENCE, 3), passes(project, suite, 3)
    falls = [was - now for was, now in zip(earlier, today, strict=True)]
    error = statistics.stdev(falls) / len(falls) ** 0.5
    return statistics.fmean(falls) > 1.6525 * error, 3  # t, one-sided 5%, 199 degrees of freedom


def exact_on_everything(project, suite):
    earlier, today = passes(project, REFERENCE, 60), passes(project, suite, 30)
    pairs = zip(earlier, today, strict=True)
    smallest = min(fisher(Sample(60 - a, 60), Sample(30 - b, 30)) for a, b in pairs)
    return smallest <= 0.05 / len(suite), 30


POLICIES = {
    "Up to 3 attempts a case, bar 92%": retry_until_green,
    "One run, bar 92%": one_run,
    "3-run mean falls by more than one sd": mean_of_three,
    "Paired t-test over cases, 3 repeats": paired_t,
    "Exact test per case, 30 repeats of everything": exact_on_everything,
}


def figures(row, runs):
    results = [row.simulate(f"{row.title} {number}") for number in range(runs)]
    names = dict.fromkeys(name for result in results for name in result)
    return {name: statistics.fmean(r[name] for r in results if name in r) for name in names}


def missed(row, found):
    return [name for name, holds, limit in row.targets if not holds(found[name], limit)]


def worded(name, value):
    return f"{value:.2f} calls per case" if name == "calls" else f"{name} {value:.1%}"


def print_policies(runs):
    print("| Simple policy | Red with no change | Red when one case drops | Calls per case |")
    print("|---|---|---|---|")
    for title, policy in POLICIES.items():
        same, dropped = (
            [policy(Project(f"{title} {number}"), suite) for number in range(runs)]
            for suite in (REFERENCE, DROPPED)
        )
        reds = [statistics.fmean(red for red, _ in each) for each in (same, dropped)]
        calls = statistics.fmean(calls for _, calls in same)
        print(f"| {title} | {reds[0]:.1%} | {reds[1]:.1%} | {calls:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="simulated runs a row")
    parser.add_argument("--only", default="", help="only the rows whose title has this text")
    options = parser.parse_args()
    print("| Scenario | Measured | Target |\n|---|---|---|")
    any_missed = False
    for row in (row for row in ROWS if options.only in row.title):
        found = figures(row, options.runs)
        shown = [worded(n, v) for n, v in found.items() if n != "named" or "99% to" in row.title]
        targets = ", ".join(
            f"{'at most' if holds is operator.le else 'at least'} "
            + (f"{limit} calls" if name == "calls" else f"{limit:.0%} {name}")
            + (" (MISSED)" if name in missed(row, found) else "")
            for name, holds, limit in row.targets
        )
        any_missed |= bool(missed(row, found))
        print(f"| {row.title} | {', '.join(shown)} | {targets} |", flush=True)
    if not options.only:
        print()
        print_policies(options.runs)
    return int(any_missed)


if __name__ == "__main__":
    sys.exit(main())
