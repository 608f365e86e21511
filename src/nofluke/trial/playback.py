"""Put on a trial what came of its tape: where it differed, what it really spent, its recording."""

import tempfile
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.clock import steady
from nofluke.formats.mask import masked
from nofluke.model.recording import Play, Playback, Recording
from nofluke.model.trial import LivePart, Spent, Trial
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.store.git import project_root
from nofluke.targets.context import TrialState
from nofluke.trial.capture import Capture, Failure
from nofluke.wire.connections import notice_connections
from nofluke.wire.matching import Folders
from nofluke.wire.reel import Recorded, Reel, packed
from nofluke.wire.tape import Tape, Track
from nofluke.wire.taped import TapedRequest

_COSTLY_SECONDS = 1.0
_GRADER_DIFFERS = "A grader's request is not as recorded, and no request may be sent."
# The provider keeps what these name for a while only.
_SERVER_STATE = {"previous_response_id", "conversation", "conversation.id", "container"}


def own_folders() -> Folders:
    temporary = tempfile.gettempdir()
    return Folders(str(project_root()), temporary, str(Path(temporary).resolve()))


class Player:
    """Takes a tape through one trial: `after_call`, then grading, then `finished`."""

    def __init__(self, play: Play, folders: Folders, repeat: int = 1) -> None:
        self.repeat = (play.recording and play.recording.repeat) or repeat
        self.tape = Tape(play, folders)
        self._is_slow = self._is_void = False
        self._targets_ids: tuple[str, ...] = ()
        self._users_requests: Sequence[TapedRequest] = ()
        if play.recording:
            notice_connections()

    @property
    def must_start_again(self) -> bool:
        """Whether the trial had to leave its recording at a point from which it cannot go live."""
        return self._is_void and self.tape.play.may_go_live == "all"

    def after_call(self, capture: Capture, state: TrialState) -> Capture:
        """The capture, as an error if it is not to be graded."""
        tape, target = self.tape, self.tape.target
        self._is_slow = steady() - tape.began > _COSTLY_SECONDS
        self._users_requests = state.users_bill.live
        target.finish()
        # The graders' ids are left out, since a judge's prompt holds a digest of the output.
        self._targets_ids = tuple(tape.matcher.ids.values())
        if (difference := target.difference) is None:
            return capture
        # Replay skips the waits, so a call can return although its time was up.
        is_late = target.has_overrun and not (target.live or capture.failure)
        self._is_void = target.is_stopped or is_late or _cites_expired_state(target)
        if tape.play.may_go_live == "all" and not self._is_void:
            return capture
        message = f"The replay differs in {difference.what}, and no request may be sent."
        return replace(capture, failure=Failure("error", message), digest=None)

    def marked(self, trial: Trial) -> Trial:
        """The trial with all but its `playback`."""
        target, graders = self.tape.target, self.tape.graders
        is_replayed = bool(target.played or graders.played)
        if target.is_stopped:
            trial = replace(trial, requests=len(target.requests))
        if graders.is_stopped:
            trial = replace(trial, outcome="error", checks=(), score=None, message=_GRADER_DIFFERS)
        if is_replayed and trial.unattributed and not trial.unattributed.requests:
            # It is a part of this trial's own figures, of which only `live` was spent.
            trial = replace(trial, unattributed=None)
        live = None
        if is_replayed:
            users_cost = _spent(self._users_requests).cost_usd
            live = LivePart(_spent(target.live), _spent(graders.live), users_cost)
        return replace(trial, replayed=is_replayed, live=live, difference=target.difference)

    def finished(self, trial: Trial) -> Trial:
        tape, trial = self.tape, self.marked(trial)
        playback = Playback(
            made_up=self._targets_ids,
            graders_parted=tape.graders.has_parted,
            is_costly=trial.replayed and (self._is_slow or tape.has_connected),
        )
        if trial.outcome == "error":
            return replace(trial, playback=playback)
        if why := _why_unrecordable(tape):
            return replace(trial, playback=replace(playback, unrecordable=why))
        target, graders = _recorded(tape.target), _recorded(tape.graders)
        recording = Recording(
            packed(Reel(target, graders, tape.folders, tuple(tape.matcher.ids.values()))),
            passed=trial.outcome == "pass",
            requests=len(target),
            models=tuple(dict.fromkeys(each.model for each in _requests(tape) if each.is_accepted)),
            key_variables=tuple(tape.describer.key_variables),
            repeat=self.repeat,
        )
        return replace(trial, playback=replace(playback, recording=recording))


def _cites_expired_state(track: Track) -> bool:
    first = track.live[0] if track.played and track.live else None
    return bool(first and first.status in (400, 404) and _SERVER_STATE & set(first.sent.places))


def _requests(tape: Tape) -> list[TapedRequest]:
    return [*tape.target.requests, *tape.graders.requests]


def _spent(requests: Sequence[TapedRequest]) -> Spent:
    usage = reduce(Usage.plus, (each.usage for each in requests), NO_USAGE)
    count = len(requests) - len(_retried(requests))
    return Spent(usage.input_tokens, usage.output_tokens, usage.cost_usd, count, usage.list_priced)


def _retried(requests: Sequence[TapedRequest]) -> list[TapedRequest]:
    """The requests that failed and were sent again."""
    return [
        each
        for index, each in enumerate(requests, 1)
        if not each.is_answered
        and any(later.sent.texts == each.sent.texts for later in requests[index:])
    ]


def _why_unrecordable(tape: Tape) -> str | None:
    requests = _requests(tape)
    if tape.unrecordable:
        return tape.unrecordable
    if not tape.describer.has_room_for(0):
        return f"its requests and replies are over {limits.RECORDING_CHARACTERS // limits.MIB} MiB"
    retried = _retried(requests)
    for each in (each for each in requests if each not in retried):
        if (answer := each.answer) is None:
            return "it went on without the reply to one of its requests"
        if each.is_unreadable:
            return "a reply of the model could not be read"
        text = answer.body.decode(errors="replace")
        if each.says_a_secret or masked(text) != text:
            return "a reply of the model holds a secret, or text that looks like one"
    return None


def _recorded(track: Track) -> list[Recorded]:
    return [
        Recorded(each.sent, answer, each.began, each.answered, each.seconds)
        for each in track.requests
        if (answer := each.answer)
    ]
