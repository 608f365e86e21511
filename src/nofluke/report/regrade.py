"""What `regrade` found, in words."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from nofluke.analysis.regrade import Moved, Regrade
from nofluke.model.words import counted, listed
from nofluke.report.cost import dollars
from nofluke.report.figures import known_percent
from nofluke.report.lines import Line, labelled, score_cell

_MOST_CASES = 20


def regrade_lines(found: Regrade) -> Iterator[Line]:
    moved = (
        f"{counted(len(found.changed), 'case')} moved" if found.changed else "No pass rate moved"
    )
    of_run = f"of run {found.regraded_from}"
    if found.trials:
        graded = f"{counted(found.trials, 'trial')} {of_run}"
        yield from labelled("REGRADED", f"{graded}, with no call to the target. {moved}.")
        yield from labelled(
            "Pass rate", f"{known_percent(found.before)} -> {known_percent(found.now)}"
        )
    else:
        yield from labelled("NOTHING", f"No trial {of_run} could be graded again.", "yellow")
    if found.stopped:
        yield from labelled("Stopped", found.stopped, "yellow")
    if found.errors:
        errors = f"Today's checks gave no result for {counted(found.errors, 'trial')}."
        yield from labelled("Errors", errors, "yellow")
    yield from _moves("Moved", found.changed, known_percent)
    yield from _moves("Score only", found.rescored, lambda score: score_cell(score) or "none")
    left_out = defaultdict(list)
    for each in found.not_regraded:
        left_out[each.why].append(each)
    for why, cases in left_out.items():
        trials = counted(sum(each.trials for each in cases), "trial")
        names = listed([each.case for each in cases], 10)
        yield from labelled("Left out", f"{trials} cannot be graded again, in {names}: {why}.")
    for note in found.notes:
        yield from labelled("Note", note)
    if found.cost_usd:
        yield from labelled("Cost", f"{dollars(found.cost_usd)} that is known, for grading alone")
    yield from labelled("Run", found.folder)
    if found.changed:
        yield from labelled("Next", f"`nofluke show CASE {found.run_id}` has every output.")


def _moves(
    label: str, moves: Sequence[Moved], figure: Callable[[float | None], str]
) -> Iterator[Line]:
    for move in moves[:_MOST_CASES]:
        yield from labelled(label, f"{move.case}: {figure(move.before)} -> {figure(move.now)}")
        yield from labelled("", f"It {move.why}")
    if more := len(moves[_MOST_CASES:]):
        yield from labelled("", f"And {more:,} more, which --json lists.")
