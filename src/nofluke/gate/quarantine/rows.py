"""Quarantine entries as they stand on a given day, and what the commands report of them."""

from collections.abc import Mapping
from datetime import date
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from nofluke.gate.quarantine.rules import is_releasable
from nofluke.model.case import Quarantine, QuarantineKind
from nofluke.model.summary import Reason, Summary


class EntryRow(Struct, frozen=True):
    """One entry on a given day. `days_left` is 0 on its last day, and negative once it has
    ended."""

    case: str
    owner: str
    kind: QuarantineKind
    reason: str
    since: date
    until: date
    age_days: int
    days_left: int
    passes_in_a_row: int
    releasable: bool
    source: str | None

    @property
    def ended(self) -> bool:
        return self.days_left < 0


class Caps(Struct, frozen=True):
    """How much of quarantine is in use. `cases` and `share` are None if no run has shown which
    cases there are."""

    count: int
    max_count: int
    share: float | None
    max_share: float
    cases: int | None


class SuiteQuarantine(Struct, frozen=True):
    """One suite's entries. `suite` is None for entries of `quarantine.toml` whose cases no run has
    shown."""

    suite: str | None
    caps: Caps
    entries: list[EntryRow]
    reasons: list[Reason]


class Review(Struct, frozen=True):
    suites: list[SuiteQuarantine]
    warnings: list[str]


class EntryChange(Struct, frozen=True):
    """What a command did to one entry. `quarantine` is None after a release."""

    action: Literal["added", "renewed", "released"]
    case: str
    file: str
    quarantine: Quarantine | None
    notes: list[str]


def entry_rows(run: Summary, passes: Mapping[str, int], day: date) -> list[EntryRow]:
    """The run's entries, in the order in which they end."""
    deterministic = run.policies.deterministic
    rows = [
        entry_row(name, entry, day, case.source, passes.get(name, 0), deterministic)
        for name, case in run.cases.items()
        if (entry := case.quarantine)
    ]
    return sorted(rows, key=lambda row: (row.until, row.case))


def entry_row(
    name: str,
    entry: Quarantine,
    day: date,
    source: str | None,
    passes: int = 0,
    deterministic: bool = False,
) -> EntryRow:
    return EntryRow(
        name,
        **asdict(entry),
        age_days=max((day - entry.since).days, 0),
        days_left=(entry.until - day).days,
        passes_in_a_row=passes,
        releasable=is_releasable(passes, deterministic=deterministic),
        source=source,
    )


def caps_used(run: Summary, rows: list[EntryRow]) -> Caps:
    policy, count = run.policies.quarantine, sum(not row.ended for row in rows)
    share = count / len(run.cases) if run.cases else 0.0
    return Caps(count, policy.max_count, share, policy.max_share, len(run.cases))
