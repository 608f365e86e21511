"""One case in one run: its trials by what went wrong, and a wrong answer beside a right one."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Literal, NamedTuple

from nofluke.analysis.failures import Group, grouped
from nofluke.model.step import CaseEvidence, Step
from nofluke.model.summary import Summary
from nofluke.model.trial import Trial

# Where the trial that is set beside one of this run's comes from.
Source = Literal["this_run", "base", "other_run"]

_MOST_TRIED = 20


class Parting(NamedTuple):
    """Each trial's step and its number, from 1. A trial that had ended by then has no step."""

    number: int
    step: Step | None
    other_number: int
    other_step: Step | None


class Contrast(NamedTuple):
    """`partings` are the first step that differs, and then the first tool call that does."""

    trial: Trial
    other: Trial
    source: Source
    partings: list[Parting]


class OtherRun(NamedTuple):
    """The same case in another run. `is_asked_for` is False where it only lends a right answer."""

    run: Summary
    trials: Sequence[Trial]
    is_asked_for: bool = True


@dataclass(frozen=True)
class CaseStudy:
    """`trials` come from `standing`."""

    run: Summary
    evidence: CaseEvidence
    trials: Sequence[Trial]
    other: OtherRun | None = None

    @cached_property
    def groups(self) -> list[Group]:
        return self._grouped(todays(self.trials))

    @cached_property
    def base_groups(self) -> list[Group]:
        return self._grouped([trial for trial in self.trials if is_base(trial)])

    @cached_property
    def other_groups(self) -> list[Group]:
        return self._grouped(todays(self.other.trials)) if self.other else []

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """The commonest failure beside the base commit's answer, or else a passing one; and each
        run's usual answer, where two are compared."""
        found = []
        if self.other and self.other.is_asked_for and self.groups and self.other_groups:
            ours, theirs = _usual(self.groups), _usual(self.other_groups)
            found.append(_closest(ours.trials[0], theirs.trials, "other_run"))
        if self.groups and self.groups[0].outcome == "fail":
            choices: list[tuple[Source, list[Trial]]] = [
                ("base", _with_outcome(self.base_groups, "pass")),
                ("this_run", _with_outcome(self.groups, "pass")),
                ("other_run", _with_outcome(self.other_groups, "pass")),
                ("base", _with_outcome(self.base_groups, "fail")),
            ]
            for source, trials in [choice for choice in choices if choice[1]][:1]:
                found.append(_closest(self.groups[0].trials[0], trials, source))
        is_twice = len(found) == 2 and found[0].trial is found[1].trial
        shown = found[:1] if is_twice and found[0].other.outcome == "pass" else found
        return [each for each in shown if _has_content(each.trial) and _has_content(each.other)]

    def _grouped(self, trials: Sequence[Trial]) -> list[Group]:
        every = (*self.trials, *(self.other.trials if self.other else ()))
        right = [trial.output for trial in every if trial.outcome == "pass" and trial.output]
        return grouped(trials, [str(self.evidence.input), *right[:_MOST_TRIED]])


def is_base(trial: Trial) -> bool:
    return trial.on_base


def todays(trials: Iterable[Trial]) -> list[Trial]:
    return [trial for trial in trials if not is_base(trial)]


def standing(journal: Iterable[Trial]) -> list[Trial]:
    """One case's trials as they are counted, where a resume has replaced errors; planned first."""
    kept: dict[tuple[str, int], Trial] = {}
    for trial in journal:
        if (
            before := kept.get(key := (trial.phase, trial.repeat))
        ) is None or before.outcome == "error":
            kept[key] = trial
    return sorted(kept.values(), key=lambda t: (is_base(t), "confirmation" in t.phase, t.repeat))


def shown_steps(trial: Trial) -> tuple[Step, ...]:
    """With the tool calls of a target that reported those and no step for them."""
    if any(step.kind == "tool" for step in trial.steps):
        return trial.steps
    calls = (Step("tool", name=call.name, arguments=call.arguments) for call in trial.tool_calls)
    return (*trial.steps, *calls)


def partings(trial: Trial, other: Trial) -> list[Parting]:
    """A model words its thoughts anew each time, so where the tool calls part is told as well."""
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
) -> Parting | None:
    for mine, other in zip_longest(ours, theirs):
        if mine is None or other is None or mine[1] != other[1]:
            return Parting(*(mine or (our_total + 1, None)), *(other or (their_total + 1, None)))
    return None


def _closest(trial: Trial, others: Sequence[Trial], source: Source) -> Contrast:
    """The one that goes the same way the longest, so that what differs is what mattered."""
    tried = (Contrast(trial, each, source, partings(trial, each)) for each in others[:_MOST_TRIED])
    return max(
        tried, key=lambda found: [each.number for each in found.partings[::-1]] or [math.inf]
    )


def _usual(groups: Sequence[Group]) -> Group:
    outcomes = Counter(trial.outcome for group in groups for trial in group.trials)
    return max(groups, key=lambda g: (g.outcome != "error", outcomes[g.outcome], len(g.trials)))


def _with_outcome(groups: Sequence[Group], outcome: str) -> list[Trial]:
    return [trial for group in groups if group.outcome == outcome for trial in group.trials]


def _has_content(trial: Trial) -> bool:
    return trial.output is not None or bool(trial.steps) or trial.outcome != "pass"
