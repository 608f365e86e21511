"""A suite over many runs: each commit's figures, each case's trend, and each metric's level.

Runs are given newest first. Runs with different settings, or different definitions of a case, never
go into one rate. Callers leave out replayed trials, with `as_sample`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from statistics import median
from typing import Literal, get_args

from msgspec import Struct

from nofluke.analysis.samples import has_replays, is_wholly_replayed
from nofluke.gate.baseline.eligible import deepens_baseline, is_unfinished
from nofluke.gate.counts import every_trial, graded, same_definition, summed
from nofluke.gate.metrics.change import (
    described,
    is_reported,
    mean_of,
    new_level,
    only,
    planned_figures,
)
from nofluke.gate.metrics.tally import added_up, in_order
from nofluke.gate.reruns import pooled_cases
from nofluke.gate.spending import lacks_of
from nofluke.model.metrics import ByCase, Measurements, MetricChange
from nofluke.model.summary import WHOLE, CaseResult, CostLacks, Counts, Summary
from nofluke.model.words import counted
from nofluke.stats.exact import binomial_tail, change_point
from nofluke.stats.means import significant
from nofluke.stats.rates import Z_95, mean_of_known, sum_of_known, wilson

_FEWEST_RUNS_FOR_A_TREND = 4

# In the order in which cases need a look.
CaseStatus = Literal["changed", "broken", "borderline", "stable"]

_STABLE_FROM = 0.95
_BROKEN_UP_TO = 0.2
_RATE_CHANGE_ALPHA = 0.01

# This is for one commit and one metric. It is small, since a chart has hundreds of those.
_METRIC_CHANGE_ALPHA = 0.001
_MOST_CASES_MOVED = 20


class RunRow(Struct, frozen=True):
    run_id: str
    label: str | None
    started_at: datetime
    branch: str | None
    pull_request: int | None
    verdict: str
    finished: bool
    partial: bool
    pass_rate: float | None
    score: float | None
    trials: int
    retries: int | None
    retries_by_class: dict[str, int]
    cost_usd: float | None
    quarantine_share: float
    at_list_price: bool = False
    cost_lacks: CostLacks = WHOLE
    replayed: bool = False


class CommitRow(Struct, frozen=True):
    """The runs of one commit that have the same fingerprints and cases."""

    commit: str | None
    dirty: bool | None
    settings: str | None
    pass_rate: float | None
    retries: int | None
    retries_by_class: dict[str, int]
    cost_usd: float | None
    quarantine_share: float
    runs: tuple[RunRow, ...]
    at_list_price: bool = False
    cost_lacks: CostLacks = WHOLE


class CasePoint(Struct, frozen=True):
    run_id: str
    commit: str | None
    passes: int
    failures: int
    errors: int
    score: float | None


class RateChange(Struct, frozen=True):
    """A change in a case's rate, after the run `last_before` and no later than `first_after`."""

    rate_before: float
    rate_after: float
    last_before: CasePoint
    first_after: CasePoint


class CaseHistory(Struct, frozen=True):
    """One case over many runs. The counts and `rate` cover them all, and `runs` is oldest first."""

    case: str
    status: CaseStatus
    passes: int
    failures: int
    errors: int
    rate: float
    low: float
    high: float
    score: float | None
    quarantined: bool
    hash: str | None
    settings: str | None
    change: RateChange | None
    runs: tuple[CasePoint, ...]


class MetricPoint(Struct, frozen=True):
    """A metric's mean per trial over one commit's runs, with a 95% interval if there are repeats.

    `change` is set if the metric moved from its level in the commits before, on the cases that they
    share. `crossed` says that its limit failed a run.
    """

    commit: str | None
    run_id: str
    started_at: datetime
    mean: float
    low: float | None
    high: float | None
    change: MetricChange | None
    crossed: bool


class SuiteHistory(Struct, frozen=True):
    """What `nofluke history` shows. `cases` is None unless the user asked for cases."""

    suite: str | None
    commits: list[CommitRow]
    cases: list[CaseHistory] | None
    warnings: list[str]
    notes: list[str]
    metrics: dict[str, list[MetricPoint]] = {}


def with_same_settings(runs: Sequence[Summary], run: Summary | None = None) -> list[Summary]:
    """The runs with the settings of `run`, or with the latest settings if there are none such."""
    alike = [past for past in runs if run and past.fingerprint.settings == run.fingerprint.settings]
    return alike or [r for r in runs if r.fingerprint.settings == runs[0].fingerprint.settings]


def active_counts(name: str, definition: CaseResult, runs: Iterable[Summary]) -> Counts:
    """A case's planned trials in the runs that had this definition of it, outside quarantine."""
    seen = (run.cases[name] for run in runs if name in run.cases)
    return summed(
        case.counts
        for case in seen
        if not case.quarantined and same_definition(case.hash, definition.hash)
    )


def mean_score(scored: Summary | CaseResult) -> float | None:
    return scored.score.mean if scored.score else None


def commit_rows(runs: Sequence[Summary]) -> list[CommitRow]:
    return [_commit_row(group) for group in _by_commit(runs)]


