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
_MOST_ANSWERS_APART = 3
_ANSWERS_SEARCHED = 100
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
    outcome, likeness, _, _ = groups[0]
    if outcome == "pass":
        return [_joined(groups, "varied", "")] if groups[1:] else groups
    merged = []
    if likeness == "said" and len(groups) > _MOST_ANSWERS_APART:
        right = {word for answer in right_answers for word in _words(answer)}
        while found := _telling_phrase(groups[:_ANSWERS_SEARCHED], right):
            phrase, having = found
            merged.append(_joined([groups[at] for at in having], "phrase", phrase))
            groups = [group for at, group in enumerate(groups) if at not in having]
    lone = [group for group in groups if len(group.trials) == 1]
    if len(lone) <= _MOST_ANSWERS_APART:
        return merged + groups
    return [*merged, *(g for g in groups if g.trials[1:]), _joined(lone, "varied", "")]


def _joined(groups: list[Group], likeness: Likeness, shared: str) -> Group:
    """The commonest answer stands for the rest."""
    by_size = sorted(groups, key=lambda group: -len(group.trials))
    return Group(groups[0].outcome, likeness, shared, [t for g in by_size for t in g.trials])


def _words(text: str) -> list[str]:
    words = text.split(maxsplit=_WORDS_SEARCHED)[:_WORDS_SEARCHED]
    return [word.strip(".,;:!?\"'*()[]{}") for word in words]


def _telling_phrase(groups: list[Group], right: set[str]) -> tuple[str, list[int]] | None:
    """A phrase that a third of the answers have, around a word that no right answer has.

    One plain word tells little. The phrase must hold a figure, or else be three words long and
    join only answers that came once.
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
