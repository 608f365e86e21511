"""What grading the reference answers showed."""

from collections.abc import Mapping
from pathlib import Path

from nofluke.formats.atomic import write_atomically
from nofluke.formats.text import shown
from nofluke.model.summary import CaseResult
from nofluke.model.words import counted, listed
from nofluke.suite.loading import Suite

_MOST_NAMED = 50


def oracle_notes(suite: Suite, graded: Mapping[str, CaseResult], pin: Path | None) -> list[str]:
    """Also writes `pin`. A case with no reference stays in: nothing shows that it cannot pass."""
    unrunnable = [name for name, case in graded.items() if case.failures or case.errors]
    notes = [f"Cannot pass here: {listed(unrunnable, _MOST_NAMED)}."] if unrunnable else []
    if pin is None:
        return notes
    if not graded or any(case.missing for case in graded.values()):
        return [*notes, f"{shown(pin)} was not written, since not every reference was graded."]
    runnable = sorted(suite.cases.keys() - unrunnable)
    write_atomically(pin, "".join(f"{name}\n" for name in runnable).encode())
    wrote = f"Wrote {counted(len(runnable), 'runnable id')} to {shown(pin)}."
    return [*notes, f"{wrote} Name it as `pin` in {suite.path.name}."]