def _by_commit(runs: Sequence[Summary]) -> list[list[Summary]]:
    """Group runs by commit and fingerprint. A run that is not of a whole commit stays alone."""
    groups: dict[object, list[Summary]] = defaultdict(list)
    for run in runs:
        alone = run.commit is None or run.dirty or run.partial or run.fingerprint.code is None
        groups[run.run_id if alone else (run.commit, run.fingerprint)].append(run)
    return list(groups.values())


def _commit_row(runs: list[Summary]) -> CommitRow:
    latest = runs[0]
    cases = pooled_cases(latest.active, runs[1:]).values()
    is_part = any(case.replay and not case.counts.total for case in cases)
    return CommitRow(
        latest.commit,
        latest.dirty,
        latest.fingerprint.settings,
        None if is_part else mean_of_known(case.counts.rate for case in cases),
        sum_of_known(run.retries.total for run in runs),
        dict(_by_class(runs)),
        sum_of_known(run.cost_usd for run in runs),
        latest.quarantine.share,
        tuple(map(_run_row, runs)),
        any(run.list_priced for run in runs),
        lacks_of(run.cost_lacks for run in runs),
    )


def _by_class(runs: Sequence[Summary]) -> Counter[str]:
    return sum((Counter(run.retries.by_class) for run in runs), Counter[str]())


def _run_row(run: Summary) -> RunRow:
    return RunRow(
        run.run_id,
        run.label,
        run.started_at,
        run.branch,
        run.ci.pull_request if run.ci else None,
        "measured" if run.origin == "measure" else run.verdict,
        not is_unfinished(run),
        run.partial,
        run.pass_rate.mean if run.trials else None,
        mean_score(run),
        run.trials,
        run.retries.total,
        run.retries.by_class,
        run.cost_usd,
        run.quarantine.share,
        bool(run.list_priced),
        run.cost_lacks,
        has_replays(run),
    )


