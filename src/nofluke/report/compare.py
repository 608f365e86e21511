"""A comparison for the terminal. It ends in its conclusion."""

from collections.abc import Iterator

from nofluke.analysis.compare import Comparison, Side
from nofluke.model.words import counted, listed, percent
from nofluke.report.figures import cost_of
from nofluke.report.lines import points, rate_cell, score_cell, sentence, table
from nofluke.report.metrics import compared_lines

_MOST_CASES = 10


def comparison_lines(found: Comparison) -> Iterator[str]:
    header = ("", "Run", "Label", "Commit", "Pass rate", "Score", "Trials", "Cost")
    blocks = [
        table(header, [_side("A", found.a), _side("B", found.b)]),
        _groups(found),
        _cases(found),
        compared_lines(found.metrics),
        (line for text in _remarks(found) for line in sentence(text)),
        (line for text in _answers(found) for line in sentence(text)),
    ]
    for block in filter(None, map(list, blocks)):
        yield from (*block, "")
    yield from sentence(found.message)


def _side(name: str, side: Side) -> tuple[str, ...]:
    return (
        name,
        side.run_id,
        side.label or "",
        (side.commit or "")[:7],
        rate_cell(side.pass_rate),
        score_cell(side.score),
        f"{side.trials:,}",
        "" if side.cost_usd is None else cost_of(side.cost_usd, is_list_price=side.at_list_price),
    )


def _error(error: float | None) -> str:
    return "unknown" if error is None else f"{error * 100:.2f}"


def _groups(found: Comparison) -> Iterator[str]:
    rows = [
        (name, f"{g.cases:,}", percent(g.a), percent(g.b), points(g.delta), _error(g.paired_se))
        for name, g in found.groups.items()
    ]
    return table(("Group", "Cases", "A", "B", "Points", "Standard error"), rows)


def _cases(found: Comparison) -> Iterator[str]:
    words = {case.case: "regressed" for case in found.regressions}
    words |= {case.case: "improved" for case in found.improvements}
    moved = {name: case for name, case in found.cases.items() if case.delta or case.score_delta}
    ranked = sorted(moved, key=lambda n: (n not in words, -abs(moved[n].delta), moved[n].delta))
    rows = [
        (
            name,
            f"{case.a.passes}/{case.a.graded}",
            f"{case.b.passes}/{case.b.graded}",
            f"{case.delta * 100:+.0f}",
            "" if case.score_delta is None else f"{case.score_delta:+.2f}",
            words.get(name, "within noise" if case.delta else ""),
        )
        for name, case in ((name, moved[name]) for name in ranked[:_MOST_CASES])
    ]
    yield from table(("Case", "A", "B", "Points", "Score", "By itself"), rows)
    if len(moved) > len(rows):
        yield (
            f"{counted(len(moved), 'case')} moved: {len(found.regressions):,} regressed and "
            f"{len(found.improvements):,} improved beyond chance. --json has them all."
        )


def _remarks(found: Comparison) -> Iterator[str]:
    if found.settings:
        yield f"Settings that differ: {listed(found.settings, 20)}"
    if found.prompts:
        yield f"Prompts that differ: {listed(found.prompts, 20)}"
    if found.code:
        yield f"Code that differs: {listed(found.code, 20)}"
    unpaired = {
        "added in B": found.added,
        "removed in B": found.removed,
        "redefined": found.redefined,
        "quarantined or ungraded": found.left_out,
    }
    yield from (f"Not paired, {why}: {listed(names)}" for why, names in unpaired.items() if names)
    yield from (f"Note: {note}" for note in found.notes)


def _answers(found: Comparison) -> Iterator[str]:
    cases = counted(len(found.cases), "paired case")
    yield f"B minus A: {points(found.delta or 0)} points over {cases}."
    overall = f"{_word(found.conclusion)} (z = {found.z:.1f})"
    if found.moved_both_ways:
        overall = f"Yes, both ways. Overall: {overall.lower()}"
    yield f"Did these cases change? {overall}."
    yield (
        f"Would it hold on other cases like them? {_word(found.conclusion_for_similar_cases)} "
        f"(paired standard error {_error(found.paired_se)} points)."
    )


def _word(conclusion: str) -> str:
    return conclusion.replace("_", " ").capitalize()
