"""A cheap loopback chat server. Usage: server.py LATENCY_SECONDS; prints its URL.

A request for gpt-4o, which has a list price, gets token counts of its own, and a stream if it asks.
"""

import asyncio
import itertools
import json
import re
import sys

STREAMED_WORDS = 20


def http(content_type: str, body: str) -> bytes:
    head = f"HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def completion(model: str, tokens: int, *, is_streamed: bool = False) -> bytes:
    about = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": model}
    usage = {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
    message, last = {"role": "assistant", "content": "ok"}, {"index": 0, "finish_reason": "stop"}
    if not is_streamed:
        body = about | {"choices": [last | {"message": message}], "usage": usage}
        return http("application/json", json.dumps(body))
    about["object"] = "chat.completion.chunk"
    deltas = [message, *[{"content": " word"}] * (STREAMED_WORDS - 1)]
    chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
    chunks += [{"choices": [last | {"delta": {}}]}, {"choices": [], "usage": usage}]
    events = [*(json.dumps(about | chunk) for chunk in chunks), "[DONE]"]
    return http("text/event-stream", "".join(f"data: {event}\n\n" for event in events))


FIXED_REPLY = completion("m", 9)
TOKENS = itertools.count(9)


def reply_to(body: bytes) -> bytes:
    if b"gpt-4o" not in body:
        return FIXED_REPLY
    return completion("gpt-4o", next(TOKENS), is_streamed=b'"stream"' in body)


async def main(latency: float) -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"content-length: *(\d+)", head.lower())
                body = await reader.readexactly(int(length[1]) if length else 0)
                await asyncio.sleep(latency)
                writer.write(reply_to(body))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


asyncio.run(main(float(sys.argv[1])))
