"""What each metric is compared with, and which of its figures `accept` records.

A metric with no limit is compared with its recent level, so that a move is reported only once. A
metric with a limit is compared with a standard. History can add trials to the standard or improve
it, and only `accept` can worsen it. Each run of the default branch stores the standard that it was
held to, so the standard outlasts history.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nofluke.gate.baseline.expectation import PastRun, past_run
from nofluke.gate.counts import same_definition
from nofluke.gate.metrics.change import (
    ALPHA,
    clear_move,
    described,
    has_moved,
    is_reported,
    new_level,
    only,
    planned_figures,
)
from nofluke.gate.metrics.limits import alpha_of, crosses, is_past, limits_of
from nofluke.gate.metrics.repricing import repriced
from nofluke.gate.metrics.tally import added_up, in_order
from nofluke.gate.reruns import since_last_green
from nofluke.model.criteria import AcceptedCases
from nofluke.model.errors import UsageError
from nofluke.model.metrics import (
    AttemptFigures,
    ByCase,
    CaseMetrics,
    Limit,
    Measurements,
    MetricBaseline,
    MetricChange,
    Moments,
)
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.stats.means import shift

_RUNS_IN_A_LEVEL = 6
_RUNS_TO_IMPROVE = 3
_ENOUGH_TRIALS = 60
_WORSE_ALPHA = 0.01


class _PastFigures(NamedTuple):
    """An earlier run's metrics, for the cases that can still be compared with this `run`."""

    past: PastRun
    run: Summary
    accepted: AcceptedCases

    @property
    def kept(self) -> CaseMetrics:
        return self.past.summary.case_metrics or CaseMetrics()

    def usable(self, table: Measurements, metric: str, *, edited: bool = False) -> ByCase:
        """The figures of the cases that are defined as they were then, or else of the `edited`."""
        then, now = self.past.summary, self.run.cases
        # A standard outlasts a quarantine, whose own trials set none.
        is_standard, cases = table is self.kept.expected, then.cases
        if metric == "cost_usd":
            # A stored standard has no tokens of its own, so the run's tokens weigh its prices.
            table = self.kept.planned | {metric: table.get(metric, {})}
            table = repriced(table, then.list_prices, self.run.list_prices)
        return {
            name: moments
            for name, moments in table.get(metric, {}).items()
            if name in cases and name in now and (is_standard or not cases[name].quarantined)
            if same_definition(cases[name].hash, now[name].hash) != edited
            if not ((entry := self.accepted.get(name)) and self.past.lacks(entry.last_reset))
        }

    def sample(self, metric: str) -> ByCase:
        """Its planned trials' figures, except those accepted from it, which would count twice."""
        run_id = self.past.summary.run_id
        return {
            name: moments
            for name, moments in self.usable(self.kept.planned, metric).items()
            if not ((entry := self.accepted.get(name)) and entry.run == run_id and entry.metrics)
        }

    def crossed(self, metric: str) -> bool:
        change = self.past.summary.metrics.get(metric)
        return bool(change and change.crossed and self.usable(self.kept.planned, metric))


def project_baselines(
    run: Summary,
    accepted: AcceptedCases,
    history: Sequence[PastRun],
    attempts: Sequence[Summary],
    *,
    merged: bool,
) -> dict[str, MetricBaseline]:
    """Each metric's baseline, from the accepted figures and a `history` that is oldest first.

    `merged` says that the run is on the branch that history comes from.
    """
    limits, figures = limits_of(run.policies.gate), _accepted_figures(run, accepted)
    earlier = [_PastFigures(past, run, accepted) for past in history if past.summary.case_metrics]
    accepted_since = frozenset(n for n, e in accepted.items() if (e.last_reset or "") >= run.run_id)
    recent = {metric for past in earlier[-_RUNS_IN_A_LEVEL:] for metric in past.kept.planned}
    found = {}
    for metric in {*limits, *figures, *recent}:
        start = figures.get(metric, {})
        if metric not in limits:
            found[metric] = MetricBaseline(_recent_level(metric, start, earlier))
            continue
        found[metric] = _limited(metric, limits[metric], start, earlier, merged)._replace(
            attempted=_attempted(metric, run, attempts, accepted),
            accepted=frozenset(start),
            accepted_since=accepted_since,
            formerly=_before_edits(metric, earlier, start),
        )
    return found


