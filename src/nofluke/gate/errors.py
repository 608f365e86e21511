"""Trials that were not taken or not graded: when they spoil a run, and when they are a warning.

The rules for the pass rate, `must_pass` and regressions each ask for themselves whether errors
could have changed their answer.
"""

from collections.abc import Iterator

from nofluke.gate import causes
from nofluke.gate.outage import allowed_error_share, too_many_errors
from nofluke.gate.scoring import Breakdown, was_stopped
from nofluke.model.policy import GatePolicy
from nofluke.model.summary import Summary


def error_causes(
    run: Summary, policy: GatePolicy, broke: Breakdown | None
) -> Iterator[causes.Cause]:
    active = run.active
    planned = sum(case.planned for case in active.values())
    errored = tuple(name for name, case in active.items() if case.errors)
    if missing := sum(case.missing for case in active.values()):
        unfinished = tuple(name for name, case in active.items() if case.missing)
        yield causes.TrialsMissing(unfinished, missing, planned)
    if broke:
        yield causes.OneException(errored, *broke)
    elif too_many_errors(active.values(), policy):
        errors = sum(case.errors for case in active.values())
        share = allowed_error_share(policy)
        yield causes.TooManyErrors(
            errored, errors, planned, share, run.errors_by_class, was_stopped(run)
        )
    elif active and len(unseen := never_graded(run)) == len(active):
        yield causes.NeverGraded(unseen)


def error_cautions(run: Summary, policy: GatePolicy) -> Iterator[causes.Caution]:
    active = run.active.values()
    errors = sum(case.errors for case in active)
    if errors and not (was_stopped(run) or too_many_errors(active, policy)):
        planned = sum(case.planned for case in active)
        yield causes.SomeErrors(errors, planned, run.errors_by_class, never_graded(run))


def never_graded(run: Summary) -> tuple[str, ...]:
    return tuple(
        name for name, case in run.active.items() if not (case.counts.graded or case.missing)
    )
