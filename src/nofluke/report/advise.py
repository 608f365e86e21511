"""What `nofluke advise` prints."""

from collections.abc import Iterator

from nofluke.analysis.advice import MOST_REPEATS, Advice
from nofluke.model.words import counted, percent
from nofluke.report.cost import (
    cost_cell,
    footnote,
)
from nofluke.report.lines import sentences, table


def advice_lines(advice: Advice) -> Iterator[str]:
    yield from sentences(_noise(advice), *_bars(advice), _plan(advice))
    yield from _prices(advice)
    if advice.noisiest:
        share = percent(round(sum(case.share for case in advice.noisiest), 6))
        yield from ("", f"{share} of the noise comes from {counted(len(advice.noisiest), 'case')}:")
        rows = [(case.case, percent(case.rate), percent(case.share)) for case in advice.noisiest]
        yield from table(("Case", "Pass rate", "Share"), rows)
    yield from [""] if advice.notes else []
    yield from sentences(*advice.notes)


def _prices(advice: Advice) -> Iterator[str]:
    yield from ("", 'With against = "auto", a run with no change takes about:')
    rows = [
        (
            f"{price.catch_drop:g}",
            f"{price.catch_chance:g}",
            f"{price.trials:,}"
            + (
                ""
                if price.cost_usd is None
                else f" ({cost_cell(price.cost_usd, advice.cost_lacks)})"
            ),
            "as set" if price.in_use else "",
        )
        for price in advice.against
    ]
    yield from table(("catch_drop", "catch_chance", "Trials", ""), rows)
    yield from sentences(*footnote((price.cost_usd, advice.cost_lacks) for price in advice.against))


def _noise(advice: Advice) -> str:
    drift = f", of which drift alone gives {advice.drift_sd * 100:.2f}" if advice.drift_sd else ""
    return (
        f"{advice.suite} passes {percent(advice.pass_rate)} over "
        f"{counted(advice.cases, 'case')} and {counted(advice.runs, 'run')}. At "
        f"{counted(advice.repeats, 'repeat')}, a run's pass rate has a standard deviation of "
        f"{advice.sd * 100:.2f} points{drift}."
    )


def _bars(advice: Advice) -> Iterator[str]:
    if advice.min_pass_rate is None or advice.red_by_chance is None:
        yield "No minimum pass rate is set; --min-pass-rate tries one."
    else:
        is_under = advice.pass_rate < advice.min_pass_rate
        under = " The suite is under it on average." if is_under else ""
        yield (
            f"With nothing changed, the minimum of {percent(advice.min_pass_rate)} goes red in "
            f"{percent(advice.red_by_chance)} of runs.{under}"
        )
    yield (
        f"For at most {percent(advice.false_alarm_rate)} false alarms, set "
        f"min_pass_rate = {advice.suggested_min_pass_rate:g}."
    )


def _plan(advice: Advice) -> str:
    drop, plan = f"a drop of {advice.drop * 100:g} points", advice.to_see_drop
    if plan is None:
        return f"No minimum catches {drop} four times in five, even at {MOST_REPEATS:,} repeats."
    cost = "" if plan.cost_usd is None else f" and {cost_cell(plan.cost_usd, advice.cost_lacks)}"
    return (
        f"To catch {drop} four times in five, set repeats = {plan.repeats} and min_pass_rate = "
        f"{plan.min_pass_rate:g}: {counted(plan.trials, 'trial')}{cost} a run."
    )
