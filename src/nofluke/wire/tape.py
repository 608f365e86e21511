"""Record one trial's model requests, and answer them from an earlier recording while they match.

The target and the graders have a track each. The target's goes live for good at its first
difference. The graders' requests do not depend on each other, so each is matched by itself.
"""

import json
import math
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace

from nofluke.formats.clock import steady
from nofluke.model.recording import Difference, Play
from nofluke.retry.retrier import Retrier, TrialOver
from nofluke.wire.differences import as_text, difference
from nofluke.wire.matching import Folders, Matcher, Past
from nofluke.wire.reel import Answer, Recorded, Reel, unpacked
from nofluke.wire.rewriting import rewritten
from nofluke.wire.sent import Describer, Outgoing, Sent
from nofluke.wire.taped import TapedRequest
from nofluke.wire.times import loaded_at, now_since

_POLL_SECONDS = 0.002
# How long a reply waits for a request that ran beside it in the recording, which may never come.
_PATIENCE_SECONDS = 1.0
# The most time that the code gets to take in one of several parallel replies before the next.
_GAP_SECONDS = 0.05
_NOT_SENT = "nofluke did not send this request, since it is not in the recording that is replayed."
# No client retries this status.
_REFUSAL = Answer(
    400,
    {"content-type": "application/json", "x-should-retry": "false"},
    json.dumps({"error": {"message": _NOT_SENT, "code": 400}, "message": _NOT_SENT}).encode(),
)


class Tape:
    """`unrecordable` completes "It cannot be replayed, since ", once something is known to."""

    def __init__(self, play: Play, folders: Folders) -> None:
        loaded_at()
        self.play, self.folders, self.began = play, folders, steady()
        self.lock, self.describer = threading.RLock(), Describer()
        self.unrecordable: str | None = None
        self.has_connected = False
        self.reel = reel = play.recording and unpacked(play.recording.exchanges)
        self.matcher = self.new_matcher()
        self.target = TargetTrack(self, reel.target if reel else ())
        self.graders = GradersTrack(self, reel.graders if reel and play.replays_graders else ())

    def new_matcher(self) -> Matcher:
        reel = self.reel or Reel((), (), self.folders)
        recorded = (*reel.target, *reel.graders)
        texts = {text for each in recorded for text in each.request.texts}

        def holds(text: str) -> bool:
            data = text.encode(errors="replace")
            return any(text in each for each in texts) or any(
                data in each.answer.body for each in recorded
            )

        return Matcher(Past(reel.folders, reel.made_up, holds), self.folders, self.play.ignore)


class Track:
    """The requests of the target, or of the graders.

    `requests` are those of the last attempt, and `live` all that were really sent. A track
    `is_stopped` once it has refused a request that may not go live.
    """

    def __init__(self, tape: Tape, recorded: Sequence[Recorded]) -> None:
        self.tape, self._recorded, self._unused = tape, recorded, list(recorded)
        self.requests: list[TapedRequest] = []
        self.live: list[TapedRequest] = []
        self.played = 0
        self.is_stopped = False
        # How far the trial is ahead of the clock, for the model time that replay has skipped.
        self._ahead = 0.0

    @property
    def is_replaying(self) -> bool:
        raise NotImplementedError

    def ask(
        self, request: Outgoing, model: str | None, retrier: Retrier, *, may_raise: bool
    ) -> TapedRequest:
        """Take a request that is about to be sent.

        One that may neither be played nor sent raises TrialOver. Without `may_raise`, which is for
        a thread that other trials may need, the first such request is played a refusal instead.
        """
        tape = self.tape
        with tape.lock:
            if self.is_stopped:
                retrier.stop()
                raise TrialOver(_NOT_SENT)
            sent = tape.describer.describe(request, now_since(tape.began))
            if not request.body:
                self.doubt("a request could not be read")
            host = urlsplit(request.url).netloc.rpartition("@")[2]
            asked = f"{host} {model or ''}".strip()
            taped = TapedRequest(sent, asked, self._clock, tape.describer.has_room_for)
            if self.is_replaying and (recorded := self._find(sent)):
                self._play(taped, recorded, retrier)
            elif self._leave(sent):
                self.live.append(taped)
                taped.waits = self._until_admitted(taped, retrier)
            else:
                self._stop(retrier, may_raise=may_raise)
                taped.played = _REFUSAL
                return taped
            self.requests.append(taped)
        return taped

    def doubt(self, what: str) -> None:
        """Note a request that cannot be compared with any."""
        self.tape.unrecordable = what

    def _clock(self) -> float:
        return steady() - self.tape.began + self._ahead

    def _find(self, sent: Sent) -> Recorded | None:
        # An equal request comes first, since a near one may be the only match of another.
        for recorded in sorted(self._unused, key=lambda each: each.request.texts != sent.texts):
            if self.tape.matcher.accept(recorded.request, sent):
                self._unused.remove(recorded)
                return recorded
        return None

    def _play(self, taped: TapedRequest, recorded: Recorded, retrier: Retrier) -> None:
        answer, matcher = recorded.answer, self.tape.matcher
        content_type = answer.headers.get("content-type", "")
        body = rewritten(answer.body, content_type, matcher.ids, matcher.folders)
        taped.played, taped.seconds = replace(answer, body=body), recorded.seconds
        taped.sent = replace(taped.sent, is_replayed=True)
        taped.on_overread = partial(self._note_overread, taped, retrier)
        self.played += 1

    def _until_admitted(self, taped: TapedRequest, retrier: Retrier) -> Iterator[float]:
        yield from retrier.go_live()
        taped.began = self._clock()

    def _stop(self, retrier: Retrier, *, may_raise: bool) -> None:
        self.is_stopped = True
        retrier.stop()
        if may_raise:
            raise TrialOver(_NOT_SENT)

    def _leave(self, sent: Sent) -> bool:
        """Note that a request has no recorded reply. Returns whether it may be sent."""
        raise NotImplementedError

    def _note_overread(self, taped: TapedRequest, retrier: Retrier) -> None:
        raise NotImplementedError


