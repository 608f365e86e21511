"""Notice that a replayed trial reaches the network, as its tools may."""

import sys
from functools import cache
from typing import Any

from nofluke.wire.origins import current_origin


def note_connection() -> None:
    if (origin := current_origin()) and (track := origin.watch.track) and track.is_replaying:
        track.tape.has_connected = True


@cache
def notice_connections() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect":
            note_connection()

    sys.addaudithook(hook)