def run_baselines(
    run: Summary, baseline: Summary, attempts: Sequence[Summary]
) -> dict[str, MetricBaseline]:
    """Each metric's baseline for `--baseline RUN`."""
    figures = repriced(planned_figures(baseline, run.cases), baseline.list_prices, run.list_prices)
    found = {metric: MetricBaseline(expected) for metric, expected in figures.items()}
    for metric in run.policies.gate.limits:
        attempted = _attempted(metric, run, attempts, {})
        found[metric] = MetricBaseline(figures.get(metric, {}), attempted=attempted)
    return found


def _accepted_figures(run: Summary, accepted: AcceptedCases) -> Measurements:
    figures: Measurements = {}
    for name, entry in accepted.items():
        case = run.cases.get(name)
        if case and not entry.quarantined and same_definition(entry.hash, case.hash):
            table = {metric: {name: moments} for metric, moments in (entry.metrics or {}).items()}
            for metric, by_case in repriced(table, entry.list_prices, run.list_prices).items():
                figures.setdefault(metric, {}).update(by_case)
    return figures


def _recent_level(metric: str, accepted: ByCase, earlier: Sequence[_PastFigures]) -> ByCase:
    """The latest runs added up, back to where the metric last changed."""
    samples = [past.sample(metric) for past in earlier[-_RUNS_IN_A_LEVEL:]]
    level: ByCase = {}
    for sample in reversed([accepted, *samples]):
        if new_level(metric, sample, level):
            break
        level = added_up([level, sample])
    return accepted | level


def _limited(
    metric: str, limit: Limit, accepted: ByCase, earlier: Sequence[_PastFigures], merged: bool
) -> MetricBaseline:
    """The baseline of a metric that has a limit."""
    standard = _standard(metric, limit, accepted, earlier)
    latest = next((past for past in reversed(earlier) if past.sample(metric)), None)
    if latest is None:
        return MetricBaseline(standard, standard if merged else None)
    lately = _recent_level(metric, {}, earlier)
    moved, was_red = shift(standard, lately), latest.crossed(metric)
    is_worse = moved is not None and moved.chance(limit.direction) <= _WORSE_ALPHA
    risen = was_red or (is_worse and is_past(limit, moved))
    if merged:
        return MetricBaseline(standard, standard, risen_here=risen, held=was_red)
    # A change answers for what it adds to the branch, and not for what the branch did before.
    return MetricBaseline(standard | lately if is_worse or was_red else standard, inherited=risen)


def _standard(
    metric: str, limit: Limit, accepted: ByCase, earlier: Sequence[_PastFigures]
) -> ByCase:
    """The last standard that a run stored, plus the later runs that agree with it, and any lasting
    improvement."""
    with_standard = [n for n, past in enumerate(earlier) if metric in past.kept.expected]
    since = earlier[with_standard[-1] if with_standard else 0 :]
    standard = accepted | (since[0].usable(since[0].kept.expected, metric) if since else {})
    if with_standard and _is_better(metric, limit, standard, accepted):
        standard |= accepted
    for past in since:
        sample = past.sample(metric)
        moved = shift(standard, sample)
        differs = past.crossed(metric) or crosses(limit, moved, ALPHA)
        differs = differs or bool(moved and moved.direction(2 * _WORSE_ALPHA))
        room = 0 if differs else _ENOUGH_TRIALS
        more = {n: m for n, m in sample.items() if n not in standard or standard[n].trials < room}
        standard = added_up([standard, more])
    return standard | _improvement(metric, limit, standard, earlier[-_RUNS_TO_IMPROVE:])


