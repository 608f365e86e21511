"""A simulated project. Only the model is simulated: the baseline, the sampler and the verdict
are the ones that ship."""

import math
import random
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.gate.baseline.criteria import project_criteria
from nofluke.gate.baseline.eligible import is_earlier_attempt
from nofluke.gate.sampler import Order, Sampler
from nofluke.gate.verdict import judge
from nofluke.model.summary import NO_TRIALS, BaseCommit, CaseResult, Ci, Counts, Summary
from nofluke.model.trial import BASE_PHASES, COUNTED_IN

START = datetime(2026, 1, 1, tzinfo=UTC)
ONE_TRIAL = {"P": Counts(1, 0, 0), "F": Counts(0, 1, 0), "E": Counts(0, 0, 1)}


class Truth(NamedTuple):
    """`hidden` is the share of failures that end as errors, and `errors` that of all trials."""

    rate: float
    hidden: float = 0.0
    errors: float = 0.0


def suite_of(rates):
    return {f"case-{number}": Truth(rate) for number, rate in enumerate(rates)}


REFERENCE = suite_of([0.99] * 150 + [0.9] * 30 + [0.65] * 14 + [0.3] * 6)
DAMAGED = "case-0"


def with_case(suite, rate, **more):
    return suite | {DAMAGED: Truth(rate, **more)}


def shifted(truth, log_odds):
    odds = truth.rate / (1 - truth.rate) * math.exp(log_odds)
    return truth._replace(rate=odds / (1 + odds))


@cache
def case_with(outcomes):
    counts = (outcomes.count(letter) for letter in "PFE")
    return CaseResult(*counts, 0, "same", NO_TRIALS, outcomes)


class Project:
    """Each run is on the default branch unless it names a pull request."""

    def __init__(self, seed, **gate):
        self.random = random.Random(seed)
        self.config = {"gate": gate}
        self.runs = []
        self.accepted = {}

    def trial(self, truth):
        if truth.errors and self.random.random() < truth.errors:
            return "E"
        if self.random.random() < truth.rate:
            return "P"
        return "E" if truth.hidden and self.random.random() < truth.hidden else "F"

    def outcomes(self, truth, repeats):
        if truth.errors or truth.hidden:
            return "".join([self.trial(truth) for _ in range(repeats)])
        draw, rate = self.random.random, truth.rate
        return "".join(["P" if draw() < rate else "F" for _ in range(repeats)])

    def drifted(self, suite, sd):
        """The suite on a day when the provider is better or worse at everything."""
        log_odds = self.random.gauss(0, sd)
        moved = {truth: shifted(truth, log_odds) for truth in set(suite.values())}
        return {name: moved[truth] for name, truth in suite.items()}

    def planned(self, suite, repeats, *, pull_request=None, tree=None, by_name=False, **fields):
        number = len(self.runs)
        return Summary(
            run_id=f"run-{number}",
            suite="simulated",
            started_at=START + timedelta(hours=number),
            commit=f"commit-{number}",
            tree=tree or f"tree-{number}",
            dirty=False,
            branch="main" if pull_request is None else "change",
            default_branch="main",
            ci=Ci(pull_request=pull_request),
            config=self.config | {"run": {"cases": list(suite)}} if by_name else self.config,
            partial=by_name,
            cases={name: case_with(self.outcomes(truth, repeats)) for name, truth in suite.items()},
            trials=repeats * len(suite),
            **fields,
        )

    def remember(self, suite, repeats, *, runs=1, drift=0.0):
        """Adds history without judging it, which would take most of the benchmark's time."""
        for _ in range(runs):
            today = self.drifted(suite, drift) if drift else suite
            self.runs.append(self.planned(today, repeats, verdict="pass"))

    def criteria(self, run):
        attempts = [past for past in self.runs if is_earlier_attempt(past, run, asked=False)]
        number = run.ci.pull_request
        pushes = [past for past in self.runs if number and past.ci.pull_request == number]
        base_runs = (past for past in reversed(self.runs) if past.against)
        return project_criteria(
            run, self.accepted, reversed(self.runs), attempts, pushes=pushes, base_runs=base_runs
        )

    def run(self, suite, repeats, *, on_base=None, criteria=None, most_batches=math.inf, **fields):
        """Judges one run. `on_base` is the suite at its base commit."""
        if on_base:
            fields = {"against": "base", "base": BaseCommit("parent", merged=True)} | fields
        run = self.planned(suite, repeats, **fields)

        def trial(name, phase):
            return self.trial((suite if phase == "confirmation" else on_base)[name])

        self.runs.append(judged(run, criteria or self.criteria(run), trial, most_batches))
        return self.runs[-1]


def judged(run, criteria, trial, most_batches=math.inf, parallel=16):
    """Takes what the gate asks for beyond the planned trials, and gives its verdict."""
    sampler, cases, taken, batches = Sampler(run, criteria), dict(run.cases), run.trials, 0
    opening = sampler.opening() if run.against else ()
    batch = [
        Order(name, phase)
        for name, _, phase in opening
        if phase == "reference" and not cases[name].base.total
    ]
    batch = batch or sampler.further(cases, parallel=parallel)
    while batch and batches < most_batches:
        for name, phase, purpose in batch:
            cases[name] = with_trial(cases[name], phase, purpose, trial(name, phase))
        taken, batches = taken + len(batch), batches + 1
        batch = sampler.further(cases, parallel=parallel)
    return judge(replace(run, cases=cases, trials=taken), criteria)


def with_trial(case, phase, purpose, letter):
    changes = {COUNTED_IN[phase]: getattr(case, COUNTED_IN[phase]) + ONE_TRIAL[letter]}
    if purpose:
        field = f"{'base_' if phase in BASE_PHASES else ''}{purpose}s"
        changes[field] = getattr(case, field) + (ONE_TRIAL[letter] if purpose == "pair" else letter)
    return replace(case, **changes)
