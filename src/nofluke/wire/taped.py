"""One request of a trial that is being recorded, and its reply as far as it has come."""

from collections.abc import Callable, Iterator, Mapping

from nofluke.formats.mask import masked, masked_data
from nofluke.formats.secrets import is_secret_name
from nofluke.model.trial import Step
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.retry.responses import kind_of_status
from nofluke.wire.reel import Answer
from nofluke.wire.sent import Sent

# These describe the connection or the account, and not the reply.
_NOT_KEPT = {
    *("connection", "keep-alive", "content-length", "content-encoding", "transfer-encoding"),
    *("openai-organization", "openai-project", "anthropic-organization-id", "alt-svc"),
}


class TapedRequest:
    """Whoever sends it first sleeps for each of `waits`, and then serves `played` if there is one.

    Otherwise the request is sent. Either way, its reply goes to `respond`, `feed` and `end`.
    `has_failed` marks one that met a fault or was given up, and so has no reply to record.
    """

    def __init__(
        self,
        sent: Sent,
        model: str,
        clock: Callable[[], float],
        has_room_for: Callable[[int], bool],
    ) -> None:
        self._has_room_for = has_room_for
        self.sent, self.model, self._clock = sent, model, clock
        self.played: Answer | None = None
        self.waits: Iterator[float] = iter(())
        self.on_overread: Callable[[], None] = lambda: None
        self.began = self.answered = clock()
        self.seconds = 0.0
        self.usage: Usage = NO_USAGE
        self.status: int | None = None
        self.has_failed = self.is_unreadable = self.says_a_secret = False
        self.size = 0
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._is_whole = False

    @property
    def is_answered(self) -> bool:
        return self.status is not None and not self.has_failed

    @property
    def is_accepted(self) -> bool:
        return self.is_answered and (self.status or 0) < 300

    @property
    def answer(self) -> Answer | None:
        if self.has_failed or self.status is None:
            return None
        return self.played or Answer(self.status, self._headers, bytes(self._body), self._is_whole)

    @property
    def is_cut_short(self) -> bool:
        """Whether the reply that is played ends where the recorded trial stopped reading."""
        return self.played is not None and not self.played.is_whole

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        self.has_failed |= kind_of_status(status) is not None
        if self.played is None:
            self.answered = self._clock()
            self.seconds = self.answered - self.began
            kept = {name.lower(): value for name, value in headers.items()}
            self._headers = masked(
                {k: v for k, v in kept.items() if k not in _NOT_KEPT and not is_secret_name(k)}
            )

    def keep(self, status: int, headers: Mapping[str, str], body: bytearray, usage: Usage) -> None:
        """Take a whole reply at once. Its sender has read it, and found no fault in it."""
        self.respond(status, headers)
        self.feed(bytes(body))
        self.has_failed, self._is_whole, self.usage = False, True, usage

    def note_reading(self, usage: Usage, steps: tuple[Step, ...]) -> None:
        """Take what the reply was read as. Its steps show a secret that a stream splits."""
        self.usage, self.is_unreadable = usage, "unreadable" in usage.gaps
        self.says_a_secret = masked_data(steps) != steps

    def before_read(self) -> None:
        if self.played and self.is_cut_short and self.size >= len(self.played.body):
            self.on_overread()

    def after_read(self, seconds: float) -> None:
        if self.played is None:
            self.seconds += seconds

    def feed(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self._has_room_for(len(chunk)) and self.played is None:
            self._body += chunk

    def end(self) -> None:
        """The client has read the reply to its end."""
        self._is_whole = True
        if self.is_cut_short:
            self.on_overread()
