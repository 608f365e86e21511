"""The surroundings of a Python target in a deterministic suite."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC
from pathlib import Path

from nofluke.suite.config import PureConfig
from nofluke.targets.network_guard import network_limited_to
from nofluke.targets.recordings import Recordings, replaying

_STARTED = time.time() - time.monotonic()


def real_time() -> float:
    """The time of day, also while the clock is frozen."""
    return _STARTED + time.monotonic()


@dataclass(eq=False)
class Breaches:
    """Kept beside the exceptions that tell of them, since an agent may swallow those."""

    live_hosts: list[str] = field(default_factory=list)
    missing_recordings: list[str] = field(default_factory=list)


class Purity:
    def __init__(
        self, config: PureConfig, folder: Path, *, recording: bool, also_allowed: Sequence[str]
    ) -> None:
        self._config, self._recording, self._also_allowed = config, recording, also_allowed
        self._current: ContextVar[Breaches | None] = ContextVar("nofluke_breaches", default=None)
        self._running: list[Breaches] = []
        self._recordings = Recordings(
            folder / config.recordings, recording=recording, on_missing=self._note_missing
        )

    @contextmanager
    def sealed(self) -> Iterator[None]:
        """For the whole process. Recording leaves the network open."""
        import time_machine

        with ExitStack() as stack:
            now = self._config.now
            frozen = now if now.tzinfo else now.replace(tzinfo=UTC)
            stack.enter_context(time_machine.travel(frozen.timestamp(), tick=False))
            stack.enter_context(replaying(self._recordings))
            if not self._recording:
                hosts = [*self._config.allow_hosts, *self._also_allowed]
                stack.enter_context(network_limited_to(hosts, self._note_host))
            yield

    @contextmanager
    def watching(self) -> Iterator[Breaches]:
        breaches = Breaches()
        token = self._current.set(breaches)
        self._running.append(breaches)
        try:
            yield breaches
        finally:
            self._running.remove(breaches)
            self._current.reset(token)

    def _suspects(self) -> list[Breaches]:
        """A thread of the target's own has no context, so any running trial may be its owner."""
        current = self._current.get()
        return [current] if current else list(self._running)

    def _note_host(self, address: str) -> None:
        for breaches in self._suspects():
            breaches.live_hosts.append(address)

    def _note_missing(self, message: str) -> None:
        for breaches in self._suspects():
            breaches.missing_recordings.append(message)
