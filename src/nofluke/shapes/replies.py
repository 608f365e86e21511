"""Find a model's message in its provider's reply, and the messages in a request.

These are the shapes of OpenAI (chat, completions and Responses), Anthropic, Gemini, Bedrock and
Ollama, on the wire or as their SDKs dump them, and the messages of LangChain and pydantic-ai.
"""

import json
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from nofluke.model.stop_reasons import is_refused
from nofluke.model.trial import Step
from nofluke.shapes.messages import STOP_KEYS, StepReader, first, stop_reason_in

_MODEL_ROLES = {"assistant", "model", "ai", "AIMessageChunk", "response"}
_OTHER_ROLES = {"system", "developer", "user", "human", "tool", "function", "request"}
_ROLES = _MODEL_ROLES | _OTHER_ROLES
_MESSAGE_KEYS = {
    *("role", "content", "parts", "name", "id", "type", "status", "model", "usage", "prefix"),
    *("refusal", "tool_calls", "function_call", "tool_name", "annotations", "audio", "images"),
    *("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks"),
    *("provider_specific_fields", "finish_reason", "stop_reason", "phase"),
}
_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
# A message or a piece of one, and the part of the reply that says why it stopped.
Choice = tuple[dict[str, Any], dict[str, Any]]


class ModelReply(Struct, frozen=True):
    """One reply of a model. `envelope` is the data around its message, which holds its usage."""

    steps: tuple[Step, ...]
    refusal: str | None
    stop_reason: str | None
    envelope: dict[str, Any]
    choices: int = 1
    open_calls: dict[int, Any] = {}  # as in `StepReader`

    @property
    def text(self) -> str:
        return "".join([step.text for step in self.steps if step.kind == "assistant"])


class KeptTurn(NamedTuple):
    """A request and its reply, which the server keeps so that later requests may leave them out."""

    sent: tuple[Step, ...]
    received: tuple[Step, ...]
    open_calls: dict[int, Any]


def decoded(body: bytes | bytearray | str) -> Any:
    try:
        return msgspec.json.decode(body)
    except ValueError:  # msgspec also refuses a byte-order mark and NaN, which `json` reads.
        return json.loads(body)


def read_request(body: dict[str, Any], earlier: KeptTurn | None = None) -> tuple[Step, ...]:
    """The steps that the model is given: those that a request sends, after any `earlier` ones."""
    reader = StepReader()
    system = first(body, *_SYSTEM_KEYS)
    reader.read(system.get("parts") if isinstance(system, dict) else system, "system")
    if earlier:
        reader.steps += (step for step in earlier.sent if step.kind != "system")
        reader.open_calls = {len(reader.steps) + at: id for at, id in earlier.open_calls.items()}
        reader.steps += earlier.received
    reader.read(first(body, "messages", "contents", "input", "prompt"), "user")
    return tuple(reader.steps)


def conversation_id(body: dict[str, Any]) -> Any:
    named = body.get("conversation")
    return named.get("id") if isinstance(named, dict) else named


def continued_id(body: dict[str, Any]) -> Any:
    """The id of the reply or the conversation that a request goes on from, if any."""
    return body.get("previous_response_id") or conversation_id(body)


def has_stored_prompt(body: dict[str, Any]) -> bool:
    """Such a prompt may name the model and the tools in the request's place."""
    return isinstance(prompt := body.get("prompt"), dict) and "id" in prompt


def offers_tools(body: dict[str, Any]) -> bool:
    tools = first(body, "tools", "functions", "toolConfig", "mcp_servers")
    return bool(tools) or has_stored_prompt(body)


def is_under_way(data: dict[str, Any]) -> bool:
    """Whether the model is still at work, and its reply is to be fetched later."""
    return data.get("status") in ("queued", "in_progress")


def read_reply(data: Any, *, is_a_providers: bool = False) -> ModelReply | None:
    """Read a provider's reply, or one message. Returns None if `data` is neither.

    Unless it is known that it `is_a_providers`, only a sure sign tells it from a target's own data.
    Raises ValueError, or another error of a wrong type or key, for a reply that is misshapen.
    """
    if isinstance(data, list) and data and all(map(_is_a_block, data)):
        return reply_of([{"content": data}], None, {})
    if not isinstance(data, dict) or (found := choices_in(data, is_a_providers)) is None:
        return None
    return reply_of([message for message, _ in found], stop_reason_of(found, data), data)


def reply_of(
    messages: list[dict[str, Any]], stop_reason: str | None, envelope: dict[str, Any]
) -> ModelReply:
    reader = StepReader()
    for message in messages:
        if not isinstance(message.get("refusal") or "", str):
            raise TypeError("its refusal is not text")
        reader.read_message(message, "assistant")
    for step in reader.steps:
        if step.kind == "tool" and not (step.name or step.text):
            raise ValueError("a tool call has no name")
    refusal = reader.refusal or (stop_reason if is_refused(stop_reason) else None)
    steps = tuple(reader.steps)
    return ModelReply(steps, refusal, stop_reason, envelope, len(messages), reader.open_calls)


