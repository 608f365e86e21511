"""A loopback server that speaks every model API that nofluke reads, streamed or not.

    with ModelServer() as server:
        ...  # the agents of `sdk_agents` find it by the variable MODEL_SERVER_URL

A script gets an `Asked`, and returns text, a `Call`, `Chunks` or any fault of `chat_server`. The
default is `tool_round`. Token counts depend on the question, so a misplaced request shows.
"""

import json
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from support.chat_server import Body, ChatServer, _Handler
from support.model_apis import Call, api_at


@dataclass
class Asked:
    """`question` is the user's last text. `nth` counts, from 1, the requests that had it."""

    path: str
    body: dict
    question: str
    results: list
    nth: int


@dataclass
class Chunks:
    """A body that is sent piece by piece, and need not end."""

    content_type: str
    pieces: Iterable[bytes]


def tool_round(asked):
    """Call `lookup` with the question, if a tool is offered, and then answer with its result."""
    if not asked.results and (asked.body.get("tools") or asked.body.get("toolConfig")):
        return Call("lookup", {"key": asked.question})
    return f"ok: {asked.results[-1] if asked.results else asked.question}"


class _ChunkingHandler(_Handler):
    def _send(self, reply):
        if not isinstance(reply.body, Chunks):
            return super()._send(reply)
        self.send_response(200)
        self.send_header("content-type", reply.body.content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        with suppress(ConnectionError):
            for piece in filter(None, reply.body.pieces):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")


class ModelServer(ChatServer):
    """`billed` has, for each question, the requests that got an answer and their tokens."""

    def __init__(self, script=tool_round):
        super().__init__(script)
        self.RequestHandlerClass = _ChunkingHandler
        self.billed = {}

    @property
    def total(self):
        return sum(self.billed.values(), Counter())

    def reply_to(self, path, headers, body):
        api = api_at(path)
        question, results = api.read(body)
        with self._lock:
            self.asked[question] += 1
            self.requests.append(
                asked := Asked(path, body, question, results, self.asked[question])
            )
        reply = self.script(asked)
        if not isinstance(reply, str | Call):
            return Body(reply) if isinstance(reply, Chunks) else reply
        given = 100 + zlib.crc32(question.encode()) % 900 + 20 * len(results)
        written = len(str(reply)) if api.events else 0
        with self._lock:
            bill = self.billed.setdefault(question, Counter())
            bill.update(requests=1, input_tokens=given, output_tokens=written)
        if body.get("stream") or "stream" in path.lower():
            events = api.events(reply, given, written)
            return Body(Chunks(api.stream_type, map(api.framed, events)))
        return Body(json.dumps(api.whole(reply, given, written)))
