"""The samples that lm-eval writes with `--log_samples`: a line for each document and filter."""

import math
import re
from itertools import islice
from typing import Any

from msgspec import Struct, field

from nofluke.formats.json_files import read_json_lines
from nofluke.importers.conversions import as_text, graded_by_scores, shaped, side_file
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import Report, variant_of
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.metrics import BUILT_IN, MOST_METRICS, BadMetric, checked_metrics
from nofluke.model.trial import Step

_TOOL = "lm-eval"
_FILE_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")
_PREFERRED = ("acc", "exact_match", "em", "pass@1", "pass_at_1", "prompt_level_strict_acc")
_LOWER_IS_BETTER = re.compile(r"perplexity|bits_per|brier|likelihood|loss|^(ter|wer|cer)$")


class _LmEvalSample(Struct):
    doc_id: int | str
    doc: Any = None
    target: Any = None
    arguments: Any = None
    resps: Any = None
    filtered_resps: Any = None
    filter: str | None = None
    metrics: list[str] | None = None
    doc_hash: str | None = None
    prompt_hash: Any = None
    target_hash: Any = None


class _LmEvalCount(Struct):
    effective: int = 0


class _LmEvalResults(Struct):
    model_name: str | None = None
    counts: dict[str, _LmEvalCount] = field(name="n-samples", default_factory=dict)


def _recognises_row(value: dict[str, Any]) -> bool:
    return "doc_id" in value and (
        isinstance(value.get("metrics"), list) or "filtered_resps" in value
    )


def _read_lines(report: Report, _: object) -> None:
    named = _FILE_NAME.fullmatch(report.path.name)
    task, about = (named[1] if named else None), _LmEvalResults()
    if named:
        beside = report.path.with_name(f"results_{named[2]}.json")
        report.identity, about = report.path.name, side_file(beside, _LmEvalResults, _TOOL) or about
    report.suite, report.shows_retries = task, False
    problems: list[Problem] = []
    grade_by = None
    for line in read_json_lines(report.path, problems):
        sample = shaped(line.value, _LmEvalSample, _TOOL, line.place())
        figures = _figures(sample, line.value)
        grade_by = grade_by or _deciding_metric(report, sample, figures)
        if problem := _add(report, sample, task, about, figures, grade_by):
            problems.append(Problem(problem, line.place(), "Import the file as lm-eval wrote it."))
    raise_problems(problems)
    found = len({case.name for case in report.cases.values()})
    if found < (promised := about.counts.get(task or "", _LmEvalCount()).effective):
        report.gaps.append(f"the task has {promised:,} documents, and {found:,} are in the file.")


def _figures(sample: _LmEvalSample, row: dict[str, Any]) -> dict[str, float]:
    """A sample's metrics. Older files list none, and there every unknown key is one."""
    names = sample.metrics or [name for name in row if name not in _LmEvalSample.__struct_fields__]
    numbers = {name: row[name] for name in names if isinstance(row.get(name), int | float)}
    return {name: float(v) for name, v in numbers.items() if abs(v) < 1e100 and math.isfinite(v)}


def _deciding_metric(report: Report, sample: _LmEvalSample, figures: dict[str, float]) -> str:
    usable = [name for name in figures if not _LOWER_IS_BETTER.search(name)]
    # The first document may have no score, so the metrics that it only names count too.
    usable += [name for name in sample.metrics or () if name in _PREFERRED]
    if not usable:
        raise UsageError(
            "has no metric that says whether one document passed",
            place=report.place,
            fix="Import a task that has one, such as acc or exact_match.",
        )
    name = next((name for name in _PREFERRED if name in usable), usable[0])
    report.note(f"A document passes where its {name} is 1.")
    return name


def _add(
    report: Report,
    sample: _LmEvalSample,
    task: str | None,
    about: _LmEvalResults,
    figures: dict[str, float],
    grade_by: str,
) -> str | None:
    """Add the sample as a trial, or return what is wrong with it."""
    case = report.case(
        f"{task}/{sample.doc_id}" if task else str(sample.doc_id),
        variant_of(model=about.model_name, filter=sample.filter),
        hash=sample.doc_hash and sample.doc_hash[:16],
        group=task,
    )
    if case.planned:
        return f"document {sample.doc_id} is in the file twice, and would count twice"
    others = ((n, v) for n, v in figures.items() if n != grade_by and n not in BUILT_IN)
    try:
        metrics = checked_metrics(dict(islice(others, MOST_METRICS)))
    except BadMetric as error:
        return str(error)
    ending, score = graded_by_scores(report, [figures[grade_by]] if grade_by in figures else [])
    report.describe(case, sample.doc, sample.target)
    prompt = _first(sample.arguments)
    report.add_attempts(
        case,
        [ending],
        output=as_text(_only(sample.resps or sample.filtered_resps)),
        steps=(Step("user", prompt),) if isinstance(prompt, str) else (),
        score=score,
        metrics=metrics,
    )
    return None


def _first(value: Any) -> Any:
    while isinstance(value, dict | list) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return value


def _only(value: Any) -> Any:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value


IMPORTER = Importer([Reader("lines", _recognises_row, _read_lines)])
