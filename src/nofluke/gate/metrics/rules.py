"""A clear move is a warning, and only a limit can fail a run."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.gate.causes import Cause, Caution
from nofluke.gate.metrics import causes
from nofluke.gate.metrics.change import change_between, clear_move, described, is_reported
from nofluke.gate.metrics.evidence import Evidence, evidence_of, rounds_begun
from nofluke.gate.metrics.limits import crosses, is_cleared, is_past
from nofluke.gate.metrics.tally import added_up
from nofluke.model.criteria import Criteria
from nofluke.model.metrics import ByCase, CaseMetrics, Limit, MetricChange
from nofluke.model.summary import Summary
from nofluke.stats.means import shift
from nofluke.stats.moments import rounded


class MetricFindings(NamedTuple):
    changes: dict[str, MetricChange]
    case_metrics: CaseMetrics | None
    causes: list[Cause]
    cautions: list[Caution]


def judge_metrics(run: Summary, criteria: Criteria, *, is_red: bool = False) -> MetricFindings:
    """`is_red` says that another rule fails the run, so that no more pairs were worth taking."""
    evidence = evidence_of(run, criteria)
    named = criteria.source == "run"
    crossed = {e.metric: cause for e in evidence if (cause := _crossing(e, named))}
    found = MetricFindings({}, _handed_on(run, evidence, crossed), [*crossed.values()], [])
    for each in evidence:
        if each.limit or is_reported(each.metric, each.now, each.before):
            change = found.changes[each.metric] = _change(each, crossed.get(each.metric))
            if each.metric not in crossed:
                found.cautions.extend(_cautions(each, change, run))
    if unlimited := tuple(e.metric for e in evidence if _lacks_baseline(e, crossed)):
        found.cautions.append(causes.LimitWithoutBaseline(unlimited))
    found.causes.extend(_unmeasured(run, evidence))
    if not (is_red or crossed):
        rounds = rounds_begun(run)
        found.causes.extend(
            causes.LimitUndecided((), each.metric, each.limit)
            for each in evidence
            if each.limit and each.wants_round(rounds)
        )
    return found


_Crossed = dict[str, causes.LimitCrossed]


def _crossing(each: Evidence, named_baseline: bool) -> causes.LimitCrossed | None:
    if each.limit is None:
        return None
    for shown_by, before, after in _comparisons_that_cross(each, each.limit):
        change = change_between(before, after)
        cases = tuple(move.case for move in change.ran_away or change.moved)
        return causes.LimitCrossed(cases, each.metric, each.limit, change, shown_by, named_baseline)
    return None


def _comparisons_that_cross(
    each: Evidence, limit: Limit
) -> Iterator[tuple[causes.ShownBy, ByCase, ByCase]]:
    """Only fresh pairs can show it for time, which depends on the machine and the hour."""
    stored, attempted = each.stored, each.stored.attempted
    in_pairs = partial(each.over_the_suite, judged=attempted.pairs_now.keys() | each.paired)
    if each.pairs_cross(limit, each.in_pairs):
        yield "pairs", *in_pairs(each.pairs_base, each.pairs_now)
    earlier_pairs = shift(*in_pairs(attempted.pairs_base, attempted.pairs_now))
    red_in_pairs = each.pairs_cross(limit, earlier_pairs)
    if red_in_pairs or (attempted.crossed and each.is_time):
        sides = in_pairs(
            added_up([attempted.pairs_base, each.pairs_base]),
            added_up([attempted.pairs_now, each.pairs_now]),
        )
        if not is_cleared(limit, shift(*sides)):
            yield "earlier_attempt", *sides
    if each.is_time:
        return
    # What both commits show is not the change's doing, until the branch has shown it before.
    judged = each.now.keys() if stored.risen_here else each.unpaired
    from_stored = partial(each.over_the_suite, stored.expected, judged=judged)
    if crosses(limit, shift(*from_stored(each.now)), each.alpha):
        yield "this_run", *from_stored(each.now)
    if stored.held and each.from_stored and not is_cleared(limit, each.from_stored):
        yield "earlier_run", stored.expected, each.now
    # An attempt that was killed has its trials, but no verdict.
    was_red = attempted.crossed or crosses(
        limit, shift(*from_stored(attempted.planned)), each.alpha
    )
    if was_red and not red_in_pairs:
        before = attempted.pairs_base | stored.expected
        after = added_up([attempted.planned, each.now])
        if not is_cleared(limit, shift(before, after)):
            yield "earlier_attempt", before, after


def _change(each: Evidence, crossed: causes.LimitCrossed | None) -> MetricChange:
    change = described(each.reported, each.before, each.now)
    if each.limit is None:
        return change
    if crossed and crossed.shown_by in ("this_run", "pairs"):
        change = replace(change, conclusion=each.limit.direction)
    return replace(change, limit=str(each.limit), crossed=crossed is not None)


def _handed_on(run: Summary, evidence: list[Evidence], crossed: _Crossed) -> CaseMetrics | None:
    """With no standard yet, the base commit's figures keep a crossed limit from becoming one."""
    if run.case_metrics is None:
        return None
    standards = {
        each.metric: (each.base if each.metric in crossed else {}) | (each.stored.standard or {})
        for each in evidence
    }
    expected = {
        metric: {name: rounded(standard[name]) for name in run.cases if name in standard}
        for metric, standard in standards.items()
        if standard
    }
    return replace(run.case_metrics, expected=expected)


