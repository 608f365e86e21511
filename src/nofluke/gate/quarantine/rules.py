"""Rules that keep quarantine small and every tag covered, and what a run says of its entries."""

from collections import Counter
from collections.abc import Iterable, Iterator

from nofluke.gate import causes
from nofluke.gate.messages import reason_for
from nofluke.gate.samples import graded, same_definition
from nofluke.model.criteria import Criteria
from nofluke.model.summary import CaseResult, Counts, Reason, Summary
from nofluke.stats.exact import fisher

# A case that passes 60% of the time gets this many in a row once in 165 tries.
PASSES_TO_RELEASE = 10
_RELIABLE_FROM = 0.9
_FALL_ALPHA = 0.05 + 1e-9


def quarantine_reasons(run: Summary, criteria: Criteria) -> Iterator[Reason]:
    return map(reason_for, quarantine_causes(run, criteria))


def quarantine_causes(run: Summary, criteria: Criteria) -> Iterator[causes.Cause]:
    """A filtered run or a shard sees too little of its suite for these rules."""
    if not run.partial:
        yield from _caps(run, criteria)
        yield from _coverage(run, criteria)


def _caps(run: Summary, criteria: Criteria) -> Iterator[causes.Cause]:
    used, policy = run.quarantine, criteria.policies.quarantine
    max_count = policy.max_count if used.count > policy.max_count else None
    max_share = policy.max_share if used.share > policy.max_share else None
    if max_count is not None or max_share is not None:
        yield causes.QuarantineOverCap(used.ids, len(run.cases), used.share, max_count, max_share)


def _coverage(run: Summary, criteria: Criteria) -> Iterator[causes.Cause]:
    tags = criteria.baseline_tags.union(*(case.tags for case in run.cases.values()))
    floors = dict.fromkeys(tags, 1) | criteria.policies.gate.coverage
    active = Counter(tag for case in run.active.values() for tag in set(case.tags))
    for tag, floor in sorted(floors.items()):
        if active[tag] < floor:
            gone = [n for n, c in criteria.cases.items() if tag in c.tags and n not in run.cases]
            shut_out = tuple(name for name in run.quarantine.ids if tag in run.cases[name].tags)
            yield causes.TagUncovered(shut_out, tag, active[tag], floor, tuple(gone), run.origin)


def quarantine_cautions(run: Summary, criteria: Criteria) -> Iterator[causes.Caution]:
    for name, case in run.cases.items():
        if (entry := case.quarantine) is None:
            continue
        if not case.quarantined:
            yield causes.QuarantineEnded(name, entry)
            continue
        before = criteria.earlier_passes.get(name, 0)
        passes = 0 if case.failures or case.errors else case.passes + before
        expected = criteria.expected.get(name)
        if is_releasable(passes, deterministic=criteria.policies.deterministic):
            yield causes.Releasable(name, entry, passes)
        elif entry.kind != "policy_change" and expected and has_fallen(expected, case.counts):
            yield causes.FellInQuarantine(name, entry, expected, case.counts)


def passes_in_a_row(case: CaseResult, results: Iterable[CaseResult]) -> int:
    """Passes in quarantine under the case's definition. `results` are its own, newest first."""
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
    """From reliable to mostly failing, beyond chance for one case that was picked by name."""
    if before.rate is None or after.rate is None:
        return False
    is_steep = before.rate >= _RELIABLE_FROM and after.rate <= to_at_most
    return is_steep and fisher(graded(before), graded(after)) <= _FALL_ALPHA
