"""What a caller may ask of a run, and how a resume or a merge recovers what was first asked."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nofluke.model.errors import UsageError
from nofluke.model.summary import Shard, Summary
from nofluke.report.progress import ShowStatus
from nofluke.store.index import entries, find_run


def _no_progress(suite: str) -> AbstractContextManager[ShowStatus]:
    return nullcontext(lambda status: None)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The command line or the plugin makes one of these, and it is passed down whole."""

    repeats: int | None = None
    label: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    out: Path | None = None
    baseline: str | None = None
    against: str | None = None
    pool: bool | None = None
    shard: Shard | None = None
    max_trials: int | None = None
    max_cost: float | None = None
    executor: str | None = None
    supervised: bool = False
    oracle: bool = False
    measure: bool = False
    write_pin: Path | None = None
    record: bool = False
    no_replay: bool = False
    progress: Callable[[str], AbstractContextManager[ShowStatus]] = _no_progress


def pinned(plan: Summary, options: RunOptions) -> tuple[Summary, RunOptions]:
    """Record the baseline and the pooling in the plan, and resolve a baseline's label to its run.

    A label moves on to newer runs, and a resume or a merge must use the run that it first meant.
    """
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
    """The run that had the label when `run` began. Early releases stored only the label."""
    started = run.started_at.timestamp()
    earlier = (entry for entry in entries() if entry.started < started) if label else ()
    return next((entry.run_id for entry in earlier if entry.label == label), label)
