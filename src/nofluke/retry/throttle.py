"""Start a target slowly, slow it down when it is rate limited, and speed it up again."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from nofluke.retry.responses import seconds_in

# The rate-limit headers of OpenAI (also sent by Azure and Groq) and of Anthropic.
_HEADERS = ("x-ratelimit-{part}-{unit}", "anthropic-ratelimit-{unit}-{part}")
_NAMES = [
    (unit, *(header.format(part=part, unit=unit) for part in ("remaining", "limit", "reset")))
    for header in _HEADERS
    for unit in ("requests", "tokens")
]

_POLL_SECONDS = 0.02
# All requests sent within one round trip may be refused before the first refusal arrives. So a
# burst starts small, at most doubles each time, and never risks most of the retry budget.
_ROUND_TRIP_SECONDS = 0.1
_FIRST_BURST = 16
_BURST_SHARE_OF_BUDGET = 0.4
# Spacing requests out is slow, so it is done only when refusals threaten a 10% retry budget.
_TOLERATED_SHARE = 0.05
_TOLERATED_BY_CHANCE = 3
# Refusals this rare may be chance and not a limit, so concurrency then comes back quickly.
_RARE_SHARE = 0.06
_PACE_MARGIN = 1.1
_LEAST_RECOVERY_REQUESTS = 80
_LEAST_SUCCESSES_PER_STEP = 20


class Throttle:
    """Decides when each request may start.

    A rate limit pauses every request and halves the concurrency, which then grows back. When
    replies are quick, a lower concurrency does not help against a limit per second, so requests are
    also spaced at the rate that the server last allowed.
    """

    def __init__(
        self,
        concurrency: int,
        requests_per_minute: float | None = None,
        clock: Callable[[], float] = time.monotonic,
        *,
        budget: int = 10,
    ) -> None:
        self._budget = budget
        self.now, self._lock = clock, threading.Lock()
        self._most = self.limit = concurrency
        self._least_gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._in_flight = self._successes = 0
        self._next_start = self._round_began = clock()
        self._limited_at = -math.inf
        self._was_limited, self._longest_pause = False, 0.0
        self._reserved_until: dict[int, float] = {}
        self._sent = self._refused = self._first_burst = self._served_this_round = 0
        self._gap, self._recovery = 0.0, _LEAST_RECOVERY_REQUESTS
        self._latest_starts = deque[float](maxlen=concurrency)
        self._advised_gap = 0.0

    def admit(self, *, holding_slot: bool, retries: int = 0) -> float:
        """Give a request a slot and return 0, or return the seconds to wait before asking again.

        The most-retried requests go first, so that none runs out of retries by bad luck.
        """
        with self._lock:
            now = self.now()
            if wait := self._wait(now, holding_slot, retries):
                self._reserve(retries, now + wait)
                return wait
            if self._was_limited:
                self._begin_round(now)
            self._in_flight += not holding_slot
            self._latest_starts.append(now)
            self._sent += 1
            self._served_this_round += 1
            fading = self._gap and max(0.0, 1 - (self._served_this_round / self._recovery) ** 2)
            # Requests that were refused twice go one by one, or they would be refused together.
            alone = self._longest_pause if retries > 1 else 0.0
            self._next_start = now + max(
                self._least_gap, self._advised_gap, self._gap * fading, alone
            )
            return 0.0

    def release(self) -> None:
        with self._lock:
            self._in_flight -= 1

    def succeeded(self) -> None:
        if self.limit < self._most:
            with self._lock:
                self._successes += 1
                is_rare = self._refused <= _RARE_SHARE * self._sent
                if is_rare or self._successes >= max(self.limit, _LEAST_SUCCESSES_PER_STEP):
                    self.limit = min(self._most, self.limit + max(1, self.limit // 4))
                    self._successes = 0

    def advised(self, requests_left: float, seconds_each: float) -> None:
        """Slow down if a reply's headers say that few requests are left."""
        with self._lock:
            is_low = requests_left <= self._in_flight
            self._advised_gap = _PACE_MARGIN * seconds_each if is_low else 0.0
            if requests_left < 1:
                self._next_start = max(self._next_start, self.now() + self._advised_gap)

    def pause(self, seconds: float) -> None:
        """Start no request for a while."""
        with self._lock:
            self._next_start = max(self._next_start, self.now() + seconds)

    def rate_limited(self, pause: float, *, sent_at: float, retries: int = 0) -> None:
        """Pause after a refusal. Requests that were in flight together halve the limit once."""
        with self._lock:
            now = self.now()
            self._refused += 1
            self._served_this_round -= 1
            self._next_start = max(self._next_start, now + pause)
            self._was_limited, self._longest_pause = True, max(pause, self._longest_pause)
            self._reserve(retries + 1, now + pause)
            if sent_at > self._limited_at:
                self._limited_at, self._successes = now, 0
                self.limit //= 2
            self.limit = max(1, min(self.limit, self._in_flight - 1))

    def _wait(self, now: float, holding_slot: bool, retries: int) -> float:
        if now < self._next_start:
            return self._next_start - now
        # A request with a slot never yields to a more-retried one, which may need that slot.
        if (wait := self._wait_for_answers(now)) or holding_slot:
            return wait
        for level, until in self._reserved_until.items():
            if level > retries and now < until:
                return _POLL_SECONDS
        return _POLL_SECONDS if self._in_flight >= self.limit else 0.0

    def _wait_for_answers(self, now: float) -> float:
        spare = max(self._budget, self._sent / 10) - self._refused
        burst = max(2, min(_FIRST_BURST + self._sent // 2, int(_BURST_SHARE_OF_BUDGET * spare)))
        if min(self._in_flight, len(self._latest_starts)) < burst:
            return 0.0
        heard_at = self._latest_starts[-burst] + _ROUND_TRIP_SECONDS
        return min(_POLL_SECONDS, max(0.0, heard_at - now))

    def _reserve(self, retries: int, asking_at: float) -> None:
        if retries:
            until = max(asking_at + _POLL_SECONDS, self._reserved_until.get(retries, 0.0))
            self._reserved_until[retries] = until

    def _begin_round(self, now: float) -> None:
        served = max(1, self._served_this_round)
        # Ignore the first burst's refusals: halving the concurrency has dealt with those.
        self._first_burst = self._first_burst or self._refused
        later = self._refused - self._first_burst
        threatened = later > _TOLERATED_SHARE * self._sent + _TOLERATED_BY_CHANCE
        allowed_gap = _PACE_MARGIN * (now - self._round_began) / served
        self._gap = min(_PACE_MARGIN * self._longest_pause, allowed_gap) if threatened else 0.0
        self._recovery = max(_LEAST_RECOVERY_REQUESTS, 3 * served)
        self._round_began, self._served_this_round, self._was_limited = now, 0, False


class Allowance(NamedTuple):
    """What is left of a rate limit. It gives one request back every `seconds_each`."""

    requests_left: float
    seconds_each: float


def allowance_in(headers: Mapping[str, str], tokens: int) -> Allowance | None:
    """The tightest limit in a good reply's headers, for requests of `tokens` each.

    A limit is taken to refill evenly until its reset.
    """
    found = []
    for unit, remaining, limit, reset in _NAMES:
        if remaining in headers:
            with suppress(LookupError, ValueError, TypeError, ZeroDivisionError):
                size, left = (1 if unit == "requests" else tokens), float(headers[remaining])
                each = _seconds_until(headers[reset], headers) / (float(headers[limit]) - left)
                found.append(Allowance(left / size, each * size))
    return min((one for one in found if one.seconds_each > 0), default=None)


def _seconds_until(reset: str, headers: Mapping[str, str]) -> float:
    """Read a reset given as a duration, or as a time on the server's own clock."""
    if "T" not in reset:
        return seconds_in(reset) or 0.0
    return (datetime.fromisoformat(reset) - parsedate_to_datetime(headers["date"])).total_seconds()
