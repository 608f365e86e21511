"""Progress on stderr: a bar on a terminal, and sparse plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from nofluke.formats.escape import plain
from nofluke.gate.against.roles import base_named
from nofluke.gate.sampler import Order
from nofluke.model.summary import WHOLE, CostLacks, Summary
from nofluke.model.words import listed
from nofluke.report.cost import (
    cost_cell,
    lacks_text,
)

_SECONDS_BETWEEN_LINES = 30


class RunStatus(NamedTuple):
    stage: str
    done: int
    total: int
    failures: int
    errors: int
    retries: int
    on_base: int | None = None
    forecast: str = ""

    @property
    def counts(self) -> str:
        counts = f"{self.failures:,} failed, {self.errors:,} errored, {self.retries:,} retried"
        if self.on_base is None:
            return counts
        own = self.done - self.on_base
        return f"{own:,} of this version, {self.on_base:,} of the base; {counts}"


ShowStatus = Callable[[RunStatus], None]


def stage_of(orders: Sequence[Order], *, has_base: bool) -> str | None:
    """What the extra trials in `orders` are meant to decide, in words."""
    if not orders:
        return None
    if not has_base:
        return "checking the cases that look worse"
    if orders[0].purpose == "round":
        return "comparing the whole suite with the base"
    if paired := list(dict.fromkeys(order.case for order in orders if order.purpose == "pair")):
        return f"comparing {plain(listed(paired, 2))} with the base"
    return "checking each case for a fall"


def forecast_line(run: Summary, trials: int, price: float | None, lacks: CostLacks = WHOLE) -> str:
    cost = ""
    if price is not None:
        why = plain(lacks_text(lacks, "earlier trials"))
        cost = f" ({cost_cell(trials * price, lacks)}{why and ': '}{why})"
    return f"against {base_named(run)}. Expect about {trials:,} trials{cost} on both together."


@contextmanager
def progress_on_stderr(suite: str) -> Iterator[ShowStatus]:
    if not sys.stderr.isatty():
        yield _log_lines(suite)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[counts]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(plain(suite), counts="")
        said = set[str]()

        def show(status: RunStatus) -> None:
            if status.forecast and status.forecast not in said:
                said.add(status.forecast)
                bar.console.print(
                    f"{plain(suite)}: {status.forecast}", markup=False, highlight=False
                )
            bar.update(
                task,
                description=f"{plain(suite)}: {status.stage}",
                completed=status.done,
                total=status.total,
                counts=status.counts,
            )

        yield show


def _log_lines(suite: str) -> ShowStatus:
    stage, last_line = "", 0.0

    def show(status: RunStatus) -> None:
        nonlocal stage, last_line
        if status.forecast and not stage:
            sys.stderr.write(f"{plain(suite)}: {status.forecast}\n")
        if status.stage != stage or time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            stage, last_line = status.stage, time.monotonic()
            so_far = f"{status.done:,} of {status.total:,} trials ({status.counts})"
            text = so_far if status.done else f"{status.total:,} trials"
            sys.stderr.write(f"{plain(suite)}: {stage}, {text}\n")

    return show
