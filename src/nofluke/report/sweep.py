"""A sweep in words: its result, what it could cost, and its standings while it runs.

The caller escapes the functions' sentences. Lines for the terminal are escaped already.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from nofluke.analysis.sweep import Sweep, Variant, WeakSpot
from nofluke.gate.metrics.change import amount
from nofluke.model.metrics import AMOUNTS
from nofluke.model.summary import WHOLE, CostLacks, Counts
from nofluke.model.words import counted, listed, percent
from nofluke.report.cost import (
    cost_cell,
    cost_text,
    dollars,
)
from nofluke.report.figures import counted_rate, out_of
from nofluke.report.lines import Line, count_cell, labelled, rate_cell, sentences, table

_MOST_ROUNDS_TO_SUGGEST = 200
_WORTH_SAYING = 0.1
_MOST_OWN_METRICS = 3
_SAVINGS = {"cost_usd": "is {} cheaper", "seconds": "takes {} less time"}

_SECONDS_BETWEEN_TABLES = 30


def sweep_lines(sweep: Sweep) -> Iterator[Line]:
    word, colour = headline(sweep)
    yield from labelled(word, sweep.message, colour)
    yield Line()
    yield from (Line("", row) for row in table(*variant_table(sweep)))
    yield Line()
    for label, text in (*remarks(sweep), ("Took", spent_text(sweep)), ("Page", sweep.page or "")):
        yield from labelled(label, text)


def headline(sweep: Sweep) -> tuple[str, str]:
    if sweep.winner is not None:
        return "WINNER", "green"
    return ("STOPPED" if sweep.stopped else "NO WINNER"), "yellow"


def answer_text(sweep: Sweep) -> str:
    if sweep.stopped:
        return f"{sweep.stopped} There is no answer yet."
    if winners := sweep.with_standing("winner"):
        return _winner_text(sweep, winners[0])
    level = sweep.with_standing("level")
    if not sweep.has_answer:
        which = f"Only {level[0].name}" if level else "No variant that could be chosen"
        return f"{which} was measured, so there is no winner."
    if not level:
        return "There is no winner: every variant that was measured failed a must_pass case."
    names = [f"{variant.name} ({rate_cell(variant.pass_rate)})" for variant in level]
    text = f"{', '.join(names[:-1])} and {names[-1]} cannot be told apart."
    return " ".join(filter(None, (text, _saving(level), _to_settle(sweep, level))))


def _winner_text(sweep: Sweep, winner: Variant) -> str:
    among = " among those that were measured" if sweep.with_standing("not_measured") else ""
    why = "Each of the others fell behind by more than chance allows."
    if ruled_out := sweep.with_standing("ruled_out"):
        behind = sweep.with_standing("behind")
        rest = "; the rest fell behind by more than chance allows" if behind else ""
        why = f"{listed([v.name for v in ruled_out])} failed a must_pass case{rest}."
    return f"{winner.name} wins{among}, passing {rate_cell(winner.pass_rate)}. {why}"


def _saving(level: Sequence[Variant]) -> str | None:
    for name, words in _SAVINGS.items():
        if not all(name in variant.metrics for variant in level):
            continue
        ranked = sorted(level, key=lambda variant: variant.metrics[name])
        least, most = ranked[0].metrics[name], ranked[-1].metrics[name]
        # A gap of under a twentieth of a second is the machine's noise.
        if least < (1 - _WORTH_SAYING) * most and (name != "seconds" or most - least > 0.05):
            saving = words.format(f"{1 - least / most:.0%}")
            return f"{ranked[0].name} {saving} than {ranked[-1].name}."
    return None


def _to_settle(sweep: Sweep, level: Sequence[Variant]) -> str:
    which = "it" if len(level) == 2 else "the first two"
    if (rounds := sweep.rounds_to_settle) is None:
        where = "" if len(level) == 2 else " at the top"
        return f"There is no gap for more rounds to settle{where}."
    if rounds > _MOST_ROUNDS_TO_SUGGEST:
        return f"It would take over {_MOST_ROUNDS_TO_SUGGEST} rounds to settle {which}."
    return f"About {counted(rounds - sweep.rounds, 'more round')} would settle {which}."


def remarks(sweep: Sweep) -> Iterator[tuple[str, str]]:
    """The caveats to the answer and the next steps, each with its label."""
    clear = [_weak_text(spot) for spot in sweep.weak_spots if spot.clear]
    if clear:
        yield "Worse", f"The winner is clearly worse on {listed(clear, 8)}."
    if unclear := [_weak_text(spot) for spot in sweep.weak_spots if not spot.clear]:
        cases = listed(unclear, 3)
        yield "Check", f"With too few trials to be sure, the winner never passed {cases}."
    for variant in sweep.with_standing("ruled_out"):
        failed = listed(variant.failed_must_pass)
        yield "Ruled out", f"{variant.name} failed {failed}, which must pass."
    for variant in sweep.with_standing("not_measured"):
        yield "Unknown", f"{variant.name} was not measured, and has not lost. {variant.trouble}"
    yield from (("Note", note) for note in sweep.notes)
    resume = f"nofluke sweep --resume {sweep.sweep_id}"
    if sweep.stopped:
        yield "Next", f"Go on with `{resume}`."
    elif sweep.with_standing("not_measured"):
        yield (
            "Next",
            f"After an outage, catch up with `{resume}`. Otherwise fix it and start anew.",
        )
    if sweep.winner is not None:
        yield (
            "Note",
            "A winner's rate is flattered by its having been picked. For a fair figure, put it in "
            "the suite and run `nofluke run --measure`.",
        )
    elif not sweep.stopped and 0 < (sweep.rounds_to_settle or 0) <= _MOST_ROUNDS_TO_SUGGEST:
        yield "Next", f"To take more rounds: `{resume} --repeats {sweep.rounds_to_settle}`."


def _weak_text(spot: WeakSpot) -> str:
    name = f"the group {spot.name}" if spot.kind == "group" else spot.name
    rival = f"{out_of(spot.rival_counts)} for {spot.rival or 'the others'}"
    return f"{name} ({out_of(spot.winner_counts)}, against {rival})"


def _result_text(variant: Variant) -> str:
    if variant.standing == "behind":
        return f"dropped after round {variant.rounds:,}"
    return "still in" if variant.standing == "level" else variant.standing.replace("_", " ")


def variant_table(sweep: Sweep) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, best first. Cost and time are those of one trial."""
    names = {name for variant in sweep.variants for name in variant.metrics}
    scores = sorted(names - {*AMOUNTS}, key=lambda name: (name != "score", name))
    scores = scores[:_MOST_OWN_METRICS]
    header = ["Variant", "Result", "Pass rate", "Trials", "Errors", "Cost/trial", "Seconds"]
    rows = []
    for variant in sweep.ranked:
        means = {} if variant.trouble else variant.metrics
        rows.append(
            [
                variant.name,
                _result_text(variant),
                rate_cell(variant.pass_rate),
                f"{variant.trials:,}",
                count_cell(variant.errors),
                amount("cost_usd", means["cost_usd"]) if "cost_usd" in means else "",
                f"{means['seconds']:.2f}" if "seconds" in means else "",
                *(f"{means[name]:.3g}" if name in means else "" for name in scores),
                variant.run_id,
            ]
        )
    return [*header, *(name.replace("score", "Score") for name in scores), "Run"], rows


