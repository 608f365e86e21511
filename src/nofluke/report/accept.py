"""What `accept` recorded."""

from collections.abc import Iterator

from nofluke.gate.baseline.accept import Accepted
from nofluke.gate.messages.baseline import THIN_UNDER
from nofluke.model.words import counted, listed
from nofluke.report.lines import sentence


def accepted_lines(accepted: Accepted) -> Iterator[str]:
    for text in _sentences(accepted):
        yield from sentence(text)


def _sentences(accepted: Accepted) -> Iterator[str]:
    changes = accepted.changes
    number = len(changes.added) + len(changes.updated) + len(changes.unchanged)
    yield f"Accepted {counted(number, 'case')} of {accepted.suite} from run {accepted.run_id}."
    lists = {
        "Added": changes.added,
        "Updated": changes.updated,
        "Lowered": changes.lowered,
        "Removed, as the run no longer has them": changes.removed,
        "Left as they were, having no graded trial": changes.skipped,
    }
    yield from (f"{label}: {listed(names)}" for label, names in lists.items() if names)
    if accepted.reason:
        yield "Earlier default-branch runs no longer count for the accepted cases."
    if accepted.trials < THIN_UNDER and not accepted.deterministic:
        yield (
            f"With {counted(accepted.trials, 'trial')} a case, only a large drop can be seen. "
            f"Default-branch runs will deepen that, or accept a run of --repeats {THIN_UNDER}."
        )
    if changes.added or changes.updated or changes.removed:
        yield f"Commit {accepted.file}."
    else:
        yield f"{accepted.file} held these counts already."
