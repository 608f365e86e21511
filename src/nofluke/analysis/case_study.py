"""One case in one run: its trials grouped by what went wrong, and set beside a right answer."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile, zip_longest
from typing import Literal, NamedTuple

from nofluke.model.summary import Summary
from nofluke.model.transcript import calls_in
from nofluke.model.trial import CaseEvidence, CheckResult, Outcome, Step, Trial

# Where the second trial of a contrast comes from.
ContrastSource = Literal["this_run", "base", "other_run"]

_MOST_TRIED = 20

# What the trials of a group share: the whole output ("said"), a part of it ("phrase"), the tools
# that they called ("called"), the reason for giving no answer ("message"), or only their outcome
# and failed checks ("varied").
Likeness = Literal["said", "phrase", "called", "message", "varied"]

_TOOL_CHECKS = {"tool_called", "forbidden_tools", "tool_order", "max_tool_calls"}
_ORDER: dict[Outcome, int] = {"fail": 0, "error": 1, "pass": 2}
# Request ids, addresses and times. They are ignored, or one fault would form many groups.
_INCIDENTAL = re.compile(r"\b(?=[\w-]{0,64}\d)[\w-]{8,}|\d+\.\d+")
_MOST_ANSWERS_APART = 3
_ANSWERS_SEARCHED = 100
_WORDS_SEARCHED, _LONGEST_PHRASE = 500, 12


class TrialGroup(NamedTuple):
    """Trials that went alike. `shared` is their output, phrase, tools' names or message."""

    outcome: Outcome
    likeness: Likeness
    shared: str
    trials: list[Trial]


class Divergence(NamedTuple):
    """Where two trials differ: each one's step number, from 1, and its step unless it had ended."""

    number: int
    step: Step | None
    other_number: int
    other_step: Step | None


class Contrast(NamedTuple):
    """Two trials to show side by side, and where their steps differ."""

    trial: Trial
    other: Trial
    source: ContrastSource
    divergences: list[Divergence]


class OtherRun(NamedTuple):
    """The same case in another run. `is_asked_for` is False if the user did not name that run, and
    it was only searched for a right answer."""

    run: Summary
    trials: Sequence[Trial]
    is_asked_for: bool = True


@dataclass(frozen=True)
class CaseStudy:
    """One case's evidence in one run. `trials` come from `counted_trials`."""

    run: Summary
    evidence: CaseEvidence
    trials: Sequence[Trial]
    other: OtherRun | None = None

    @cached_property
    def groups(self) -> list[TrialGroup]:
        return self._grouped(without_base(self.trials))

    @cached_property
    def base_groups(self) -> list[TrialGroup]:
        return self._grouped([trial for trial in self.trials if trial.on_base])

    @cached_property
    def other_groups(self) -> list[TrialGroup]:
        return self._grouped(without_base(self.other.trials)) if self.other else []

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """The pairs of trials to show side by side.

        If two runs are compared, the first pair is each run's usual answer. The other is the
        commonest failure beside a passing trial, the base commit's by preference.
        """
        found = []
        if self.other and self.other.is_asked_for and self.groups and self.other_groups:
            ours, theirs = _usual(self.groups), _usual(self.other_groups)
            found.append(_closest(ours.trials[0], theirs.trials, "other_run"))
        if self.groups and self.groups[0].outcome == "fail":
            choices: list[tuple[ContrastSource, list[Trial]]] = [
                ("base", _with_outcome(self.base_groups, "pass")),
                ("this_run", _with_outcome(self.groups, "pass")),
                ("other_run", _with_outcome(self.other_groups, "pass")),
                ("base", _with_outcome(self.base_groups, "fail")),
            ]
            for source, trials in choices:
                if trials:
                    found.append(_closest(self.groups[0].trials[0], trials, source))
                    break
        is_twice = len(found) == 2 and found[0].trial is found[1].trial
        shown = found[:1] if is_twice and found[0].other.outcome == "pass" else found
        return [each for each in shown if _has_content(each.trial) and _has_content(each.other)]

    def _grouped(self, trials: Sequence[Trial]) -> list[TrialGroup]:
        every = (*self.trials, *(self.other.trials if self.other else ()))
        right = [trial.output for trial in every if trial.outcome == "pass" and trial.output]
        return grouped(trials, [str(self.evidence.input), *right[:_MOST_TRIED]])


