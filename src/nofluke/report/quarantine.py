"""What the quarantine commands print."""

from collections.abc import Iterator

from nofluke.gate.quarantine.rows import Caps, EntryChange, EntryRow, Review, SuiteQuarantine
from nofluke.model.words import counted, listed, percent, shortened
from nofluke.report.figures import kind_text
from nofluke.report.lines import sentences, table

_COLUMNS = ("Case", "Owner", "Kind", "Age", "Last day", "Reason")


def change_lines(change: EntryChange) -> Iterator[str]:
    if (entry := change.quarantine) is None:
        yield from sentences(f'Released "{change.case}" in {change.file}. It counts again.')
        return
    verb = "Renewed the quarantine of" if change.action == "renewed" else "Quarantined"
    yield from sentences(
        f'{verb} "{change.case}" in {change.file}, from {entry.since} until {entry.until}, for '
        f"{entry.owner}. It still runs, and is left out of the pass rate."
    )
    yield from sentences(*change.notes)


def review_lines(review: Review, *, with_entries: bool) -> Iterator[str]:
    if not review.suites:
        yield "No case is in quarantine."
    for suite in review.suites:
        yield from sentences(
            f"In quarantine in {suite.suite or 'quarantine.toml'}: {caps_text(suite.caps)}."
        )
        if with_entries:
            yield from (f"  {line}" for line in table(_COLUMNS, list(map(_row, suite.entries))))
        yield from sentences(*_remarks(suite))
    yield from sentences(*(f"Warning: {warning}" for warning in review.warnings))


def last_day_text(row: EntryRow) -> str:
    return f"{row.until} (ended)" if row.ended else str(row.until)


def _row(row: EntryRow) -> tuple[str, ...]:
    age, reason = counted(row.age_days, "day"), shortened(row.reason, 120)
    return row.case, row.owner, kind_text(row.kind), age, last_day_text(row), reason


def _remarks(suite: SuiteQuarantine) -> Iterator[str]:
    for reason in suite.reasons:
        cases = f" Cases: {listed(reason.cases)}." if reason.cases else ""
        yield f"{reason.rule}: {reason.message}{cases} {reason.advice}"
    for row in suite.entries:
        if row.releasable:
            yield (
                f'"{row.case}" has passed {counted(row.passes_in_a_row, "trial")} in a row, so '
                f"{row.owner} can end its entry with `nofluke quarantine release`."
            )
        elif row.ended:
            yield (
                f'Warning: the quarantine of "{row.case}" ended on {row.until}, so the case counts '
                f"again. It belonged to {row.owner}. Release or renew it."
            )


def caps_text(caps: Caps) -> str:
    limits = f"the caps are {counted(caps.max_count, 'case')} and {percent(caps.max_share)}"
    if caps.cases is None or caps.share is None:
        return f"{counted(caps.count, 'case')}; {limits}"
    return f"{caps.count:,} of {counted(caps.cases, 'case')} ({percent(caps.share)}); {limits}"
