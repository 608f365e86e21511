"""A run in the terminal: the verdict, why, and one next step. `verbose` adds all the rest."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from nofluke.formats.escape import plain
from nofluke.gate.counts import every_trial
from nofluke.gate.impurity import varying_outputs
from nofluke.model.summary import Summary, Verdict
from nofluke.model.trial import Trial
from nofluke.model.words import counted, listed, percent, shared_length
from nofluke.report.case_words import is_right_to_left, show_command
from nofluke.report.figures import (
    case_text,
    figures,
    main_figures,
    out_of,
    part_text,
    quarantine_lines,
    spread_text,
)
from nofluke.report.lines import (
    LABEL_WIDTH,
    Line,
    labelled,
    terminal_width,
)
from nofluke.report.reasons import (
    baseline_text,
    blamed_cases,
    every_step,
    example_trials,
    next_steps,
    reason_texts,
    short_warnings,
    trouble_word,
    troubled_cases,
    what_went_wrong,
    without_verdict,
)
from nofluke.report.replay import what_changed

_MOST_CASES = 6
_MOST_EXAMPLES = 3
_MOST_GROUPS = 6
_BEFORE_DIFFERENCE, _AFTER_DIFFERENCE = 30, 50
_PYTEST_WORKINGS = re.compile(r"\s\+  where .*", re.DOTALL)
_COLOURS = {"pass": "green", "fail": "red", "untrusted": "yellow"}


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
        yield from _reasons(without_verdict(run), verbose)
    elif with_verdict:
        yield from labelled(run.verdict.upper(), title, _COLOURS[run.verdict])
        yield from labelled("", what_changed(run))
        yield from _reasons(run, verbose)
    else:
        yield from labelled("STORED", title)
    yield Line()
    yield from labelled("Changed", listed(run.replay.changed if run.replay else (), _MOST_CASES))
    for label, text in (figures if verbose else main_figures)(run).items():
        yield from labelled(label, text)
        if label == "Quarantine":
            for name, entry in quarantine_lines(run).items():
                yield from labelled("", f"{name}: {entry}")
    if verbose:
        yield from _groups(run)
        if run.flaky:
            yield from labelled("Flaky", f"{len(run.flaky):,}: {listed(run.flaky, _MOST_CASES)}")
    if with_verdict and run.origin != "oracle":
        yield from labelled("Baseline", baseline_text(run, in_full=verbose))
    if impure := run.cases_under("impure"):
        trials = [trial for trial in trials if trial.outcome != "pass" or trial.case in impure]
        yield from _differences(trials, impure)
    if verbose:
        yield from _all_troubles(run, trials, location)
    else:
        yield from _main_troubles(run, trials, blamed_cases(run) if with_verdict else [], location)
    yield Line()
    warnings = run.warnings if verbose else short_warnings(run)
    for warning in warnings if with_verdict else ():
        yield from labelled("Warning", warning, "yellow")
    for note in run.notes:
        yield from labelled("Note", note)
    if not (with_verdict or verbose):
        yield from labelled("More", "--verbose adds intervals, groups and other figures.")
    yield Line("Run".ljust(LABEL_WIDTH), plain(location))


def collection_lines(verdict: Verdict, runs: Sequence[Summary]) -> Iterator[Line]:
    passed = sum(run.verdict == "pass" for run in runs)
    text = f"{passed} of {counted(len(runs), 'suite')} passed"
    others = [f"{run.suite} ({run.verdict})" for run in runs if run.verdict != "pass"]
    yield from labelled(verdict.upper(), "; ".join([text, *others]), _COLOURS[verdict])


def _title(run: Summary) -> str:
    oracle = "reference answers" if run.origin == "oracle" else ""
    edits = " with uncommitted changes" if run.dirty else ""
    commit = f"at {run.commit[:7]}{edits}" if run.commit else ""
    return ", ".join(filter(None, (run.suite, run.label, oracle, part_text(run), commit)))


def _reasons(run: Summary, verbose: bool) -> Iterator[Line]:
    for rule, text in reason_texts(run, every=verbose):
        yield from labelled(f"{rule}:", text, margin="  ")
    for number, advice in enumerate(every_step(run) if verbose else next_steps(run)):
        yield from labelled("Also:" if number else "Next:", advice, margin="  ")


def _groups(run: Summary) -> Iterator[Line]:
    rates = sorted((rate.mean, name) for name, rate in run.groups.items() if rate.mean is not None)
    texts = [f"{name} {percent(mean)}{spread_text(run.groups[name])}" for mean, name in rates]
    yield from labelled("Groups", listed(texts, _MOST_GROUPS))


def _differences(trials: Iterable[Trial], impure: frozenset[str]) -> Iterator[Line]:
    """For each case whose output varied, two outputs around where they first differ."""
    for name, outputs in islice(varying_outputs(trials, impure).items(), _MOST_EXAMPLES):
        yield Line()
        yield from labelled("varied", name, "yellow")
        shared = shared_length(*outputs)
        start, end = max(0, shared - _BEFORE_DIFFERENCE), shared + _AFTER_DIFFERENCE
        for sign, text in zip("-+", outputs, strict=True):
            line = f"{sign} {'...' * (start > 0)}{text[start:end]}{'...' * (len(text) > end)}"
            yield Line(" " * LABEL_WIDTH, f"  {plain(line)}")


def _all_troubles(run: Summary, trials: Iterable[Trial], location: str) -> Iterator[Line]:
    names = troubled_cases(run)
    shown = names[: max(_MOST_CASES, min(len(run.regressions), 20))]
    examples = example_trials(trials, shown[: max(_MOST_EXAMPLES, len(run.regressions))])
    if names:
        yield Line()
    for name in shown:
        yield from _case(run, name, examples.get(name))
    if len(names) > len(shown):
        yield from labelled("", f"and {len(names) - len(shown):,} more in summary.json")
    yield from _see_why(run, [name for name in shown if name in examples], location)


def _main_troubles(
    run: Summary, trials: Iterable[Trial], blamed: list[str], location: str
) -> Iterator[Line]:
    """An example of each blamed case and of one error, with no error told twice. The other troubled
    cases share a line for each status."""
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
            mark = ", replayed" * run.cases[name].has_replays
            tally = f" (passed {out_of(taken)}{mark})" if taken.failures else ""
            others[trouble_word(run, name)].append(name + tally)
    for word, alike in others.items():
        also = "also " if any(trouble_word(run, name) == word for name in shown.values()) else ""
        yield from labelled(word, also + listed(alike, _MOST_EXAMPLES), _colour_of(word))
    yield from _see_why(run, [name for name in wanted or names[:1] if name in examples], location)


def _colour_of(word: str) -> str:
    return "yellow" if word in ("flaky", "errored") else "red"


def _case(run: Summary, name: str, example: Trial | None) -> Iterator[Line]:
    word = trouble_word(run, name)
    yield from labelled(word, f"{name}: {case_text(run.cases[name], run.origin)}", _colour_of(word))
    for label, text in what_went_wrong(example).items() if example else ():
        whole = f"{label}: {plain(_PYTEST_WORKINGS.sub('', text))}"
        room = 2 * (terminal_width() - LABEL_WIDTH) - 20
        cut = whole if len(whole) <= room else f"{whole[:room]}..."
        yield from labelled("", cut, margin=" " * (LABEL_WIDTH + 1))


def _see_why(run: Summary, names: Sequence[str], location: str) -> Iterator[Line]:
    for name in names[:1]:
        # Right-to-left text draws the digits of a run's id to its other side, but not a path.
        command = show_command(name, location if is_right_to_left(name) else run.run_id)
        yield Line("See why".ljust(LABEL_WIDTH), plain(command))
