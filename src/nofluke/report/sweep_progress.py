"""A sweep's standings on stderr: a live table on a terminal, and a line a round in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nofluke.model.words import counted, percent
from nofluke.report.figures import dollars
from nofluke.report.lines import sentence, table

_SECONDS_BETWEEN_TABLES = 30


class LiveRow(NamedTuple):
    name: str
    state: str
    cost_usd: float | None
    passes: int
    failures: int
    errors: int

    @property
    def cells(self) -> tuple[str, ...]:
        graded = self.passes + self.failures
        return (
            self.name,
            self.state,
            f"{percent(self.passes / graded)} ({self.passes:,} of {graded:,})" if graded else "",
            f"{self.errors:,}" if self.errors else "",
            "" if self.cost_usd is None else dollars(self.cost_usd),
        )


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


def logged(write: Callable[[str], object], clock: Callable[[], float]) -> ShowSweep:
    last_round, last_table = 0, clock()

    def show(standings: Standings) -> None:
        nonlocal last_round, last_table
        if clock() - last_table >= _SECONDS_BETWEEN_TABLES:
            last_table = clock()
            write("".join(f"{line}\n" for line in standings.lines))
        elif standings.round > last_round:
            write(f"{standings.title}\n")
        last_round = max(last_round, standings.round)

    return show


@contextmanager
def sweep_on_stderr(forecast: str) -> Iterator[ShowSweep]:
    print(*sentence(forecast), sep="\n", file=sys.stderr)
    if not sys.stderr.isatty():
        yield logged(sys.stderr.write, time.monotonic)
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=True), transient=True) as live:
        yield lambda standings: live.update(Text("\n".join(standings.lines), no_wrap=True))
