"""Call a target within its timeout, retry what the network broke, and say how the call ended."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from nofluke.model.transcript import Transcript
from nofluke.retry.faults import describe, filter_behind
from nofluke.retry.retrier import Attempted, Retrier, attempted
from nofluke.targets.command import CommandExited
from nofluke.targets.context import TrialState
from nofluke.targets.reply import Reply, TargetFailed, Ungradable, as_transcript
from nofluke.targets.target import Overrun, RunsOn, Target, TimeLeft
from nofluke.trial.capture import CallResult, Failure
from nofluke.trial.spans import begin_attempt

T = TypeVar("T")

_WHY_NOT_RETRIED = {
    "excluded": "The retry policy or the server rules out a retry",
    "unsafe_to_repeat": "Not retried, since the trial may have written something",
    "limit_reached": "Retries ran out",
    "wait_too_long": "Not retried, since the server asked for a wait past max_wait",
    "budget_spent": "Not retried, since the run's retry budget is spent",
    "stopped_run": "This stopped the run",
}
_OUR_PACKAGE = str(Path(__file__).parent.parent)


class GuardLoop(Protocol):
    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        """From another thread, run `awaitable` on this loop and return its result."""


class CallGuard(Protocol):
    """What a trial needs of its worker: a way to run code that may block or never end."""

    @property
    def loop(self) -> GuardLoop: ...

    async def call(self, function: Callable[[], Any], time_left: TimeLeft, runs_on: RunsOn) -> Any:
        """Return what `function` returns, awaited if need be. Raises Overrun at the deadline."""

    async def on_thread(self, function: Callable[[], T]) -> T:
        """Run `function` on a thread, with no deadline."""


async def call_target(
    target: Target, guard: CallGuard, timeout: float, state: TrialState
) -> CallResult:
    """The "call" step of a suite's trial. Whatever the target does, this does not raise."""
    started, timeout, retrier = time.monotonic(), state.case.timeout or timeout, state.retrier
    transcript = failure = None
    time_left = countdown(timeout, retrier)
    if state.tape:
        state.tape.target.timeout = timeout
    try:
        transcript = await ask(target, state.case.input, state, guard, timeout)
    except BaseException as error:
        failure = _failure_for(error, retrier, timeout)
    else:
        # The target may have caught the fault that stopped the run, and answered without a model.
        if stop := next((a for a in retrier.attempts if a.decision == "stopped_run"), None):
            message = f"{_WHY_NOT_RETRIED['stopped_run']}: {stop.message}"
            transcript, failure = None, Failure("error", message)
    if state.tape and not state.tape.target.is_stopped:
        state.tape.target.has_overrun = time_left() <= 0
    return CallResult(transcript, failure, time.monotonic() - started - retrier.left_out)


async def ask(
    target: Target,
    input: Any,
    state: TrialState,
    guard: CallGuard,
    timeout: float,
    *,
    fresh: bool = True,
) -> Transcript:
    """Get one answer from a target or a judge, and add its usage to `state`."""
    time_left = countdown(timeout, state.retrier)
    answering = partial(target.answer, input, state, time_left)

    def time_left_or_pause() -> float:
        return max(time_left(), state.retrier.seconds_to_retry())

    async def attempt() -> Any:
        waited, began = state.retrier.waited, time.monotonic()
        try:
            returned = await guard.call(answering, time_left_or_pause, target.runs_on)
            if state.retrier.seconds_to_retry() > 0 >= time_left():
                raise Overrun  # No retry followed the fault, so the time was the target's own.
            return returned
        except Overrun:
            if not (state.watch and state.watch.abandon_if_stalled(timeout / 2)):
                raise
        # The provider used up the time, so a retry gets it back.
        state.retrier.waited = waited + time.monotonic() - began
        raise TimeoutError(f"the provider gave no reply within the timeout of {timeout:g} s")

    last = await with_retries(state, partial(attempted, attempt), fresh=fresh)
    try:
        transcript = as_transcript(last.result(), input)
    except Exception as error:
        if (refusal := filter_behind(error)) is None:
            raise
        transcript = as_transcript(Reply(refusal=refusal, stop_reason="content_filter"))
    state.add_usage_of(transcript)
    return transcript


async def with_retries(
    state: TrialState,
    attempt: Callable[[], Awaitable[Attempted]],
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    *,
    fresh: bool = True,
) -> Attempted:
    """Make attempts at a whole call, of a target or of a test, and return the last.

    Each starts `fresh`, with nothing left from the one before. A judge's must not, since it shares
    the working folder of the trial that it grades.
    """

    def begin() -> Awaitable[Attempted]:
        if fresh:
            state.discard_workdir()
            begin_attempt()
            if state.tape:
                state.tape.target.begin_attempt()
        if state.watch:
            state.watch.begin_attempt()
        return attempt()

    try:
        return await state.retrier.retry(begin, "trial", sleep)
    finally:
        state.retrier.close()


def countdown(timeout: float, retrier: Retrier) -> TimeLeft:
    """Start a timeout, which stands still while `retrier` waits between requests."""
    end = time.monotonic() + timeout
    return lambda: min(end + retrier.waited, retrier.stops_at) - time.monotonic()


def _failure_for(error: BaseException, retrier: Retrier, timeout: float) -> Failure:
    """The target's own doing fails the trial. Anyone else's makes it an error."""
    if isinstance(error, Overrun):
        return Failure("fail", f"The target overran its timeout of {timeout:g} s. {error}".strip())
    if isinstance(error, TargetFailed):
        return Failure("fail", str(error), raised=isinstance(error, CommandExited))
    if isinstance(error, Ungradable):
        return Failure("error", str(error))
    if (fault := retrier.fault_in(error)) is None:
        return Failure("fail", f"The target raised {describe(error)}{_where(error)}", raised=True)
    decisions = (attempt.decision for attempt in reversed(retrier.attempts))
    why = next((_WHY_NOT_RETRIED[d] for d in decisions if d in _WHY_NOT_RETRIED), "A fault")
    return Failure("error", f"{why}: {fault.message}")


def _where(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        is_library = "/lib/python" in frame.filename or frame.filename.startswith("<")
        if not is_library and not frame.filename.startswith(_OUR_PACKAGE):
            return f" (at {Path(frame.filename).name}:{frame.lineno})"
    return ""
