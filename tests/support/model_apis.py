"""How each model API spells a request, a whole reply and a stream, for `model_server`."""

import json
import struct
import zlib
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    arguments: dict

    @property
    def json(self):
        return json.dumps(self.arguments)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def text_of(content):
    """The text of a message's content, in any API's spelling."""
    if isinstance(content, list):
        return "".join(map(text_of, content))
    return text_of(content.get("text", "")) if isinstance(content, dict) else content or ""


class Api:
    stream_type = "text/event-stream"

    def read(self, body):
        """The user's last text, and the tool results since."""
        question, results = "", []
        for message in self.messages(body):
            if found := self.results(message):
                results += found
            elif message.get("role", "user") == "user":
                said = message.get("content") or message.get("parts")
                question, results = (text_of(said), []) if said else (question, results)
        return question, results

    def messages(self, body):
        given = body.get("messages") or body.get("contents") or body["input"]
        given = [given] if isinstance(given, str) else given
        return [{"content": each} if isinstance(each, str) else each for each in given]

    def results(self, message):
        return [text_of(message["content"])] if message.get("role") == "tool" else []

    def framed(self, event):
        if isinstance(event, str):
            return f"data: {event}\n\n".encode()
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()


class Embeddings(Api):
    events = None

    def whole(self, reply, given, written):
        data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
        usage = {"prompt_tokens": given, "total_tokens": given}
        return {"object": "list", "model": "text-embedding-3-small", "data": data, "usage": usage}


class Chat(Api):
    def whole(self, reply, given, written):
        message, why = {"role": "assistant", "content": reply}, "stop"
        if isinstance(reply, Call):
            function = {"name": reply.name, "arguments": reply.json}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            message, why = message | {"content": None, "tool_calls": [call]}, "tool_calls"
        usage = {"prompt_tokens": given, "completion_tokens": written}
        return self._envelope("chat.completion", {"message": message, "finish_reason": why}) | {
            "usage": usage | {"total_tokens": given + written}
        }

    def events(self, reply, given, written):
        whole = self.whole(reply, given, written)
        choice = whole["choices"][0]
        if isinstance(reply, Call):
            call = choice["message"]["tool_calls"][0]
            calls = [call | {"function": {"name": reply.name, "arguments": ""}}]
            calls += [{"index": 0, "function": {"arguments": half}} for half in halves(reply.json)]
            deltas = [{"tool_calls": [each]} for each in calls]
        else:
            deltas = [{"content": half} for half in halves(reply)]
        kind = "chat.completion.chunk"
        for delta in ({"role": "assistant"}, *deltas):
            yield self._envelope(kind, {"delta": delta, "finish_reason": None})
        yield self._envelope(kind, {"delta": {}, "finish_reason": choice["finish_reason"]})
        yield whole | {"object": kind, "choices": []}
        yield "[DONE]"

    def _envelope(self, kind, choice):
        about = {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "gpt-4o-mini"}
        return about | {"choices": [{"index": 0} | choice]}


class Responses(Api):
    def results(self, message):
        return [text_of(message["output"])] if "output" in message else []

    def whole(self, reply, given, written):
        if isinstance(reply, Call):
            item = {"type": "function_call", "id": "fc_1", "call_id": "call_1"}
            item |= {"name": reply.name, "arguments": reply.json}
        else:
            content = [{"type": "output_text", "text": reply, "annotations": []}]
            item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
        usage = {"input_tokens": given, "output_tokens": written, "total_tokens": given + written}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        about = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-4o-mini"}
        done = {"status": "completed"}
        return about | done | {"output": [item | done], "usage": usage}

    def events(self, reply, given, written):
        whole = self.whole(reply, given, written)
        item, is_call = whole["output"][0], isinstance(reply, Call)
        at = {"output_index": 0, "content_index": 0, "item_id": item["id"]}
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        empty = {"arguments": ""} if is_call else {"content": []}
        yield {"type": "response.created", "response": begun}
        yield {"type": "response.output_item.added", "item": item | empty, **at}
        kind = "function_call_arguments" if is_call else "output_text"
        for half in halves(reply.json if is_call else reply):
            yield {"type": f"response.{kind}.delta", "delta": half, **at}
        yield {"type": "response.output_item.done", "item": item, **at}
        yield {"type": "response.completed", "response": whole}


