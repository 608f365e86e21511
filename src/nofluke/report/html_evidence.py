"""Each case's input, trials and steps for the HTML pages, in as much detail as there is room for.

Every text is stored once, and named by its index in `texts`. The room is shared out from the
smallest case up, so that what a small case does not use goes to the larger ones.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from nofluke.analysis.case_study import (
    CaseStudy,
    Contrast,
    OtherRun,
    TrialGroup,
    error_of,
    shown_steps,
)
from nofluke.formats.escape import visible, visible_lines
from nofluke.formats.storable import abridged
from nofluke.model.trial import Step, Trial
from nofluke.model.words import counted
from nofluke.report import case_words as words
from nofluke.report.replay import difference_title
from nofluke.report.view import OpenRun, study_of
from nofluke.report.word_diff import line_diff, marked_words, shortened_pair

_WHOLE = 10**9
_SHARES_OF_A_TROUBLED_CASE = 4
_MOST_GROUPS = 20
_MOST_IN_A_DIFF = 4000


class _DetailLevel(NamedTuple):
    """How many characters are kept of a step, of a step in an example trial, and of other text, and
    how many trials are listed."""

    step: int
    example_step: int
    text: int
    trials: int = 200


# From most to least. Outputs are cut last, since the page's search reads them.
_DETAILS = (
    _DetailLevel(_WHOLE, _WHOLE, _WHOLE),
    _DetailLevel(1000, 4000, _WHOLE),
    _DetailLevel(0, 2000, _WHOLE),
    _DetailLevel(0, 500, _WHOLE),
    _DetailLevel(0, 120, _WHOLE),
    _DetailLevel(0, 120, 4000, 50),
    _DetailLevel(0, 120, 1000, 20),
    _DetailLevel(0, 120, 300, 10),
    _DetailLevel(0, 0, 120, 2),
)
_LEFT_OUT = {
    "steps": "some steps",
    "text": "the middle of long inputs and outputs",
    "trials": "some trials",
    "all": "everything but the counts",
}


class PageEvidence(NamedTuple):
    """Each case's record, the texts that they refer to, and a sentence on what did not fit."""

    cases: list[msgspec.Raw]
    texts: list[str]
    left_out: str | None


