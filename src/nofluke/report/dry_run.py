"""What `run --dry-run` says."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from nofluke.formats.escape import plain
from nofluke.model.summary import CostLacks
from nofluke.model.words import counted
from nofluke.report.cost import cost_text


class Forecast(Struct, frozen=True):
    """`trials` adds to the planned ones what a comparison with the base is likely to take."""

    trials: int
    planned_trials: int
    cost_usd: float | None
    cost_lacks: CostLacks


class DryRun(Struct, frozen=True):
    suite: str
    cases: list[str]
    against: str | None
    forecast: Forecast
    notes: Sequence[str]


def dry_run_lines(run: DryRun) -> Iterator[str]:
    forecast = run.forecast
    yield f"{plain(run.suite)} would run {counted(len(run.cases), 'case')}:"
    yield from (f"  {plain(name)}" for name in run.cases)
    trials = f"It plans {counted(forecast.planned_trials, 'trial')}"
    if run.against:
        trials += (
            f", and expects about {forecast.trials:,} with commit {run.against[:8]} as the base"
        )
    yield f"{trials}. A case that looks worse takes more."
    if forecast.cost_usd is None:
        yield "The cost is unknown, since no recent, wholly live run of this suite had one."
    else:
        cost = cost_text(forecast.cost_usd, forecast.cost_lacks)
        yield f"At what a trial cost in recent runs, that is {plain(cost)}."
    yield from map(plain, run.notes)
