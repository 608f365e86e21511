"""The real time, even in a process where the user's tests freeze the clock.

freezegun replaces the functions and classes that a module has imported, and time-machine the
interpreter's own. Neither reaches what is kept here.
"""

import datetime as dates
import os
import time


class _RealTime:
    """Holds the real values as class attributes, where freezegun does not look."""

    datetime = dates.datetime
    started: float | None = None


def keep_time() -> None:
    """Note the time now, and from here on add the elapsed time to it instead of asking again."""
    _RealTime.started = time.time() - steady()


def steady() -> float:
    """Seconds, for measuring how long something took."""
    if hasattr(time, "CLOCK_MONOTONIC"):
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return os.times().elapsed or time.monotonic()


def timestamp() -> float:
    return time.time() if _RealTime.started is None else _RealTime.started + steady()


def now() -> dates.datetime:
    return _RealTime.datetime.fromtimestamp(timestamp(), dates.UTC)


def real_date(day: dates.date) -> dates.date:
    """The same day as a plain `date`, because freezegun's subclass cannot be stored."""
    return _RealTime.datetime.fromordinal(day.toordinal()).date()
