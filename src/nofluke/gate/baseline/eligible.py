"""How runs relate: which count as history, share a branch, or are attempts at the same code."""

from collections.abc import Container

from nofluke.gate.counts import same_definition
from nofluke.gate.errors import hit_outage, was_stopped
from nofluke.model.summary import Summary


def is_unfinished(run: Summary) -> bool:
    return was_stopped(run) or any(case.missing for case in run.cases.values())


def on_default_branch(run: Summary, targets: Container[str] = ()) -> bool:
    """Whether the run is of the default branch or of one of `targets`, and not of a pull request.

    `targets` are the other branches that changes are merged into.
    """
    if run.branch is None or (run.ci is not None and run.ci.pull_request is not None):
        return False
    return run.branch == run.default_branch or run.branch in targets


def deepens_baseline(run: Summary, targets: Container[str] = ()) -> bool:
    """Whether the run belongs in history."""
    return on_default_branch(run, targets) and is_sound(run)


def is_sound(run: Summary) -> bool:
    """Whether the run measured a clean commit in full, with no outage."""
    return (
        not (run.dirty or run.partial or run.shard or run.origin in ("oracle", "measure"))
        and bool(run.cases)
        and not is_unfinished(run)
        and not hit_outage(run)
    )


def shares_branch(past: Summary, plan: Summary) -> bool:
    numbers = [run.ci.pull_request if run.ci else None for run in (past, plan)]
    if None not in numbers:
        return numbers[0] == numbers[1]
    return past.branch == plan.branch and on_default_branch(past) == on_default_branch(plan)


def is_experiment(past: Summary, plan: Summary) -> bool:
    """Whether `past` was a local run with `--set`, which says nothing about the product as it is
    configured."""
    was_set = past.ci is None and bool(past.asked.set)
    return was_set and past.fingerprint.settings != plan.fingerprint.settings


def came_before(earlier: Summary, run: Summary) -> bool:
    return (
        earlier.suite == run.suite
        and earlier.run_id != run.run_id
        and earlier.started_at.timestamp() <= run.started_at.timestamp()
    )


def is_earlier_attempt(earlier: Summary, run: Summary, *, asked: bool) -> bool:
    """Whether `earlier` ran the same code, settings and cases as `run`.

    Unless the user `asked` for pooling, both must have run in CI, on code that is known to be the
    same.
    """
    if not asked:
        if run.ci is None or earlier.ci is None:
            return False
        same_job = run.ci.run_id is not None and run.ci.run_id == earlier.ci.run_id
        if not (run.tree or run.fingerprint.code or same_job):
            return False
    return (
        came_before(earlier, run)
        and earlier.origin not in ("oracle", "measure")
        and (earlier.tree, earlier.shard) == (run.tree, run.shard)
        and earlier.fingerprint.code == run.fingerprint.code
        and earlier.fingerprint.settings == run.fingerprint.settings
        and _had_the_same_cases(earlier, run)
    )


def _had_the_same_cases(earlier: Summary, run: Summary) -> bool:
    """Whether two runs had the same cases, as far as can be known.

    pytest learns which tests skip, and `exec` which cases there are, only while running. So a run
    that was stopped may list more cases than the next attempt, or fewer.
    """
    then, now = earlier.cases, run.cases
    is_alike = earlier.fingerprint.cases == run.fingerprint.cases and then.keys() == now.keys()
    if run.origin not in ("pytest", "exec"):
        return is_alike
    if is_unfinished(earlier) and (earlier.origin, earlier.partial) == (run.origin, run.partial):
        is_alike = then.keys() <= now.keys() or now.keys() <= then.keys()
    return is_alike and all(same_definition(then[n].hash, now[n].hash) for n in then if n in now)
