"""The time, for a process that may share itself with tests that freeze it.

freezegun replaces the functions and classes that a module has imported, and time-machine the
interpreter's own. Neither reaches what is kept here.
"""

import datetime as dates
import os
import time


class _Real:
    datetime = dates.datetime
    started: float | None = None


def keep_time() -> None:
    """From now on, the time runs on from this moment whatever is done to the process's clock."""
    _Real.started = time.time() - steady()


def steady() -> float:
    """Seconds, for measuring how long something took."""
    if hasattr(time, "CLOCK_MONOTONIC"):
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return os.times().elapsed or time.monotonic()


def timestamp() -> float:
    return time.time() if _Real.started is None else _Real.started + steady()


def now() -> dates.datetime:
    return _Real.datetime.fromtimestamp(timestamp(), dates.UTC)


def real_date(day: dates.date) -> dates.date:
    """One of freezegun's dates cannot be stored."""
    return _Real.datetime.fromordinal(day.toordinal()).date()