def spent_text(sweep: Sweep) -> str:
    share = percent(sweep.trials / sweep.grid_trials)
    cost = "" if sweep.cost_usd is None else f", for {cost_text(sweep.cost_usd, sweep.cost_lacks)}"
    return f"{sweep.trials:,} of the grid's {counted(sweep.grid_trials, 'trial')} ({share}){cost}"


def forecast_text(costs: Sequence[float | None], cases: int, rounds: int, lacks: str = "") -> str:
    """What the whole grid could take. `costs` has the cost of one trial of each variant."""
    known = [cost for cost in costs if cost is not None]
    price = "Its cost is not known until trials report one"
    if known:
        part = "" if len(known) == len(costs) else f" for the {len(known):,} with a known price"
        price = f"That is roughly {dollars(sum(known) * cases * rounds)}{part}"
        price += f", or more ({lacks})" if lacks else ""
    return (
        f"The whole grid is {counted(len(costs) * cases * rounds, 'trial')}: "
        f"{len(costs)} variants, {counted(cases, 'case')}, {counted(rounds, 'round')}. {price}. "
        "Variants that fall clearly behind are dropped, which saves the rest of their share."
    )


class LiveRow(NamedTuple):
    name: str
    state: str
    cost_usd: float | None
    counts: Counts
    cost_lacks: CostLacks = WHOLE

    @property
    def cells(self) -> tuple[str, ...]:
        passed = counted_rate(self.counts) if self.counts.graded else ""
        cost = cost_cell(self.cost_usd, self.cost_lacks)
        return self.name, self.state, passed, count_cell(self.counts.errors), cost


class Standings(NamedTuple):
    round: int
    most_rounds: int
    rows: list[LiveRow]

    @property
    def title(self) -> str:
        running = counted(sum(row.state == "running" for row in self.rows), "variant")
        return f"Round {self.round:,} of at most {self.most_rounds:,}, {running} running"

    @property
    def lines(self) -> list[str]:
        header = ("Variant", "State", "Passed", "Errors", "Spent")
        return [self.title, *table(header, [row.cells for row in self.rows])]


ShowSweep = Callable[[Standings], None]


@contextmanager
def sweep_on_stderr(forecast: str) -> Iterator[ShowSweep]:
    """Show the standings: a live table on a terminal, and a line a round in a log."""
    print(*sentences(forecast), sep="\n", file=sys.stderr)
    if not sys.stderr.isatty():
        yield _log_lines()
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), transient=True) as live:
        yield lambda standings: live.update(Text("\n".join(standings.lines), no_wrap=True))


def _log_lines() -> ShowSweep:
    last_round, last_table = 0, time.monotonic()

    def show(standings: Standings) -> None:
        nonlocal last_round, last_table
        if time.monotonic() - last_table >= _SECONDS_BETWEEN_TABLES:
            last_table = time.monotonic()
            sys.stderr.write("".join(f"{line}\n" for line in standings.lines))
        elif standings.round > last_round:
            sys.stderr.write(f"{standings.title}\n")
        last_round = max(last_round, standings.round)

    return show
