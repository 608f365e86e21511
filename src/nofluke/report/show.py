"""What `nofluke show` prints of one case."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import click
import msgspec

from nofluke.analysis.case_study import CaseStudy, Contrast, TrialGroup, shown_steps
from nofluke.analysis.word_diff import Marks, marked_words
from nofluke.formats.escape import plain
from nofluke.formats.storable import abridged
from nofluke.model.summary import UNFINISHED, Summary
from nofluke.model.trial import Trial
from nofluke.report import case_words as words
from nofluke.report.figures import case_text, run_date, run_facts
from nofluke.report.reasons import IS_UNFINISHED, trouble_word

_COLOURS = {"pass": "green", "fail": "red", "error": "yellow"}
_MOST_GROUPS = 8
_MOST_INPUT, _MOST_ANSWER, _BEFORE_DIFFERENCE = 1500, 600, 120


def case_lines(study: CaseStudy, run_name: str | None) -> Iterator[str]:
    """The case in brief. `run_name` is how the user named the run, for the suggested command."""
    yield from _heading(study, _MOST_INPUT)
    yield from _groups(study, "What happened", study.groups)
    for title, groups, run in words.other_versions(study):
        yield from _groups(study, f"{title}: {words.tally_text(groups)}", groups, run)
    for contrast in study.contrasts:
        yield from _contrast(study, contrast)
    yield ""
    yield from map(plain, words.lacks(study))
    if study.groups:
        example = words.trial_name(study, study.groups[0].trials[0])
        command = ["nofluke", "show", study.evidence.case, *filter(None, [run_name])]
        yield plain(f"One trial in full: {shlex.join(command)} --trial {example}")


def trial_lines(study: CaseStudy, trials: Sequence[Trial]) -> Iterator[str]:
    """The trials in full, with everything that is stored of them."""
    yield from _heading(study, None)
    for trial in trials:
        title = f"Trial {words.trial_name(study, trial)} {words.OUTCOME_WORDS[trial.outcome]}"
        facts = ", ".join(words.trial_facts(trial))
        yield ""
        yield click.style(title, _COLOURS[trial.outcome], bold=True) + plain(f"  {facts}").rstrip()
        for number, step in enumerate(shown_steps(trial), 1):
            yield _bold(f"  Step {number}: {words.step_label(step)}")
            yield from _block(words.step_text(step), "    ")
        for label, text in words.trial_parts(trial):
            yield _bold(f"  {label}")
            yield from _block(text, "    ")
    if lacking := list(words.lacks(study)):
        yield from ("", *map(plain, lacking))


def case_json(study: CaseStudy, trials: Sequence[Trial]) -> dict[str, Any]:
    def group_json(group: TrialGroup) -> dict[str, Any]:
        names = [words.trial_name(study, trial) for trial in group.trials]
        return {"outcome": group.outcome, "text": words.group_text(group), "trials": names}

    return {
        "case": study.evidence.case,
        "run_id": study.run.run_id,
        "input": study.evidence.input,
        "expect": study.evidence.expect,
        "trials": [
            {"trial": words.trial_name(study, trial), **msgspec.structs.asdict(trial)}
            for trial in trials
        ],
        "groups": list(map(group_json, study.groups)),
        "notes": list(words.lacks(study)),
    }


def _heading(study: CaseStudy, most: int | None) -> Iterator[str]:
    run, name = study.run, study.evidence.case
    case = run.cases[name]
    tally = words.tally_text(study.groups) if study.trials else case_text(case)
    if extra := case.confirmation.total:
        tally += f" ({extra:,} beyond the plan, to check it)"
    is_troubled = case.failures or case.errors or name in run.outside_changes
    status = "quarantined" if case.quarantined else is_troubled and trouble_word(run, name)
    yield _bold(name) + plain(f": {status}, {tally}" if status else f": {tally}")
    yield plain(", ".join([*filter(None, [case.source]), *run_facts(run), run_date(run)]))
    if UNFINISHED in run.flags:
        yield IS_UNFINISHED
    for title, value in (("Input", study.evidence.input), ("Expected", study.evidence.expect)):
        if value is not None:
            text = words.data_text(value)
            yield from ("", _bold(title), *_block(abridged(text, most or len(text)), "  "))


def _groups(
    study: CaseStudy, title: str, groups: Sequence[TrialGroup], run: Summary | None = None
) -> Iterator[str]:
    if not groups:
        return
    yield from ("", _bold(title))
    first_pass = next((group for group in groups if group.outcome == "pass"), None)
    shown = [g for at, g in enumerate(groups) if at < _MOST_GROUPS or g is first_pass]
    for group in shown:
        names = [words.trial_name(study, trial, run) for trial in group.trials]
        count = click.style(f"  {len(names):,} {words.TIMES}", _COLOURS[group.outcome], bold=True)
        which = click.style(f"({words.trials_named(names)})", dim=True)
        yield f"{count} {plain(words.group_text(group))}  {which}"
        yield from (f"      {plain(reason)}" for reason in words.group_reasons(group))
    if more := sum(len(g.trials) for g in groups) - sum(len(g.trials) for g in shown):
        yield f"  and {more:,} more, which --all shows"


def _contrast(study: CaseStudy, contrast: Contrast) -> Iterator[str]:
    ours, theirs = words.contrast_titles(study, contrast)
    yield from ("", _bold("Side by side"), plain(f"  - {ours}"), plain(f"  + {theirs}"))
    for number, divergence in enumerate(contrast.divergences):
        yield f"  {words.divergence_text(divergence, is_first=number == 0)}:"
        steps = (divergence.step, divergence.other_step)
        labels = (f"{words.step_label(step)}: " if step else "" for step in steps)
        yield from _pair(*(next(labels) + words.step_text(step) for step in steps))
    yield f"  {words.answers_title(contrast)}:"
    yield from _pair(words.answer_text(contrast.trial), words.answer_text(contrast.other))


def _pair(ours: str, theirs: str) -> Iterator[str]:
    texts = ["\n".join(map(plain, _split(text))) for text in (ours, theirs)]
    marked = marked_words(*texts)
    first_difference = min((marks[0][0] for marks in marked if marks), default=0)
    is_long = max(map(len, texts)) > _MOST_ANSWER
    start = max(0, first_difference - _BEFORE_DIFFERENCE) if is_long else 0
    for sign, colour, text, marks in zip("-+", ("red", "green"), texts, marked, strict=True):
        first, *rest = _marked_from(start, text, marks, colour).split("\n")
        yield f"    {click.style(sign, colour, bold=True)} {first}"
        yield from (f"      {line}" for line in rest)


def _marked_from(start: int, text: str, marks: Marks, colour: str) -> str:
    end, pieces, at = start + _MOST_ANSWER, ["... "] * bool(start), start
    for low, high in (mark for mark in marks if mark[0] < end):
        pieces += [text[at:low], click.style(text[low : (at := min(high, end))], colour, bold=True)]
    return "".join([*pieces, text[at:end], " ..." * (len(text) > end)])


def _block(text: str, indent: str) -> Iterator[str]:
    return ((indent + plain(line)).rstrip() for line in _split(text))


def _split(text: str) -> list[str]:
    return text.replace("\r\n", "\n").expandtabs(4).split("\n")


def _bold(text: str) -> str:
    return click.style(plain(text), bold=True)
