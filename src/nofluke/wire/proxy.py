"""Put a loopback proxy between a command and its model, for the length of one call.

The command finds it by the providers' base URL variables. Each call has a secret path of its own,
which ties its requests to its trial and keeps other programs from using the proxy.
"""

import secrets
import select
import socket
import threading
import time
import urllib.request
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from nofluke.retry.retrier import TrialOver
from nofluke.wire.endpoints import model_request
from nofluke.wire.exchange import Exchange
from nofluke.wire.origins import Origin, current_origin, origin_of_context
from nofluke.wire.responses import pieces_of
from nofluke.wire.sent import Outgoing
from nofluke.wire.watch import begin_exchange

_ANTHROPIC = "https://api.anthropic.com"
# Bedrock is missing, since its signature covers the host.
_DEFAULTS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "OPENAI_API_BASE": None,
    "AZURE_OPENAI_ENDPOINT": None,
    "ANTHROPIC_BASE_URL": _ANTHROPIC,
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "GROQ_BASE_URL": None,
    "OLLAMA_HOST": None,
}
# With one of these, a client may read OPENAI_BASE_URL first, or refuse to have both.
_INSTEAD_OF_OPENAI = ("OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY")
_FOR_ONE_HOP = {
    *("host", "connection", "keep-alive", "transfer-encoding", "content-length"),
    *("accept-encoding", "expect"),
}
_UPSTREAM_SECONDS = 3600
_SECONDS_TO_WIND_DOWN = 0.5
_CHUNK_BYTES = 1 << 16


class _Route(NamedTuple):
    origin: Origin
    upstreams: Mapping[str, str]
    under_way: set[object]


_routes: dict[str, _Route] = {}
_starting = threading.Lock()


@contextmanager
def proxied(environment: Mapping[str, str], loaded: Collection[str]) -> Iterator[dict[str, str]]:
    """The variables that send a command's model requests to the calling trial's tape.

    The command may set the variables in `loaded` itself, which it would not do over ours.
    """
    origin, upstreams = current_origin(), _upstreams(environment, loaded)
    assert origin is not None
    with _starting:
        port = _server().server_address[1]
    _routes[token := secrets.token_hex(16)] = route = _Route(origin, upstreams, set())
    variables = {name: f"http://127.0.0.1:{port}/{token}/{name}" for name in upstreams}
    if direct := environment.get("no_proxy") or environment.get("NO_PROXY"):
        direct += ","
    variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{direct or ''}127.0.0.1")
    try:
        yield variables
    finally:
        del _routes[token]
        # A client may exit at a stream's last event, before the server has closed the stream.
        end = time.monotonic() + _SECONDS_TO_WIND_DOWN
        while route.under_way and time.monotonic() < end:
            time.sleep(0.002)


def _upstreams(environment: Mapping[str, str], loaded: Collection[str]) -> dict[str, str]:
    def is_named(name: str) -> bool:
        return bool(environment.get(name)) or name in loaded

    defaults = {name: url for name, url in _DEFAULTS.items() if url and not is_named(name)}
    if any(map(is_named, _INSTEAD_OF_OPENAI)):
        defaults.pop("OPENAI_BASE_URL", None)
    given = {name: environment.get(name, "").strip().rstrip("/") for name in _DEFAULTS}
    return defaults | {
        name: url
        for name, url in given.items()
        if url.startswith(("http://", "https://")) and "@" not in url and "?" not in url
    }


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


@cache
def _server() -> _Server:
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, args=(_UPSTREAM_SECONDS,), daemon=True).start()
    return server


def _opener() -> urllib.request.OpenerDirector:
    """It follows no redirect and raises for no status, since those are the client's to handle."""
    opener = urllib.request.OpenerDirector()
    opener.addheaders = []
    for handler in (urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), _https()):
        opener.add_handler(handler)
    return opener


@cache
def _https() -> urllib.request.HTTPSHandler:
    from nofluke.formats.certificates import tls_context

    return urllib.request.HTTPSHandler(context=tls_context())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Closing the connection passes any fault on to the client, whose own retries then apply.
        with suppress(OSError, HTTPException, ValueError, TrialOver):
            super().handle()

    def do_POST(self) -> None:
        token, name, rest = (*self.path[1:].split("/", 2), "", "")[:3]
        if (route := _routes.get(token)) is None or name not in route.upstreams:
            self.send_error(404)
            return
        upstream = route.upstreams[name]
        # Vercel's SDK takes the version to be part of the base URL, and Anthropic's does not.
        if upstream == _ANTHROPIC and rest.startswith("messages"):
            upstream += "/v1"
        route.under_way.add(self)
        origin_of_context.set(route.origin)
        try:
            self._answer(f"{upstream}/{rest}", self._read_body())
        finally:
            route.under_way.discard(self)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def log_message(self, *_: Any) -> None:
        return

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)

    def _answer(self, url: str, body: bytes) -> None:
        if (request := model_request(self.command, url, body)) is None:
            self._forward(url, body, None)
            return
        exchange = begin_exchange(request)
        exchange.is_relayed = True
        with exchange.waiting():
            outgoing = Outgoing(url, self.headers.items(), request.body)
            for seconds in exchange.ask(outgoing, may_raise=False):
                time.sleep(seconds)
        if (answer := exchange.played) is None:
            self._forward(url, body, exchange)
            return
        exchange.respond(answer.status, answer.headers)
        exchange.feed(answer.body)
        exchange.end()
        self._send(answer.status, answer.headers.items(), iter(pieces_of(answer)))

    def _forward(self, url: str, body: bytes, exchange: Exchange | None) -> None:
        waiting: Any = exchange.waiting if exchange else nullcontext
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _FOR_ONE_HOP}
        request = urllib.request.Request(url, body or None, headers, method=self.command)
        with waiting():
            response = _opener().open(request, timeout=_UPSTREAM_SECONDS)

        def chunks() -> Iterator[bytes]:
            while True:
                with waiting():
                    chunk = response.read1(_CHUNK_BYTES)
                    if not chunk and response.length:
                        raise ConnectionResetError("the reply ended early")
                if not chunk:
                    return
                if exchange:
                    exchange.feed(chunk)
                yield chunk

        with response:
            if exchange:
                exchange.respond(response.status, response.headers)
                if self._has_left():
                    exchange.give_up_waiting()
            self._send(response.status, response.headers.items(), chunks(), exchange)

    def _send(
        self, status: int, headers: Any, chunks: Iterator[bytes], exchange: Exchange | None = None
    ) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in _FOR_ONE_HOP:
                self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        try:
            for chunk in filter(None, chunks):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        except OSError:
            # How much of the reply the client had read is not known, so it cannot be replayed.
            if exchange:
                exchange.give_up_waiting()
            raise
        if exchange:
            exchange.end()
        self.wfile.write(b"0\r\n\r\n")

    def _has_left(self) -> bool:
        is_readable = select.select([self.connection], [], [], 0)[0]
        return bool(is_readable) and not self.connection.recv(1, socket.MSG_PEEK)