def page_evidence(
    run: OpenRun,
    compared: Sequence[OpenRun],
    earlier: Sequence[OpenRun],
    names: Sequence[str],
    troubled: Collection[str],
    room: int,
) -> PageEvidence:
    """The evidence of the cases `names`, in `room` bytes. A troubled case gets more of them."""
    shares = {name: _SHARES_OF_A_TROUBLED_CASE if name in troubled else 1 for name in names}
    texts, found, cuts, shares_left = _Texts(), {}, Counter[str](), sum(shares.values())
    for name in sorted(names, key=lambda name: run.records.size_of(name) / shares[name]):
        study = study_of(name, run, compared, earlier)
        record, size, cut = _fitted(study, texts, room * shares[name] // shares_left)
        found[name], room, shares_left = record, room - size, shares_left - shares[name]
        cuts.update(cut)
    parts = [
        f"{what} in {counted(cuts[key], 'case')}" for key, what in _LEFT_OUT.items() if cuts[key]
    ]
    left_out = (
        f"To stay small, this page leaves out {', and '.join(parts)}. "
        + "The search does not see what was left out. " * bool(cuts.keys() - {"steps"})
        + "`nofluke show CASE --all` has all that the run stored."
    )
    return PageEvidence([found[name] for name in names], texts.shown, left_out if parts else None)


def _fitted(study: CaseStudy, texts: "_Texts", room: int) -> tuple[msgspec.Raw, int, set[str]]:
    for detail in _DETAILS:
        before, maker = len(texts.shown), _CaseRecord(study, texts, detail)
        record = msgspec.json.encode(maker.record())
        if (size := len(record) + 1 + texts.bytes_since(before)) <= room:
            return msgspec.Raw(record), size, maker.cut
        texts.forget_since(before)
    return msgspec.Raw(b"0"), 2, {"all"}


class _Texts:
    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self.shown: list[str] = []

    def place_of(self, text: str) -> int:
        if (place := self._places.setdefault(text, len(self.shown))) == len(self.shown):
            self.shown.append(visible_lines(text))
        return place

    def bytes_since(self, count: int) -> int:
        encoded = msgspec.json.encode(self.shown[count:])
        return len(encoded) + (len("\\u003c") - 1) * encoded.count(b"<")

    def forget_since(self, count: int) -> None:
        while len(self.shown) > count:
            self._places.popitem()
            self.shown.pop()


class _CaseRecord:
    """What the page's script draws for one case. `cut` says what did not fit."""

    def __init__(self, study: CaseStudy, texts: _Texts, detail: _DetailLevel) -> None:
        self._study, self._detail, self._place = study, detail, texts.place_of
        self._examples = [group.trials[0] for group in study.groups[:1]]
        self._examples += [trial for each in study.contrasts for trial in each[:2]]
        self._versions = [(f"In {study.name}", study.groups, None), *words.other_versions(study)]
        self.cut: set[str] = set()

    def record(self) -> dict[str, Any]:
        study, listed = self._study, self._chosen_trials()
        every = [trial for _, groups, _ in self._versions for g in groups for trial in g.trials]
        # If there is room, the page's search also gets the outputs of unlisted trials.
        searched = every if self._detail.text == _WHOLE else [trial for trial, _ in listed]
        found = {
            "input": self._data(words.asked_of(study.evidence)),
            "expect": self._data(study.evidence.expect),
            "difference": self._difference(),
            "sections": self._sections(),
            "contrasts": list(map(self._contrast, study.contrasts)),
            "trials": [self._trial(*each) for each in listed],
            "more": len(every) - len(listed),
            "outputs": sorted({self._text(t.output) for t in searched if t.output}),
            "errors": sorted({self._text(text) for text in map(error_of, searched) if text}),
            "notes": list(map(self._place, words.lacks(study))),
            "cut": bool(self.cut),
        }
        return {key: value for key, value in found.items() if value not in ([], None)}

    def _chosen_trials(self) -> list[tuple[Trial, OtherRun | None]]:
        """The trials to list. Every group gets one before any gets two, so no failure is lost."""
        groups = [(group, other) for _, groups, other in self._versions for group in groups]
        places = [(at, n) for n, (g, _) in enumerate(groups) for at in range(len(g.trials))]
        if len(places) > self._detail.trials:
            self.cut.add("trials")
        kept = [
            (n, at > 0, groups[n][0].trials[at]) for at, n in sorted(places)[: self._detail.trials]
        ]
        kept.sort(key=lambda each: (*each[:2], each[2].phase != "planned", each[2].repeat))
        return [(trial, groups[n][1]) for n, _, trial in kept]

    def _difference(self) -> tuple[int, list[Any]] | None:
        if (found := self._study.difference) is None:
            return None
        most = min(self._detail.text, _MOST_IN_A_DIFF)
        lines = line_diff(visible_lines(found.before), visible_lines(found.now), most)
        title = self._place(difference_title(found))
        return title, [(sign, self._place(text), marks) for sign, text, marks in lines]

    def _sections(self) -> list[Any]:
        most = min(_MOST_GROUPS, self._detail.trials)
        return [
            (
                self._place(f"{title}: {words.tally_text(groups)}"),
                [self._group(group, other) for group in groups[:most]],
                sum(len(group.trials) for group in groups[most:]),
            )
            for title, groups, other in self._versions
            if groups
        ]

    def _group(self, group: TrialGroup, other: OtherRun | None) -> tuple[Any, ...]:
        texts = (words.group_text(self._study, group), *words.group_reasons(group))
        first = self._name(group.trials[0], other)
        return group.outcome, len(group.trials), first, *map(self._place, texts)

    def _name(self, trial: Trial, other: OtherRun | None) -> str:
        name = words.trial_name(self._study, trial, other and other.run)
        return f"{name} in {visible(other.name)}" if other else name

    def _trial(self, trial: Trial, other: OtherRun | None) -> tuple[Any, ...]:
        is_example = any(trial is example for example in self._examples)
        most = self._detail.example_step if is_example else self._detail.step
        steps = shown_steps(trial)
        if steps and not most:
            self.cut.add("steps")
        facts = ["base commit"] * trial.on_base + words.trial_facts(trial)
        return (
            self._name(trial, other),
            trial.outcome,
            self._place(", ".join(facts)),
            [(self._place(label), self._text(text)) for label, text in words.trial_parts(trial)],
            [(self._place(words.step_label(s)), self._place(self._step(s, most))) for s in steps]
            if most
            else len(steps),
        )

    def _contrast(self, contrast: Contrast) -> dict[str, Any]:
        rows: list[Any] = []
        most = self._detail.example_step
        for divergence in contrast.divergences if most else ():
            title = words.divergence_text(divergence, is_first=not rows)
            steps = (divergence.step, divergence.other_step)
            labels = [words.step_label(step) if step else "" for step in steps]
            texts = self._cut_pair([words.step_text(step) for step in steps], most, "steps")
            rows.append(self._pair(title, labels, texts))
        answers = [words.answer_text(trial) for trial in contrast[:2]]
        answers = self._cut_pair(answers, self._detail.text, "text")
        rows.append(self._pair(words.answers_title(contrast), ["", ""], answers))
        if any(checks := [self._cut(words.checks_text(trial)) for trial in contrast[:2]]):
            sides: list[Any] = [
                (self._place(""), self._place(text or "Nothing wrong."), []) for text in checks
            ]
            rows.append((self._place("What the checks found"), *sides))
        titles = words.contrast_titles(self._study, contrast)
        heads = [
            (t.outcome, self._place(title)) for t, title in zip(contrast[:2], titles, strict=True)
        ]
        return {"heads": heads, "rows": rows}

    def _pair(self, title: str, labels: list[str], texts: list[str]) -> tuple[Any, ...]:
        sides = zip(map(self._place, labels), map(self._place, texts), _marks(*texts), strict=True)
        return self._place(title), *sides

    def _cut_pair(self, texts: list[str], most: int, kind: str) -> list[str]:
        if max(map(len, texts)) > most:
            self.cut.add(kind)
        return list(shortened_pair(texts[0], texts[1], most))

    def _step(self, step: Step | None, most: int) -> str:
        if len(text := words.step_text(step)) > most:
            self.cut.add("steps")
        return abridged(text, most)

    def _data(self, value: Any) -> int | None:
        return None if value is None else self._text(words.data_text(value))

    def _text(self, text: str) -> int:
        return self._place(self._cut(text))

    def _cut(self, text: str) -> str:
        if len(text) > self._detail.text:
            self.cut.add("text")
        return abridged(text, self._detail.text)


@lru_cache(maxsize=64)
def _marks(a: str, b: str) -> tuple[Any, Any]:
    return marked_words(visible_lines(a), visible_lines(b))
