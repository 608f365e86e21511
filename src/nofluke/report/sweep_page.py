"""A sweep as one HTML page: cases as rows, variants as columns. It has no script at all."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from nofluke.analysis.sweep import Sweep, Variant
from nofluke.analysis.word_diff import marked_words
from nofluke.formats.escape import visible_lines
from nofluke.formats.storable import abridged
from nofluke.gate.metrics.change import amount
from nofluke.model.summary import CaseResult
from nofluke.model.trial import Trial
from nofluke.model.words import counted, percent
from nofluke.report.case_words import data_text
from nofluke.report.figures import case_text
from nofluke.report.lines import without_empty_columns
from nofluke.report.pages import asset, render, with_code
from nofluke.report.reasons import what_went_wrong
from nofluke.report.sweep import headline, remarks, spent_text, variant_table
from nofluke.stats.rates import wilson
from nofluke.store.evidence import read_evidence
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun

_MOST_CELLS = 3000
_OUTPUTS_IN_A_CELL = 3
_LONGEST_TEXT = 800
_LEAST_SHARED_TO_MARK = 0.5


class _CellOutput(NamedTuple):
    outcome: str
    text: str
    why: str


class _Cell(NamedTuple):
    """One case of one variant: each output, its pieces (every second is marked), and its count."""

    result: CaseResult
    outputs: list[tuple[_CellOutput, list[Markup], int]]


class _CaseRow(NamedTuple):
    name: str
    input: Markup
    cells: list[_Cell]


class _PlotPoint(NamedTuple):
    """A variant in the plot. Positions are percentages, from the left and from the top."""

    number: int
    variant: Variant
    x: float
    y: float
    low: float
    high: float


class _Plot(NamedTuple):
    axis: str
    points: list[_PlotPoint]
    across: list[tuple[float, str]]
    down: list[tuple[float, str]]


def sweep_page(sweep: Sweep, runs: Sequence[StoredRun]) -> str:
    by_id = {run.summary.run_id: run for run in runs}
    ranked = [by_id[variant.run_id] for variant in sweep.ranked]
    spreads = _spreads([by_id[v.run_id] for v in sweep.ranked if not v.trouble] or ranked)
    names = sorted(spreads, key=lambda name: -spreads[name])[: _MOST_CELLS // len(runs)]
    header, *variants = without_empty_columns(*variant_table(sweep))
    return render(
        "sweep.html",
        *(case_text, counted, percent),
        sweep=sweep,
        word=headline(sweep)[0],
        remarks=[(label, with_code(text, spreads)) for label, text in remarks(sweep)],
        spent=spent_text(sweep),
        header=header,
        variants=variants,
        plot=_plot(sweep),
        rows=list(_rows(names, ranked)),
        cases=len(spreads),
        disagreeing={name for name, spread in spreads.items() if spread},
        style=Markup(asset("report.css") + asset("sweep.css")),
    )


def _spreads(runs: Sequence[StoredRun]) -> dict[str, float]:
    """For each case, the gap between the variants' best pass rate and their worst."""
    spreads = {}
    for name in runs[0].summary.cases:
        rates = (run.summary.cases[name].counts.rate for run in runs)
        known = [rate for rate in rates if rate is not None] or [0.0]
        spreads[name] = max(known) - min(known)
    return spreads


def _rows(names: Sequence[str], runs: Sequence[StoredRun]) -> Iterator[_CaseRow]:
    shown = set(names)
    inputs = {each.case: each.input for each in read_evidence(runs[0].folder) if each.case in shown}
    columns = [_outputs(run, shown) for run in runs]
    for name in names:
        first = next((output.text for output, _ in columns[0][name]), "")
        cells = [
            _Cell(
                run.summary.cases[name],
                [(output, _pieces(first, output.text), times) for output, times in column[name]],
            )
            for run, column in zip(runs, columns, strict=True)
        ]
        yield _CaseRow(name, _lines(_as_text(inputs.get(name))), cells)


def _outputs(run: StoredRun, names: set[str]) -> dict[str, list[tuple[_CellOutput, int]]]:
    seen = {name: Counter[_CellOutput]() for name in names}
    for trial in read_trials(run.folder):
        if trial.case in seen:
            seen[trial.case][_output(trial)] += 1
    return {name: _most_typical(outputs) for name, outputs in seen.items()}


def _most_typical(outputs: Counter[_CellOutput]) -> list[tuple[_CellOutput, int]]:
    """The outputs to show. The commonest of each outcome comes before any other."""
    ranked = outputs.most_common()
    firsts = {output.outcome: output for output, _ in reversed(ranked)}.values()
    return sorted(ranked, key=lambda pair: pair[0] not in firsts)[:_OUTPUTS_IN_A_CELL]


def _output(trial: Trial) -> _CellOutput:
    calls = (f"{call.name}({_as_text(call.arguments)})" for call in trial.tool_calls)
    text = "\n".join(filter(None, (trial.output or trial.refusal, *calls)))
    wrong = {} if trial.outcome == "pass" else what_went_wrong(trial)
    why = next((f"{label}: {said}" for label, said in wrong.items() if label != "got"), "")
    text, why = abridged(text, _LONGEST_TEXT), abridged(why, _LONGEST_TEXT // 2)
    return _CellOutput(trial.outcome, text, why)


def _as_text(value: Any) -> str:
    return "" if value is None else abridged(data_text(value), _LONGEST_TEXT)


def _lines(text: str) -> Markup:
    return escape(visible_lines(text))


def _pieces(first: str, text: str) -> list[Markup]:
    """Split `text` at the words that differ from `first`, unless so many do that marks clutter."""
    marks = marked_words(first, text)[1]
    if sum(end - start for start, end in marks) > (1 - _LEAST_SHARED_TO_MARK) * len(text):
        marks = []
    cuts = [0, *(at for mark in marks for at in mark), len(text)]
    return [_lines(text[start:end]) for start, end in pairwise(cuts)]


def _plot(sweep: Sweep) -> _Plot | None:
    """Pass rate against cost, or against time where no cost is known."""
    measured = {n: v for n, v in enumerate(sweep.ranked, 1) if v.pass_rate is not None}
    has_cost = any(variant.metrics.get("cost_usd") for variant in measured.values())
    metric = "cost_usd" if has_cost else "seconds"
    measured = {number: v for number, v in measured.items() if metric in v.metrics}
    if not measured:
        return None
    ends = {n: wilson(v.pass_rate or 0, v.trials - v.errors) for n, v in measured.items()}
    bottom = math.floor(min(low for low, _ in ends.values()) * 5) / 5
    top = math.ceil(max(high for _, high in ends.values()) * 5) / 5
    widest = _round_up(1.05 * max(variant.metrics[metric] for variant in measured.values()))

    def y(rate: float) -> float:
        return 100 * (top - rate) / (top - bottom)

    points = [
        _PlotPoint(n, v, 100 * v.metrics[metric] / widest, y(v.pass_rate or 0), *map(y, ends[n]))
        for n, v in measured.items()
    ]
    return _Plot(
        "cost of a trial" if has_cost else "time of a trial",
        points,
        [(100 * share, amount(metric, share * widest)) for share in (0, 0.5, 1)],
        [(y(rate), percent(round(rate, 3))) for rate in (bottom, (bottom + top) / 2, top)],
    )


def _round_up(least: float) -> float:
    unit = 10.0 ** math.floor(math.log10(least or 1))
    return unit * next(step for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= least)
