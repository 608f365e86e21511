"""Add up what trials spent, and what that total lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from nofluke.model.summary import NO_COST, CostLacks, Summary
from nofluke.model.trial import LivePart, Spent, Trial
from nofluke.model.usage import Gap
from nofluke.model.words import listed

_Number = TypeVar("_Number", int, float)

# Each note follows the names of its cases. A resume or a merge finds it again by these words.
_NOTES: dict[Gap, str] = {
    "no_tokens": "a model's reply gave no token counts, or was not read to its end, so its cost is "
    'unknown. A stream from OpenAI\'s API needs `stream_options={"include_usage": True}`.',
    "unreadable": "nofluke could not read a model's reply, which was too large, made in the "
    "background or in a form that it does not know. Your code got the reply as usual, but its "
    "tokens, cost and tool calls are unknown. To supply them, return a `nofluke.Reply`.",
    "unplaced": "a worker thread or task that trials share made a model request, so nofluke cannot "
    "tell which trial it was for. It counts in the run's total, but those trials' own figures are "
    "unknown. Run that work in its caller's context, with `contextvars.copy_context().run`, or "
    "set `concurrency = 1`.",
    "no_tools_offered": "no request offered the model a tool, so `forbidden_tools` and "
    "`max_tool_calls` could not fail. If the agent calls tools in another way, report them with "
    "`nofluke.Reply(tool_calls=...)`.",
}


def cost_gaps(trial: Trial) -> list[str]:
    """Why a trial's cost is not whole, apart from its unpriced models."""
    gaps: list[str] = [gap for gap in trial.gaps if gap != "no_tools_offered"]
    target = trial.target_usage or trial
    if target.cost_usd is None and "unplaced" not in gaps:
        # A request that was refused has no tokens and no cost, and an unpriced model is named.
        is_explained = target.requests if target.input_tokens is None else trial.unpriced
        gaps += [] if is_explained else [NO_COST]
    return gaps


def whole_cost(trial: Trial) -> float | None:
    """All that a trial adds to a total."""
    return _plus(trial.cost_usd, trial.unattributed.cost_usd if trial.unattributed else None)


def lacks_of(parts: Iterable[CostLacks]) -> CostLacks:
    """What the sum of several costs lacks."""
    unpriced, trials = set[str](), Counter[str]()
    for part in parts:
        unpriced.update(part.unpriced)
        trials.update(part.trials)
    return CostLacks(tuple(sorted(unpriced)), dict(sorted(trials.items())))


class Spending:
    """The tokens, cost and model requests of every trial given, even one that is replaced later."""

    def __init__(self) -> None:
        self.cost_usd: float | None = None
        self.targets_list_priced: set[str] = set()
        self._list_priced: set[str] = set()
        self._input_tokens: int | None = None
        self._output_tokens: int | None = None
        self._judge_cost_usd: float | None = None
        self._user_cost_usd: float | None = None
        self._requests = 0
        self._saw_target = self._missed_requests = self._has_replays = False
        self._unpriced: set[str] = set()
        self._gaps = Counter[str]()
        self._cases_to_note: dict[Gap, set[str]] = defaultdict(set)

    def add(self, trial: Trial) -> None:
        if trial.live is not None:
            self._add_replayed(trial, trial.live)
            return
        self._add(trial)
        target = trial.target_usage or trial
        self._saw_target |= bool(target.requests)
        has_unseen = target.input_tokens and not target.requests and "unplaced" not in trial.gaps
        self._missed_requests |= trial.requests is None or bool(has_unseen)
        if trial.unattributed:
            self._add(trial.unattributed)
            self._saw_target |= trial.unattributed.requests > 0
        self._user_cost_usd = _plus(self._user_cost_usd, trial.user_cost_usd)
        ungraded = _plus(target.cost_usd, trial.user_cost_usd)
        if trial.cost_usd is not None and trial.cost_usd != ungraded:
            judged = trial.cost_usd - (ungraded or 0)
            self._judge_cost_usd = _plus(self._judge_cost_usd, judged)
        self._list_priced.update(trial.list_priced)
        self.targets_list_priced.update(target.list_priced)
        self._unpriced.update(trial.unpriced)
        for kind in cost_gaps(trial):
            self._gaps[kind] += 1
        for gap in trial.gaps:
            # What the base commit offered says nothing about the change's checks.
            if not (gap == "no_tools_offered" and trial.on_base):
                self._cases_to_note[gap].add(trial.case)

    def _add_replayed(self, trial: Trial, live: LivePart) -> None:
        """Only what was really sent is spent."""
        self._saw_target = True
        self.targets_list_priced.update((trial.target_usage or trial).list_priced)
        self._has_replays = True
        for part in (live.target, live.graders):
            self._add(part)
            self._list_priced.update(part.list_priced)
            if part.requests:
                self._unpriced.update(trial.unpriced)
                self._gaps.update(gap for gap in trial.gaps if gap != "no_tools_offered")
        self._judge_cost_usd = _plus(self._judge_cost_usd, live.graders.cost_usd)
        self._user_cost_usd = _plus(self._user_cost_usd, live.user_cost_usd)

    def _add(self, part: Trial | Spent) -> None:
        self._input_tokens = _plus(self._input_tokens, part.input_tokens)
        self._output_tokens = _plus(self._output_tokens, part.output_tokens)
        self.cost_usd = _plus(self.cost_usd, part.cost_usd)
        self._requests += part.requests or 0

    @property
    def lacks(self) -> CostLacks:
        return CostLacks(tuple(sorted(self._unpriced)), dict(sorted(self._gaps.items())))

    def counted_into(self, run: Summary) -> Summary:
        unpriced, gaps = self.lacks.unpriced, self.lacks.trials
        is_regrade = run.asked.regraded is not None
        if run.origin == "oracle" or is_regrade:  # it never calls the target
            gaps.pop(NO_COST, None)
        notes = [note for note in run.notes if not note.endswith(tuple(_NOTES.values()))]
        notes += (
            f"In {listed(sorted(self._cases_to_note[gap]), 3)}, {note}"
            for gap, note in _NOTES.items()
            if gap in self._cases_to_note
        )
        is_seen = self._saw_target or is_regrade
        has_unseen = self._missed_requests or gaps.keys() & {"judge_unseen", "user_unseen"}
        is_counted = is_seen and not has_unseen
        if self._has_replays and is_counted and not (self._requests or gaps):
            self._add(Spent(0, 0, 0.0))  # Nothing was sent, so the cost is known.
        return replace(
            run,
            notes=tuple(notes),
            requests=self._requests if is_counted else None,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            cost_usd=self.cost_usd,
            judge_cost_usd=self._judge_cost_usd,
            user_cost_usd=self._user_cost_usd,
            list_priced=tuple(sorted(self._list_priced)),
            unpriced=unpriced,
            cost_gaps=gaps,
        )


def _plus(total: _Number | None, more: _Number | None) -> _Number | None:
    return total if more is None else (total or 0) + more
