"""Sort one case's trials by what went wrong in them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from nofluke.model.trial import CheckResult, Outcome, Trial

# What the trials of a group share. said: the whole output. phrase: part of it. called: the tools.
# message: why they ended with no answer. varied: only the check that they failed, or passing.
Likeness = Literal["said", "phrase", "called", "message", "varied"]

_TOOL_CHECKS = {"tool_called", "forbidden_tools", "tool_order", "max_tool_calls"}
_ORDER: dict[Outcome, int] = {"fail": 0, "error": 1, "pass": 2}
# Request ids, addresses and times make one fault read differently each time.
_INCIDENTAL = re.compile(r"\b(?=[\w-]{0,64}\d)[\w-]{8,}|\d+\.\d+")
_MOST_LONE_ANSWERS = 3
_WORDS_SEARCHED, _LONGEST_PHRASE = 500, 12


class Group(NamedTuple):
    """`shared` is the output, the phrase, the tools' names or the message."""

    outcome: Outcome
    likeness: Likeness
    shared: str
    trials: list[Trial]


def deciding_checks(trial: Trial) -> list[CheckResult]:
    return [
        check
        for check in trial.checks
        if check.outcome == trial.outcome != "pass" and (check.blocking or check.outcome == "error")
    ]


def grouped(trials: Sequence[Trial], right_answers: Sequence[str] = ()) -> list[Group]:
    """Failures first, and the commonest first. No phrase of `right_answers` explains a failure."""
    by_cause: dict[object, dict[object, Group]] = defaultdict(dict)
    for trial in trials:
        likeness, shared = _what_it_did(trial)
        cause = (trial.outcome, likeness, *(check.check for check in deciding_checks(trial)))
        key = _INCIDENTAL.sub("", shared) if likeness == "message" else " ".join(shared.split())
        empty = Group(trial.outcome, likeness, shared, [])
        by_cause[cause].setdefault(key, empty).trials.append(trial)
    groups = [g for alike in by_cause.values() for g in _merged([*alike.values()], right_answers)]
    return sorted(groups, key=lambda group: (_ORDER[group.outcome], -len(group.trials)))


def _what_it_did(trial: Trial) -> tuple[Likeness, str]:
    checks = deciding_checks(trial)
    if trial.outcome == "error":
        return "message", trial.message or "; ".join(f"{c.check}: {c.got}" for c in checks)
    if checks and all(check.check in _TOOL_CHECKS for check in checks):
        return "called", ", ".join(call.name for call in trial.tool_calls)
    if trial.output is not None:
        return "said", trial.output or trial.refusal or ""
    return ("message", trial.message) if trial.message else ("varied", "")


def _merged(groups: list[Group], right_answers: Sequence[str]) -> list[Group]:
    """A model seldom says the very same twice, and a list of lone answers would explain nothing."""
    lone = [group for group in groups if len(group.trials) == 1]
    if len(lone) <= _MOST_LONE_ANSWERS:
        return groups
    merged, first = [group for group in groups if len(group.trials) > 1], lone[0]
    if (first.outcome, first.likeness) == ("fail", "said"):
        right = {word for answer in right_answers for word in _words(answer)}
        while found := _telling_phrase([group.shared for group in lone], right):
            phrase, having = found
            trials = [lone[at].trials[0] for at in having]
            merged.append(Group("fail", "phrase", phrase, trials))
            lone = [group for at, group in enumerate(lone) if at not in having]
    if len(lone) <= 1:
        return merged + lone
    return [*merged, Group(first.outcome, "varied", "", [group.trials[0] for group in lone])]


def _words(text: str) -> list[str]:
    words = text.split(maxsplit=_WORDS_SEARCHED)[:_WORDS_SEARCHED]
    return [word.strip(".,;:!?\"'*()") for word in words]


def _telling_phrase(outputs: list[str], right: set[str]) -> tuple[str, list[int]] | None:
    """A phrase that at least a third of the outputs have, around a word that no right answer has.

    One plain word tells little, so the phrase must hold a figure or be three words long.
    """
    texts = list(map(_words, outputs))
    having = Counter(word for words in texts for word in dict.fromkeys(words) if word not in right)
    common = [w for w, number in having.items() if w and number >= max(2, len(texts) / 3)]
    for word in sorted(common, key=lambda w: (not _has_figure(w), -having[w]))[:10]:
        places = {at: words.index(word) for at, words in enumerate(texts) if word in words}
        after = [texts[at][place:] for at, place in places.items()]
        before = [texts[at][:place][::-1] for at, place in places.items()]
        phrase = [*reversed(_shared_start(before)[:3]), *_shared_start(after)][:_LONGEST_PHRASE]
        if _has_figure(word) or len(phrase) >= 3:
            return " ".join(phrase), list(places)
    return None


def _has_figure(word: str) -> bool:
    return any(map(str.isdecimal, word))


def _shared_start(texts: list[list[str]]) -> list[str]:
    alike = takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))
    return [words[0] for words in alike]
