"""Which cases replay may decide, and which take live trials whatever a replay would show."""

from collections.abc import Iterator

from nofluke.gate.baseline.eligible import on_default_branch
from nofluke.gate.replay.sorting import CaseToSort, SortingRules
from nofluke.model.criteria import Criteria
from nofluke.model.summary import Summary

_SECONDS_A_DAY = 86_400


def sorting_rules(run: Summary, *, has_key: bool = True) -> SortingRules:
    policies, request = run.policies, run.ci.pull_request if run.ci else None
    return SortingRules(
        policies.gate,
        len(run.cases),
        policies.replay.ignore,
        run.started_at.timestamp(),
        base=run.against,
        vouches_for=run.commit if _is_default_job(run) else None,
        branch=run.branch if request is None else f"#{request}",
        live_every=policies.replay.live_every * _SECONDS_A_DAY,
        has_key=has_key,
    )


def cases_to_sort(
    run: Summary, criteria: Criteria, graders: str = "", *, all_live: bool = False
) -> Iterator[CaseToSort]:
    """`graders` is a digest of what grades every case. Tools really run in a replay, so a case that
    may take no extra trials is left out."""
    live = set(run.cases) if all_live or run.against is None else _live_cases(run, criteria)
    for name, case in run.cases.items():
        hold = criteria.holds.get(name)
        # Live trials are too few to see a small loss, so they must not clear what a replay found.
        needs_replay = hold and hold.found_by == "same_replies" and not run.asked.cases
        if case.confirm:
            yield CaseToSort(
                name,
                case.planned,
                f"{case.hash} {graders}",
                must_pass=case.must_pass,
                is_live=name in live and not (needs_replay and run.against),
                is_red=hold is not None,
                is_worse_than_base=bool(hold and hold.found_by),
                looks_fixed=bool(hold and hold.later.graded),
            )


def _live_cases(run: Summary, criteria: Criteria) -> set[str]:
    """A re-run's red cases, and on the default branch every case that is suspected."""
    live: set[str] = set()
    for attempt in criteria.pooled:
        # The minimum pass rate gets no second draw, least of all for its failing cases alone.
        live.update(*(each.cases for each in attempt.reasons if each.rule != "min_pass_rate"))
        live.update(attempt.unsettled)
        if attempt.suite_regressed:
            live.update(n for n, case in attempt.cases.items() if case.replay_state != "unchanged")
    if not _is_default_job(run):
        return live
    is_rerun = run.ci is not None and any(map(on_default_branch, criteria.attempts))
    if is_rerun or (run.ci and (run.ci.attempt or 1) > 1) or criteria.suite_held:
        return set(run.cases)
    return live.union(criteria.holds, criteria.fallen)


def _is_default_job(run: Summary) -> bool:
    return on_default_branch(run) and not run.dirty
