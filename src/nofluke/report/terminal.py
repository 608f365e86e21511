"""A run in the terminal: the verdict, why, and one next step. The rest is for `verbose`."""

import re
import shlex
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.formats.escape import plain
from nofluke.gate.samples import every_trial
from nofluke.model.summary import Summary, Verdict
from nofluke.model.trial import Trial
from nofluke.model.words import counted, listed, percent
from nofluke.report.figures import case_text, figures, main_figures, spread_text
from nofluke.report.quarantine_lines import quarantine_lines
from nofluke.report.reasons import baseline_text, reason_texts, short_warnings
from nofluke.report.troubles import (
    blamed_cases,
    every_step,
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
_COMMAND = re.compile(r"`(nofluke|pytest) [^`]*`")
_PYTEST_WORKINGS = re.compile(r"\s\+  where .*", re.DOTALL)
_COLOURS = {"pass": "green", "fail": "red", "untrusted": "yellow"}


class Line(NamedTuple):
    """Escaped text, of which a terminal shows `lead` in bold and `colour`."""

    lead: str = ""
    text: str = ""
    colour: str | None = None


def summary_lines(
    run: Summary,
    trials: Iterable[Trial],
    location: str,
    *,
    with_verdict: bool = True,
    verbose: bool = False,
) -> Iterator[Line]:
    title = _title(run)
    with_verdict = with_verdict and run.origin != "measure"
    if run.origin == "measure":
        yield from labelled("MEASURED", title)
        yield from _reasons(replace(run, reasons=run.reasons[:-1]), verbose)  # the last says that
    elif with_verdict:
        yield from labelled(run.verdict.upper(), title, _COLOURS[run.verdict])
        yield from _reasons(run, verbose)
    else:
        yield from labelled("STORED", title)
    yield Line()
    for label, text in (figures if verbose else main_figures)(run).items():
        yield from labelled(label, text)
        if label == "Quarantine":
            yield from _quarantined(run)
    if verbose:
        yield from _groups(run)
        yield from _by_name("Flaky", run.flaky)
    if with_verdict and run.origin != "oracle":
        yield from labelled("Baseline", baseline_text(run, in_full=verbose))
    if impure := {name for r in run.reasons if r.rule == "impure" for name in r.cases}:
        trials = [trial for trial in trials if trial.outcome != "pass" or trial.case in impure]
        yield from _differences(trials, impure)
    if verbose:
        yield from _all_troubles(run, trials)
    else:
        yield from _main_troubles(run, trials, blamed_cases(run) if with_verdict else [])
    yield Line()
    warnings = run.warnings if verbose else short_warnings(run)
    for warning in warnings if with_verdict else ():
        yield from labelled("Warning", warning, "yellow")
    for note in run.notes:
        yield from labelled("Note", note)
    if not (with_verdict or verbose):
        yield from labelled("More", "--verbose adds intervals, groups and other figures.")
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


def _reasons(run: Summary, verbose: bool) -> Iterator[Line]:
    for rule, text in reason_texts(run, every=verbose):
        yield from labelled(f"{rule}:", text, margin="  ")
    for number, advice in enumerate(every_step(run) if verbose else next_steps(run)):
        yield from labelled("Also:" if number else "Next:", advice, margin="  ")


def _by_name(label: str, names: Sequence[str]) -> Iterator[Line]:
    if names:
        yield from labelled(label, f"{len(names):,}: {listed(names, _MOST_CASES)}")


def _quarantined(run: Summary) -> Iterator[Line]:
    for name, text in quarantine_lines(run).items():
        yield from labelled("", f"{name}: {text}")


def _groups(run: Summary) -> Iterator[Line]:
    rates = sorted((rate.mean, name) for name, rate in run.groups.items() if rate.mean is not None)
    texts = [f"{name} {percent(mean)}{spread_text(run.groups[name])}" for mean, name in rates]
    yield from labelled("Groups", listed(texts, _MOST_GROUPS))


def _differences(trials: Iterable[Trial], impure: set[str]) -> Iterator[Line]:
    for name, lines in islice(output_differences(trials, impure).items(), _MOST_EXAMPLES):
        yield Line()
        yield from labelled("varied", name, "yellow")
        yield from (Line(" " * _LABEL_WIDTH, f"  {plain(line)}") for line in lines)


def _all_troubles(run: Summary, trials: Iterable[Trial]) -> Iterator[Line]:
    names = troubled_cases(run)
    shown = names[: max(_MOST_CASES, min(len(run.regressions), 20))]
    examples = example_trials(trials, shown[: max(_MOST_EXAMPLES, len(run.regressions))])
    if names:
        yield Line()
    for name in shown:
        yield from _case(run, name, examples.get(name))
    if len(names) > len(shown):
        yield from labelled("", f"and {len(names) - len(shown):,} more in summary.json")
    yield from _see_why(run, [name for name in shown if name in examples])


def _main_troubles(run: Summary, trials: Iterable[Trial], blamed: list[str]) -> Iterator[Line]:
    """The blamed cases and any error, each different trouble once. The others share a line."""
    names = troubled_cases(run)
    errored = [name for name in names if not run.cases[name].failures and run.cases[name].errors]
    wanted = list(dict.fromkeys([*blamed[:_MOST_EXAMPLES], *errored[:1]]))
    examples = example_trials(trials, wanted or names[:1])
    shown: dict[object, str] = {}
    for name in wanted:
        is_error = name in examples and examples[name].outcome == "error"
        shown.setdefault((*what_went_wrong(examples[name]).values(),) if is_error else name, name)
    if names:
        yield Line()
    for name in shown.values():
        yield from _case(run, name, examples.get(name))
    others = defaultdict[str, list[str]](list)
    for name in names:
        if name not in shown.values():
            taken = every_trial(run.cases[name])
            tally = f" (passed {taken.passes:,} of {taken.graded:,})"
            others[trouble_word(run, name)].append(name + (tally if taken.failures else ""))
    for word, alike in others.items():
        also = "also " if any(trouble_word(run, name) == word for name in shown.values()) else ""
        yield from labelled(word, also + listed(alike, _MOST_EXAMPLES), _colour_of(word))
    yield from _see_why(run, [name for name in wanted or names[:1] if name in examples])


def _colour_of(word: str) -> str:
    return "yellow" if word in ("flaky", "errored") else "red"


def _case(run: Summary, name: str, example: Trial | None) -> Iterator[Line]:
    word = trouble_word(run, name)
    yield from labelled(word, f"{name}: {case_text(run.cases[name], run.origin)}", _colour_of(word))
    for label, text in (what_went_wrong(example) if example else {}).items():
        whole = f"{label}: {plain(_PYTEST_WORKINGS.sub('', text))}"
        room = 2 * (_width() - _LABEL_WIDTH) - 20
        cut = whole if len(whole) <= room else f"{whole[:room]}..."
        yield from labelled("", cut, margin=" " * (_LABEL_WIDTH + 1))


def _see_why(run: Summary, names: Sequence[str]) -> Iterator[Line]:
    if names:
        options_end = ["--"] if names[0].startswith("-") else []
        command = shlex.join(["nofluke", "show", *options_end, names[0], run.run_id])
        yield Line("See why".ljust(_LABEL_WIDTH), plain(command))
