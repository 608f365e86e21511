"""What the quarantine commands print."""

from collections.abc import Iterator

from nofluke.gate.quarantine.rows import Change, EntryRow, Review, SuiteQuarantine
from nofluke.model.words import counted, listed, shortened
from nofluke.report.lines import sentence, table
from nofluke.report.quarantine_lines import caps_text, kind_text

_COLUMNS = ("Case", "Owner", "Kind", "Age", "Last day", "Reason")


def change_lines(change: Change) -> Iterator[str]:
    if (entry := change.quarantine) is None:
        yield from sentence(f'Released "{change.case}" in {change.file}. It counts again.')
        return
    verb = "Renewed the quarantine of" if change.action == "renewed" else "Quarantined"
    yield from sentence(
        f'{verb} "{change.case}" in {change.file}, from {entry.since} until {entry.until}, for '
        f"{entry.owner}. It still runs, and is left out of the pass rate."
    )
    for note in change.notes:
        yield from sentence(note)


def review_lines(review: Review, *, with_entries: bool) -> Iterator[str]:
    if not review.suites:
        yield "No case is in quarantine."
    for suite in review.suites:
        yield from sentence(
            f"In quarantine in {suite.suite or 'quarantine.toml'}: {caps_text(suite.caps)}."
        )
        if with_entries:
            yield from (f"  {line}" for line in table(_COLUMNS, list(map(_row, suite.entries))))
        for remark in _remarks(suite):
            yield from sentence(remark)
    for warning in review.warnings:
        yield from sentence(f"Warning: {warning}")


def _row(row: EntryRow) -> tuple[str, ...]:
    last_day = f"{row.until} (ended)" if row.ended else str(row.until)
    age, reason = counted(row.age_days, "day"), shortened(row.reason, 120)
    return row.case, row.owner, kind_text(row.kind), age, last_day, reason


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
