"""Call a target within its timeout, retry what the network broke, and say how the call ended."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from nofluke.model.transcript import Transcript
from nofluke.retry.faults import describe, filter_behind
from nofluke.retry.retrier import Attempted, Retrier, attempted
from nofluke.targets.command import CommandExited
from nofluke.targets.context import Context, TrialState
from nofluke.targets.fixture import Fixture
from nofluke.targets.reply import Reply, TargetFailed, Ungradable, as_transcript
from nofluke.targets.target import Overrun, RunsOn, Target, TimeLeft
from nofluke.trial.capture import CallResult, Failure
from nofluke.trial.conversation import converse
from nofluke.trial.spans import begin_attempt

if TYPE_CHECKING:
    from nofluke.trial.simulator import Simulator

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

    def one_thread(self) -> AbstractContextManager[None]:
        """Inside this, the user's plain functions all run on the same thread."""


async def call_target(
    target: Target,
    guard: CallGuard,
    timeout: float,
    state: TrialState,
    *,
    converses: bool = True,
    simulator: "Simulator | None" = None,
) -> CallResult:
    """The "call" step of a suite's trial. Whatever the target does, this does not raise.

    An attempt is the whole of it: a fresh fixture, and then every turn of any conversation.
    """
    started, timeout, retrier = time.monotonic(), state.case.timeout or timeout, state.retrier
    transcript = failure = None
    time_left = countdown(timeout, retrier)
    call, user = partial(_call_once, target, state, guard, timeout, time_left), state.case.user

    async def answer(messages: Any) -> Transcript:
        return _read(await attempted(partial(call, messages)), messages, state)

    attempt: Callable[[], Awaitable[Any]] = partial(call, state.case.input)
    # There is no simulator if loading failed, and the target's stand-in then stops the run.
    if user and converses and (simulator or not user.goal):
        attempt = partial(converse, answer, simulator, state)
    if state.tape:
        # Each of the simulated user's turns has a timeout of its own.
        state.tape.target.timeout = timeout * (user.max_turns if user and user.goal else 1)
    if state.fixture:
        attempt = partial(_on_fixture, state.fixture, attempt, state)
    try:
        last = await with_retries(state, partial(attempted, attempt))
        if (dialogue := state.dialogue) is None or last.error:
            transcript = _read(last, state.case.input, state)
        elif dialogue.users_failure:
            failure = Failure("error", dialogue.users_failure)
        else:
            transcript = dialogue.turns[-1].answer
    except BaseException as error:
        failure = _failure_for(error, retrier, timeout)
    else:
        # The target may have caught the fault that stopped the run, and answered without a model.
        if stops := [each for each in retrier.attempts if each.decision == "stopped_run"]:
            message = f"{_WHY_NOT_RETRIED['stopped_run']}: {stops[0].message}"
            transcript, failure = None, Failure("error", message)
    if state.tape and not state.tape.target.is_stopped:
        state.tape.target.has_overrun = time_left() <= 0
    return CallResult(transcript, failure, time.monotonic() - started - retrier.left_out)


async def _on_fixture(
    fixture: Fixture, attempt: Callable[[], Awaitable[Any]], state: TrialState
) -> Any:
    """Make an attempt on a fresh fixture, whose own time is not the target's."""
    began = time.monotonic()
    try:
        await fixture.set_up(Context(state))
    finally:
        state.retrier.waited += time.monotonic() - began
    return await attempt()


async def ask(
    helper: Target, input: Any, state: TrialState, guard: CallGuard, timeout: float
) -> Transcript:
    """Get one answer from a judge or a simulated user, and add its usage to `state`."""
    time_left = countdown(timeout, state.retrier)
    call = partial(_call_once, helper, state, guard, timeout, time_left, input)
    return _read(await with_retries(state, partial(attempted, call), fresh=False), input, state)


async def _call_once(
    target: Target,
    state: TrialState,
    guard: CallGuard,
    timeout: float,
    time_left: TimeLeft,
    input: Any,
) -> Any:
    answering = partial(target.answer, input, state, time_left)

    def time_left_or_pause() -> float:
        return max(time_left(), state.retrier.seconds_to_retry())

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


def _read(last: Attempted, input: Any, state: TrialState) -> Transcript:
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

    Each starts `fresh`, with nothing left from the one before. A judge's or a simulated user's
    must not, since they share the working folder and the fixture of the trial that they serve.
    """

    async def begin() -> Attempted:
        if fresh:
            if state.fixture:
                began = time.monotonic()
                await state.fixture.tear_down()
                state.retrier.waited += time.monotonic() - began
            state.discard_workdir()
            state.memory, state.dialogue, state.unanswered = {}, None, ()
            begin_attempt()
            if state.tape:
                state.tape.target.begin_attempt()
        if state.watch:
            state.watch.begin_attempt()
        return await attempt()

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
