"""What `nofluke show` prints of one case."""

from collections.abc import Iterator, Sequence
from typing import Any

import click
import msgspec

from nofluke.analysis.case_study import CaseStudy, Contrast, TrialGroup, shown_steps
from nofluke.formats.escape import plain
from nofluke.formats.storable import abridged
from nofluke.model.summary import UNFINISHED, Summary
from nofluke.model.trial import Trial
from nofluke.report import case_words as words
from nofluke.report.figures import case_text, run_date, run_facts
from nofluke.report.reasons import IS_UNFINISHED, trouble_word
from nofluke.report.replay import case_remark, difference_title
from nofluke.report.word_diff import Marks, line_diff, marked_words, shortened_pair

_COLOURS = {"pass": "green", "fail": "red", "error": "yellow"}
_MOST_GROUPS = 8
_SIGN_COLOURS = {"-": "red", "+": "green", " ": None}
_MOST_INPUT, _MOST_ANSWER, _MOST_IN_A_DIFF = 1500, 600, 2000


def case_lines(study: CaseStudy, run_name: str | None) -> Iterator[str]:
    """The case in brief. `run_name` is how the user named the run, for the suggested command."""
    yield from _heading(study, _MOST_INPUT)
    yield from _difference(study)
    yield from _groups(study, "What happened", study.groups)
    yield from _dialogue(study)
    for title, groups, other in words.other_versions(study):
        heading = f"{title}: {words.tally_text(groups)}"
        yield from _groups(study, heading, groups, other and other.run)
    for contrast in study.contrasts:
        yield from _contrast(study, contrast)
    yield ""
    yield from map(plain, words.lacks(study))
    if study.groups:
        example = words.trial_name(study, study.groups[0].trials[0])
        command = words.show_command(study.evidence.case, run_name, "--trial", example)
        yield plain(f"One trial in full: {command}")


def trial_lines(study: CaseStudy, trials: Sequence[Trial]) -> Iterator[str]:
    """The trials in full, with everything that is stored of them."""
    yield from _heading(study, None)
    yield from _difference(study)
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
        return {"outcome": group.outcome, "text": words.group_text(study, group), "trials": names}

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
        "difference": study.difference,
        "same_replies": next(
            (
                {"change": each.trial, "base": each.other}
                for each in study.contrasts
                if each.source == "same_replies"
            ),
            None,
        ),
    }


def _heading(study: CaseStudy, most: int | None) -> Iterator[str]:
    run, name = study.run, study.evidence.case
    case = run.cases[name]
    is_whole = study.trials and not (case.replay and case.replay.kept_from)
    tally = words.tally_text(study.groups) if is_whole else case_text(case)
    if is_whole and (extra := case.confirmation.total):
        tally += f" ({extra:,} beyond the plan, to check it)"
    is_troubled = case.failures or case.errors or name in run.outside_changes
    status = "quarantined" if case.quarantined else is_troubled and trouble_word(run, name)
    yield _bold(name) + plain(f": {status}, {tally}" if status else f": {tally}")
    yield plain(", ".join([*filter(None, [case.source]), *run_facts(run), run_date(run)]))
    if UNFINISHED in run.flags:
        yield IS_UNFINISHED
    if remark := case_remark(case):
        yield plain(remark)
    for title, value in (
        ("Input", words.asked_of(study.evidence)),
        ("Expected", study.evidence.expect),
    ):
        if value is not None:
            text = words.data_text(value)
            yield from ("", _bold(title), *_block(abridged(text, most or len(text)), "  "))


def _difference(study: CaseStudy) -> Iterator[str]:
    if (found := study.difference) is None:
        return
    yield from ("", _bold(f"{difference_title(found)} (- before, + now)"))
    for sign, text, marks in line_diff(
        _plain_lines(found.before), _plain_lines(found.now), _MOST_IN_A_DIFF
    ):
        start = click.style(sign, _SIGN_COLOURS[sign], bold=True)
        yield from (f"  {start} {line}" for line in _marked(text, marks, sign).split("\n"))


def _dialogue(study: CaseStudy) -> Iterator[str]:
    for trial in (group.trials[0] for group in study.groups[:1]):
        if lines := list(words.dialogue_lines(trial)):
            yield from ("", _bold(f"The conversation of trial {words.trial_name(study, trial)}"))
            yield from (f"  {plain(line)}" for line in lines)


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
        yield f"{count} {plain(words.group_text(study, group))}  {which}"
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
    texts = shortened_pair(_plain_lines(ours), _plain_lines(theirs), _MOST_ANSWER)
    for sign, text, marks in zip("-+", texts, marked_words(*texts), strict=True):
        first, *rest = _marked(text, marks, sign).split("\n")
        yield f"    {click.style(sign, _SIGN_COLOURS[sign], bold=True)} {first}"
        yield from (f"      {line}" for line in rest)


def _marked(text: str, marks: Marks, sign: str) -> str:
    pieces, at = [], 0
    for start, end in marks:
        pieces += [text[at:start], click.style(text[start:end], _SIGN_COLOURS[sign], bold=True)]
        at = end
    return "".join([*pieces, text[at:]])


def _plain_lines(text: str) -> str:
    return "\n".join(map(plain, _split(text)))


def _block(text: str, indent: str) -> Iterator[str]:
    return ((indent + plain(line)).rstrip() for line in _split(text))


def _split(text: str) -> list[str]:
    return text.replace("\r\n", "\n").expandtabs(4).split("\n")


def _bold(text: str) -> str:
    return click.style(plain(text), bold=True)
