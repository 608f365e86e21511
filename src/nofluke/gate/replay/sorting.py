"""Sort one case as unchanged, changed or unreplayable, by replaying recordings to both versions.

The base comes first. Only recordings that it reproduces are replayed to the change, so that any
difference there is the change's doing.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from nofluke.gate.replay.steps import ReplayOrder, Steps, recording_of, repeats_an_id, went_live
from nofluke.model.policy import GatePolicy
from nofluke.model.recording import Difference, Play, RecordedSet, Recording
from nofluke.model.summary import CaseReplay, CaseResult, Counts, ReplayState
from nofluke.model.trial import Phase, Purpose, Trial
from nofluke.stats.sequential import log_e_value

MOST_RECORDINGS = 20
# The part of the false-alarm rate for regressions on the same replies. Their pairs are free.
SAME_REPLIES_SHARE = 0.01
_PAIRS_AT_ONCE, _MOST_PAIRS = 4, 40
_MOST_COMMITS_VOUCHED = 50
_NO_REQUEST = "the target makes no model request that nofluke can see"
_OTHER_GRADE = "the same replies do not get the same grade twice"
_NOT_NEW = "its requests hold an id that differs from run to run, but not from trial to trial"


def fewest_recordings(gate: GatePolicy) -> int:
    """So many that a case which lost `catch_drop` shows it in one of them, with `catch_chance`."""
    return math.ceil(math.log(1 - gate.catch_chance) / math.log(1 - gate.catch_drop))


class SortingRules(Struct, frozen=True):
    """What is the same for every case of a run."""

    gate: GatePolicy
    cases: int
    ignore: tuple[str, ...]
    now: float
    base: str | None  # the base commit
    # The commit under test, if this is the default branch's own job. Only that job gives evidence.
    vouches_for: str | None
    branch: str | None  # the branch or pull request, whose earlier pushes may be compared with
    live_every: float  # in seconds
    has_key: bool = True


class CaseToSort(Struct, frozen=True):
    name: str
    repeats: int
    checks: str  # a digest of all that grades it
    sets: Sequence[RecordedSet] = ()
    must_pass: bool = False
    is_live: bool = False  # it takes live trials, whatever a replay would show
    is_red: bool = False  # an earlier push of this branch made it red
    # That red was for being worse than the base, so being the same as the base clears it.
    is_worse_than_base: bool = False
    looks_fixed: bool = False


class Misfit(NamedTuple):
    """Why a version does not repeat its own recording. `why` completes "since "."""

    why: str
    difference: Difference | None = None


class Sorted(NamedTuple):
    """`base` and `own` are the recordings to keep for each version, and `spent` the stored sets
    that they replace. With no `own`, the two versions share `base`."""

    replay: CaseReplay
    base: RecordedSet | None = None
    own: RecordedSet | None = None
    spent: tuple[RecordedSet, ...] = ()
    kept: CaseResult | None = None  # the earlier push's trials, which stand for today's
    misfit: Misfit | None = None


class CaseSorter:
    def __init__(self, case: CaseToSort, rules: SortingRules) -> None:
        self._case, self._rules = case, rules
        self._fewest = fewest_recordings(rules.gate)
        self._needed = max(self._fewest, case.repeats)
        self._most = max(MOST_RECORDINGS, self._needed)
        self._used: list[RecordedSet] = []
        self._recordings: list[Recording] = []  # as the base reproduced them
        self._trials: list[Trial] = []  # the change's, that count
        self._base_is_itself: bool | None = None
        self._misfit: Misfit | None = None
        self._has_recorded = False

    def steps(self) -> Steps[Sorted]:
        case, rules = self._case, self._rules
        if rules.base:
            yield from self._replay_to_the_base()
        found, kept = CaseReplay(), None
        if not (case.is_live or self._is_due_live()):
            found, kept = yield from self._compare()
        found = replace(found, base_is_itself=self._base_is_itself)
        base, own = self._base_set(), None
        if found.state != "unchanged":
            own = yield from self._own_set()
        elif base and rules.vouches_for:
            vouched = (rules.vouches_for, *base.vouched)[:_MOST_COMMITS_VOUCHED]
            # The change's replays hold the judge's replies to the change's own outputs.
            base = replace(base, vouched=vouched, recordings=_recordings_of(self._trials))
        pushes = (each for each in case.sets if each.push and each.push.branch == rules.branch)
        spent = (*self._used, *(pushes if own else ()))
        return Sorted(found, base, own, spent, kept, self._misfit)

    # The base

    def _replay_to_the_base(self) -> Steps[None]:
        """Gather the stored sets that the base reproduces. A set counts whole or not at all, since
        what survived of it would be the trials that avoid an edited path."""
        base, sets = self._rules.base, self._case.sets
        for each in sorted(sets, key=lambda each: (base not in each.vouched, -each.live_at)):
            if each.problem and each.commit == base and each.ignore == self._rules.ignore:
                self._misfit = Misfit(each.problem, each.difference)
            # One failure stands against a case that must pass, so a newer set retires the older.
            is_enough = self._case.must_pass and len(self._recordings) >= self._needed
            if not each.recordings or is_enough or len(self._recordings) >= self._most:
                continue
            played = yield from self._reproduce(each.recordings, each.checks, "reference_replay")
            if not isinstance(played, Misfit):
                self._used.append(each)
                self._recordings += played
            if base in each.vouched and self._base_is_itself is not False:
                self._base_is_itself = not isinstance(played, Misfit)
        del self._recordings[self._most :]

    def _reproduce(
        self, recordings: Sequence[Recording], checks: str, phase: Phase
    ) -> Steps[list[Recording] | Misfit]:
        """Replay recordings to the version that should repeat them. The first goes alone, since it
        shows whether the rest are worth it."""
        trials = yield [self._order(phase, recordings[0])]
        if misfit := self._misfit_in(recordings, trials, checks):
            return misfit
        trials += yield [self._order(phase, each) for each in recordings[1 : self._needed]]
        # The first replay may only be slow for loading something, so the last one tells.
        if (last := trials[-1].playback) and (last.is_costly or last.graders_parted):
            self._most = self._needed
        trials += yield [self._order(phase, each) for each in recordings[len(trials) : self._most]]
        return self._misfit_in(recordings, trials, checks) or list(_recordings_of(trials))

    def _misfit_in(
        self, recordings: Sequence[Recording], trials: list[Trial], checks: str
    ) -> Misfit | None:
        for recording, trial in zip(recordings, trials, strict=False):
            if difference := trial.difference:
                return Misfit(f"two runs of the same code differ in {difference.what}", difference)
            if trial.playback is None or trial.playback.recording is None:
                return _unrecorded(trial)
            is_graded_alike = checks == self._case.checks and not trial.playback.graders_parted
            if is_graded_alike and recording.passed != (trial.outcome == "pass"):
                return Misfit(_OTHER_GRADE)
        return Misfit(_NOT_NEW) if repeats_an_id(trials) else None

    def _record_on_the_base(self) -> Steps[None]:
        phase: Phase = "reference_confirmation" if self._has_recorded else "reference"
        self._has_recorded = True
        played = yield from self._fit((yield [self._order(phase)]), "reference_replay")
        if isinstance(played, Misfit):
            self._misfit = played
        else:
            self._recordings += played

    def _fit(self, trials: list[Trial], phase: Phase) -> Steps[list[Recording] | Misfit]:
        """Replay new trials once to the version that gave them."""
        if lacking := next((trial for trial in trials if not recording_of(trial)), None):
            return _unrecorded(lacking)
        if not any(each.requests for each in (*self._recordings, *_recordings_of(trials))):
            return Misfit(_NO_REQUEST)
        return (yield from self._reproduce(_recordings_of(trials), self._case.checks, phase))

    def _is_due_live(self) -> bool:
        rules = self._rules
        last = max((each.live_at for each in self._used), default=rules.now)
        return bool(rules.vouches_for) and rules.now - last >= rules.live_every

    # The change

    def _compare(self) -> Steps[tuple[CaseReplay, CaseResult | None]]:
        case, push = self._case, self._earlier_push()
        if self._misfit:
            return CaseReplay("unreplayable"), None
        rules, recordings = self._rules, self._recordings
        state: ReplayState | None = None
        if rules.base and rules.has_key and not (push or case.is_red):
            return (yield from self._against_the_base()), None
        # Look before any trial counts, since another way may be cheaper, or the only one allowed.
        if case.is_red and not push:
            # The recordings that showed the red are gone, so only a full set may clear it.
            self._needed = self._most
        may_decide = rules.base and (case.is_worse_than_base or not case.is_red)
        looked = yield [self._order("replay", each) for each in recordings]
        if any(map(went_live, looked)):
            state = "changed"
        elif may_decide and (rules.has_key or len(looked) >= self._needed):
            return (yield from self._against_the_base()), None
        if push and not case.looks_fixed and (kept := (yield from self._against_the_push(push))):
            return CaseReplay("changed", kept_from=push.push.run_id if push.push else None), kept
        return CaseReplay("changed" if self._trials else state), None

    def _against_the_base(self) -> Steps[CaseReplay]:
        recordings, trials, repeats = self._recordings, self._trials, self._case.repeats
        while len(trials) < max(self._needed, len(recordings)) and not any(map(went_live, trials)):
            if len(trials) == len(recordings):
                yield from self._record_on_the_base()
                if self._misfit:
                    return CaseReplay("unreplayable")
            yield from self._take(recordings[len(trials) : max(repeats, len(trials) + 1)])
        pairs = list(zip(recordings, trials, strict=False))
        if any(went_live(trial) or trial.outcome == "error" for trial in trials):
            return CaseReplay("changed")
        lost = [each for each, trial in pairs if each.passed and trial.outcome == "fail"]
        gained = [each for each, trial in pairs if not each.passed and trial.outcome == "pass"]
        if lost and not gained and (yield from self._is_blamed(lost, trials)):
            passes = sum(each.passed for each in recordings)
            return CaseReplay("changed", base_on_same_replies=Counts(passes, len(pairs) - passes))
        if lost or gained or repeats_an_id(trials) or any(each.difference for each in trials):
            return CaseReplay("changed")
        if self._rules.gate.limits:
            # Limits compare times, so both versions must meet the machine at the same moment.
            pairs_wanted = repeats * math.ceil(self._fewest / repeats)
            yield self._pairs(islice(cycle(recordings[:repeats]), pairs_wanted), "round")
        return CaseReplay("unchanged")

    def _take(self, recordings: Iterable[Recording | None]) -> Steps[None]:
        """Trials of the change that count. One that parts from its recording goes on live, since
        dropping only those would hide how often it happens."""
        orders = [self._order("planned", each) for each in recordings]
        if self._rules.has_key:
            orders = [o._replace(play=replace(o.play, may_go_live="all")) for o in orders]
        self._trials += yield orders

    def _is_blamed(self, lost: list[Recording], trials: list[Trial]) -> Steps[bool]:
        """Repeat in pairs the replays that only the change failed, in case chance is in the code.

        A judge that had to be asked about the change is asked about the base too. Otherwise only
        the change would be open to the judge's own flukes.
        """
        gate, replays = self._rules.gate, cycle(lost)
        needed = -math.log(gate.false_alarm_rate * SAME_REPLIES_SHARE / self._rules.cases)
        asks_again = any(trial.playback and trial.playback.graders_parted for trial in trials)
        base_failures = failures = 0
        for pairs in range(_PAIRS_AT_ONCE, _MOST_PAIRS + 1, _PAIRS_AT_ONCE):
            orders = self._pairs(islice(replays, _PAIRS_AT_ONCE), "pair", asks_again)
            for trial in (yield orders):
                base_failures += trial.on_base and trial.outcome != "pass"
                failures += not trial.on_base and trial.outcome == "fail"
            if log_e_value(base_failures, failures, pairs, gate.catch_drop) >= needed:
                return True
            if failures - base_failures <= pairs / 2:
                break
        return False

    def _pairs(
        self, recordings: Iterable[Recording], purpose: Purpose, asks_graders: bool = False
    ) -> list[ReplayOrder]:
        phases: tuple[Phase, ...] = ("reference_replay", "replay")
        orders = (self._order(phase, each) for each in recordings for phase in phases)
        return [
            order._replace(
                play=replace(order.play, replays_graders=not asks_graders), purpose=purpose
            )
            for order in orders
        ]

    def _earlier_push(self) -> RecordedSet | None:
        """This branch's last version of the case, if it was judged against the same base."""
        case, bases = self._case, {each.id for each in self._used} if self._rules.base else {""}
        for each in case.sets:
            if (push := each.push) and push.branch == self._rules.branch and each not in self._used:
                is_alike = each.checks == case.checks and push.result.planned == case.repeats
                if is_alike and push.base_set in bases and len(each.recordings) >= case.repeats:
                    return each
        return None

    def _against_the_push(self, push: RecordedSet) -> Steps[CaseResult | None]:
        """The earlier push's trials, if today's code would have given the very same."""
        recordings, trials, repeats = push.recordings, self._trials, self._case.repeats
        if self._case.is_red or not self._rules.has_key:
            # Only live trials may clear a red, so none of these counts unless all are the same.
            looked = yield from self._reproduce(recordings, push.checks, "replay")
            if isinstance(looked, Misfit):
                return None
        while len(trials) < len(recordings) and not any(map(went_live, trials)):
            yield from self._take(recordings[len(trials) : max(repeats, len(trials) + 1)])
        is_same = not self._misfit_in(recordings, trials, push.checks) and not any(
            each.passed != (trial.outcome == "pass")
            for each, trial in zip(recordings, trials, strict=False)
        )
        return push.push.result if is_same and push.push else None

    # What is kept

    def _base_set(self) -> RecordedSet | None:
        used, rules = self._used, self._rules
        if self._misfit and self._has_recorded:
            return self._marked(self._misfit, rules.base)
        if not self._recordings:
            return None
        vouched = dict.fromkeys(commit for each in used for commit in each.vouched)
        return RecordedSet(
            used[0].id if used else f"{rules.now} base",
            rules.now if self._has_recorded else max(each.live_at for each in used),
            self._case.checks,
            tuple(self._recordings),
            tuple(vouched)[:_MOST_COMMITS_VOUCHED],
        )

    def _own_set(self) -> Steps[RecordedSet]:
        """The change's recordings. The default branch tops them up, and sees that they fit."""
        rules, trials = self._rules, self._trials
        own = RecordedSet(f"{rules.now} change", rules.now, self._case.checks)
        if not (rules.vouches_for and rules.has_key):
            return replace(own, recordings=_recordings_of(trials))
        self._recordings = []
        for wanted in (min(self._case.repeats, self._fewest), self._fewest):
            yield from self._take([None] * (wanted - len(trials)))
            if new := trials[len(self._recordings) :]:
                if isinstance(played := (yield from self._fit(new, "replay")), Misfit):
                    self._misfit = self._misfit or played
                    return self._marked(played, rules.vouches_for)
                self._recordings += played
        return replace(own, recordings=tuple(self._recordings), vouched=(rules.vouches_for,))

    def _marked(self, misfit: Misfit, commit: str | None) -> RecordedSet:
        """Say that the commit cannot be replayed, so that no later run pays to find that out."""
        rules = self._rules
        return RecordedSet(
            f"{rules.now} {commit}",
            rules.now,
            problem=misfit.why if misfit is not _ERRORED else None,
            difference=misfit.difference,
            commit=commit,
            ignore=rules.ignore,
        )

    def _order(self, phase: Phase, recording: Recording | None = None) -> ReplayOrder:
        play = Play(recording, ignore=self._rules.ignore)
        if recording:
            play = replace(play, may_go_live="graders" if self._rules.has_key else "none")
        return ReplayOrder(self._case.name, phase, play)


_ERRORED = Misfit("a trial that was to be recorded ended in an error")


def _unrecorded(trial: Trial) -> Misfit:
    why = trial.playback and trial.playback.unrecordable
    return Misfit(why) if why else _ERRORED


def _recordings_of(trials: Iterable[Trial]) -> tuple[Recording, ...]:
    return tuple(filter(None, map(recording_of, trials)))
