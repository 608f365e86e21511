"""The weekly digest as Markdown."""

from collections.abc import Iterable, Iterator, Sequence

from nofluke.analysis.weekly import (
    SOON_DAYS,
    WEEKS,
    CaseCounts,
    OwnerCases,
    SuiteWeek,
    Week,
    Weekly,
)
from nofluke.formats.escape import markdown
from nofluke.gate.quarantine.rows import EntryRow
from nofluke.model.words import counted, shortened
from nofluke.report.figures import kind_text, known_percent
from nofluke.report.lines import rate_cell, score_cell
from nofluke.report.quarantine import caps_text, last_day_text

_MOST_LISTED = 25


def weekly_markdown(weekly: Weekly) -> str:
    blocks = [f"# Evals, {weekly.first_day} to {weekly.last_day}", *_warnings(weekly.warnings)]
    for suite in weekly.suites:
        blocks += _suite(suite)
    return "\n\n".join(blocks) + "\n"


def _suite(suite: SuiteWeek) -> Iterator[str]:
    yield f"## {markdown(suite.suite)}"
    rate = known_percent(suite.pass_rate)
    yield (
        f"Latest run ({suite.run_day}): **{suite.verdict}**, with an active pass rate of {rate}. "
        f"In quarantine: {caps_text(suite.caps)}."
    )
    yield from _warnings(suite.warnings)
    yield "### Failed and quarantined"
    if suite.owners:
        yield _table(("Owner", "Failed (trials passed)", "Quarantined"), map(_owner, suite.owners))
    else:
        yield "No case failed, and none is in quarantine."
    if suite.ended or suite.expiring:
        yield f"### Ended, or ending within {SOON_DAYS} days"
        rows = map(_ending, [*suite.ended, *suite.expiring])
        yield _table(("Case", "Owner", "Last day", "Why"), rows)
    if suite.borderline:
        yield f"### Borderline over {WEEKS} weeks"
        yield "\n".join(f"- {line}" for line in _capped(list(map(_counts, suite.borderline))))
    yield "### Trends"
    header = ("Week to", "Runs", "Pass rate", "Retries per 100 trials", "Judge's score")
    yield _table(header, map(_week, suite.weeks))


def _warnings(warnings: Iterable[str]) -> Iterator[str]:
    return (f"> {markdown(warning)}" for warning in warnings)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _capped(items: list[str]) -> list[str]:
    more = len(items) - _MOST_LISTED
    return items[:_MOST_LISTED] + ([f"and {more:,} more"] if more > 0 else [])


def _counts(case: CaseCounts) -> str:
    return f"{markdown(case.case)} ({case.passes:,}/{case.passes + case.failures:,})"


def _owner(owner: OwnerCases) -> tuple[str, ...]:
    unowned = f"no owner, group {owner.group}" if owner.group else "no owner"
    held = [
        f"{markdown(row.case)} ({counted(row.age_days, 'day')} old"
        f"{', ready for release' if row.releasable else ''})"
        for row in owner.quarantined
    ]
    failed = _capped(list(map(_counts, owner.failed)))
    return markdown(owner.owner or unowned), ", ".join(failed), ", ".join(held)


def _ending(row: EntryRow) -> tuple[str, ...]:
    why = markdown(f"{kind_text(row.kind)}: {shortened(row.reason, 200)}")
    return markdown(row.case), markdown(row.owner), last_day_text(row), why


def _week(week: Week) -> tuple[str, ...]:
    retries = "" if week.retries_per_100_trials is None else f"{week.retries_per_100_trials:.1f}"
    rate, score = rate_cell(week.pass_rate), score_cell(week.score)
    return str(week.last_day), f"{week.runs:,}", rate, retries, score
