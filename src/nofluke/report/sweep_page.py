"""A sweep as one HTML page: the variants, and the report's list of cases with a column for each."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from nofluke.analysis.history import mean_score
from nofluke.analysis.sweep import Sweep, Variant
from nofluke.gate.metrics.change import amount
from nofluke.model.summary import CaseResult
from nofluke.model.words import counted, percent
from nofluke.report.case_list import SCRIPTS, case_list, case_row, opened, questions_of
from nofluke.report.figures import out_of
from nofluke.report.lines import without_empty_columns
from nofluke.report.pages import render, with_code
from nofluke.report.sweep import headline, remarks, spent_text, variant_table
from nofluke.stats.rates import wilson
from nofluke.store.runs import StoredRun

_MOST_NAMED_COLUMNS = 5
_LEAST_GAP_IN_SCORES = 0.2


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
    first, *others = (opened(*by_id[variant.run_id], variant.name) for variant in sweep.ranked)
    questions = questions_of(first)
    rows = {
        name: case_row(
            first.summary,
            name,
            questions.get(name, ""),
            status="variants disagree" if spreads[name] else "variants agree",
            figures=[_passed(run.summary.cases[name]) for run in ranked],
        )
        for name in sorted(spreads, key=lambda name: -spreads[name])
    }
    columns = [
        variant.name if len(ranked) <= _MOST_NAMED_COLUMNS else f"Variant {number}"
        for number, variant in enumerate(sweep.ranked, 1)
    ]
    header, *variants = without_empty_columns(*variant_table(sweep))
    return render(
        "sweep.html",
        SCRIPTS,
        percent,
        with_code=partial(with_code, users_texts=[name for name in spreads if "`" in name]),
        sweep=sweep,
        word=headline(sweep)[0],
        remarks=list(remarks(sweep)),
        spent=spent_text(sweep),
        header=header,
        variants=variants,
        plot=_plot(sweep),
        **case_list(first, rows, columns, set(filter(spreads.get, rows)), compared=others),
    )


def _passed(case: CaseResult) -> str:
    parts = [out_of(case.counts)] if case.counts.graded else []
    parts += [counted(case.errors, "error")] if case.errors else []
    parts += [] if (score := mean_score(case)) is None else [f"score {score:.2f}"]
    return ", ".join(parts) or "not run"


def _spreads(runs: Sequence[StoredRun]) -> dict[str, float]:
    """For each case, the gap between the variants' pass rates, or a wider one between scores."""
    spreads = {}
    for name in runs[0].summary.cases:
        cases = [run.summary.cases[name] for run in runs]
        in_rates, in_scores = _gap(c.counts.rate for c in cases), _gap(map(mean_score, cases))
        spreads[name] = max(in_rates, in_scores if in_scores >= _LEAST_GAP_IN_SCORES else 0)
    return spreads


def _gap(values: Iterable[float | None]) -> float:
    known = [value for value in values if value is not None] or [0.0]
    return max(known) - min(known)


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
