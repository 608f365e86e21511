"""A cost in words. One that is not whole says so, and says which part it lacks."""

from collections.abc import Iterable, Iterator

from nofluke.gate.spending import lacks_of
from nofluke.model.summary import NO_COST, WHOLE, CostLacks
from nofluke.model.words import counted, listed

_GAPS = {
    NO_COST: "the target reported no cost",
    "judge_unseen": "the judge reported no cost",
    "user_unseen": "the simulated user reported no cost",
    "no_tokens": "a reply gave no token counts",
    "unreadable": "a reply could not be read",
    "unplaced": "a request could not be tied to its trial",
}


def lacks_text(lacks: CostLacks, where: str | None = None) -> str:
    """Which parts a cost lacks. `where` takes the place of each part's number of trials."""
    parts = [f"no list price for {listed(lacks.unpriced, 3)}"] if lacks.unpriced else []
    for gap, trials in lacks.trials.items():
        parts.append(f"{_GAPS.get(gap, gap)} in {where or counted(trials, 'trial')}")
    return "; ".join(parts)


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.2g}"


def cost_cell(amount: float | None, lacks: CostLacks, *, is_list_price: bool = False) -> str:
    """A cost where there is no room to say what it lacks. `footnote` says that for a table."""
    if amount is None:
        return ""
    least = "" if lacks == WHOLE else "at least "
    return f"{least}{dollars(amount)}{' at list price' if is_list_price else ''}"


def cost_text(amount: float, lacks: CostLacks) -> str:
    return cost_cell(amount, lacks) + ("" if lacks == WHOLE else f" ({lacks_text(lacks)})")


def footnote(costs: Iterable[tuple[float | None, CostLacks]]) -> Iterator[str]:
    """The sentence that explains a table's cells, if any of them needs it."""
    if (lacks := lacks_of(each for amount, each in costs if amount is not None)) != WHOLE:
        yield f'A cost that says "at least" is not whole: {lacks_text(lacks, "some trials")}.'


def cap_notes(cap: float | None, spent: float | None, lacks: CostLacks) -> Iterator[str]:
    """Say what `--max-cost` could not count. It gives no numbers, which a resume would outdate."""
    if cap is None or lacks == WHOLE:
        return
    if spent is None and lacks.trials.keys() == {NO_COST} and not lacks.unpriced:
        yield f"--max-cost had no effect, since {_GAPS[NO_COST]}."
    else:
        effect = "had no effect" if spent is None else "counted only the cost that is known"
        yield f"--max-cost {effect}: {lacks_text(lacks, 'some trials')}."
