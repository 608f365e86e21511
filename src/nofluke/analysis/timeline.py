"""A suite over many runs, commit by commit. Runs are given newest first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from statistics import median

from msgspec import Struct

from nofluke.analysis.metric_series import MetricPoint, metric_series
from nofluke.analysis.trend import CaseHistory
from nofluke.gate.baseline.eligible import deepens_baseline, is_unfinished
from nofluke.gate.reruns import pooled_cases
from nofluke.model.summary import Summary
from nofluke.model.words import counted
from nofluke.stats.exact import binomial_tail
from nofluke.stats.rates import mean

_FEWEST_RUNS_FOR_A_TREND = 4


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


class History(Struct, frozen=True):
    """`cases` is None unless it was asked for."""

    suite: str | None
    commits: list[CommitRow]
    cases: list[CaseHistory] | None
    warnings: list[str]
    notes: list[str]
    metrics: dict[str, list[MetricPoint]] = {}


def commit_rows(runs: Sequence[Summary]) -> list[CommitRow]:
    return [_commit_row(group) for group in by_commit(runs)]


def metrics_by_commit(runs: Sequence[Summary]) -> dict[str, list[MetricPoint]]:
    """Of the default branch's whole runs, where there are two, so that other work makes no step."""
    sound = [run for run in runs if deepens_baseline(run)]
    variants = {run.run_id for run in runs if run.origin == "measure" and run.asked.set}
    finished = (run for run in runs if not (is_unfinished(run) or run.run_id in variants))
    return metric_series(by_commit(sound if sound[1:] else list(finished)))


def by_commit(runs: Sequence[Summary]) -> list[list[Summary]]:
    """A run whose code no commit describes stands alone."""
    groups: dict[object, list[Summary]] = defaultdict(list)
    for run in runs:
        alone = run.commit is None or run.dirty or run.partial or run.fingerprint.code is None
        groups[run.run_id if alone else (run.commit, run.fingerprint)].append(run)
    return list(groups.values())


def _commit_row(runs: list[Summary]) -> CommitRow:
    latest = runs[0]
    cases = pooled_cases(latest.active, runs[1:]).values()
    rates = [case.counts.rate for case in cases if case.counts.rate is not None]
    retries = [run.retries.total for run in runs if run.retries.total is not None]
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    return CommitRow(
        latest.commit,
        latest.dirty,
        latest.fingerprint.settings,
        mean(rates) if rates else None,
        sum(retries) if retries else None,
        dict(_by_class(runs)),
        sum(costs) if costs else None,
        latest.quarantine.share,
        tuple(map(_run_row, runs)),
        any(run.list_priced for run in runs),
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
        run.score.mean if run.score else None,
        run.trials,
        run.retries.total,
        run.retries.by_class,
        run.cost_usd,
        run.quarantine.share,
        bool(run.list_priced),
    )


def retry_warnings(runs: Sequence[Summary]) -> Iterator[str]:
    """The newer half of the runs against the older. Medians keep one outage from counting."""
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
