"""What `label` wrote and what `calibrate` found, in words."""

import shlex
from collections.abc import Iterator
from pathlib import PurePath

from nofluke.analysis.calibration import Calibration, Variant
from nofluke.model.words import counted, listed, percent, shortened
from nofluke.report.cost import cost_text, lacks_text
from nofluke.report.lines import Line, count_cell, labelled, rate_cell, score_cell, table
from nofluke.stats.agreement import ENOUGH_OF_EACH, Estimate

_MOST_LISTED = 100


def sheet_lines(file: str, count: int, judged: int, run_id: str) -> Iterator[Line]:
    outputs = f"{count:,} of the {counted(judged, 'judged output')} of run {run_id}"
    yield from labelled("Wrote", f"{file}, with {outputs}")
    if file.lower().endswith(".csv"):
        step = "Write pass or fail in its column `label`"
    else:
        step, file = "Open it, label each output, save the CSV", f"{PurePath(file).stem}.csv"
    yield from labelled("Next", f"{step}, and run `nofluke calibrate {shlex.quote(file)}`.")


def calibration_lines(found: Calibration) -> Iterator[Line | str]:
    if found.variants and found.labelled:
        yield from _side_by_side(found)
    if found.agreement is None:
        yield from labelled(
            "UNKNOWN", "The judge gave no verdict on any labelled output.", "yellow"
        )
    else:
        yield from _figures(found, found.agreement)
    yield Line()
    for each in found.disagreements[:_MOST_LISTED]:
        said = f"labelled {each.label}, but the judge {each.judge}ed it"
        reason = f" ({each.reason})" if each.reason else ""
        yield from labelled(f"Line {each.line}", f"{_named(each.case)}{said}{reason}")
        if each.output is not None:
            yield from labelled("", f'Output: "{shortened(" ".join(each.output.split()), 200)}"')
    if more := len(found.disagreements[_MOST_LISTED:]):
        yield from labelled("", f"And {more:,} more, which --json lists.")
    if found.ungraded:
        first, lines = found.ungraded[0], listed([str(each.line) for each in found.ungraded])
        rows = f"{counted(len(found.ungraded), 'row')} got no verdict, and count in no figure"
        yield from labelled("Left out", f"{rows} (line {lines}). The first: {first.why}", "yellow")
    for note in found.notes:
        yield from labelled("Note", note)
    if found.cost_usd:
        yield from labelled("Cost", cost_text(found.cost_usd, found.cost_lacks))
    elif lacks := lacks_text(found.cost_lacks):
        yield from labelled("Cost", f"Unknown: {lacks}.")


def _named(case: str | None) -> str:
    return f"{case}: " if case else ""


def _figures(found: Calibration, agreement: float) -> Iterator[Line]:
    judge = found.variants[0].name if found.variants else "The judge"
    right = found.labelled - len(found.disagreements)
    agrees = f"{judge} agrees with {right:,} of {counted(found.labelled, 'label')}"
    yield from labelled("Agreement", f"{agrees} ({percent(agreement)}).")
    kappa = "Unknown, since every label and verdict is the same."
    if found.kappa is not None:
        kappa = f"{found.kappa:.2f}, where 0 is no better than chance and 1 is full agreement."
    yield from labelled("Kappa", kappa)
    lenient = found.passed_wrongly, found.labelled_fail, found.passed_wrongly_rate
    strict = found.failed_wrongly, found.labelled_pass, found.failed_wrongly_rate
    yield from labelled("Too lenient", _mistakes("passed", "fail", *lenient))
    yield from labelled("Too strict", _mistakes("failed", "pass", *strict))
    if found.corrected and found.judged_rate is not None:
        of = f"run {found.run_id}" if found.run_id else "the rows of this table"
        yield from labelled(
            "Corrected",
            f"By your labels, the pass rate of {of} is {_with_interval(found.corrected)}. By the "
            f"judge it is {percent(found.judged_rate)}. The correction holds for no other run, "
            "since a judge errs differently on other outputs.",
        )
    if found.more_labels:
        yield from labelled(
            "Too few",
            f"These are too few labels to rely on: {found.labelled_pass:,} say pass and "
            f"{found.labelled_fail:,} say fail, and it takes {ENOUGH_OF_EACH} of each. About "
            f"{found.more_labels:,} more would do.",
            "yellow",
        )


def _mistakes(verb: str, label: str, count: int, of: int, rate: Estimate | None) -> str:
    if rate is None:
        return f"Unknown, since no output is labelled {label}."
    outputs = f"{count:,} of the {counted(of, 'output')} labelled {label}"
    return f"It wrongly {verb} {outputs}: {_with_interval(rate)}."


def _with_interval(found: Estimate) -> str:
    return f"{percent(found.rate)} (95% interval {percent(found.low)} to {percent(found.high)})"


def _side_by_side(found: Calibration) -> Iterator[Line | str]:
    leader, *others = found.variants
    rival = max(others, key=lambda each: each.p or 0)
    differ = rival.only_right + rival.only_wrong
    tally = (
        f"{leader.name} and {rival.name} differ on {counted(differ, 'labelled output')}, and the "
        f"first is right on {rival.only_wrong:,} of those (exact sign test, p = {rival.p:.2g})."
    )
    if found.winner:
        yield from labelled("WINNER", f"{found.winner}. {tally}", "green")
    else:
        yield from labelled("NO WINNER", f"Chance could explain the gap. {tally}", "yellow")
    yield Line()
    header = ("Judge", "Agreement", "Kappa", "Passed wrongly", "Failed wrongly", "No verdict", "p")
    yield from table(header, list(map(_variant_cells, found.variants)))
    yield Line()
    if found.to_label:
        lines = listed(list(map(str, found.to_label)), 30)
        yield from labelled(
            "Label next", f"Only rows on which they differ can tell them apart: line {lines}."
        )


def _variant_cells(each: Variant) -> tuple[str, ...]:
    return (
        each.name,
        rate_cell(each.agreement),
        score_cell(each.kappa),
        f"{each.passed_wrongly:,}",
        f"{each.failed_wrongly:,}",
        count_cell(each.ungraded),
        "" if each.p is None else f"{each.p:.2g}",
    )
