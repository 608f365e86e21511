"""Run replay's rules over a whole run: sort every case, check the keys, and keep the recordings.

The run's owner asks for `wanted` trials until there are none, and hands over every trial that
ends. Today's gate then takes over, for the cases that are not unchanged.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.gate.counts import every_trial
from nofluke.gate.errors import hit_outage
from nofluke.gate.replay.key_check import KeyCheck, check_keys
from nofluke.gate.replay.sorting import (
    MOST_RECORDINGS,
    CaseSorter,
    CaseToSort,
    Misfit,
    Sorted,
    SortingRules,
)
from nofluke.gate.replay.steps import ReplayOrder, Steps, recording_of
from nofluke.gate.tally import Tally
from nofluke.model.criteria import Criteria
from nofluke.model.recording import Play, Push, RecordedSet
from nofluke.model.summary import NO_TRIALS, CaseReplay, Summary
from nofluke.model.trial import Phase, Purpose, Trial, TrialRequest

# Only so many cases have their recordings in memory at a time.
_CASES_AT_ONCE = 256
_MOST_SETS = 4
_STEADY_FROM = 0.8
_KEY_CHECK = ""  # in place of a case's name


class Shelf(Protocol):
    """Keeps each case's recorded sets, the most recently used first."""

    def load(self, case: str) -> list[RecordedSet]: ...

    def save(self, case: str, sets: Sequence[RecordedSet]) -> None: ...


class _Waiting(NamedTuple):
    steps: Steps[Any]
    requests: list[TrialRequest]


