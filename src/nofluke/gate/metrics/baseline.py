"""What each metric is compared with, from the accepted figures and earlier runs.

A metric with no limit is compared with its recent level, so that a move is told once. One with a
limit has a standard, which history deepens or improves and only `accept` worsens. Each run of the
default branch stores the standard that it was held to, and so hands it on for any length of time.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nofluke.gate.baseline.expectation import PastRun, past_run
from nofluke.gate.metrics.change import ALPHA, is_comparable, new_level, planned_figures
from nofluke.gate.metrics.limits import crosses, is_past, limits_of
from nofluke.gate.metrics.tally import added_up
from nofluke.gate.reruns import since_last_green
from nofluke.gate.samples import same_definition
from nofluke.model.criteria import AcceptedCase
from nofluke.model.metrics import (
    Attempted,
    ByCase,
    CaseMetrics,
    Limit,
    Measurements,
    MetricBaseline,
)
from nofluke.model.summary import Summary
from nofluke.stats.means import shift

_RUNS_IN_A_LEVEL = 6
_RUNS_TO_IMPROVE = 3
_ENOUGH_TRIALS = 60
_WORSE_ALPHA = 0.01

Accepted = Mapping[str, AcceptedCase]


class _Past(NamedTuple):
    """An earlier run, as far as it bears on this one."""

    past: PastRun
    run: Summary
    accepted: Accepted

    @property
    def kept(self) -> CaseMetrics:
        return self.past.summary.case_metrics or CaseMetrics()

    def usable(self, table: Measurements, metric: str) -> ByCase:
        return {
            name: moments
            for name, moments in table.get(metric, {}).items()
            if is_comparable(self.past.summary, name, self.run.cases)
            and not self.past.predates(self.accepted.get(name))
        }

    def sample(self, metric: str) -> ByCase:
        """Without what was accepted from this very run, which is no new sample."""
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
    accepted: Accepted,
    history: Sequence[PastRun],
    attempts: Sequence[Summary],
    *,
    merged: bool,
) -> dict[str, MetricBaseline]:
    """`history` is oldest first. `merged` says that the run is of the branch that it comes from."""
    limits, figures = limits_of(run.policies.gate), accepted_figures(run, accepted)
    earlier = [_Past(past, run, accepted) for past in history if past.summary.case_metrics]
    accepted_since = frozenset(n for n, e in accepted.items() if (e.reset or "") >= run.run_id)
    recent = {metric for past in earlier[-_RUNS_IN_A_LEVEL:] for metric in past.kept.planned}
    found = {}
    for metric in {*limits, *figures, *recent}:
        start = figures.get(metric, {})
        if metric not in limits:
            found[metric] = MetricBaseline(_recent_level(metric, start, earlier))
            continue
        found[metric] = _limited(metric, limits[metric], start, earlier, merged)._replace(
            attempted=_attempted(metric, run, attempts, accepted), accepted_since=accepted_since
        )
    return found


def run_baselines(
    run: Summary, baseline: Summary, attempts: Sequence[Summary]
) -> dict[str, MetricBaseline]:
    """For `--baseline RUN`."""
    figures = planned_figures(baseline, run.cases)
    found = {metric: MetricBaseline(expected) for metric, expected in figures.items()}
    for metric in run.policies.gate.limits:
        attempted = _attempted(metric, run, attempts, {})
        found[metric] = MetricBaseline(figures.get(metric, {}), attempted=attempted)
    return found


def accepted_figures(run: Summary, accepted: Accepted) -> Measurements:
    figures: Measurements = {}
    for name, entry in accepted.items():
        case = run.cases.get(name)
        if case and not entry.quarantined and same_definition(entry.hash, case.hash):
            for metric, moments in (entry.metrics or {}).items():
                figures.setdefault(metric, {})[name] = moments
    return figures


def _recent_level(metric: str, accepted: ByCase, earlier: Sequence[_Past]) -> ByCase:
    """The latest runs, back to where the metric last changed."""
    samples = [past.sample(metric) for past in earlier[-_RUNS_IN_A_LEVEL:]]
    level: ByCase = {}
    for sample in reversed([accepted, *samples]):
        if new_level(metric, sample, level):
            break
        level = added_up([level, sample])
    return accepted | level


def _limited(
    metric: str, limit: Limit, accepted: ByCase, earlier: Sequence[_Past], merged: bool
) -> MetricBaseline:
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


def _standard(metric: str, limit: Limit, accepted: ByCase, earlier: Sequence[_Past]) -> ByCase:
    carriers = [n for n, past in enumerate(earlier) if metric in past.kept.expected]
    since = earlier[carriers[-1] if carriers else 0 :]
    standard = accepted | (since[0].usable(since[0].kept.expected, metric) if since else {})
    if carriers and _is_better(metric, limit, standard, accepted):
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


def _improvement(metric: str, limit: Limit, standard: ByCase, latest: Sequence[_Past]) -> ByCase:
    """It must last, and in runs that pass: an agent that gives up at once is cheap too."""
    if len(latest) < _RUNS_TO_IMPROVE or any(p.past.summary.verdict != "pass" for p in latest):
        return {}
    samples = [past.sample(metric) for past in latest]
    has_lasted = all(_is_better(metric, limit, standard, sample) for sample in samples)
    return added_up(samples) if has_lasted else {}


def _is_better(metric: str, limit: Limit, standard: ByCase, figures: ByCase) -> bool:
    moved = new_level(metric, standard, figures)
    return moved is not None and (moved.difference > 0) != (limit.direction == "higher")


def _attempted(
    metric: str, run: Summary, earlier: Sequence[Summary], accepted: Accepted
) -> Attempted:
    pooled = since_last_green(earlier, run.policies.bar)
    attempts = [_Past(past_run(attempt), run, accepted) for attempt in pooled]
    return Attempted(
        added_up(past.usable(past.kept.planned, metric) for past in attempts),
        added_up(past.usable(past.kept.pairs_now, metric) for past in attempts),
        added_up(past.usable(past.kept.pairs_base, metric) for past in attempts),
        crossed=any(past.crossed(metric) for past in attempts),
    )