def without_base(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if not trial.on_base]


def counted_trials(journal: Iterable[Trial]) -> list[Trial]:
    """One case's trials, planned ones first, without the errors that a resume took again."""
    kept: dict[tuple[str, int], Trial] = {}
    for trial in journal:
        key = (trial.phase, trial.repeat)
        if key not in kept or kept[key].outcome == "error":
            kept[key] = trial
    return sorted(kept.values(), key=lambda t: (t.on_base, "confirmation" in t.phase, t.repeat))


def shown_steps(trial: Trial) -> tuple[Step, ...]:
    """The trial's steps, and a step for each tool call that the target reported beside them."""
    shown = {call.name for call in calls_in(trial.steps)}
    further = (call for call in trial.tool_calls if call.name not in shown)
    calls = (Step("tool", name=call.name, arguments=call.arguments) for call in further)
    return (*trial.steps, *calls)


def divergences(trial: Trial, other: Trial) -> list[Divergence]:
    """The first step that differs, and then the first tool call that differs.

    A model words its thoughts anew each time, so the first difference alone may say little.
    """
    ours, theirs = (list(enumerate(_steps_before_answer(each), 1)) for each in (trial, other))
    first = _first_difference(ours, theirs, len(ours), len(theirs))
    if first is None:
        return []
    tools = ([each for each in steps if each[1].kind == "tool"] for steps in (ours, theirs))
    second = _first_difference(next(tools), next(tools), len(ours), len(theirs))
    is_about_tools = any(step and step.kind == "tool" for step in (first.step, first.other_step))
    return [first] if second is None or is_about_tools else [first, second]


def _steps_before_answer(trial: Trial) -> tuple[Step, ...]:
    steps = shown_steps(trial)
    repeats_answer = steps and (steps[-1].kind, steps[-1].text) == ("assistant", trial.output)
    return steps[:-1] if repeats_answer else steps


def _first_difference(
    ours: list[tuple[int, Step]], theirs: list[tuple[int, Step]], our_total: int, their_total: int
) -> Divergence | None:
    for mine, other in zip_longest(ours, theirs):
        if mine is None or other is None or mine[1] != other[1]:
            return Divergence(*(mine or (our_total + 1, None)), *(other or (their_total + 1, None)))
    return None


def _closest(trial: Trial, others: Sequence[Trial], source: ContrastSource) -> Contrast:
    """Pair `trial` with the trial that matches it for the most steps, to isolate the difference."""
    tried = (
        Contrast(trial, each, source, divergences(trial, each)) for each in others[:_MOST_TRIED]
    )
    return max(
        tried, key=lambda found: [each.number for each in found.divergences[::-1]] or [math.inf]
    )


def _usual(groups: Sequence[TrialGroup]) -> TrialGroup:
    outcomes = Counter(trial.outcome for group in groups for trial in group.trials)
    return max(groups, key=lambda g: (g.outcome != "error", outcomes[g.outcome], len(g.trials)))


def _with_outcome(groups: Sequence[TrialGroup], outcome: str) -> list[Trial]:
    return [trial for group in groups if group.outcome == outcome for trial in group.trials]


def _has_content(trial: Trial) -> bool:
    return trial.output is not None or bool(trial.steps) or trial.outcome != "pass"


def grouped(trials: Sequence[Trial], right_answers: Sequence[str] = ()) -> list[TrialGroup]:
    """Group trials by what went wrong: failures first, and the commonest first.

    A word that is in one of `right_answers` is never taken to explain a failure.
    """
    by_cause: dict[object, dict[object, TrialGroup]] = defaultdict(dict)
    for trial in trials:
        likeness, shared = _what_it_did(trial)
        cause = (trial.outcome, likeness, *(check.check for check in _deciding_checks(trial)))
        key = _INCIDENTAL.sub("", shared) if likeness == "message" else " ".join(shared.split())
        empty = TrialGroup(trial.outcome, likeness, shared, [])
        by_cause[cause].setdefault(key, empty).trials.append(trial)
    groups = [g for alike in by_cause.values() for g in _merged([*alike.values()], right_answers)]
    return sorted(groups, key=lambda group: (_ORDER[group.outcome], -len(group.trials)))


