"""The tests run from noon of one fixed day, so no result depends on the date or on its turning."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

from support.startup import sitecustomize

from nofluke.formats import clock

NOON = datetime(2027, 3, 10, 12, tzinfo=UTC)
TODAY = NOON.date()


def start_at_noon():
    """For this process and all that it starts."""
    os.environ.update(shift_to(NOON))
    startup, before = str(Path(sitecustomize.__file__).parent), os.environ.get("PYTHONPATH", "")
    if startup not in before:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, before]))
    sitecustomize.shift(clock)


def shift_to(moment):
    """The environment in which a command starts at `moment`."""
    return {sitecustomize.SHIFT: str(moment.timestamp() - time.time())}