def choices_in(data: dict[str, Any], is_a_providers: bool = False) -> list[Choice] | None:
    """The messages of a reply, or of a chunk of one. Returns None if `data` is neither."""
    choices = first(data, "choices", "candidates")
    if isinstance(choices, list) and (is_a_providers or _are_choices(choices, data)):
        return [(_message_of(choice), choice) for choice in choices]
    feedback = first(data, "promptFeedback", "prompt_feedback")
    if isinstance(feedback, dict) and first(feedback, "blockReason", "block_reason"):
        return [({}, {"finish_reason": "content_filter"})]
    if isinstance(data.get("output"), list) and (
        is_a_providers or data.get("object") == "response"
    ):
        ending = {"stop_reason": stop_reason_in(data) or data.get("status")}
        return [({"content": data["output"]}, ending)]
    is_a_message = _role(data) in _MODEL_ROLES and _is_a_message(data)
    if is_a_message or _lacks_only_its_role(data) or (is_a_providers and "content" in data):
        metadata = data.get("response_metadata") or {}
        return [(data, metadata if stop_reason_in(metadata) else data)]
    if _role(message := _wrapped_message(data)) in _MODEL_ROLES:
        return [(message, data)]
    if {"response", "done", "model"} <= data.keys():
        return [({"content": data["response"], "thinking": data.get("thinking")}, data)]
    return None


def with_choices(data: dict[str, Any]) -> dict[str, Any]:
    """Give chat's shape to a reply or a chunk of Llama, Mistral or Titan on Bedrock.

    A target may return such data as its own, so this is only for what is read on the wire.
    """
    listed = first(data, "outputs", "results")
    output = listed[0] if listed and isinstance(listed, list) else data
    text = first(output, "generation", "outputText", *(["text"] if "outputs" in data else []))
    if not isinstance(text, str):
        return data
    why = first(output, "stop_reason", "completionReason")
    return data | {"choices": [{"text": text, "finish_reason": why}]}


def stop_reason_of(choices: list[Choice], data: dict[str, Any]) -> str | None:
    if data.get("amazon-bedrock-guardrailAction") == "INTERVENED":
        return "guardrail_intervened"
    for _, ending in choices:
        if reason := stop_reason_in(ending):
            return reason
    return stop_reason_in(data) or None


def reports_a_fault(data: dict[str, Any]) -> bool:
    """Whether a reply with the status 200, or an event of a stream, says that the server failed."""
    if data.get("error") or data.get("status") == "failed":
        return True
    if data.get("type") in ("error", "response.failed"):
        return True
    for choice in choices if isinstance(choices := data.get("choices"), list) else ():
        if choice.get("error") or choice.get("finish_reason") == "error":
            return True
    return False


def answer_in(data: dict[str, Any]) -> ModelReply | None:
    """Read a provider's reply if it holds a message, or else says that it was cut or filtered."""
    if reports_a_fault(data) or not (choices := choices_in(data, True)):
        return None
    messages, why = [message for message, _ in choices], stop_reason_of(choices, data)
    has_answer = messages[0] or is_refused(why)
    if "status" in data and "output" in data:
        status = data["status"]
        has_answer = status == "incomplete" or (status == "completed" and data["output"])
    return reply_of(messages, why, data) if has_answer else None


def conversation_in(data: Any) -> list[dict[str, Any]] | None:
    """The messages, if `data` is a conversation in which a model spoke, and nothing else."""
    if isinstance(data, dict) and data.keys() == {"messages"}:
        data = data["messages"]
    if not (isinstance(data, list) and all(_role(m) in _ROLES and _is_a_message(m) for m in data)):
        return None
    return data if any(map(is_from_model, data)) else None


def is_from_model(message: Any) -> bool:
    return _role(message) in _MODEL_ROLES


def _message_of(choice: dict[str, Any]) -> dict[str, Any]:
    message: dict[str, Any] | None = first(choice, "message", "delta", "content")
    if queries := search_queries(choice):
        search = {"functionCall": {"name": "google_search", "args": {"queries": queries}}}
        return {"parts": [search, *((message or {}).get("parts") or ())]}
    return message or ({"content": choice["text"]} if "text" in choice else {})


def search_queries(candidate: dict[str, Any]) -> list[Any]:
    """What Gemini searched for by itself, which its message does not show."""
    about = first(candidate, "groundingMetadata", "grounding_metadata")
    found = isinstance(about, dict) and first(about, "webSearchQueries", "web_search_queries")
    return found if isinstance(found, list) else []


def _are_choices(choices: list[Any], data: dict[str, Any]) -> bool:
    """Whether `choices` are a provider's, and not the target's own data, such as a quiz."""
    if not choices:
        return isinstance(data.get("usage"), dict) or "object" in data
    return all(
        isinstance(choice, dict)
        and (
            not choice.keys().isdisjoint(STOP_KEYS)
            or any(isinstance(choice.get(key), dict) for key in ("message", "delta", "content"))
        )
        for choice in choices
    )


def _wrapped_message(data: dict[str, Any]) -> Any:
    if "stopReason" in data and isinstance(data.get("output"), dict):
        return data["output"].get("message")
    from_provider = not data.keys().isdisjoint((*STOP_KEYS, "done"))
    return data.get("message") if from_provider else None


def _role(turn: Any) -> str | None:
    role = first(turn, "role", "type", "kind") if isinstance(turn, dict) else None
    return role if isinstance(role, str) else None


def _is_a_message(turn: dict[str, Any]) -> bool:
    """Whether `turn` is an SDK's message. Keys that no SDK uses mark the target's own data."""
    if turn.keys().isdisjoint(("content", "parts", "tool_calls")):
        return False
    is_an_sdks = turn.get("type") == "message" or "additional_kwargs" in turn or "kind" in turn
    return is_an_sdks or _role(turn) in _OTHER_ROLES or turn.keys() <= _MESSAGE_KEYS


def _lacks_only_its_role(data: dict[str, Any]) -> bool:
    return {"content", "reasoning_content"} <= data.keys() <= _MESSAGE_KEYS - {"role"}


def _is_a_block(block: Any) -> bool:
    kind = _role(block) or ""
    if kind in ("text", "output_text"):
        return set(block) <= {"type", "text", "citations", "annotations", "parsed_output"}
    return (kind == "thinking" and kind in block) or (kind == "tool_use" and "name" in block)