def _deciding_checks(trial: Trial) -> list[CheckResult]:
    return [
        check
        for check in trial.checks
        if check.outcome == trial.outcome != "pass" and (check.blocking or check.outcome == "error")
    ]


def _what_it_did(trial: Trial) -> tuple[Likeness, str]:
    checks = _deciding_checks(trial)
    if trial.outcome == "error":
        return "message", trial.message or "; ".join(f"{c.check}: {c.got}" for c in checks)
    if checks and all(check.check in _TOOL_CHECKS for check in checks):
        return "called", ", ".join(call.name for call in trial.tool_calls)
    if trial.output is not None:
        return "said", trial.output or trial.refusal or ""
    return ("message", trial.message) if trial.message else ("varied", "")


def _merged(groups: list[TrialGroup], right_answers: Sequence[str]) -> list[TrialGroup]:
    """Merge groups that share a phrase or have one trial each. A model seldom gives the very same
    answer twice, and a list of single answers would explain nothing."""
    outcome, likeness, _, _ = groups[0]
    if outcome == "pass":
        return [_joined(groups, "varied", "")] if groups[1:] else groups
    merged = []
    if likeness == "said" and len(groups) > _MOST_ANSWERS_APART:
        right = {word for answer in right_answers for word in _words(answer)}
        while found := _shared_phrase(groups[:_ANSWERS_SEARCHED], right):
            phrase, having = found
            merged.append(_joined([groups[at] for at in having], "phrase", phrase))
            groups = [group for at, group in enumerate(groups) if at not in having]
    lone = [group for group in groups if len(group.trials) == 1]
    if len(lone) <= _MOST_ANSWERS_APART:
        return merged + groups
    return [*merged, *(g for g in groups if g.trials[1:]), _joined(lone, "varied", "")]


def _joined(groups: list[TrialGroup], likeness: Likeness, shared: str) -> TrialGroup:
    """Make one group of several. The commonest answer comes first, as the group's example."""
    by_size = sorted(groups, key=lambda group: -len(group.trials))
    return TrialGroup(groups[0].outcome, likeness, shared, [t for g in by_size for t in g.trials])


def _words(text: str) -> list[str]:
    words = text.split(maxsplit=_WORDS_SEARCHED)[:_WORDS_SEARCHED]
    return [word.strip(".,;:!?\"'*()[]{}") for word in words]


def _shared_phrase(groups: list[TrialGroup], right: set[str]) -> tuple[str, list[int]] | None:
    """A phrase that a third of the answers share, around a word that is in no right answer.

    One plain word tells little. So the phrase must hold a number, or else be three words long and
    join only answers that came once. Returns the phrase and the indexes of its groups.
    """
    texts = [_words(group.shared) for group in groups]
    having = Counter(word for words in texts for word in dict.fromkeys(words) if word not in right)
    common = [w for w, number in having.items() if w and number >= max(2, len(texts) / 3)]
    for word in sorted(common, key=lambda w: (not _has_figure(w), -having[w]))[:10]:
        places = {at: words.index(word) for at, words in enumerate(texts) if word in words}
        after = [texts[at][place:] for at, place in places.items()]
        before = [texts[at][:place][::-1] for at, place in places.items()]
        phrase = [*reversed(_shared_start(before)[:2]), *_shared_start(after)][:_LONGEST_PHRASE]
        are_lone = all(len(groups[at].trials) == 1 for at in places)
        if _has_figure(word) or (len(phrase) >= 3 and are_lone):
            return " ".join(phrase), list(places)
    return None


def _has_figure(word: str) -> bool:
    return any(map(str.isdecimal, word))


def _shared_start(texts: list[list[str]]) -> list[str]:
    alike = takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))
    return [words[0] for words in alike]
