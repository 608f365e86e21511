"""Runs made from letters: P for a pass, F for a failure, E for an error, - for one not taken."""

from datetime import timedelta
from itertools import count, cycle

from msgspec.structs import replace

from benchmarks.simulation import ONE_TRIAL, START, case_with
from nofluke.gate.baseline.criteria import project_criteria
from nofluke.gate.measure import measure
from nofluke.gate.sampler import Sampler
from nofluke.gate.verdict import judge
from nofluke.model.criteria import AcceptedCase
from nofluke.model.summary import Summary
from nofluke.model.trial import COUNTED_IN
from nofluke.store.runs import runs_folder, write_summary

_numbers = count(1)


def case(outcomes, **fields):
    return replace(case_with(outcomes), **fields)


def run_of(cases, **fields):
    """A clean run on the default branch, later than every run made before it."""
    number = next(_numbers)
    cases = {name: case(c) if isinstance(c, str) else c for name, c in cases.items()}
    usual = {
        "run_id": f"run-{number:05}",
        "suite": "demo",
        "started_at": START - timedelta(days=3650) + timedelta(minutes=number),
        "commit": f"c{number:06}",
        "dirty": False,
        "branch": "main",
        "default_branch": "main",
        "verdict": "pass",
        "trials": sum(c.counts.total for c in cases.values()),
    }
    return measure(Summary(cases=cases, **usual | fields))


def accepted(passes, failures=0, **fields):
    return AcceptedCase(passes, failures, **{"hash": "same"} | fields)


def criteria_of(run, history=(), entries=None, attempts=(), pushes=()):
    """`history` is oldest first."""
    return project_criteria(run, entries or {}, reversed(history), attempts, pushes=pushes)


def gated(run, history=(), entries=None, attempts=(), *, pushes=(), then="P", on_base="P"):
    """Confirms and judges. Extra trials cycle through `then`, or `on_base` for the base's."""
    criteria = criteria_of(run, history, entries, attempts, pushes)
    cases, letters = dict(run.cases), {}
    while batch := Sampler(replace(run, against=None), criteria).further(cases, parallel=4):
        for name, phase, _ in batch:
            so_far = getattr(cases[name], COUNTED_IN[phase])
            script = letters.setdefault(
                (name, phase), cycle(then if phase == "confirmation" else on_base)
            )
            cases[name] = replace(
                cases[name], **{COUNTED_IN[phase]: so_far + ONE_TRIAL[next(script)]}
            )
            run = replace(run, trials=run.trials + 1)
    return judge(replace(run, cases=cases), criteria)


def rules(run):
    return [reason.rule for reason in run.reasons]


def named(run):
    return [found.case for found in run.regressions]


def store(*runs):
    for run in runs:
        write_summary(runs_folder() / run.run_id, run)
    return runs[-1]
