"""One case in one run: its trials grouped by what went wrong, and set beside a right answer."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import zip_longest
from typing import Literal, NamedTuple

from nofluke.model.recording import Difference
from nofluke.model.summary import Summary
from nofluke.model.transcript import calls_in
from nofluke.model.trial import REPLAY_PHASES, CaseEvidence, CheckResult, Outcome, Step, Trial
from nofluke.model.words import shared_length

# Where the second trial of a contrast comes from.
ContrastSource = Literal["this_run", "base", "same_replies", "other_run"]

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


class OtherRun(NamedTuple):
    """The same case in another run, which `name` stands for in a sentence. `is_asked_for` is False
    if the user did not name that run, and it was only searched for a right answer."""

    run: Summary
    trials: Sequence[Trial]
    name: str
    is_asked_for: bool = True


class Contrast(NamedTuple):
    """Two trials to show side by side, and where their steps differ."""

    trial: Trial
    other: Trial
    source: ContrastSource
    divergences: list[Divergence]
    other_run: OtherRun | None = None

    @property
    def differs(self) -> bool:
        sides = {(each.outcome, each.output) for each in (self.trial, self.other)}
        return bool(self.divergences) or len(sides) > 1


@dataclass(frozen=True)
class CaseStudy:
    """One case's evidence in one run, which `name` stands for. `trials` come from `counted_trials`,
    and `replays` are those that only compared the two versions."""

    run: Summary
    evidence: CaseEvidence
    trials: Sequence[Trial]
    replays: Sequence[Trial] = ()
    others: Sequence[OtherRun] = ()
    name: str = "this run"

    @cached_property
    def groups(self) -> list[TrialGroup]:
        return self._grouped(without_base(self.trials))

    @cached_property
    def base_groups(self) -> list[TrialGroup]:
        return self._grouped([trial for trial in self.trials if trial.on_base])

    @cached_property
    def other_groups(self) -> list[tuple[OtherRun, list[TrialGroup]]]:
        return [(other, self._grouped(without_base(other.trials))) for other in self.others]

    @cached_property
    def difference(self) -> Difference | None:
        """The earliest request that the change did not send as it was recorded."""
        found = (trial.difference for trial in without_base((*self.replays, *self.trials)))
        return min(filter(None, found), key=lambda each: each.request, default=None)

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """The pairs of trials to show side by side.

        First comes what moved against each run that the user named. Then comes the commonest
        failure beside a passing trial, the base commit's by preference, or else what was mended.
        """
        moves = [
            _what_moved(self.groups, groups, "other_run", other)
            for other, groups in self.other_groups
            if other.is_asked_for and groups and self.groups
        ]
        found = [each for each in moves if each.differs] or moves[:1]
        if last := self._on_the_same_replies() or self._beside_a_pass() or self._mended():
            is_shown = any(e.trial is last.trial and e.other.outcome == "pass" for e in found)
            found += [] if is_shown else [last]
        return [each for each in found if _has_content(each.trial) and _has_content(each.other)]

    def _on_the_same_replies(self) -> Contrast | None:
        """The nth paired replay of the change got the same replies as the nth of the base."""
        replay = self.run.cases[self.evidence.case].replay
        paired = sorted((t for t in self.replays if t.purpose == "pair"), key=lambda t: t.repeat)
        pairs = zip(without_base(paired), (t for t in paired if t.on_base), strict=False)
        for ours, theirs in pairs if replay and replay.base_on_same_replies else ():
            if (ours.outcome, theirs.outcome) == ("fail", "pass"):
                # The model said the same on both sides, so only what the code did can differ.
                found = [each for each in divergences(ours, theirs) if _is_about_tools(each)]
                return Contrast(ours, theirs, "same_replies", found)
        return None

    def _beside_a_pass(self) -> Contrast | None:
        choices: list[tuple[list[Trial], ContrastSource, OtherRun | None]] = [
            (_with_outcome(self.base_groups, "pass"), "base", None),
            (_with_outcome(self.groups, "pass"), "this_run", None),
        ]
        choices += ((_with_outcome(g, "pass"), "other_run", run) for run, g in self.other_groups)
        choices.append((_with_outcome(self.base_groups, "fail"), "base", None))
        for trials, source, other in choices if _with_outcome(self.groups, "fail") else ():
            if trials:
                return _closest(self.groups[0].trials[0], trials, source, other)
        return None

    def _mended(self) -> Contrast | None:
        is_mended = _with_outcome(self.groups, "pass") and _with_outcome(self.base_groups, "fail")
        is_changed = self.run.cases[self.evidence.case].replay_state != "unchanged"
        return (
            _what_moved(self.groups, self.base_groups, "base") if is_mended and is_changed else None
        )

    def _grouped(self, trials: Sequence[Trial]) -> list[TrialGroup]:
        every = (*self.trials, *(trial for other in self.others for trial in other.trials))
        right = [trial.output for trial in every if trial.outcome == "pass" and trial.output]
        return grouped(trials, [str(self.evidence.input), *right[:_MOST_TRIED]])


def without_base(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if not trial.on_base]


def counted_trials(journal: Iterable[Trial]) -> list[Trial]:
    """One case's trials, planned ones first, without the errors that a resume took again."""
    kept: dict[tuple[str, int], Trial] = {}
    for trial in (each for each in journal if each.phase not in REPLAY_PHASES):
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
    return [first] if second is None or _is_about_tools(first) else [first, second]


