"""Rules that keep quarantine small and every tag covered, and what a run says of its entries."""

from collections import Counter
from collections.abc import Iterable, Iterator

from nofluke.gate.counts import ROUNDING, graded, same_definition
from nofluke.gate.reasons import with_remark_once
from nofluke.gate.replay.live import live_part
from nofluke.model.criteria import Criteria
from nofluke.model.summary import CaseResult, Counts, Reason, Summary
from nofluke.model.words import counted, listed, percent
from nofluke.stats.exact import fisher

# A case that passes 60% of the time gets this many in a row once in 165 tries.
PASSES_TO_RELEASE = 10
_RELIABLE_FROM = 0.9
_FALL_ALPHA = 0.05 + ROUNDING

_RENEW_OR_RELEASE = "Repair such a case and release it, or renew it with `nofluke quarantine add`."


def quarantine_reasons(run: Summary, criteria: Criteria) -> Iterator[Reason]:
    """Check the caps and the tags, unless the run is filtered or a shard and sees too few cases."""
    if not run.partial:
        yield from _over_cap(run, criteria)
        yield from _uncovered_tags(run, criteria)


def _over_cap(run: Summary, criteria: Criteria) -> Iterator[Reason]:
    used, policy = run.quarantine, criteria.policies.quarantine
    crossed = [f"max_count is {policy.max_count}"] if used.count > policy.max_count else []
    if used.share > policy.max_share:
        crossed.append(f"max_share is {percent(policy.max_share)}")
    if crossed:
        yield Reason(
            "quarantine_cap",
            f"{counted(len(used.ids), 'case')} of {len(run.cases):,} in quarantine "
            f"({percent(used.share)}), and {' and '.join(crossed)}.",
            used.ids,
            "Repair and release some of them.",
        )


def _uncovered_tags(run: Summary, criteria: Criteria) -> Iterator[Reason]:
    """Every tag of the run or its baseline needs an active case, or as many as its floor says."""
    tags = criteria.baseline_tags.union(*(case.tags for case in run.cases.values()))
    floors = dict.fromkeys(tags, 1) | criteria.policies.gate.coverage
    active = Counter(tag for case in run.active.values() for tag in set(case.tags))
    for tag, floor in sorted(floors.items()):
        if active[tag] >= floor:
            continue
        message = (
            f'The tag "{tag}" has {counted(active[tag], "active case")}; its floor is {floor}.'
        )
        if gone := [n for n, c in criteria.cases.items() if tag in c.tags and n not in run.cases]:
            how = "Deleted" if run.origin == "run" else "Deleted or skipped"
            message += f" {how} since the baseline: {listed(gone)}."
        shut_out = tuple(name for name in run.quarantine.ids if tag in run.cases[name].tags)
        advice = "Add a case with this tag, or set its floor under [gate] coverage."
        yield Reason("coverage", message, shut_out, advice)


def quarantine_warnings(run: Summary, criteria: Criteria) -> Iterator[str]:
    """Point out the entries that have ended, could be released, or may hide a regression."""
    return with_remark_once(_entry_warnings(run, criteria), _RENEW_OR_RELEASE)


def _entry_warnings(run: Summary, criteria: Criteria) -> Iterator[str]:
    for name, case in run.cases.items():
        if (entry := case.quarantine) is None:
            continue
        earlier, before = criteria.earlier_passes.get(name, 0), criteria.expected.get(name)
        passes = 0 if case.failures or case.errors else live_part(case).passes + earlier
        if not case.quarantined:
            yield (
                f'The quarantine of "{name}" ended on {entry.until}, so the case counts again. '
                f"It belonged to {entry.owner} ({entry.reason}). {_RENEW_OR_RELEASE}"
            )
        elif is_releasable(passes, deterministic=criteria.policies.deterministic):
            yield (
                f'"{name}" has passed {counted(passes, "trial")} in a row in quarantine, '
                f"so {entry.owner} can end it with `nofluke quarantine release`."
            )
        elif entry.kind != "policy_change" and before and has_fallen(before, case.counts):
            yield (
                f'"{name}" passed {before.passes:,} of {before.graded:,} before its quarantine '
                f"and {case.passes:,} of {case.counts.graded:,} now, with the same definition. "
                f"{entry.owner} should check that the product has not regressed."
            )


def passes_in_a_row(case: CaseResult, results: Iterable[CaseResult]) -> int:
    """How many trials in a row the case has passed in quarantine, under its present definition.
    `results` are its own, newest first."""
    passes = 0
    for result in results:
        if result.failures or result.errors:
            break
        if result.quarantine is None or not same_definition(result.hash, case.hash):
            break
        passes += result.passes
    return passes


def is_releasable(passes: int, *, deterministic: bool) -> bool:
    return passes >= (1 if deterministic else PASSES_TO_RELEASE)


def has_fallen(before: Counts, after: Counts, *, to_at_most: float = 0.5) -> bool:
    """Whether a case went from reliable to mostly failing, by more than chance explains for one
    case."""
    if before.rate is None or after.rate is None:
        return False
    is_steep = before.rate >= _RELIABLE_FROM and after.rate <= to_at_most
    return is_steep and fisher(graded(before), graded(after)) <= _FALL_ALPHA
