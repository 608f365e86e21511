"""A resume or a merge is judged by what the run started with, though a label has moved."""

from contextlib import suppress
from dataclasses import replace

from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.model.summary import Summary
from nofluke.store.find import find_run
from nofluke.store.index import entries


def pinned(plan: Summary, options: RunOptions) -> tuple[Summary, RunOptions]:
    """The plan with its baseline and pooling, and options whose baseline cannot move."""
    if options.pool is not None:
        plan = plan.with_asked(pool=options.pool)
    if options.baseline is None:
        return plan, options
    run, folder = find_run(options.baseline)
    plan = plan.with_asked(baseline=options.baseline, baseline_run=run.run_id)
    is_label = run.label == options.baseline and run.origin != "oracle"
    return plan, replace(options, baseline=str(folder)) if is_label else options


def as_it_started(run: Summary, given: RunOptions) -> RunOptions:
    """The baseline and pooling of a stored run, unless others are `given`."""
    pool = run.asked.pool if given.pool is None else given.pool
    return replace(given, baseline=given.baseline or _first_baseline(run), pool=pool)


def _first_baseline(run: Summary) -> str | None:
    asked = run.asked
    if asked.baseline_run is None:
        return _as_labelled_then(asked.baseline, run)
    for name in filter(None, (asked.baseline, asked.baseline_run)):
        with suppress(UsageError):
            if find_run(name).summary.run_id == asked.baseline_run:
                return name
    raise UsageError(
        f"the run that {asked.baseline} meant when this one began, {asked.baseline_run}, is gone",
        place="--baseline",
        fix="Bring it back with `nofluke history add`, or name another with --baseline.",
    )


def _as_labelled_then(label: str | None, run: Summary) -> str | None:
    """For a run that stored only the name of its baseline."""
    started = run.started_at.timestamp()
    earlier = (entry for entry in entries() if entry.started < started) if label else ()
    return next((entry.run_id for entry in earlier if entry.label == label), label)