def retry_warnings(runs: Sequence[Summary]) -> Iterator[str]:
    """Warn if the newer half of the runs retries more. Medians keep one outage from counting."""
    known = [run for run in runs if run.retries.total is not None and run.trials]
    if len(known) < _FEWEST_RUNS_FOR_A_TREND:
        return
    halves = known[: len(known) // 2], known[len(known) // 2 :]
    now, before = ([(r.retries.total or 0) / r.trials for r in half] for half in halves)
    retries = [sum(run.retries.total or 0 for run in half) for half in halves]
    trials = [sum(run.trials for run in half) for half in halves]
    if sorted(now)[(len(now) - 1) // 2] <= 1.5 * median(before):
        return
    if binomial_tail(retries[0], sum(retries), trials[0] / sum(trials)) <= 0.01:
        kinds = "".join(f", mostly {kind}" for kind, _ in _by_class(halves[0]).most_common(1))
        yield (
            f"Retries are creeping up: {100 * retries[0] / trials[0]:.1f} for each 100 trials in "
            f"the last {counted(len(now), 'run')}{kinds}, against "
            f"{100 * retries[1] / trials[1]:.1f} in the {len(before):,} before."
        )


def case_histories(runs: Sequence[Summary]) -> list[CaseHistory]:
    """Each case's history under the latest settings, with those that need a look first.

    The cases are those of the latest whole run, and of any partial run since.
    """
    alike = with_same_settings(runs)
    whole = next((number for number, run in enumerate(alike, 1) if not run.partial), len(alike))
    names = dict.fromkeys(name for run in alike[:whole] for name in run.cases)
    found = filter(None, (classify(name, alike) for name in names))
    return sorted(
        found, key=lambda history: (get_args(CaseStatus).index(history.status), history.rate)
    )


def every_series(name: str, runs: Sequence[Summary]) -> list[CaseHistory]:
    """One history for each settings and definition that the case has had, the latest first."""
    series: dict[tuple[str | None, str | None], list[Summary]] = defaultdict(list)
    for run in runs:
        if case := run.cases.get(name):
            alike = (hash for _, hash in series if same_definition(hash, case.hash))
            series[run.fingerprint.settings, next(alike, case.hash)].append(run)
    return list(filter(None, (classify(name, alike) for alike in series.values())))


def classify(name: str, runs: Sequence[Summary]) -> CaseHistory | None:
    """One case's history under its latest settings and definition, or None if it has no grade."""
    having = [run for run in runs if name in run.cases]
    if not having:
        return None
    latest, alike = having[0].cases[name], with_same_settings(having)[::-1]
    series = _in_commit_order(
        [run for run in alike if same_definition(run.cases[name].hash, latest.hash)]
    )
    counts = summed(run.cases[name].counts for run in series)
    if counts.rate is None:
        return None
    points = tuple(_case_point(name, run) for run in series)
    change = _rate_change(name, [run for run in series if run.cases[name].counts.graded])
    return CaseHistory(
        name,
        "changed" if change else _status(counts.rate),
        counts.passes,
        counts.failures,
        counts.errors,
        counts.rate,
        *wilson(counts.rate, counts.graded),
        mean_of_known(point.score for point in points),
        latest.quarantined,
        latest.hash,
        having[0].fingerprint.settings,
        change,
        points,
    )


def _in_commit_order(runs: list[Summary]) -> list[Summary]:
    """Order runs, which are oldest first, so that a re-run follows its commit's first run."""
    first: dict[str, int] = {}
    commits = [run.run_id if run.dirty else run.commit or run.run_id for run in runs]
    places = [first.setdefault(commit, place) for place, commit in enumerate(commits)]
    return [run for _, run in sorted(zip(places, runs, strict=True), key=lambda pair: pair[0])]


def _status(rate: float) -> CaseStatus:
    return "stable" if rate >= _STABLE_FROM else "broken" if rate <= _BROKEN_UP_TO else "borderline"


def _case_point(name: str, run: Summary) -> CasePoint:
    case, score = run.cases[name], mean_score(run.cases[name])
    return CasePoint(run.run_id, run.commit, case.passes, case.failures, case.errors, score)


def _rate_change(name: str, series: list[Summary]) -> RateChange | None:
    """Where the case's rate changed, if the planned trials or the gate show that it did.

    Extra trials were taken because the case looked bad, so they cannot show that it changed. They
    only help to say where, and by how much.
    """
    found = change_point([graded(run.cases[name].counts) for run in series], _RATE_CHANGE_ALPHA)
    if found or any(fall.case == name for run in series for fall in run.regressions):
        every = [graded(every_trial(run.cases[name])) for run in series]
        found = change_point(every, _RATE_CHANGE_ALPHA) or found
    if found is None:
        return _named_by_the_gate(name, series)
    return RateChange(
        1 - found.before.failure_rate,
        1 - found.after.failure_rate,
        _case_point(name, series[found.earliest - 1]),
        _case_point(name, series[found.latest]),
    )


def _named_by_the_gate(name: str, series: list[Summary]) -> RateChange | None:
    """The regression that the latest runs report, if too recent to show in planned trials."""
    first = len(series)
    while first and any(found.case == name for found in series[first - 1].regressions):
        first -= 1
    if first in (0, len(series)):
        return None
    before = summed(run.cases[name].counts for run in series[:first])
    after = summed(every_trial(run.cases[name]) for run in series[first:])
    last_before, first_after = (_case_point(name, run) for run in series[first - 1 : first + 1])
    return RateChange(before.rate or 0.0, after.rate or 0.0, last_before, first_after)


def metrics_by_commit(runs: Sequence[Summary]) -> dict[str, list[MetricPoint]]:
    """Each metric's points, oldest first. If the default branch has two sound runs, only its runs
    count, so that work on other branches does not show as a change."""
    sound = [run for run in runs if deepens_baseline(run)]
    variants = {run.run_id for run in runs if run.origin == "measure" and run.asked.set}
    finished = (run for run in runs if not (is_unfinished(run) or run.run_id in variants))
    commits = _by_commit(sound if sound[1:] else list(finished))
    measured = [(alike, [planned_figures(run) for run in alike]) for alike in reversed(commits)]
    tables = [table for _, of_commit in measured for table in of_commit]
    return {
        metric: list(_metric_points(metric, measured))
        for metric in in_order(metric for table in tables for metric in table)
        if is_reported(metric, *(table.get(metric, {}) for table in tables))
    }


def _metric_points(
    metric: str, commits: Sequence[tuple[Sequence[Summary], list[Measurements]]]
) -> Iterator[MetricPoint]:
    level: ByCase = {}
    hashes: dict[str, str | None] = {}
    for runs, tables in commits:
        latest, figures = runs[0], added_up(table.get(metric, {}) for table in tables)
        if not figures:
            continue
        now = {name: case.hash for name, case in latest.cases.items()}
        level = {name: moments for name, moments in level.items() if hashes[name] == now.get(name)}
        # A replayed case sent the same requests, so it stays at its level. Without it, each point
        # would be the mean of other cases.
        replayed = {name for name, case in latest.active.items() if is_wholly_replayed(case)}
        if not replayed <= level.keys() | figures.keys():
            continue
        whole = only(level, replayed) | figures
        mean = mean_of(whole) or 0.0
        moved = new_level(metric, level, figures, _METRIC_CHANGE_ALPHA)
        change = described(moved, level, figures, _MOST_CASES_MOVED) if moved else None
        level = whole if change else added_up([level, figures])
        hashes = {name: now.get(name) for name in level}
        crossed = any(metric in run.metrics and run.metrics[metric].crossed for run in runs)
        about = (latest.commit, latest.run_id, latest.started_at)
        yield MetricPoint(*about, mean, *_interval(mean, whole), change, crossed)


def _interval(mean: float, figures: ByCase) -> tuple[float | None, float | None]:
    if any(case.trials < 2 for case in figures.values()):
        return None, None
    variance = math.fsum(case.sd * case.sd / case.trials for case in figures.values())
    half = Z_95 * math.sqrt(variance) / len(figures)
    return significant(mean - half), significant(mean + half)