def _improvement(
    metric: str, limit: Limit, standard: ByCase, latest: Sequence[_PastFigures]
) -> ByCase:
    """The latest runs' figures, if all of them beat the standard. They must also have passed, since
    an agent that gives up at once is cheap too."""
    if len(latest) < _RUNS_TO_IMPROVE or any(p.past.summary.verdict != "pass" for p in latest):
        return {}
    samples = [past.sample(metric) for past in latest]
    has_lasted = all(_is_better(metric, limit, standard, sample) for sample in samples)
    return added_up(samples) if has_lasted else {}


def _is_better(metric: str, limit: Limit, standard: ByCase, figures: ByCase) -> bool:
    moved = new_level(metric, standard, figures)
    return moved is not None and (moved.difference > 0) != (limit.direction == "higher")


def _before_edits(metric: str, earlier: Sequence[_PastFigures], accepted: ByCase) -> ByCase:
    """The last figures of each case that has been edited since, and not accepted again."""
    found: ByCase = {}
    for past in earlier:
        for table in (past.kept.planned, past.kept.expected):
            found |= past.usable(table, metric, edited=True)
    return only(found, found.keys() - accepted.keys())


def _attempted(
    metric: str, run: Summary, earlier: Sequence[Summary], accepted: AcceptedCases
) -> AttemptFigures:
    pooled = since_last_green(earlier, run.policies.bar)
    attempts = [_PastFigures(past_run(attempt), run, accepted) for attempt in pooled]
    return AttemptFigures(
        added_up(past.usable(past.kept.planned, metric) for past in attempts),
        added_up(past.usable(past.kept.pairs_now, metric) for past in attempts),
        added_up(past.usable(past.kept.pairs_base, metric) for past in attempts),
        crossed=any(past.crossed(metric) for past in attempts),
    )


# What `accept` writes down


def figures_to_accept(
    run: Summary, names: Collection[str], before: AcceptedCases, reason: str | None
) -> tuple[dict[str, dict[str, Moments]], dict[str, MetricChange]]:
    """The figures to accept, by case, and the metrics that are new to the file or have moved.

    Those in the file stay until their metric moves, so that noise does not rewrite it. A move past
    a limit needs a reason, and so does leaving out a metric that the file has.
    """
    chosen, gate = set(names), run.policies.gate
    planned, in_file = planned_figures(run), _accepted_figures(run, before)
    by_case: dict[str, dict[str, Moments]] = {}
    changes, crossed = {}, []
    for metric in in_order({*planned, *in_file}):
        now, was = only(planned.get(metric, {}), chosen), only(in_file.get(metric, {}), chosen)
        moved, limit = shift(was, now), limits_of(gate).get(metric)
        is_red = metric in run.metrics and run.metrics[metric].crossed
        if is_red or (limit and metric != "seconds" and crosses(limit, moved, alpha_of(gate))):
            crossed.append(metric)
        if reason and limit and run.against and metric == "seconds" and not is_red:
            continue  # With a figure here, the base's own time would stop holding the change to it.
        # Replace the file's figures, update them, or only swap in those with many more trials.
        if reason and (is_red or was.keys() - now.keys() or (limit and is_past(limit, moved))):
            taken, is_news = now, True
        elif (
            clear_move(metric, moved)
            or not was
            or (reason and limit and _was_reported(run, metric))
        ):
            taken, is_news = was | now, True
        else:
            deeper = {n: m for n, m in now.items() if n not in was or m.trials >= 2 * was[n].trials}
            taken, is_news = was | deeper, False
        if is_news and is_reported(metric, now, was):
            changes[metric] = described(moved, was, now)
        for name, moments in taken.items() if is_reported(metric, taken) else ():
            by_case.setdefault(name, {})[metric] = moments
    if crossed and not reason:
        raise UsageError(
            f"this would accept a move past the limit on {listed(crossed)}",
            place=f"run {run.run_id}",
            fix="If the change is intended, say why with --reason.",
        )
    return by_case, changes


def _was_reported(run: Summary, metric: str) -> bool:
    """Whether the run reported a move. Its history may be better than the accepted figures, so the
    move need not show against those."""
    return metric in run.metrics and has_moved(metric, run.metrics[metric])