class GradersTrack(Track):
    has_parted = False

    @property
    def is_replaying(self) -> bool:
        """A live trial enters the history, so it is never graded by a recorded reply."""
        target, play = self.tape.target, self.tape.play
        return bool(self._unused and not target.live) and (
            target.played > 0 or play.may_go_live == "none"
        )

    def _leave(self, sent: Sent) -> bool:
        play = self.tape.play
        self.has_parted = play.recording is not None
        return not (self.has_parted and play.may_go_live == "none")

    def _note_overread(self, taped: TapedRequest, retrier: Retrier) -> None:
        self.has_parted = True
        self._stop(retrier, may_raise=True)


class TargetTrack(Track):
    """`difference` is the first of any attempt, so that a retry cannot hide it."""

    def __init__(self, tape: Tape, recorded: Sequence[Recorded]) -> None:
        super().__init__(tape, recorded)
        self.difference: Difference | None = None
        self.timeout, self.has_overrun = math.inf, False
        self.begin_attempt()

    @property
    def is_replaying(self) -> bool:
        return self._is_on_tape

    def begin_attempt(self) -> None:
        tape = self.tape
        with tape.lock:
            self._unused, self.requests = list(self._recorded), []
            self._is_on_tape = tape.play.recording is not None
            self._unserved, self._keeps_order = set(self._recorded), True
            self._served_at, self._last_served = 0.0, -math.inf
            if self.played:
                tape.matcher = tape.new_matcher()
            if self._is_on_tape and tape.reel is None:
                self._part(Difference(1, "a recording that could not be read"))
            elif _model_seconds(self._recorded) > self.timeout:
                self._part(Difference(1, "the timeout, which the recorded replies would overrun"))

    def doubt(self, what: str) -> None:
        super().doubt(what)
        self._part(Difference(len(self.requests) + 1, "a request that could not be compared"))

    def finish(self) -> None:
        """Note what only the end of the target's call can show."""
        with self.tape.lock:
            number = len(self.requests)
            if self._unused:
                dropped = as_text(self._unused[0].request)
                self._part(Difference(number + 1, "a request that was not sent", before=dropped))
            if self.has_overrun:
                self.tape.unrecordable = "it overran its timeout"
                self._part(Difference(max(1, number), "its time, which is over the timeout"))

    def _part(self, found: Difference) -> None:
        if self._is_on_tape:
            self._is_on_tape, self.difference = False, self.difference or found

    def _leave(self, sent: Sent) -> bool:
        if self._is_on_tape:
            unused = [each.request for each in self._unused]
            self._part(difference(len(self.requests) + 1, self.tape.matcher, unused, sent))
        return self.difference is None or self.tape.play.may_go_live == "all"

    def _play(self, taped: TapedRequest, recorded: Recorded, retrier: Retrier) -> None:
        super()._play(taped, recorded, retrier)
        taped.waits = self._until_its_turn(taped, recorded, retrier)

    def _note_overread(self, taped: TapedRequest, retrier: Retrier) -> None:
        with self.tape.lock:
            number = self.requests.index(taped) + 1 if taped in self.requests else 1
            found = Difference(number, "a stream that is now read past where it was closed")
            self._is_on_tape, self.difference = False, self.difference or found
            self._stop(retrier, may_raise=True)

    def _until_its_turn(
        self, taped: TapedRequest, recorded: Recorded, retrier: Retrier
    ) -> Iterator[float]:
        asked_at, was_in_vain = steady(), False
        while self._is_on_tape and self._keeps_order and not self._is_due(recorded):
            if steady() - max(asked_at, self._served_at) > _PATIENCE_SECONDS:
                self._keeps_order, was_in_vain = False, True
            yield _POLL_SECONDS
        with self.tape.lock:
            self._unserved.discard(recorded)
            self._served_at, self._last_served = steady(), recorded.answered
            # The trial's clock moves on to when the reply would have come. Time that was spent
            # waiting in vain is not the code's own, so the clock may then move back.
            step = taped.began + recorded.seconds - self._clock()
            step = step if was_in_vain else max(0.0, step)
            self._ahead += step
            retrier.waited -= step
            taped.answered = self._clock()

    def _is_due(self, mine: Recorded) -> bool:
        """Whether all has happened that came before this reply in the recording."""
        with self.tape.lock:
            if any(each.began < mine.answered for each in self._unused):
                return False
            if any(each.answered < mine.answered for each in self._unserved):
                return False
            gap = min(_GAP_SECONDS, mine.answered - self._last_served)
            return self._last_served <= mine.began or steady() >= self._served_at + gap


def _model_seconds(recorded: Sequence[Recorded]) -> float:
    """How long at least one of the requests was waiting for its model."""
    total, until = 0.0, -math.inf
    for start, end in sorted((each.began, each.began + each.seconds) for each in recorded):
        total += max(0.0, end - max(start, until))
        until = max(until, end)
    return total
