"""Which runs may serve as a baseline, and which are attempts at the same thing."""

from collections.abc import Container

from nofluke.gate.outage import hit_outage
from nofluke.gate.samples import same_definition
from nofluke.gate.scoring import was_stopped
from nofluke.model.summary import Summary


def is_unfinished(run: Summary) -> bool:
    return was_stopped(run) or any(case.missing for case in run.cases.values())


def is_merged(run: Summary, targets: Container[str] = ()) -> bool:
    """`targets` are the branches besides the default one that changes are merged into."""
    if run.branch is None or (run.ci is not None and run.ci.pull_request is not None):
        return False
    return run.branch == run.default_branch or run.branch in targets


def on_default_branch(run: Summary) -> bool:
    return is_merged(run)


def deepens_baseline(run: Summary, targets: Container[str] = ()) -> bool:
    return is_merged(run, targets) and is_sound(run)


def is_sound(run: Summary) -> bool:
    """A whole measurement of a commit."""
    return (
        not (run.dirty or run.partial or run.shard or run.origin in ("oracle", "measure"))
        and bool(run.cases)
        and not is_unfinished(run)
        and not hit_outage(run)
    )


def merged_from(run: Summary) -> set[str]:
    """The shards whose trials a merged run holds. Merging them again makes no new sample."""
    return set(run.asked.shards)


def came_before(earlier: Summary, run: Summary) -> bool:
    return (
        earlier.suite == run.suite
        and earlier.run_id != run.run_id
        and earlier.started_at.timestamp() <= run.started_at.timestamp()
    )


def is_earlier_attempt(earlier: Summary, run: Summary, *, asked: bool) -> bool:
    """Unless pooling was `asked` for, both ran in CI, and on code known to be the same."""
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
    """pytest learns which tests skip, and `exec` which cases there are, only as they go. So a run
    that was stopped may list more cases than the next attempt, or fewer."""
    old, new = earlier.cases, run.cases
    is_alike = earlier.fingerprint.cases == run.fingerprint.cases and old.keys() == new.keys()
    if run.origin not in ("pytest", "exec"):
        return is_alike
    if is_unfinished(earlier) and (earlier.origin, earlier.partial) == (run.origin, run.partial):
        is_alike = old.keys() <= new.keys() or new.keys() <= old.keys()
    return is_alike and all(same_definition(old[n].hash, new[n].hash) for n in old if n in new)
