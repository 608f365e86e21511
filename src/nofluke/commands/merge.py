"""`nofluke merge`: join a run's shards, take the extra trials that it needs, and judge it."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from nofluke.commands.run import plan_again
from nofluke.formats import clock
from nofluke.formats.text import shown
from nofluke.gate.counts import every_trial
from nofluke.gate.pass_rate import must_pass_failed_earlier, pooled_must_pass
from nofluke.gate.reruns import pooled_cases
from nofluke.gate.tally import untried
from nofluke.lifecycle.base_choice import joined_bases
from nofluke.lifecycle.criteria import criteria_for
from nofluke.lifecycle.options import RunOptions, as_it_started
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.summary import NO_BASE, BaseCommit, Reason, Summary
from nofluke.model.words import listed
from nofluke.sources.suite import sample_suite
from nofluke.sources.suite_plan import Plan
from nofluke.store.index import find_run
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.runs import SUMMARY_FILE, StoredRun, new_run_id, open_run, require_whole_journal
from nofluke.suite.fingerprint import changed_parts


def merge_runs(run_names: Sequence[str], options: RunOptions) -> StoredRun:
    shards = [shard for run_name in run_names for shard in _shards_at(run_name)]
    shards = _with_one_base(shards)
    _require_one_whole_run(shards)
    for shard in shards:
        require_whole_journal(*shard)
    shards.sort(key=lambda shard: shard.summary.shard.index if shard.summary.shard else 0)
    whole = _joined_plan([shard.summary for shard in shards], options.label)
    options = dataclasses.replace(as_it_started(shards[0].summary, options), against=NO_BASE)
    owner = RunOwner(whole, options).begin()
    owner.absorb(shards)
    if owner.next_trials(parallel=1):
        try:
            sample_suite(_plan_of_whole(shards[0], owner), owner, planned=False)
        except UsageError as error:
            owner.remark(f"No extra trials could be taken here: {error.problems[0].cause}.")
    owner.flag(*_must_pass_in_replaced_shards(shards, owner))
    return owner.finish()


def _shards_at(run_name: str) -> list[StoredRun]:
    """The run of that name, or every run under a folder, such as one of downloaded artifacts."""
    path = Path(run_name)
    found = sorted(path.rglob(SUMMARY_FILE)) if path.is_dir() else []
    return list(map(open_run, found)) or [find_run(run_name)]


def _with_one_base(shards: list[StoredRun]) -> list[StoredRun]:
    """A shard loads the base only if it needs it. If one found it unusable, none has a base."""
    bases = [shard.summary.base for shard in shards]
    lost = next((base for base in bases if base and base.absent), None)
    if lost is None or not all(base and base.choice != "given" for base in bases):
        return shards
    return [StoredRun(replace(run, against=None, base=lost), folder) for run, folder in shards]


def _require_one_whole_run(shards: list[StoredRun]) -> None:
    first = shards[0].summary
    problems = [
        Problem(cause, shown(folder), "Merge the whole folders of one run's shards, and no other.")
        for run, folder in shards
        if (cause := _misfit(run, folder, first))
    ]
    raise_problems(problems)
    seen = Counter(run.shard.index for run, _ in shards if run.shard)
    count = first.shard.count if first.shard else 0
    if missing := [str(index) for index in range(1, count + 1) if index not in seen]:
        fix = "Run what is missing, and merge them all. A part of a run has no verdict."
        problems.append(Problem(f"shard {listed(missing)} of {count} is missing", fix=fix))
    if doubled := [str(index) for index, times in seen.items() if times > 1]:
        fix = "Give each shard once. To finish a shard, resume it instead of running it again."
        problems.append(Problem(f"shard {listed(doubled)} of {count} is given twice", fix=fix))
    raise_problems(problems)


def _misfit(run: Summary, folder: Path, first: Summary) -> str | None:
    if run.shard is None:
        return "is not a shard"
    if not (folder / TRIALS_FILE).exists():
        return f"has no {TRIALS_FILE}"
    if first.shard is None:
        return None
    if run.suite != first.suite:
        return f'is of the suite "{run.suite}", and the first shard of "{first.suite}"'
    if changed := changed_parts(first.fingerprint, run.fingerprint):
        return f"differs from the first shard in its {changed}"
    ours, theirs = _identity(run), _identity(first)
    differing = [name for name in ours if ours[name] != theirs[name]]
    return f"differs from the first shard in its {' and '.join(differing)}" if differing else None


def _identity(run: Summary) -> dict[str, object]:
    return {
        "commit": run.commit,
        "number of shards": run.shard and run.shard.count,
        "repeats": run.config["repeats"],
        "filters": run.asked.selection,
        "policies": run.policies,
        "--against": run.against,
    }


def _joined_plan(shards: list[Summary], label: str | None) -> Summary:
    first, now = shards[0], clock.now()
    forgiven = sum(shard.asked.retries_before_resume for shard in shards)
    run_ids = tuple(shard.run_id for shard in shards)
    whole_suite_rules = ("quarantine_cap", "coverage")
    return replace(
        first.with_asked(retries_before_resume=forgiven, shards=run_ids),
        run_id=new_run_id(now),
        started_at=now,
        label=label or first.label,
        shard=None,
        base=_joined_base(shards),
        partial=first.asked.filtered,
        dirty=first.dirty if first.dirty is None else any(shard.dirty for shard in shards),
        ci=max((shard.ci for shard in shards), key=lambda ci: (ci and ci.attempt) or 0),
        flags=tuple(flag for flag in first.flags if flag.rule in whole_suite_rules),
        notes=tuple(dict.fromkeys(note for shard in shards for note in shard.notes)),
        seconds=max(shard.seconds or 0 for shard in shards),
        verdict="untrusted",
        cases={name: untried(case) for shard in shards for name, case in shard.cases.items()},
    )


def _joined_base(shards: list[Summary]) -> BaseCommit | None:
    """Each shard learned of the base commit only for its own cases."""
    if each := [shard.base for shard in shards if shard.base]:
        return joined_bases(each)
    return BaseCommit("given") if shards[0].against else None


def _must_pass_in_replaced_shards(shards: list[StoredRun], owner: RunOwner) -> list[Reason]:
    """Find a `must_pass` failure in an earlier attempt of a shard, which was then run again.

    That attempt never reached a merge. It is in this job's history, or the later shard's own
    verdict names it.
    """
    known = pooled_cases(owner.tally.cases(), owner.criteria.pooled)
    open_cases = [n for n, c in known.items() if c.must_pass and not every_trial(c).failures]
    if (pool := owner.options.pool) is False or not open_cases:
        return []
    named = {
        name
        for shard, _ in shards
        for reason in (
            *shard.reasons,
            *pooled_must_pass(shard.active, criteria_for(shard, pool=pool)),
        )
        if reason.rule == "must_pass"
        for name in reason.cases
    }
    if not (failed := tuple(name for name in open_cases if name in named)):
        return []
    return [must_pass_failed_earlier(failed)]


def _plan_of_whole(shard: StoredRun, owner: RunOwner) -> Plan:
    today, _ = plan_again(shard, owner.options, whole=True)
    workload = dataclasses.replace(today.workload, run_id=owner.plan.run_id)
    return dataclasses.replace(today, run=owner.plan, workload=workload)
