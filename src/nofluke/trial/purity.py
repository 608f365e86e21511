"""Keep a deterministic suite's Python code pure: a frozen clock, replayed tools and no network.

A trial that tries to get out is stopped, and the attempt is noted as a breach.
"""

import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import UTC
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from nofluke.suite.config import PureConfig
from nofluke.targets.recordings import Recordings, replaying

_STARTED = time.time() - time.monotonic()

_SENDING_METHODS = ("connect", "connect_ex", "sendto")
_LOOPBACK = ("127.0.0.1", "::1")


def real_time() -> float:
    """The time of day, also while the clock is frozen."""
    return _STARTED + time.monotonic()


class Breaches(Struct, eq=False):
    """What one trial was refused. It also got an exception for each, but may have caught that."""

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
        """Seal the whole process. While tools are being recorded, the network stays open."""
        import time_machine

        with ExitStack() as stack:
            now = self._config.now
            frozen = now if now.tzinfo else now.replace(tzinfo=UTC)
            stack.enter_context(time_machine.travel(frozen.timestamp(), tick=False))
            stack.enter_context(replaying(self._recordings))
            if not self._recording:
                hosts = [*self._config.allow_hosts, *self._also_allowed]
                stack.enter_context(_network_limited_to(hosts, self._note_host))
            yield

    @contextmanager
    def watching(self) -> Iterator[Breaches]:
        """Collect the breaches of the one trial that runs inside the block."""
        breaches = Breaches()
        token = self._current.set(breaches)
        self._running.append(breaches)
        try:
            yield breaches
        finally:
            self._running.remove(breaches)
            self._current.reset(token)

    def _suspects(self) -> list[Breaches]:
        """The trials to blame. A thread that a target started could be any running trial's."""
        current = self._current.get()
        return [current] if current else list(self._running)

    def _note_host(self, address: str) -> None:
        for breaches in self._suspects():
            breaches.live_hosts.append(address)

    def _note_missing(self, message: str) -> None:
        for breaches in self._suspects():
            breaches.missing_recordings.append(message)


class NetworkBlocked(RuntimeError):
    """A connection was refused. It is no OSError, since HTTP clients would retry one."""


def _host_and_port(entry: str) -> tuple[str, str | None]:
    host, colon, port = entry.lower().rpartition(":")
    if colon and port.isdecimal() and (":" not in host or host.endswith("]")):
        return host.strip("[]"), port
    return entry.lower().strip("[]"), None


@contextmanager
def _network_limited_to(hosts: Iterable[str], on_block: Callable[[str], None]) -> Iterator[None]:
    """Allow only `hosts`, each `host` or `host:port`. Child processes and C code are not held."""
    from unittest.mock import patch

    allowed = set(map(_host_and_port, hosts))
    allowed |= {(ip, port) for host, port in allowed if host == "localhost" for ip in _LOOPBACK}
    look_up, make_pair = socket.getaddrinfo, socket.socketpair
    is_pairing = ContextVar("nofluke_is_pairing", default=False)

    def require(host: Any, port: Any) -> None:
        name = (host.decode() if isinstance(host, bytes) else str(host)).lower()
        ports = [at for ours, at in list(allowed) if ours == name]  # other threads add to the set
        if not any(not port or at in (None, str(port)) for at in ports):
            address = f"{name}:{port}" if port else name
            on_block(address)
            raise NetworkBlocked(f"{address} is not among the suite's allow_hosts")

    def guarded_look_up(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        if host is None:
            return look_up(host, port, *args, **kwargs)
        require(host, port)
        found = look_up(host, port, *args, **kwargs)
        allowed.update((str(entry[4][0]), str(port) if port else None) for entry in found)
        return found

    def unguarded_pair(*args: Any, **kwargs: Any) -> Any:
        """On Windows a pair is a connection over loopback, and every event loop makes one."""
        token = is_pairing.set(True)
        try:
            return make_pair(*args, **kwargs)
        finally:
            is_pairing.reset(token)

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def send(self: socket.socket, *args: Any) -> Any:
            if self.family in (socket.AF_INET, socket.AF_INET6) and not is_pairing.get():
                require(*args[-1][:2])
            return method(self, *args)

        return send

    with ExitStack() as patches:
        patches.enter_context(patch.object(socket, "getaddrinfo", guarded_look_up))
        patches.enter_context(patch.object(socket, "socketpair", unguarded_pair))
        for name in _SENDING_METHODS:
            method = guarded(getattr(socket.socket, name))
            patches.enter_context(patch.object(socket.socket, name, method))
        yield
