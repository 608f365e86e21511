"""Each case over many runs: stable, borderline, broken or changed.

Runs are given newest first. Different settings or definitions never go into one rate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from nofluke.gate.samples import every_trial, graded, same_definition, summed
from nofluke.model.summary import Summary
from nofluke.stats.change import change_point
from nofluke.stats.rates import mean, wilson

Status = Literal["stable", "borderline", "broken", "changed"]

STABLE_FROM = 0.95
BROKEN_UP_TO = 0.2
_CHANGE_ALPHA = 0.01
_ORDER: dict[Status, int] = {"changed": 0, "broken": 1, "borderline": 2, "stable": 3}


class Point(Struct, frozen=True):
    run_id: str
    commit: str | None
    passes: int
    failures: int
    errors: int
    score: float | None


class RateChange(Struct, frozen=True):
    """The rate changed after `last_before`, and by `first_after` at the latest."""

    rate_before: float
    rate_after: float
    last_before: Point
    first_after: Point


class CaseHistory(Struct, frozen=True):
    """The counts, `rate` and its interval are over all the runs. `runs` is oldest first."""

    case: str
    status: Status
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
    runs: tuple[Point, ...]


def case_histories(runs: Sequence[Summary]) -> list[CaseHistory]:
    """The cases of the latest whole run and of any since, under the latest settings and their
    latest definitions. Those that need a look come first."""
    alike = [run for run in runs if run.fingerprint.settings == runs[0].fingerprint.settings]
    whole = next((number for number, run in enumerate(alike, 1) if not run.partial), len(alike))
    names = dict.fromkeys(name for run in alike[:whole] for name in run.cases)
    found = filter(None, (classify(name, alike) for name in names))
    return sorted(found, key=lambda history: (_ORDER[history.status], history.rate))


def every_series(name: str, runs: Sequence[Summary]) -> list[CaseHistory]:
    """One history for each settings and definition that the case has had, the latest first."""
    series: dict[tuple[str | None, str | None], list[Summary]] = defaultdict(list)
    for run in runs:
        if case := run.cases.get(name):
            alike = (hash for _, hash in series if same_definition(hash, case.hash))
            series[run.fingerprint.settings, next(alike, case.hash)].append(run)
    return list(filter(None, (classify(name, alike) for alike in series.values())))


def classify(name: str, runs: Sequence[Summary]) -> CaseHistory | None:
    """The case under its latest settings and definition; None if it was never graded there."""
    having = [run for run in runs if name in run.cases]
    if not having:
        return None
    latest, settings = having[0].cases[name], having[0].fingerprint.settings
    series = [
        run
        for run in reversed(having)
        if run.fingerprint.settings == settings
        and same_definition(run.cases[name].hash, latest.hash)
    ]
    series = _in_commit_order(series)
    counts = summed(run.cases[name].counts for run in series)
    if counts.rate is None:
        return None
    points = tuple(_point(name, run) for run in series)
    scores = [point.score for point in points if point.score is not None]
    change = _change(name, [run for run in series if run.cases[name].counts.graded])
    return CaseHistory(
        name,
        "changed" if change else _status(counts.rate),
        counts.passes,
        counts.failures,
        counts.errors,
        counts.rate,
        *wilson(counts.rate, counts.graded),
        mean(scores) if scores else None,
        latest.quarantined,
        latest.hash,
        settings,
        change,
        points,
    )


def _in_commit_order(runs: list[Summary]) -> list[Summary]:
    """Oldest first. An old commit's job that ran again belongs with its first run."""
    first: dict[str, int] = {}
    commits = [run.run_id if run.dirty else run.commit or run.run_id for run in runs]
    places = [first.setdefault(commit, place) for place, commit in enumerate(commits)]
    return [run for _, run in sorted(zip(places, runs, strict=True), key=lambda pair: pair[0])]


def _status(rate: float) -> Status:
    return "stable" if rate >= STABLE_FROM else "broken" if rate <= BROKEN_UP_TO else "borderline"


def _point(name: str, run: Summary) -> Point:
    case = run.cases[name]
    score = case.score.mean if case.score else None
    return Point(run.run_id, run.commit, case.passes, case.failures, case.errors, score)


def _change(name: str, series: list[Summary]) -> RateChange | None:
    """Planned trials or the gate must show that there was a change. Confirmation trials were
    taken because a case looked bad, so they only say where it was, and how large."""
    found = change_point([graded(run.cases[name].counts) for run in series], _CHANGE_ALPHA)
    if found or any(fall.case == name for run in series for fall in run.regressions):
        every = [graded(every_trial(run.cases[name])) for run in series]
        found = change_point(every, _CHANGE_ALPHA) or found
    if found is None:
        return _named_by_the_gate(name, series)
    return RateChange(
        1 - found.before.failure_rate,
        1 - found.after.failure_rate,
        _point(name, series[found.earliest - 1]),
        _point(name, series[found.latest]),
    )


def _named_by_the_gate(name: str, series: list[Summary]) -> RateChange | None:
    """A drop of a few days is too short for planned trials to show, but was confirmed."""
    first = len(series)
    while first and any(found.case == name for found in series[first - 1].regressions):
        first -= 1
    if first in (0, len(series)):
        return None
    before = summed(run.cases[name].counts for run in series[:first])
    after = summed(every_trial(run.cases[name]) for run in series[first:])
    last_before, first_after = _point(name, series[first - 1]), _point(name, series[first])
    return RateChange(before.rate or 0.0, after.rate or 0.0, last_before, first_after)