class Anthropic(Api):
    def results(self, message):
        blocks = message["content"] if isinstance(message["content"], list) else []
        return [text_of(each["content"]) for each in blocks if each["type"] == "tool_result"]

    def whole(self, reply, given, written):
        block, why = {"type": "text", "text": reply}, "end_turn"
        if isinstance(reply, Call):
            why = "tool_use"
            block = {"type": why, "id": "toolu_1", "name": reply.name, "input": reply.arguments}
        about = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
        usage = {"input_tokens": given, "output_tokens": written}
        return about | {"content": [block], "stop_reason": why, "usage": usage}

    def events(self, reply, given, written):
        whole = self.whole(reply, given, 1)
        if isinstance(reply, Call):
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": h} for h in halves(reply.json)]
        else:
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": h} for h in halves(reply)]
        block, ending = whole["content"][0] | empty, {"stop_reason": whole["stop_reason"]}
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield from ({"type": "content_block_delta", "index": 0, "delta": each} for each in deltas)
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": written}}
        yield {"type": "message_stop"}


class Gemini(Api):
    def results(self, message):
        found = [
            part["functionResponse"] for part in message["parts"] if "functionResponse" in part
        ]
        return [each["response"]["result"] for each in found]

    def whole(self, reply, given, written):
        part = {"text": reply}
        if isinstance(reply, Call):
            part = {"functionCall": {"name": reply.name, "args": reply.arguments}}
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": given, "candidatesTokenCount": written},
            "modelVersion": "gemini-2.5-flash",
        }

    def events(self, reply, given, written):
        if not isinstance(reply, Call):
            start, reply = halves(reply)
            del (chunk := self.whole(start, given, 1))["candidates"][0]["finishReason"]
            yield chunk
        yield self.whole(reply, given, written)


class Bedrock(Api):
    stream_type = "application/vnd.amazon.eventstream"

    def results(self, message):
        return [
            text_of(b["toolResult"]["content"]) for b in message["content"] if "toolResult" in b
        ]

    def whole(self, reply, given, written):
        block, why = {"text": reply}, "end_turn"
        if isinstance(reply, Call):
            call = {"toolUseId": "tool_1", "name": reply.name, "input": reply.arguments}
            block, why = {"toolUse": call}, "tool_use"
        return {
            "output": {"message": {"role": "assistant", "content": [block]}},
            "stopReason": why,
            "usage": {"inputTokens": given, "outputTokens": written},
        }

    def events(self, reply, given, written):
        whole, at = self.whole(reply, given, written), {"contentBlockIndex": 0}
        yield "messageStart", {"role": "assistant"}
        if is_call := isinstance(reply, Call):
            call = {"toolUseId": "tool_1", "name": reply.name}
            yield "contentBlockStart", at | {"start": {"toolUse": call}}
        for half in halves(reply.json if is_call else reply):
            delta = {"toolUse": {"input": half}} if is_call else {"text": half}
            yield "contentBlockDelta", at | {"delta": delta}
        yield "contentBlockStop", at
        yield "messageStop", {"stopReason": whole["stopReason"]}
        yield "metadata", {"usage": whole["usage"]}

    def framed(self, event):
        kind, payload = event[0].encode(), json.dumps(event[1]).encode()
        headers = b"".join(
            bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
            for name, value in ((b":event-type", kind), (b":message-type", b"event"))
        )
        frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))


class Ollama(Api):
    stream_type = "application/x-ndjson"

    def whole(self, reply, given, written):
        counts = {"prompt_eval_count": given, "eval_count": written}
        return self._chunk(reply) | {"done": True, "done_reason": "stop"} | counts

    def events(self, reply, given, written):
        yield from map(self._chunk, [reply] if isinstance(reply, Call) else halves(reply))
        yield self.whole("", given, written)

    def framed(self, event):
        return json.dumps(event).encode() + b"\n"

    def _chunk(self, reply):
        message = {"role": "assistant", "content": reply}
        if isinstance(reply, Call):
            message |= {"content": "", "tool_calls": [{"function": reply._asdict()}]}
        return {"model": "llama3.2", "message": message, "done": False}


_BY_PATH = {
    "/embeddings": Embeddings(),
    "/responses": Responses(),
    "/messages": Anthropic(),
    "generatecontent": Gemini(),
    "/converse": Bedrock(),
    "/api/chat": Ollama(),
}


def api_at(path):
    return next((api for part, api in _BY_PATH.items() if part in path.lower()), Chat())
