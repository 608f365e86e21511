"""`run --failed` and `run --dry-run`: choose the cases to try again, and say what would run."""

from dataclasses import replace
from itertools import islice

from nofluke.commands.run import check_options, each_with_options
from nofluke.gate.counts import every_trial, planned_trials
from nofluke.lifecycle.criteria import trial_price
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.replay import why_no_replay
from nofluke.model.errors import UsageError
from nofluke.report.dry_run import DryRun, Forecast
from nofluke.sources.suite_plan import plan_suite, selected_cases
from nofluke.store.index import entries, summaries
from nofluke.suite.loader import FoundSuites, Suite

_MOST_RUNS_READ = 100
_LESS_WITH_REPLAY = "That is if every case has changed. A case that can be replayed costs nothing."

Chosen = list[tuple[Suite, RunOptions]]


def chosen_suites(found: FoundSuites, options: RunOptions, *, only_failed: bool) -> Chosen:
    """With `only_failed`, finding no such case is an error: a run of nothing must not pass."""
    chosen = each_with_options(found, options)
    if not only_failed:
        return chosen
    failed = [(suite, replace(own, cases=_failed(suite, own))) for suite, own in chosen]
    if not any(own.cases for _, own in failed):
        cause = "no case failed when it last ran"
        if not any(entries(suite.name) for suite, _ in chosen):
            cause = "there is no earlier run"
        raise UsageError(cause, place="--failed", fix="Leave out --failed to run every case.")
    return [(suite, own) for suite, own in failed if own.cases]


def _failed(suite: Suite, options: RunOptions) -> tuple[str, ...]:
    """The cases that failed, erred or were red in the last run that tried them.

    So a run of other cases, or one that was stopped, does not make a failure forgotten.
    """
    asked = selected_cases(suite, options)
    unknown, failed = set(asked), set[str]()
    earlier = (entry for entry in entries(suite.name) if entry.origin == "run")
    for run in summaries(islice(earlier, _MOST_RUNS_READ)):
        red = {name for reason in run.reasons for name in reason.cases}
        for name in unknown & run.cases.keys():
            case = run.cases[name]
            counts = every_trial(case)
            went_wrong = counts.failures or counts.errors or (name in red and not case.missing)
            if went_wrong and not case.quarantined:
                failed.add(name)
            if went_wrong or not case.missing:
                unknown.remove(name)
        if not unknown:
            break
    return tuple(name for name in asked if name in failed)


def dry_run(suite: Suite, options: RunOptions) -> DryRun:
    """Plan the run. None of the suite's code is loaded, and nothing is stored."""
    check_options(suite, options)
    plan = plan_suite(suite, options)
    owner = RunOwner(plan.run, options, plan.whole_trials)
    run, planned = owner.plan, planned_trials(owner.plan.cases)
    trials = owner.likely_trials() or planned
    price, lacks = trial_price(run)
    forecast = Forecast(trials, planned, None if price is None else trials * price, lacks)
    may_replay = run.against and not options.cases and why_no_replay(run, options) is None
    notes = (*run.notes, _LESS_WITH_REPLAY) if may_replay else run.notes
    return DryRun(run.suite, list(run.cases), run.against, forecast, notes)
