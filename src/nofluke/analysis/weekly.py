"""A suite's week, from run summaries alone. Runs are given newest first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, timedelta

from msgspec import Struct

from nofluke.analysis.history import active_counts, case_histories, mean_score, retry_warnings
from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.gate.quarantine.rows import Caps, EntryRow, caps_used, entry_rows
from nofluke.gate.quarantine.rules import passes_in_a_row
from nofluke.model.summary import Summary, Verdict
from nofluke.model.words import listed
from nofluke.stats.rates import mean_of_known

WEEKS = 4
SOON_DAYS = 7


class CaseCounts(Struct, frozen=True):
    case: str
    passes: int
    failures: int


class OwnerCases(Struct, frozen=True):
    """One owner's failed and quarantined cases. Only a quarantine entry names an owner, so other
    failed cases are gathered by `group`."""

    owner: str | None
    group: str | None
    failed: list[CaseCounts]
    quarantined: list[EntryRow]


class Week(Struct, frozen=True):
    """The seven days up to `last_day`."""

    last_day: date
    runs: int
    pass_rate: float | None
    retries_per_100_trials: float | None
    score: float | None


class SuiteWeek(Struct, frozen=True):
    """One suite's digest. The verdict, pass rate and entries are from its latest whole run, and
    `weeks` is oldest first."""

    suite: str
    run_id: str
    run_day: date
    verdict: Verdict
    pass_rate: float | None
    caps: Caps
    owners: list[OwnerCases]
    expiring: list[EntryRow]
    ended: list[EntryRow]
    borderline: list[CaseCounts]
    weeks: list[Week]
    warnings: list[str]


class Weekly(Struct, frozen=True):
    first_day: date
    last_day: date
    suites: list[SuiteWeek]
    warnings: list[str]


def day_of(run: Summary) -> date:
    return run.started_at.astimezone(UTC).date()


def is_whole(run: Summary) -> bool:
    return not (run.partial or is_unfinished(run))


def suite_week(runs: Sequence[Summary], day: date, warnings: Sequence[str] = ()) -> SuiteWeek:
    whole = list(filter(is_whole, runs)) or list(runs[:1])
    latest, this_week = whole[0], _of_week(whole, day)
    passes = {
        name: passes_in_a_row(case, (run.cases[name] for run in whole if name in run.cases))
        for name, case in latest.cases.items()
        if case.quarantine
    }
    rows = entry_rows(latest, passes, day)
    return SuiteWeek(
        latest.suite,
        latest.run_id,
        day_of(latest),
        latest.verdict,
        latest.pass_rate.mean,
        caps_used(latest, rows),
        _owners(latest, this_week or [latest], rows),
        [row for row in rows if 0 <= row.days_left <= SOON_DAYS],
        [row for row in rows if row.ended],
        [
            CaseCounts(history.case, history.passes, history.failures)
            for history in case_histories(whole)
            if history.status == "borderline" and not history.quarantined
        ],
        [_week(whole, day - timedelta(weeks=back)) for back in reversed(range(WEEKS))],
        [*warnings, *_warnings(runs, whole, day), *retry_warnings(whole)],
    )


def _of_week(runs: Sequence[Summary], last_day: date) -> list[Summary]:
    return [run for run in runs if 0 <= (last_day - day_of(run)).days < 7]


def _owners(latest: Summary, runs: Sequence[Summary], rows: list[EntryRow]) -> list[OwnerCases]:
    failed: dict[tuple[str | None, str | None], list[CaseCounts]] = defaultdict(list)
    for name, case in latest.active.items():
        counts = active_counts(name, case, runs)
        if counts.failures:
            seen = (run.cases[name] for run in runs if name in run.cases)
            owner = next((past.quarantine.owner for past in seen if past.quarantine), None)
            key = (owner, None if owner else case.group)
            failed[key].append(CaseCounts(name, counts.passes, counts.failures))
    held = [row for row in rows if not row.ended]
    keys = {*failed, *((row.owner, None) for row in held)}
    return [
        OwnerCases(
            owner,
            group,
            sorted(failed[owner, group], key=lambda c: c.passes / (c.passes + c.failures)),
            [row for row in held if row.owner == owner],
        )
        for owner, group in sorted(keys, key=lambda key: (not key[0], key[0] or key[1] or ""))
    ]


def _week(runs: Sequence[Summary], last_day: date) -> Week:
    runs = _of_week(runs, last_day)
    trials = sum(run.trials for run in runs if run.retries.total is not None)
    retries = sum(run.retries.total or 0 for run in runs)
    return Week(
        last_day,
        len(runs),
        mean_of_known(run.pass_rate.mean for run in runs),
        100 * retries / trials if trials else None,
        mean_of_known(map(mean_score, runs)),
    )


def _warnings(runs: Sequence[Summary], whole: Sequence[Summary], day: date) -> Iterator[str]:
    latest, this_week = whole[0], _of_week(whole, day)
    if not is_whole(latest):
        yield "There is no whole run, so these figures are from a part of the suite."
    elif not this_week:
        yield f"There was no whole run this week. These figures are from {day_of(latest)}."
    if unfinished := [run.run_id for run in _of_week(runs, day) if is_unfinished(run)]:
        yield f"Did not finish, and left out of the figures: {listed(unfinished)}."
    if len({run.fingerprint.settings for run in whole}) > 1:
        yield "The settings changed during these weeks, which can move every trend."
    # Include the last run before this week, so that a deletion on the week's first day shows.
    earlier = whole[1 : len(this_week) + 1]
    gone = {n: c for run in earlier[::-1] for n, c in run.cases.items() if n not in latest.cases}
    if bad := [name for name, case in gone.items() if case.failures or case.quarantined]:
        yield f"Deleted while failing or in quarantine: {listed(bad, 20)}."
    if others := [name for name in gone if name not in bad]:
        yield f"Deleted: {listed(others, 20)}."
