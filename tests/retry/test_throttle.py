"""The shipped throttle against simulated servers, on a clock of the test's own."""

import heapq
import math
from itertools import count

import pytest

from nofluke.retry.throttle import Throttle, allowance_in


def token_bucket(per_second, burst):
    tokens, last = burst, 0.0

    def refusal(now, in_flight):
        nonlocal tokens, last
        tokens, last = min(burst, tokens + (now - last) * per_second), now
        if tokens < 1:
            return math.ceil((1 - tokens) / per_second)
        tokens -= 1
        return None

    return refusal


def fixed_window(requests, seconds):
    used = {}

    def refusal(now, in_flight):
        window = now // seconds
        used[window] = used.get(window, 0) + 1
        return math.ceil((window + 1) * seconds - now) if used[window] > requests else None

    return refusal


def at_once(most):
    return lambda now, in_flight: 1 if in_flight >= most else None


def openai_limit(unit, remaining, limit, reset):
    parts = {"remaining": remaining, "limit": limit, "reset": reset}
    return {f"x-ratelimit-{part}-{unit}": str(value) for part, value in parts.items()}


def simulate(server, *, trials, concurrency, latency, per_minute=None):
    """The refusals, the most for one trial, the seconds taken, and the throttle."""
    now, left, in_flight, refusals = 0.0, trials, 0, []
    throttle = Throttle(concurrency, per_minute, clock=lambda: now, budget=max(10, trials // 10))

    def worker():
        nonlocal left, in_flight
        while left:
            left -= 1
            for refused in count():
                while wait := throttle.admit(holding_slot=False, retries=refused):
                    yield wait
                sent_at = now
                if (retry_after := server(now, in_flight)) is None:
                    refusals.append(refused)
                    break
                yield 0.01
                throttle.rate_limited(retry_after, sent_at=sent_at, retries=refused)
                throttle.release()
                yield retry_after
            in_flight += 1
            yield latency
            in_flight -= 1
            throttle.succeeded()
            throttle.release()

    events = [(0.0, number, worker()) for number in range(concurrency)]
    while events:
        now, number, process = heapq.heappop(events)
        if (wait := next(process, None)) is not None:
            heapq.heappush(events, (now + max(wait, 1e-6), number, process))
    return sum(refusals), max(refusals), now, throttle


@pytest.mark.parametrize("latency", [0.02, 1.0])
@pytest.mark.parametrize(
    ("server", "per_second"),
    [
        (lambda: token_bucket(5, 5), 5),
        (lambda: token_bucket(0.5, 3), 0.5),
        (lambda: token_bucket(50, 50), 50),
        (lambda: fixed_window(10, 1), 10),
        (lambda: fixed_window(60, 60), 1),
        (lambda: at_once(4), math.inf),
    ],
)
def test_a_limited_server_keeps_a_run_inside_its_retry_budget(server, per_second, latency):
    refused, worst, seconds, _ = simulate(server(), trials=600, concurrency=16, latency=latency)

    assert refused <= 60
    assert worst <= 2
    one_second_pauses = refused
    assert seconds <= 2 * max(600 / per_second, 600 * latency / 4) + one_second_pauses


@pytest.mark.parametrize("trials", [90, 600])
@pytest.mark.parametrize("server", [lambda: token_bucket(20, 20), lambda: fixed_window(10, 1)])
def test_high_concurrency_does_not_spend_the_budget_in_its_first_burst(server, trials):
    refused, worst, *_ = simulate(server(), trials=trials, concurrency=64, latency=0.2)

    assert refused <= max(10, trials / 10)
    assert worst <= 2


def test_a_slow_start_costs_a_large_run_under_a_second():
    _, _, seconds, _ = simulate(at_once(999), trials=2560, concurrency=256, latency=0.2)

    assert seconds <= 2 + 1


@pytest.mark.parametrize(
    ("headers", "gap"),
    [
        (openai_limit("requests", 0, 60, "1m0s"), 1),
        (openai_limit("requests", 50, 60, "10s") | openai_limit("tokens", 0, 6000, "60s"), 5),
        (
            {
                "anthropic-ratelimit-requests-remaining": "0",
                "anthropic-ratelimit-requests-limit": "10",
                "anthropic-ratelimit-requests-reset": "2026-01-01T00:00:20Z",
                "date": "Thu, 01 Jan 2026 00:00:00 GMT",
            },
            2,
        ),
        (openai_limit("requests", 59, 60, "1s"), 0),
    ],
)
def test_a_limit_that_the_server_says_is_nearly_spent_spaces_requests(headers, gap):
    throttle = Throttle(8, clock=lambda: 0.0)

    throttle.advised(*allowance_in(headers, tokens=500))

    assert throttle.admit(holding_slot=False) == pytest.approx(gap, rel=0.11)


def test_concurrency_recovers_once_the_limit_is_gone():
    def brief(now, in_flight):
        return 1 if now < 0.5 else None

    *_, throttle = simulate(brief, trials=400, concurrency=16, latency=0.1)

    assert throttle.limit == 16


def test_requests_per_minute_spaces_requests_out():
    _, _, seconds, _ = simulate(at_once(99), trials=61, concurrency=8, latency=0, per_minute=120)

    assert seconds == pytest.approx(30, abs=0.1)
