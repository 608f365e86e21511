"""Each case's input, trials and steps for the HTML report, in as much detail as there is room for.

Every text is stored once, and named by its index in `texts`. The room is shared out from the
smallest case up, so that what a small case does not use goes to the larger ones.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nofluke.analysis.case_study import CaseStudy, Contrast, TrialGroup, shown_steps
from nofluke.analysis.word_diff import marked_words
from nofluke.formats.escape import visible_lines
from nofluke.formats.storable import abridged
from nofluke.model.summary import Summary
from nofluke.model.trial import Step, Trial
from nofluke.model.words import counted
from nofluke.report import case_words as words
from nofluke.report.view import EARLIER_RUNS_SEARCHED, OpenRun, RunView, study_of
from nofluke.store.lookup import CaseRecords
from nofluke.store.runs import runs_folder, whole_folder

_WHOLE = 10**9
_SHARES_OF_A_TROUBLED_CASE = 4
_MOST_GROUPS = 20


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
    view: RunView, names: Sequence[str], troubled: Collection[str], room: int
) -> PageEvidence:
    """The evidence of the cases `names`, in `room` bytes. A troubled case gets more of them."""
    run, compared = _opened(view.run, view.folder), view.compared and _opened(*view.compared)
    earlier = [_opened(past, None) for past in view.earlier[::-1][:EARLIER_RUNS_SEARCHED]]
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


def _opened(run: Summary, folder: Path | None) -> OpenRun:
    folder = folder or whole_folder(runs_folder() / run.run_id, run.run_id)
    return OpenRun(run, CaseRecords(folder, for_all=True))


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
        self.cut: set[str] = set()

    def record(self) -> dict[str, Any]:
        study, trials = self._study, self._chosen_trials()
        # If there is room, the page's search also gets the outputs of unlisted trials.
        searched = study.trials if self._detail.text == _WHOLE else trials
        found = {
            "input": self._data(study.evidence.input),
            "expect": self._data(study.evidence.expect),
            "sections": self._sections(),
            "contrasts": list(map(self._contrast, study.contrasts)),
            "trials": list(map(self._trial, trials)),
            "more": len(study.trials) - len(trials),
            "outputs": sorted({self._text(t.output) for t in searched if t.output}),
            "notes": list(map(self._place, words.lacks(study))),
            "cut": bool(self.cut),
        }
        return {key: value for key, value in found.items() if value not in ([], None)}

    def _chosen_trials(self) -> list[Trial]:
        """The trials to list. Every group gets one before any gets two, so no failure is lost."""
        groups = [*self._study.groups, *self._study.base_groups]
        places = [(at, n) for n, g in enumerate(groups) for at in range(len(g.trials))]
        if len(places) > self._detail.trials:
            self.cut.add("trials")
        kept = [
            (n, at > 0, groups[n].trials[at]) for at, n in sorted(places)[: self._detail.trials]
        ]
        kept.sort(key=lambda each: (*each[:2], each[2].phase != "planned", each[2].repeat))
        return [trial for _, _, trial in kept]

    def _sections(self) -> list[Any]:
        sections = [("In this run", self._study.groups, None), *words.other_versions(self._study)]
        most = min(_MOST_GROUPS, self._detail.trials)
        return [
            (
                self._place(f"{title}: {words.tally_text(groups)}"),
                [self._group(group, run) for group in groups[:most]],
                sum(len(group.trials) for group in groups[most:]),
            )
            for title, groups, run in sections
            if groups
        ]

    def _group(self, group: TrialGroup, other_run: Summary | None) -> tuple[Any, ...]:
        first = None if other_run else words.trial_name(self._study, group.trials[0])
        texts = map(self._place, (words.group_text(group), *words.group_reasons(group)))
        return group.outcome, len(group.trials), first, *texts

    def _trial(self, trial: Trial) -> tuple[Any, ...]:
        is_example = any(trial is example for example in self._examples)
        most = self._detail.example_step if is_example else self._detail.step
        steps = shown_steps(trial)
        if steps and not most:
            self.cut.add("steps")
        facts = ["base commit"] * trial.on_base + words.trial_facts(trial)
        return (
            words.trial_name(self._study, trial),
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
            rows.append(self._pair(title, labels, [self._step(step, most) for step in steps]))
        answers = [self._cut(words.answer_text(trial)) for trial in contrast[:2]]
        rows.append(self._pair(words.answers_title(contrast), ["", ""], answers))
        titles = words.contrast_titles(self._study, contrast)
        heads = [
            (t.outcome, self._place(title)) for t, title in zip(contrast[:2], titles, strict=True)
        ]
        return {"heads": heads, "rows": rows}

    def _pair(self, title: str, labels: list[str], texts: list[str]) -> tuple[Any, ...]:
        sides = zip(map(self._place, labels), map(self._place, texts), _marks(*texts), strict=True)
        return self._place(title), *sides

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
