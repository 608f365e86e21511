"""How much of its rate limit a provider says is left, from the headers of a good reply."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from nofluke.retry.responses import seconds_in

# OpenAI's names, which Azure and Groq use too, and Anthropic's.
_HEADERS = ("x-ratelimit-{part}-{unit}", "anthropic-ratelimit-{unit}-{part}")
_NAMES = [
    (unit, *(header.format(part=part, unit=unit) for part in ("remaining", "limit", "reset")))
    for header in _HEADERS
    for unit in ("requests", "tokens")
]


class Allowance(NamedTuple):
    """`seconds_each` is how long the limit takes to give one request back."""

    requests_left: float
    seconds_each: float


def allowance_in(headers: Mapping[str, str], tokens: int) -> Allowance | None:
    """The tightest limit, for requests of `tokens` each. At its reset, a limit is whole again."""
    found = []
    for unit, remaining, limit, reset in _NAMES:
        if remaining in headers:
            with suppress(LookupError, ValueError, TypeError, ZeroDivisionError):
                size, left = (1 if unit == "requests" else tokens), float(headers[remaining])
                each = _seconds_until(headers[reset], headers) / (float(headers[limit]) - left)
                found.append(Allowance(left / size, each * size))
    return min((one for one in found if one.seconds_each > 0), default=None)


def _seconds_until(reset: str, headers: Mapping[str, str]) -> float:
    """A time is compared with the server's own clock."""
    if "T" not in reset:
        return seconds_in(reset) or 0.0
    return (datetime.fromisoformat(reset) - parsedate_to_datetime(headers["date"])).total_seconds()
