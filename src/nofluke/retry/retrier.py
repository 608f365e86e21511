"""Make one trial's requests, retry those that hit a transport fault, and record each attempt."""

import math
import re
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from random import random
from time import sleep  # bound now, since a test under pytest may patch `time.sleep`
from typing import Any, Literal, TypeVar

from msgspec import Struct

from nofluke.model.case import SideEffects
from nofluke.model.policy import RetryPolicy
from nofluke.model.trial import Attempt, Decision
from nofluke.retry.faults import Fault, classify
from nofluke.retry.kinds import RATE_LIMIT
from nofluke.retry.ledger import Ledger
from nofluke.retry.throttle import Allowance, Throttle

T = TypeVar("T")
# What a retry repeats: the whole call of the target, or one request that it makes.
Scope = Literal["trial", "request"]

_GRACE_SECONDS = 5
_SECONDS_TO_STOP = 0.5
_JITTER = 0.25
# The longest that the usual SDKs wait before a retry, unless the server asks for more.
_SDK_PAUSE_SECONDS = 8


class TrialOver(BaseException):
    """Stops a target that is still making requests after its trial has ended."""


class RetryRules(Struct, frozen=True):
    """The retry policy, budget and throttle that all of a run's trials share."""

    policy: RetryPolicy
    ledger: Ledger
    throttle: Throttle | None = None
    now: Callable[[], float] = time.time


class Attempted(Struct, frozen=True):
    """What one attempt returned or raised. The error is a value, since pytest catches a test's.

    `is_request` is False for an attempt that asked nothing, such as a test that skipped. It is
    neither recorded nor retried.
    """

    value: Any = None
    error: BaseException | None = None
    is_request: bool = True

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


async def attempted(request: Callable[[], Awaitable[Any]]) -> Attempted:
    try:
        return Attempted(await request())
    except Exception as error:
        return Attempted(error=error)


async def blocking_sleep(seconds: float) -> None:
    sleep(seconds)


