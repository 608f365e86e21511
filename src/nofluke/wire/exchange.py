"""One request to a model, and its reply as far as the client has read it.

Nothing here raises into the client, whatever the reply holds, unless a replay must stop it.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from nofluke.model.stop_reasons import INCOMPLETE, is_cut_off
from nofluke.model.trial import Step
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.retry.faults import Fault, classify, describe
from nofluke.retry.kinds import OTHER, SERVER_ERROR, TIMEOUT
from nofluke.retry.responses import Response, kind_of_status, wait_asked_for
from nofluke.retry.retrier import TrialOver
from nofluke.shapes.replies import KeptTurn, ModelReply, conversation_id, offers_tools, read_request
from nofluke.shapes.streams import StreamFault
from nofluke.shapes.usage import NO_TOKENS, usage_of
from nofluke.wire.bodies import Body
from nofluke.wire.endpoints import ModelRequest
from nofluke.wire.sent import Outgoing

if TYPE_CHECKING:
    from nofluke.wire.reel import Answer
    from nofluke.wire.tape import Track
    from nofluke.wire.taped import TapedRequest


class Exchange:
    """`on_end` is called once, when the reply is over or the request has failed."""

    def __init__(self, request: ModelRequest) -> None:
        # Spans go by the wall clock. That may be frozen, so the order goes by the other.
        self.began_ns, self.began = time.time_ns(), time.monotonic()
        self.key, self.has_no_message = request.key, request.has_no_message
        self.offers_tools = offers_tools(request.body)
        self.sent: tuple[Step, ...] = ()
        self.received: tuple[Step, ...] = ()
        self.cut: str | None = None
        self.refusal: str | None = None
        # The ids by which a later request may go on from this one.
        self.kept_as: tuple[Any, ...] = (conversation_id(request.body),)
        self._open_calls: dict[int, Any] = {}
        self._may_act_unseen = False
        self.is_relayed = False  # our proxy waits for it, perhaps after the client has gone
        # A request is paid for unless it meets a fault or is refused, even if nobody waits for it.
        self.usage = NO_TOKENS
        # A failure is anything that gave no reply. A fault is a failure that a retry could mend.
        self.failure: str | None = None
        self.fault: Fault | None = None
        self.is_over = self.is_abandoned = self.is_retry = False
        self.on_end: Callable[[Exchange], None] = lambda _: None
        self._model, self._address = request.model, request.address
        self._body: Body | None = None
        self._headers: Mapping[str, str] = {}
        self._waiting_since: float | None = None
        self._waited = 0.0
        self.track: Track | None = None
        self.ask_track: Callable[..., TapedRequest] | None = None
        self.taped: TapedRequest | None = None

    @property
    def waited(self) -> float:
        """How long the client has now waited for a byte, or had when it was interrupted."""
        since = self._waiting_since
        return self._waited if since is None else time.monotonic() - since

    @property
    def is_waiting(self) -> bool:
        return self._waiting_since is not None

    @property
    def hides_calls(self) -> bool:
        """Whether the client may act on tool calls that are not among the steps."""
        is_unread = not self.is_over or "unreadable" in self.usage.gaps
        return not self.has_no_message and (is_unread or self._may_act_unseen)

    @property
    def played(self) -> "Answer | None":
        return self.taped.played if self.taped else None

    @property
    def wants_body(self) -> bool:
        """A recording keeps even the body of a request that was refused."""
        return not self.is_over or (self.taped is not None and not self.taped.has_failed)

    def read_sent(self, body: dict[str, Any], earlier: "Exchange | None") -> None:
        kept = KeptTurn(earlier.sent, earlier.received, earlier._open_calls) if earlier else None
        try:
            self.sent = () if self.has_no_message else read_request(body, kept)
        except Exception:
            self.sent = (Step("note", "The request could not be read."),)

    def ask(self, request: Outgoing, **options: bool) -> Iterator[float]:
        """Show the request to the trial's track. Sleep as this yields, and then see `played`."""
        if self.ask_track:
            if self.taped:  # The client's own transport is sending it again.
                self.taped.has_failed = True
            self.taped = self.ask_track(request, self._model, **options)
            yield from self.taped.waits

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wrap each wait of the client's for the server."""
        reading = self.taped if self.taped and self.taped.status else None
        self._waiting_since = since = time.monotonic()
        try:
            if reading:
                reading.before_read()
            yield
        except (StopIteration, StopAsyncIteration):
            raise
        except Exception as error:
            self.fail(classify(error) or Fault(OTHER, describe(error)))
            raise
        except BaseException:
            self._waited = self.waited
            self.give_up_waiting()
            raise
        finally:
            self._waiting_since = None
            if reading:
                reading.after_read(time.monotonic() - since)
            if self.is_abandoned:
                raise TrialOver

    def give_up_waiting(self) -> None:
        if self.taped:
            self.taped.has_failed = True
        self.fail(None, "The request was cancelled.")

    @contextmanager
    def following(self) -> Iterator[None]:
        """Wrap our own handling of a response, which may be a mock's and lack anything."""
        try:
            yield
        except Exception as error:
            self._give_up(error)

    def respond(self, status: int, headers: Mapping[str, str]) -> None:
        if self.is_over:
            return
        if self.taped:
            self.taped.respond(status, headers)
        elif self.track:
            self.track.doubt("a request went through a transport that cannot be replayed")
        if status < 300:
            self._body, self._headers = Body(headers.get("content-type") or ""), headers
            return
        said, kind = f"HTTP {status}", kind_of_status(status)
        wait = wait_asked_for(Response(status, None, headers, True), time.time())
        self.usage = NO_USAGE
        self.fail(Fault(kind, said, wait) if kind else None, said)

    def feed(self, chunk: bytes) -> None:
        if self.taped:
            self.taped.feed(chunk)
        if (body := self._body) is not None:
            try:
                body.add(chunk)
            except Exception as error:
                self._give_up(error)

    def end(self, *, is_read_whole: bool = True) -> None:
        """Read what has arrived. A reply that the client left early was not cut off."""
        if self.taped and is_read_whole:
            self.taped.end()
        if self.is_over:
            return
        if self._body is None:
            self.fail(None, "It had no reply when the trial ended.")
            return
        try:
            reply = self._read(self._body)
        except Exception as error:
            self._give_up(error)
            return
        self.received, self.refusal, why = reply.steps, reply.refusal, reply.stop_reason
        self.kept_as, self._open_calls = (*self.kept_as, reply.envelope.get("id")), reply.open_calls
        if is_cut_off(why, reply.text) and (is_read_whole or why != INCOMPLETE):
            self.cut = why
        self._finish()

    def end_with_trial(self) -> None:
        """Code that is still waiting will get its reply when nobody is left to see it."""
        self._may_act_unseen |= self.is_waiting and self.offers_tools and not self.is_relayed
        self.end(is_read_whole=False)

    def fail(self, fault: Fault | None, said: str | None = None) -> None:
        if self.is_over:
            return
        self.fault, self.failure = fault, fault.message if fault else said
        if self._body is not None and fault is None:
            # The client stopped waiting, and may go on with the part that it has read.
            self.end(is_read_whole=False)
            return
        if fault:
            self.usage = NO_USAGE
            with suppress(Exception):  # Mostly no part of a reply has arrived.
                steps = self._read(self._body).steps if self._body else ()
                self._may_act_unseen = any(step.kind == "tool" for step in steps)
        self._finish()

    def _read(self, body: Body) -> ModelReply:
        """A stream that did not reach its end has at most a part of its token counts."""
        reply = body.whole(has_no_message=self.has_no_message)
        self.usage = usage_of(reply.envelope, self._headers, self._model, self._address)
        if reply.stop_reason == INCOMPLETE:
            self.usage = self.usage.plus(NO_TOKENS)
        return reply

    def stall(self) -> None:
        """End in a timeout, even if the trial's own timeout has cancelled the request by now."""
        self.is_over = False
        self.fail(Fault(TIMEOUT, "The provider stalled."))

    def _give_up(self, error: Exception) -> None:
        if isinstance(error, StreamFault):
            self.fail(Fault(SERVER_ERROR, "The reply ended in an error."))
            return
        self.received = (Step("note", "The model's reply could not be read."),)
        self.usage = Usage(gaps=("unreadable",))
        self._finish()

    def _finish(self) -> None:
        self.is_over, self._body, self._headers = True, None, {}
        if taped := self.taped:
            taped.note_reading(self.usage, self.received)
            taped.has_failed |= self.fault is not None
        self.on_end(self)
