"""A loopback server that speaks OpenAI's and Anthropic's APIs, and fails as it is told.

    with ChatServer(lambda request: Status(429) if request.nth == 1 else "10 days") as server:
        ...  # server.url + "/v1" for OpenAI, server.url for Anthropic

The script returns text, a `Status`, a `Body`, raw bytes, RESET or STALL.
"""

import json
import socket
import struct
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RESET, STALL = object(), object()


@dataclass
class Status:
    code: int
    body: object = None
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})


def Body(body):
    return Status(200, body, {})


@dataclass
class Request:
    """`nth` counts, from 1, the requests that had this `prompt`."""

    path: str
    headers: dict
    body: dict
    prompt: str
    nth: int


def answer(path, text):
    if path.endswith("/messages"):
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 100, "output_tokens": 10},
        }
    if path.endswith("/responses"):
        said = {"type": "message", "content": [{"type": "output_text", "text": text}]}
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return {"status": "completed", "error": None, "output": [said], "usage": usage}
    message = {"role": "assistant", "content": text}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": "m",
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = self.server.reply_to(self.path, self.headers, body)
        if reply is STALL:
            self.close_connection = True
            self.connection.recv(1)  # returns when the client gives up
        elif reply is RESET:
            self.close_connection = True
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif isinstance(reply, bytes):
            self.close_connection = True
            self.wfile.write(reply)
        else:
            self._send(reply if isinstance(reply, Status) else Body(answer(self.path, reply)))

    def _send(self, reply):
        body = {"error": {"message": "injected"}} if reply.body is None else reply.body
        data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(reply.code)
        for name, value in {"content-type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


class ChatServer(ThreadingHTTPServer):
    """`faults` counts what was injected, by nofluke's class names."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.asked = Counter()
        self.faults = Counter()
        self._lock = threading.Lock()

    def reply_to(self, path, headers, body):
        last = (body.get("messages") or body.get("input") or body["contents"])[-1]
        prompt = str(last.get("content", last))
        lowered = {name.lower(): value for name, value in headers.items()}
        with self._lock:
            self.asked[prompt] += 1
            self.requests.append(Request(path, lowered, body, prompt, self.asked[prompt]))
            reply = self.script(self.requests[-1])
            if reply is RESET or reply is STALL:
                self.faults["connection" if reply is RESET else "timeout"] += 1
            elif isinstance(reply, Status) and reply.code >= 429:
                self.faults["rate_limit" if reply.code == 429 else "server_error"] += 1
        return reply

    def handle_error(self, request, client_address):
        pass

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
