"""One screen about a run: the verdict and its reasons, then the figures and the worst cases."""

import re
import shlex
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.formats.escape import plain
from nofluke.model.summary import Summary, Verdict
from nofluke.model.trial import Trial
from nofluke.model.words import counted, listed, percent
from nofluke.report.figures import case_text, figures
from nofluke.report.quarantine_lines import quarantine_lines
from nofluke.report.troubles import (
    example_trials,
    next_steps,
    output_differences,
    trouble_word,
    troubled_cases,
    what_went_wrong,
)

_MOST_CASES = 6
_MOST_EXAMPLES = 3
_MOST_GROUPS = 6
_LABEL_WIDTH = 12
_COUNTING_RULES = ("min_pass_rate", "must_pass", "no_baseline", "impure")
_COMMAND = re.compile(r"`nofluke [^`]*`")
_COLOURS = {"pass": "green", "fail": "red", "untrusted": "yellow"}


class Line(NamedTuple):
    """Escaped text, of which a terminal shows `lead` in bold and `colour`."""

    lead: str = ""
    text: str = ""
    colour: str | None = None


def summary_lines(
    run: Summary, trials: Iterable[Trial], location: str, *, with_verdict: bool = True
) -> Iterator[Line]:
    title = _title(run)
    if run.origin == "measure":
        yield from labelled("MEASURED", title)
        yield from _reasons(replace(run, reasons=run.reasons[:-1]))  # the last says only that
    elif with_verdict:
        yield from labelled(run.verdict.upper(), title, _COLOURS[run.verdict])
        yield from _reasons(run)
    else:
        yield from labelled("STORED", title)
    yield Line()
    for label, text in figures(run).items():
        yield from labelled(label, text)
        if label == "Quarantine":
            yield from _quarantined(run)
    yield from _groups(run)
    if run.flaky:
        yield from labelled("Flaky", f"{len(run.flaky):,}: {listed(run.flaky, _MOST_CASES)}")
    if with_verdict and run.baseline and run.origin != "oracle":
        yield from labelled("Baseline", run.baseline.message)
    if impure := {name for r in run.reasons if r.rule == "impure" for name in r.cases}:
        trials = [trial for trial in trials if trial.outcome != "pass" or trial.case in impure]
        yield from _differences(trials, impure)
    yield from _troubles(run, trials)
    yield Line()
    for warning in run.warnings if with_verdict else ():
        yield from labelled("Warning", warning, "yellow")
    for note in run.notes:
        yield from labelled("Note", note)
    yield Line("Run".ljust(_LABEL_WIDTH), plain(location))


def collection_lines(verdict: Verdict, runs: Sequence[Summary]) -> Iterator[Line]:
    passed = sum(run.verdict == "pass" for run in runs)
    text = f"{passed} of {counted(len(runs), 'suite')} passed"
    others = [f"{run.suite} ({run.verdict})" for run in runs if run.verdict != "pass"]
    yield from labelled(verdict.upper(), "; ".join([text, *others]), _COLOURS[verdict])


def _title(run: Summary) -> str:
    parts = [run.suite, run.label]
    if run.origin == "oracle":
        parts.append("reference answers")
    if run.shard:
        parts.append(f"shard {run.shard.index} of {run.shard.count}")
    elif run.partial:
        parts.append("some cases only")
    if run.commit:
        parts.append(f"at {run.commit[:7]}{' with uncommitted changes' if run.dirty else ''}")
    return ", ".join(filter(None, parts))


def _width() -> int:
    return max(60, min(shutil.get_terminal_size((100, 24)).columns, 160))


def labelled(label: str, text: str, colour: str | None = None, margin: str = "") -> Iterator[Line]:
    lead = f"{margin}{label} ".ljust(_LABEL_WIDTH)
    # A command is kept on one line, so that it can be copied. Escaped text holds no NUL.
    text = _COMMAND.sub(lambda match: match[0].replace(" ", "\0"), plain(text))
    for piece in textwrap.wrap(
        text, _width() - len(lead), break_long_words=False, break_on_hyphens=False
    ):
        yield Line(lead, piece.replace("\0", " "), colour)
        lead = " " * len(lead)


def _reasons(run: Summary) -> Iterator[Line]:
    for reason in run.reasons:
        # An id such as "1" or "a" stands in many a message by chance.
        named = reason.rule not in _COUNTING_RULES and all(
            re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", reason.message)
            for name in reason.cases[:5]
        )
        cases = "" if named else f" Cases: {listed(reason.cases)}."
        yield from labelled(f"{reason.rule}:", reason.message + cases, margin="  ")
    for advice in next_steps(run):
        yield from labelled("Next:", advice, margin="  ")


def _quarantined(run: Summary) -> Iterator[Line]:
    for name, text in quarantine_lines(run).items():
        yield from labelled("", f"{name}: {text}")


def _groups(run: Summary) -> Iterator[Line]:
    rates = sorted((rate.mean, name) for name, rate in run.groups.items() if rate.mean is not None)
    texts = []
    for mean, name in rates:
        sd = run.groups[name].sd
        texts.append(f"{name} {percent(mean)}" + ("" if sd is None else f" ± {sd * 100:.2f}"))
    yield from labelled("Groups", listed(texts, _MOST_GROUPS))


def _differences(trials: Iterable[Trial], impure: set[str]) -> Iterator[Line]:
    for name, lines in islice(output_differences(trials, impure).items(), _MOST_EXAMPLES):
        yield Line()
        yield from labelled("varied", name, "yellow")
        yield from (Line(" " * _LABEL_WIDTH, f"  {plain(line)}") for line in lines)


def _troubles(run: Summary, trials: Iterable[Trial]) -> Iterator[Line]:
    names = troubled_cases(run)
    shown = names[: max(_MOST_CASES, min(len(run.regressions), 20))]
    examples = example_trials(trials, shown[: max(_MOST_EXAMPLES, len(run.regressions))])
    if names:
        yield Line()
    for name in shown:
        word = trouble_word(run, name)
        colour = "yellow" if word in ("flaky", "errored") else "red"
        yield from labelled(word, f"{name}: {case_text(run.cases[name])}", colour)
        for label, text in (what_went_wrong(examples[name]) if name in examples else {}).items():
            whole = f"{label}: {plain(text)}"
            room = 2 * (_width() - _LABEL_WIDTH) - 20
            cut = whole if len(whole) <= room else f"{whole[:room]}..."
            yield from labelled("", cut, margin=" " * (_LABEL_WIDTH + 1))
    if len(names) > len(shown):
        yield from labelled("", f"and {len(names) - len(shown):,} more in summary.json")
    if examples:
        command = shlex.join(
            ["nofluke", "show", next(n for n in shown if n in examples), run.run_id]
        )
        yield Line("See why".ljust(_LABEL_WIDTH), plain(command))