def _is_about_tools(found: Divergence) -> bool:
    return any(step and step.kind == "tool" for step in (found.step, found.other_step))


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


def _closest(
    trial: Trial, others: Sequence[Trial], source: ContrastSource, run: OtherRun | None = None
) -> Contrast:
    """Pair `trial` with the trial that matches it for the most steps, to isolate the difference."""
    tried = (
        Contrast(trial, each, source, divergences(trial, each), run)
        for each in others[:_MOST_TRIED]
    )
    return max(
        tried, key=lambda found: [each.number for each in found.divergences[::-1]] or [math.inf]
    )


def _what_moved(
    ours: list[TrialGroup],
    theirs: list[TrialGroup],
    source: ContrastSource,
    run: OtherRun | None = None,
) -> Contrast:
    """From each side, the outcome that it has more of than the other, or else its usual one."""
    mine, other = _typical_of(ours, theirs), _typical_of(theirs, ours)
    unlike = [each for each in other.trials if each.output != mine.trials[0].output]
    return _closest(mine.trials[0], unlike or other.trials, source, run)


def _typical_of(groups: list[TrialGroup], beside: list[TrialGroup]) -> TrialGroup:
    ours, theirs = _shares(groups), _shares(beside)
    graded = [group for group in groups if group.outcome != "error"]
    # A few errors say less than any wrong answer does.
    return max(
        graded or groups,
        key=lambda g: (ours[g.outcome] - theirs[g.outcome], ours[g.outcome], len(g.trials)),
    )


def _shares(groups: list[TrialGroup]) -> dict[Outcome, Fraction]:
    outcomes = Counter(trial.outcome for group in groups for trial in group.trials)
    graded = outcomes["pass"] + outcomes["fail"] or 1
    return {outcome: Fraction(outcomes[outcome], graded) for outcome in _ORDER}


def _with_outcome(groups: Sequence[TrialGroup], outcome: str) -> list[Trial]:
    return [trial for group in groups if group.outcome == outcome for trial in group.trials]


def _has_content(trial: Trial) -> bool:
    return trial.output is not None or bool(shown_steps(trial)) or trial.outcome != "pass"


def grouped(trials: Sequence[Trial], right_answers: Sequence[str] = ()) -> list[TrialGroup]:
    """Group trials by what went wrong: failures first, and the commonest first.

    A word that is in one of `right_answers` is never taken to explain a failure.
    """
    by_cause: dict[object, dict[object, TrialGroup]] = defaultdict(dict)
    for trial in trials:
        likeness, shared = _what_it_did(trial)
        cause = (trial.outcome, likeness, *(check.check for check in _deciding_checks(trial)))
        key = without_incidentals(shared) if likeness == "message" else " ".join(shared.split())
        empty = TrialGroup(trial.outcome, likeness, shared, [])
        by_cause[cause].setdefault(key, empty).trials.append(trial)
    groups = [g for alike in by_cause.values() for g in _merged([*alike.values()], right_answers)]
    return sorted(groups, key=lambda group: (_ORDER[group.outcome], -len(group.trials)))


def without_incidentals(message: str) -> str:
    return _INCIDENTAL.sub("", message)


def error_of(trial: Trial) -> str | None:
    """What kept a trial from giving an answer, or from being graded."""
    if trial.outcome == "error":
        return _what_it_did(trial)[1]
    return trial.message if trial.raised else None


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
    only_called = trial.tool_calls and trial.output == "" and not trial.refusal
    if only_called or (checks and all(check.check in _TOOL_CHECKS for check in checks)):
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
        lead, rest = before[0][: min(2, shared_length(*before))], after[0][: shared_length(*after)]
        phrase = [*reversed(lead), *rest][:_LONGEST_PHRASE]
        are_lone = all(len(groups[at].trials) == 1 for at in places)
        if _has_figure(word) or (len(phrase) >= 3 and are_lone):
            return " ".join(phrase), list(places)
    return None


def _has_figure(word: str) -> bool:
    return any(map(str.isdecimal, word))