def without_a_loop(steps: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on this thread with no event loop. Its steps must block, and not suspend."""
    try:
        steps.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("a blocking step waited for an event loop")


class Retrier:
    """Retries the requests of one trial.

    `waited` is the time spent between requests, which does not count toward the trial's timeout.
    Model time that a replay skips is taken off it. While the trial `is_replaying`, its requests are
    neither throttled nor counted toward the retry budget.
    """

    def __init__(self, rules: RetryRules, side_effects: SideEffects = False) -> None:
        self.attempts: list[Attempt] = []
        self.waited = self._redone = 0.0
        self.wrote = self.closed = self.is_replaying = False
        self.stops_at = math.inf
        self._rules, self._side_effects = rules, side_effects
        # For each request that met a fault: which, when, and how often we had retried by then.
        self._faulted: dict[int, list[tuple[Fault, float, int]]] = {}
        self._given_up: list[BaseException] = []
        self._holds_slot = self._start_unused = False

    def call(self, request: Callable[[], T], defer: Callable[[T], bool]) -> T:
        """Make a request, with retries.

        If `defer(result)` is true, the request has not been sent yet, so no attempt is recorded.
        """

        async def attempt() -> Attempted:
            try:
                value = request()
            except Exception as error:
                return Attempted(error=error)
            if is_deferred := defer(value):
                self._start_unused = True
            return Attempted(value, is_request=not is_deferred)

        result: T = without_a_loop(self.retry(attempt, "request", blocking_sleep)).result()
        return result

    async def call_async(self, request: Callable[[], Awaitable[T]]) -> T:
        import asyncio

        last = await self.retry(partial(attempted, request), "request", asyncio.sleep)
        result: T = last.result()
        return result

    async def retry(
        self,
        attempt: Callable[[], Awaitable[Attempted]],
        scope: Scope,
        sleep: Callable[[float], Awaitable[None]],
    ) -> Attempted:
        """Make attempts until one is not to be retried, and return that last one."""
        for retries in count():
            for wait in self._waits_to_start(scope, retries):
                await sleep(wait)
            sent_at, recorded, began = self._now(), len(self.attempts), self._own_time()
            last = await attempt()
            if not last.is_request:
                return last
            if last.error is None:
                self._after_result(recorded if scope == "trial" else None)
                return last
            if (pause := self._after_error(last.error, retries, scope, sent_at)) is None:
                return last
            await sleep(pause)
            self._redone += self._own_time() - began
        raise AssertionError

    @property
    def left_out(self) -> float:
        """The seconds that the target is not charged for: waits, and attempts that were retried."""
        return self.waited + max(0.0, self._redone)

    def _own_time(self) -> float:
        return time.monotonic() - self.waited - self._redone

    def fault_in(self, error: BaseException) -> Fault | None:
        return classify(error, self._rules.policy.also, self._rules.now)

    def _after_error(
        self, error: BaseException, retries: int, scope: Scope, sent_at: float
    ) -> float | None:
        """Record the attempt. Returns the seconds to wait before a retry, or None for no retry."""
        if self.closed or self._has_given_up_on(error):
            return None
        if (fault := self.fault_in(error)) is None:
            if scope == "request" or not self.attempts or self.attempts[-1].decision:
                self._record_last(Attempt())
            return None
        rules = self._rules
        safe = self._side_effects == "idempotent" or not (
            self._side_effects or (self.wrote and scope == "trial")
        )
        decision = decide_retry(fault, rules.policy, retries=retries, safe=safe)
        wait = wait_before_retry(fault, rules.policy, retries=retries, random=random)
        if rules.throttle and fault.kind == RATE_LIMIT and wait <= rules.policy.max_wait:
            rules.throttle.rate_limited(wait, sent_at=sent_at, retries=retries)
            self._release_slot()
        if decision == "retried" and not rules.ledger.take():
            decision = "budget_spent"
        if decision != "retried":
            self._given_up.append(error)
            self._record_last(Attempt(fault.kind, decision, fault.message))
            return None
        self.attempts.append(Attempt(fault.kind, decision, fault.message, round(wait, 3)))
        self.waited += wait
        return wait

    def _after_result(self, since: int | None) -> None:
        """Record a successful attempt.

        A whole call of the target passes `since`, the number of attempts before it began. It adds
        no attempt if it recorded requests of its own.
        """
        if since is None or all(
            attempt.decision == "retried_by_sdk" for attempt in self.attempts[since:]
        ):
            self._record_last(Attempt())
            if self._rules.throttle:
                self._rules.throttle.succeeded()

    def note_fault(self, request: int, fault: Fault) -> None:
        """Remember that a request on the wire met a fault, in case its client sends it again."""
        if fault.stops_run or self.closed:
            return
        self._faulted.setdefault(request, []).append((fault, time.monotonic(), self._own_retries()))
        if self._rules.throttle and fault.kind == RATE_LIMIT:
            self._rules.throttle.pause(min(fault.retry_after or 0, self._rules.policy.max_wait))

    def note_request(self, request: int) -> bool:
        """Whether a request on the wire is a retry. One that was not ours is charged here."""
        if not (found := self._faulted.get(request)):
            return False
        fault, failed_at, own_retries = found.pop()
        if own_retries == self._own_retries():
            wait = time.monotonic() - failed_at
            self.attempts.append(
                Attempt(fault.kind, "retried_by_sdk", fault.message, round(wait, 3))
            )
            self.waited += min(wait, self._longest_pause(fault))
            self._rules.ledger.note(retries=1)
            if self._rules.throttle and fault.kind == RATE_LIMIT:
                self._rules.throttle.rate_limited(0, sent_at=self._now() - wait)
        return True

    def seconds_to_retry(self) -> float:
        """How much longer a client may be pausing before it retries. It is negative if none is."""
        if not self._faulted:
            return -math.inf
        now = self._own_retries()
        faults = (each for alike in list(self._faulted.values()) for each in alike)
        ends = (at + self._longest_pause(fault) for fault, at, then in faults if then == now)
        return max(ends, default=-math.inf) - time.monotonic()

    def _longest_pause(self, fault: Fault) -> float:
        return _SDK_PAUSE_SECONDS + min(fault.retry_after or 0, self._rules.policy.max_wait)

    def _own_retries(self) -> int:
        return sum(attempt.decision == "retried" for attempt in self.attempts)

    def advised(self, allowance: Allowance) -> None:
        if self._rules.throttle and allowance.seconds_each <= self._rules.policy.max_wait:
            self._rules.throttle.advised(*allowance)

    @contextmanager
    def keeping_its_own_deadline(self, seconds: float) -> Iterator[None]:
        """Suspend the trial's timeout during a request that has its own timeout of `seconds`.

        A failed request uses none of the trial's time, so that time is left for its retry.
        """
        began, held = time.monotonic(), seconds + _GRACE_SECONDS
        self.waited += held
        try:
            yield
        except Exception:
            self.waited += time.monotonic() - began
            raise
        finally:
            self.waited -= held

    def go_live(self) -> Iterator[float]:
        """Yield each wait until the throttle admits the first request that a replay sends."""
        throttle = self._rules.throttle if self.is_replaying else None
        self.is_replaying = False
        # It takes no slot, since the code that waits may block the code that would free one.
        while throttle and (wait := throttle.admit(holding_slot=True)):
            self.waited += wait
            yield wait

    def stop(self) -> None:
        """Allow no more attempts, and soon end a call that goes on regardless."""
        self.closed = True
        self.stops_at = min(self.stops_at, time.monotonic() + _SECONDS_TO_STOP)

    def close(self) -> None:
        self.closed = True
        self._release_slot()

    def _now(self) -> float:
        return self._rules.throttle.now() if self._rules.throttle else 0.0

    def _waits_to_start(self, scope: Scope, retries: int) -> Iterator[float]:
        """Yield each wait until the throttle admits the request.

        A trial's first request does not wait, because the trial itself was already admitted.
        """
        throttle = self._rules.throttle
        has_start = scope == "request" and self._start_unused
        self._start_unused = scope == "trial"
        while not self.closed:
            if has_start or throttle is None or self.is_replaying:
                return
            if not (wait := throttle.admit(holding_slot=self._holds_slot, retries=retries)):
                self._holds_slot = True
                return
            self.waited += wait
            yield wait
        raise TrialOver

    def _release_slot(self) -> None:
        if self._holds_slot and self._rules.throttle:
            self._holds_slot = False
            self._rules.throttle.release()

    def _record_last(self, attempt: Attempt) -> None:
        self.attempts.append(attempt)
        if not self.is_replaying:
            self._rules.ledger.note(requests=1)

    def _has_given_up_on(self, error: BaseException) -> bool:
        """Whether `error` comes from a request that was given up. Its trial is not retried."""
        pending, seen = [error], set()
        while pending and self._given_up:
            link = pending.pop()
            if any(link is known for known in self._given_up):
                return True
            if id(link) not in seen:
                seen.add(id(link))
                pending += [link.__cause__] if link.__cause__ else []
                pending += link.exceptions if isinstance(link, BaseExceptionGroup) else []
        return False


def decide_retry(fault: Fault, policy: RetryPolicy, *, retries: int, safe: bool) -> Decision:
    """Decide whether to retry a fault. The caller must still take the retry from the budget."""
    if fault.stops_run:
        return "stopped_run"
    labels = (fault.kind, fault.message)
    wanted = not policy.only or any(
        re.search(rule, text) for rule in policy.only for text in labels
    )
    if fault.told_not_to_retry or not wanted:
        return "excluded"
    if not safe:
        return "unsafe_to_repeat"
    if retries >= policy.count:
        return "limit_reached"
    if fault.retry_after is not None and fault.retry_after > policy.max_wait:
        return "wait_too_long"
    return "retried"


def wait_before_retry(
    fault: Fault, policy: RetryPolicy, *, retries: int, random: Callable[[], float]
) -> float:
    if fault.retry_after is not None:
        return fault.retry_after
    wait = min(policy.max_wait, policy.delay * policy.backoff ** min(retries, 100))
    return wait * (1 - _JITTER * random())
