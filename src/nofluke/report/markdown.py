"""A run as GitHub-flavoured Markdown, within a size. Each cut says how much it left out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nofluke.formats.escape import markdown
from nofluke.model.summary import Counts, Summary
from nofluke.model.words import counted, shortened
from nofluke.report.compare import (
    case_differences,
    comparison_remarks,
    group_differences,
    what_differs,
)
from nofluke.report.figures import (
    BARS,
    METRIC_HEADER,
    attempt_rows,
    case_text,
    counted_rate,
    figures,
    main_figures,
    metric_rows,
    quarantine_lines,
    quarantine_text,
    run_facts,
)
from nofluke.report.reasons import (
    ONLY_MEASURED,
    VERDICT_MEANINGS,
    baseline_text,
    example_trials,
    next_steps,
    reason_texts,
    trouble_word,
    troubled_cases,
    what_went_wrong,
    without_verdict,
)
from nofluke.report.replay import what_changed
from nofluke.report.view import RunView, last_runs_label

_SIGNS = {"pass": "✅", "fail": "❌", "untrusted": "⚠️"}
_MOST_CELL, _MOST_SENTENCE = 300, 3000
_MOST_TROUBLED, _MOST_IN_THE_OPEN, _MOST_EXAMPLES = 200, 15, 10
# Only what is plainly one of our commands is set as code.
_COMMAND = re.compile(r"`((?:nofluke|pytest --nofluke)(?: [\w ./=:'\[\]-]+)?)`")


class _Block(NamedTuple):
    """A list or table. `rows` are escaped and may be cut, and `total` also counts rows that were
    never made. `folded` is the title under which it is collapsed."""

    head: Sequence[str]
    rows: Sequence[str]
    total: int = 0
    folded: str = ""

    def text(self, most: int) -> str:
        rows = self.rows[:most]
        parts = ["\n".join([*self.head, *rows])]
        if cut := max(self.total, len(self.rows)) - len(rows):
            parts.append(f"Cut to fit: {cut:,} more. `nofluke report --html` has the whole run.")
        if self.folded:
            parts = [f"<details><summary>{self.folded}</summary>", *parts, "</details>"]
        return "\n\n".join(parts) + "\n\n"


def markdown_report(view: RunView, most_bytes: int | None = None) -> str:
    """The report, in at most `most_bytes`. It is empty if not even the verdict fits."""
    blocks = [block for block in _blocks(view) if block.rows]
    title = _title(view.run)
    most = max(len(block.rows) for block in blocks)
    while most:
        text = title + "".join(block.text(most) for block in blocks)
        if most_bytes is None or len(text.encode()) <= most_bytes:
            return text
        most = most * 3 // 4
    rates = figures(view.run) | main_figures(view.run)
    base = f"Base commit {_text(view.run.against[:8])}. " if view.run.against else ""
    text = (
        f"{title}Pass rate {_text(rates['Pass rate'])}; quarantine {rates['Quarantine']}. {base}"
        "The rest was cut to fit: see the log.\n\n"
    )
    return text if len(text.encode()) <= (most_bytes or 0) else ""


def _text(text: str, most: int = _MOST_CELL) -> str:
    return markdown(shortened(text, most))


def _sentence(text: str) -> str:
    return _text(text, _MOST_SENTENCE)


def _with_commands(text: str) -> str:
    parts = _COMMAND.split(shortened(text, _MOST_SENTENCE))
    return "".join(f"`{part}`" if n % 2 else markdown(part) for n, part in enumerate(parts))


def _title(run: Summary) -> str:
    word = "MEASURED" if run.origin == "measure" else f"{_SIGNS[run.verdict]} {run.verdict.upper()}"
    return f"## {word}: {_text(run.suite, 100)}\n\n"


def _table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], total: int = 0
) -> _Block:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_text, cells))} |"

    head = [f"### {title}", ""] if title else []
    return _Block([*head, line(header), "|---" * len(header) + "|"], list(map(line, rows)), total)


def _blocks(view: RunView) -> Iterator[_Block]:
    run = without_verdict(view.run)
    yield _Block((), [_sentence(text) for text in [what_changed(run)] if text])
    why = [f"- **{markdown(rule)}:** {_sentence(text)}" for rule, text in reason_texts(run)]
    why += [f"- **Next:** {_with_commands(advice)}" for advice in next_steps(run)]
    meaning = ONLY_MEASURED if run.origin == "measure" else VERDICT_MEANINGS[run.verdict]
    yield _Block((), why or [meaning])
    yield _table("", ("Figure", "Value"), main_figures(run).items())
    remarks = [f"- **Baseline:** {_with_commands(baseline_text(run))}"] if run.baseline else []
    remarks += [f"- **Warning:** {_with_commands(text)}" for text in run.warnings]
    yield _Block((), remarks + [f"- **Note:** {_sentence(text)}" for text in run.notes])
    yield _regressions(run)
    yield _table("Metrics that moved", METRIC_HEADER, metric_rows(run.metrics, moved_only=True))
    attempts = attempt_rows(run)
    yield _table("Attempts at this code", ("Attempt", "Run", "Verdict", "Pass rate"), attempts)
    yield from _troubles(view)
    header = ("Case", "Owner, age, result and reason")
    yield _table(f"Quarantine: {quarantine_text(run)}", header, quarantine_lines(run).items())
    yield from _comparison(view)
    yield _all_figures(run)
    yield _Block((), [f"<sub>{_text(', '.join(run_facts(run)), 600)}</sub>"])


def _all_figures(run: Summary) -> _Block:
    rows = [f"- **{label}:** {_sentence(text)}" for label, text in figures(run).items()]
    if (in_full := baseline_text(run, in_full=True)) != baseline_text(run):
        rows.append(f"- **Baseline:** {_with_commands(in_full)}")
    return _Block((), rows, folded="All figures")


def _regressions(run: Summary) -> _Block:
    rows = []
    for found in run.regressions:
        since = found.since[:7] if found.since else "this run"
        rows.append((found.case, *map(counted_rate, (found.baseline_counts, found.counts)), since))
    return _table("Regressed", ("Case", "Before", "After", "First seen"), rows)


def _troubles(view: RunView) -> Iterator[_Block]:
    names = troubled_cases(view.run)
    lately = [last_runs_label(view.recent), "By run"] if view.recent else []
    header = ("Case", "Status", "This run", *lately)
    rows = [_trouble_row(view, name) for name in names[:_MOST_TROUBLED]]
    yield _table("Cases with a failure or an error", header, rows[:_MOST_IN_THE_OPEN])
    more = len(names) - _MOST_IN_THE_OPEN
    rest = _table("", header, rows[_MOST_IN_THE_OPEN:], more)
    yield rest._replace(folded=counted(more, "more case"))
    examples = example_trials(view.trials(), names[:_MOST_EXAMPLES])
    wrong = [
        (name, label, text)
        for name in names[:_MOST_EXAMPLES]
        if name in examples
        for label, text in what_went_wrong(examples[name]).items()
    ]
    block = _table("", ("Case", "What", "Text"), wrong)
    which = f" in the first {_MOST_EXAMPLES} cases" if names[_MOST_EXAMPLES:] else ""
    yield block._replace(folded=f"What went wrong{which}")


def _trouble_row(view: RunView, name: str) -> tuple[str, ...]:
    row = name, trouble_word(view.run, name), case_text(view.run.cases[name], view.run.origin)
    if not view.recent:
        return row
    bars = "".join(map(_bar, view.series(name, view.recent[::-1])))
    return *row, counted_rate(view.recent_counts(name)), bars


def _bar(counts: Counts | None) -> str:
    if counts is None or counts.rate is None:
        return "·"
    return BARS[int(counts.rate * (len(BARS) - 1))]


def _comparison(view: RunView) -> Iterator[_Block]:
    if (found := view.comparison) is None:
        return
    remarks = [
        f"A is run {found.a.label or found.a.run_id}, and B is this run. {found.message}",
        *(f"{label}: {names}" for label, names in what_differs(found).items()),
        *comparison_remarks(found, view.run),
    ]
    yield _Block(["### Comparison", ""], [f"- {_sentence(text)}" for text in remarks])
    for first, last, differences in (
        ("Cases", "Size", group_differences(found)),
        ("Case", "By itself", case_differences(found)),
    ):
        rows = [
            (row.name, row.a, row.b, row.delta_text, row.interval_text, row.finding)
            for row in differences[:_MOST_IN_THE_OPEN]
        ]
        yield _table("", (first, "A", "B", "Points", "95% interval", last), rows, len(differences))