def _cautions(each: Evidence, change: MetricChange, run: Summary) -> Iterator[Caution]:
    limit = each.limit
    if limit and each.stored.inherited:
        yield causes.RoseOnDefaultBranch(each.metric, limit)
    if limit and (past := _past_limit(each, limit, change)):
        yield past
    elif clear_move(each.metric, each.reported):
        yield causes.MetricMoved(each.metric, change)
    if (gone := _gone(each, run)) and not (limit and _is_mostly_gone(each, run)):
        yield causes.NoLongerReported(each.metric, gone)


def _past_limit(each: Evidence, limit: Limit, change: MetricChange) -> causes.PastLimit | None:
    has_base = each.now.keys() != each.unpaired
    if has_base and not each.is_time and crosses(limit, each.from_stored, each.alpha):
        stored = described(each.from_stored, each.stored.expected, each.now)
        return causes.PastLimit(each.metric, limit, stored, "not_in_pairs")
    if not is_past(limit, each.reported):
        return None
    if not crosses(limit, each.reported, each.alpha):
        return causes.PastLimit(each.metric, limit, change, "within_noise")
    return causes.PastLimit(
        each.metric, limit, change, "not_in_pairs" if has_base or not each.is_time else "time"
    )


def _gone(each: Evidence, run: Summary) -> tuple[str, ...]:
    """Cases that were graded without the metric, and that have it in the baseline."""
    if not is_reported(each.metric, each.stored.expected):
        return ()
    if each.limit is None and (run.case_metrics is None or run.case_metrics.one_case_in > 1):
        return ()
    lacking = ((name, run.cases.get(name)) for name in each.stored.expected if name not in each.now)
    return tuple(name for name, c in lacking if c and c.counts.graded and not c.quarantined)


def _is_mostly_gone(each: Evidence, run: Summary) -> bool:
    return len(_gone(each, run)) > len(each.now)


def _lacks_baseline(each: Evidence, crossed: _Crossed) -> bool:
    is_judged = each.reported or each.in_pairs or each.metric in crossed
    return bool(each.limit and is_reported(each.metric, each.now) and not is_judged)


def _unmeasured(run: Summary, evidence: list[Evidence]) -> Iterator[Cause]:
    """A run with nothing graded is red for that already."""
    limited = [each for each in evidence if each.limit]
    if not limited or not any(case.counts.graded for case in run.active.values()):
        return
    known = tuple(each.metric for each in evidence if is_reported(each.metric, each.now))
    for each in limited:
        if not (each.now and is_reported(each.metric, each.now, each.before)):
            yield causes.LimitUnmeasured((), each.metric, known)
        elif _is_mostly_gone(each, run):
            yield causes.LimitMostlyUnmeasured(_gone(each, run), each.metric)
