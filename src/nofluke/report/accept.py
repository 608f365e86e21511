"""What `nofluke accept` prints."""

from collections.abc import Iterator

from nofluke.gate.baseline.accept import Accepted, RunSource
from nofluke.gate.metrics.change import amount
from nofluke.gate.regression.power import THIN_UNDER
from nofluke.model.metrics import MetricChange
from nofluke.model.words import counted, listed
from nofluke.report.figures import out_of
from nofluke.report.lines import sentences


def accepted_lines(accepted: Accepted) -> Iterator[str]:
    return sentences(*_texts(accepted))


def _texts(accepted: Accepted) -> Iterator[str]:
    changes = accepted.changes
    number = sum(map(len, (changes.added, changes.updated, changes.unchanged, changes.kept)))
    yield (
        f"Accepted {counted(number, 'case')} of {accepted.suite} from run {accepted.run_id}"
        f"{_made(accepted.source)}."
    )
    lowered = set(changes.lowered)
    lists = {
        "Added": changes.added,
        "Updated": [_moved(name, accepted) for name in changes.updated if name not in lowered],
        "Lowered": [_moved(name, accepted) for name in changes.lowered],
        "May be skipped from now on": changes.accepted_skips,
        "Per trial": [_metric_text(*each) for each in changes.metrics.items()],
        "Kept, as the file has more trials and this run agrees with them": changes.kept,
        "Removed, as the run no longer has them": changes.removed,
        "Left as they were, having no graded trial": changes.skipped,
        "Left as they were, since their repeats are copies of one answer": changes.copies,
    }
    yield from (f"{label}: {listed(names)}" for label, names in lists.items() if names)
    if accepted.reason and changes.kept and not changes.lowered:
        yield "To lower a case that was kept, accept a run of it with more --repeats."
    if kept := changes.spared:
        yield (
            f"The reason is for what was red, so the pass rate of {counted(len(kept), 'case')} is "
            "held to the same history as before. To lower one, accept it with --case."
        )
    if accepted.reason and {*changes.added, *changes.updated}.difference(kept):
        which = "other" if kept else "accepted"
        yield f"Earlier default-branch runs no longer count for the {which} cases."
    if accepted.trials < THIN_UNDER and not (accepted.deterministic or kept):
        yield (
            f"With {counted(accepted.trials, 'trial')} a case, only a large drop can be seen. "
            f"Default-branch runs will add more, or accept a run of --repeats {THIN_UNDER}."
        )
    if accepted.written:
        yield f"Commit {accepted.file}."
    else:
        yield f"{accepted.file} is unchanged: it held these counts, or larger ones, already."


def _made(source: RunSource) -> str:
    place = "in CI" if source.in_ci else "outside CI"
    branch = f" on {source.branch}" if source.branch else ""
    commit = f" at {source.commit[:7]}" if source.commit else ""
    dirty = " with uncommitted changes" if source.dirty else ""
    return f", made {place}{branch}{commit}{dirty}" if source.commit else ""


def _moved(name: str, accepted: Accepted) -> str:
    if (move := accepted.moves.get(name)) is None:
        return name
    return f"{name} ({out_of(move.before)} to {out_of(move.now)})"


def _metric_text(metric: str, change: MetricChange) -> str:
    sides = [amount(metric, side) for side in (change.baseline, change.now) if side is not None]
    return f"{metric} {' to '.join(sides)}" if change.now is not None else f"{metric} removed"
