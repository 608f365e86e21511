"""Quarantined cases, as every report lists them. The caller escapes the text."""

from nofluke.gate.quarantine.rows import Caps
from nofluke.model.case import QuarantineKind
from nofluke.model.summary import Summary
from nofluke.model.words import counted, percent, shortened
from nofluke.report.figures import case_text


def quarantine_lines(run: Summary) -> dict[str, str]:
    """Each quarantined case's id, with its owner, age, end, how it did and why it is there."""
    lines = {}
    for name in run.quarantine.ids:
        case = run.cases[name]
        if entry := case.quarantine:
            age = counted(max((run.started_at.date() - entry.since).days, 0), "day")
            lines[name] = (
                f"{entry.owner}, {age} old, until {entry.until}; {case_text(case)}; "
                f"{kind_text(entry.kind)}: {shortened(entry.reason, 120)}"
            )
    return lines


def kind_text(kind: QuarantineKind) -> str:
    return kind.replace("_", " ")


def caps_text(caps: Caps) -> str:
    limits = f"the caps are {counted(caps.max_count, 'case')} and {percent(caps.max_share)}"
    if caps.cases is None or caps.share is None:
        return f"{counted(caps.count, 'case')}; {limits}"
    return f"{caps.count:,} of {counted(caps.cases, 'case')} ({percent(caps.share)}); {limits}"
