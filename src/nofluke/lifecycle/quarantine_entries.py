"""Put quarantine entries into force."""

from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from nofluke.model.case import Quarantine
from nofluke.model.policy import QuarantinePolicy
from nofluke.model.summary import CaseResult
from nofluke.store.git import in_project, project_root
from nofluke.suite.quarantine_entry import today as today
from nofluke.suite.quarantine_file import QUARANTINE_FILE, read_quarantine_file


def with_entry(case: CaseResult, entry: Quarantine | None) -> CaseResult:
    """An entry that has ended stays on the case, so that reports can say whose it was."""
    if entry is None:
        return case
    return replace(case, quarantine=entry, quarantined=today() <= entry.until)


def quarantine_from_file(
    cases: dict[str, CaseResult], folder: Path, policy: QuarantinePolicy
) -> dict[str, CaseResult]:
    """The cases under the file's entries, and under no entry that it gave them before.

    A case with an entry has that as its `source`, which tells it from one under a pytest marker.
    Entries for other cases are passed over: one file serves every suite and filter of a project.
    """
    entries = read_quarantine_file(folder, policy)
    path = in_project(folder / QUARANTINE_FILE, project_root())
    changed = {
        name: replace(case, quarantine=None, quarantined=False, source=None)
        for name, case in cases.items()
        if case.quarantine and is_from_file(case)
    }
    for name, (entry, line) in entries.items():
        if name in cases:
            changed[name] = with_entry(replace(cases[name], source=f"{path}:{line}"), entry)
    return cases | changed if changed else cases


def is_from_file(case: CaseResult) -> bool:
    return PurePosixPath((case.source or "").rpartition(":")[0]).name == QUARANTINE_FILE