class Replayer:
    """`cases` are those to sort, with no sets yet. The others are neither replayed nor recorded."""

    def __init__(
        self,
        cases: Sequence[CaseToSort],
        rules: SortingRules,
        criteria: Criteria,
        tally: Callable[[], Tally],
        shelf: Shelf,
    ) -> None:
        self._rules, self._criteria, self._tally, self._shelf = rules, criteria, tally, shelf
        self._cases = {case.name: case for case in cases}
        self._unsorted = dict.fromkeys(self._cases)
        self._waiting: dict[str, _Waiting] = {}
        self._asked: dict[TrialRequest, tuple[Play, Purpose | None]] = {}
        self._ended: dict[TrialRequest, Trial] = {}
        self._last = Counter[tuple[str, Phase]]()
        # The id of the set that each version's further trials join, by case and `on_base`.
        self._joins: dict[tuple[str, bool], str] = {}
        self._models: dict[str, tuple[str, ...]] = {}  # of each case that needs no live trial
        self._answered: set[str] = set()
        self._live = Play(ignore=rules.ignore)
        self.key_check: KeyCheck | None = None
        self.misfits: dict[str, Misfit] = {}
        self.blamed = 0  # how many cases have regressed on the same replies

    def wanted(self, only: str | None = None) -> list[TrialRequest]:
        """The next batch, for `only` one case or for all. The last one must have been taken."""
        batch = [
            request
            for name in (list(self._waiting) if only is None else {only} & self._waiting.keys())
            for request in self._go_on(name)
        ]
        while names := self._next_to_sort(only):
            batch += (request for name in names for request in self._begin(name))
        if batch or only is not None or self.key_check or not self._rules.has_key:
            return batch
        steps = check_keys(self._models, self._steady(), self._answered, self._live)
        return self._advance(_KEY_CHECK, steps, None)

    def play_for(self, request: TrialRequest) -> Play | None:
        if request in self._asked:
            return self._asked[request][0]
        return self._live if (request.case, request.on_base) in self._joins else None

    def note(self, trial: Trial) -> Trial:
        """Take a trial's recording. Returns the trial without it, to be counted."""
        recording = recording_of(trial)
        if recording and recording.passed and not (trial.replayed or trial.on_base):
            self._answered.update(recording.models)
        play, purpose = self._asked.pop(trial.request, (None, trial.purpose))
        if play:
            self._ended[trial.request] = trial
        if trial.playback and trial.outcome != "error" and trial.case not in self._waiting:
            self._keep_further(trial)
        return replace(trial, playback=None, purpose=purpose)

    def finish(self, run: Summary) -> None:
        """Keep how each changed case did beside its recordings, for this branch's next push."""
        branch = self._rules.branch
        if branch is None or self._rules.vouches_for or is_unfinished(run) or hit_outage(run):
            return
        for name, case in run.cases.items():
            own, base = (self._joins.get((name, on_base), "") for on_base in (False, True))
            trials = every_trial(case)
            if own in ("", base) or name in run.unsettled or trials.errors:
                continue
            sets, push = self._shelf.load(name), Push(run.run_id, branch, base, case)
            for place, each in enumerate(sets):
                if each.id == own and len(each.recordings) >= min(trials.total, MOST_RECORDINGS):
                    sets[place] = replace(each, push=push)
                    self._shelf.save(name, sets)

    def _next_to_sort(self, only: str | None) -> list[str]:
        if only is not None:
            return [only] if only in self._unsorted else []
        return list(islice(self._unsorted, max(0, _CASES_AT_ONCE - len(self._waiting))))

    def _begin(self, name: str, *, has_base: bool = True) -> list[TrialRequest]:
        self._unsorted.pop(name, None)
        if name not in self._tally().cases():  # pytest skipped it
            return []
        case = self._cases[name] = replace(self._cases[name], sets=self._shelf.load(name))
        rules = self._rules if has_base else replace(self._rules, base=None)
        return self._advance(name, CaseSorter(case, rules).steps(), None)

    def _go_on(self, name: str) -> list[TrialRequest]:
        steps, requests = self._waiting.pop(name)
        missing = [request for request in requests if request not in self._ended]
        trials = [self._ended.pop(request) for request in requests if request in self._ended]
        if not missing:
            return self._advance(name, steps, trials)
        for request in missing:
            self._asked.pop(request, None)
        if name == _KEY_CHECK:
            self.key_check = KeyCheck(
                tuple(sorted({m for ms in self._models.values() for m in ms}))
            )
        elif missing[0].on_base and not self._last[name, "planned"]:
            return self._begin(name, has_base=False)
        return []

    def _advance(self, name: str, steps: Steps[Any], trials: Any) -> list[TrialRequest]:
        try:
            orders = steps.send(trials)
            while not orders:
                orders = steps.send([])
        except StopIteration as end:
            if name == _KEY_CHECK:
                self._checked(end.value)
            else:
                self._sorted(name, end.value)
            return []
        self._waiting[name] = _Waiting(steps, list(map(self._numbered, orders)))
        return self._waiting[name].requests

    def _numbered(self, order: ReplayOrder) -> TrialRequest:
        name, phase, play, purpose = order
        if phase == "planned" and self._last[name, phase] == self._cases[name].repeats:
            phase = "confirmation"
        repeat = max(self._last[name, phase], self._tally().last_repeat(name, phase)) + 1
        self._last[name, phase] = repeat
        self._asked[request := TrialRequest(name, repeat, phase)] = (play, purpose)
        return request

    def _sorted(self, name: str, found: Sorted) -> None:
        stored, self._cases[name] = self._cases[name].sets, replace(self._cases[name], sets=())
        self._tally().settle(name, found.replay, found.kept)
        self.blamed += found.replay.base_on_same_replies is not None
        if found.misfit:
            self.misfits[name] = found.misfit
        if (found.kept or found.replay.state == "unchanged") and (free := found.own or found.base):
            self._models[name] = tuple({model for each in free.recordings for model in each.models})
        for on_base, each in ((True, found.base), (False, found.own or found.base)):
            if each and each.commit is None:
                self._joins[name, on_base] = each.id
        others = [each for each in stored if each not in found.spent]
        # What the default branch last vouched for is evidence, which no branch may push out.
        evidence = [each for each in others if each.vouched][:1]
        others = [*evidence, *(each for each in others if each not in evidence)]
        self._shelf.save(name, [*filter(None, (found.own, found.base)), *others][:_MOST_SETS])

    def _checked(self, check: KeyCheck) -> None:
        self.key_check, cases = check, self._tally().cases()
        for name in check.doubted:
            found = cases[name].replay or CaseReplay()
            if found.kept_from:  # Its trials are counted already, so the run cannot be trusted.
                self.key_check = check._replace(unanswered=self._models[name])
            else:
                self._tally().settle(name, replace(found, state="unreplayable"))
                self.misfits[name] = Misfit("the live trials that check the model failed")

    def _steady(self) -> list[str]:
        """The replayed cases that nearly always pass. One that must pass comes last, since a
        fluke there would fail the run."""
        cases, ranked = self._tally().cases(), []
        for name in self._models:
            replays = every_trial(cases[name])
            counts = replays + self._criteria.expected.get(name, NO_TRIALS)
            if min(replays.rate or 0, counts.rate or 0) >= _STEADY_FROM:
                is_changed = cases[name].replay_state == "changed"
                ranked.append(
                    (cases[name].must_pass, is_changed, (counts.failures + 1) / counts.total, name)
                )
        return [name for *_, name in sorted(ranked)]

    def _keep_further(self, trial: Trial) -> None:
        """Add a live trial to its version's set. If it cannot be recorded, the set goes, since
        the rest would be a sample chosen by how they went."""
        if (wanted := self._joins.get((trial.case, trial.on_base))) is None:
            return
        stored, recording, sets = self._shelf.load(trial.case), recording_of(trial), []
        for each in stored:
            if each.id != wanted:
                sets.append(each)
            elif recording:
                more = (recording,) if len(each.recordings) < MOST_RECORDINGS else ()
                sets.append(
                    replace(each, recordings=each.recordings + more, live_at=self._rules.now)
                )
        if sets != stored:
            self._shelf.save(trial.case, sets)
