"""What a target gives back."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import msgspec

from nofluke.formats import limits
from nofluke.model.answer import Answer, Usage
from nofluke.model.trial import ToolCall


@dataclass(frozen=True)
class Reply:
    """Return this from a target that has more to say than its output.

    Each tool call is a `ToolCall`, or a mapping with `name` and `arguments`. `stop_reason` is the
    provider's word for why the model stopped; "length" says that the output was cut off.
    """

    output: Any = ""
    _: KW_ONLY
    tool_calls: Sequence[ToolCall | Mapping[str, Any]] = ()
    refusal: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    stop_reason: str | None = None
    reasoning: str | None = None
    steps: Sequence[Any] = ()
    metrics: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Played:
    """The replies of a conversation, each with its own turn's tool calls."""

    replies: Sequence[Reply]


class TargetFailed(Exception):
    """The target went wrong in a way that is its own fault. The message is whole."""


class Ungradable(Exception):
    """Nothing can be said about the target from this trial. The message is whole."""


def as_answer(returned: Any) -> Answer:
    if returned is None:
        raise TargetFailed("The target returned None.")
    if isinstance(returned, Played):
        return _last_turn([as_answer(reply) for reply in returned.replies])
    if not isinstance(returned, Reply):
        calls = returned.get("tool_calls") if isinstance(returned, dict) else None
        return Answer(*_text_and_data(returned), _calls(calls) if isinstance(calls, list) else None)
    usage = Usage(
        _amount(returned.input_tokens, int),
        _amount(returned.output_tokens, int),
        _amount(returned.cost_usd, float),
    )
    refusal = str(returned.refusal) if returned.refusal else None
    output = "" if returned.output is None else returned.output
    return Answer(
        *_text_and_data(output),
        _calls(returned.tool_calls or ()),
        refusal,
        usage,
        returned.stop_reason,
        returned.reasoning,
        steps=returned.steps,
        metrics=returned.metrics,
    )


def _last_turn(turns: list[Answer]) -> Answer:
    calls = tuple(call for turn in turns for call in turn.tool_calls or ())
    return turns[-1]._replace(tool_calls=calls, earlier=tuple(turns[:-1]))


def joined(pieces: Iterator[Any]) -> str:
    """A streamed answer, read to its end so that a fragment is never graded."""
    text, size = [], 0
    for piece in pieces:
        text.append(str(piece or ""))
        size += len(text[-1])
        check_size(size)
    return "".join(text)


def check_size(size: int) -> None:
    if size > limits.OUTPUT_BYTES:
        megabytes = limits.OUTPUT_BYTES // limits.MIB
        raise TargetFailed(f"The output is over the limit of {megabytes} MiB.")


def _text_and_data(output: Any) -> tuple[str, Any]:
    if isinstance(output, bytes):
        output = output.decode(errors="replace")
    data = str(output) if isinstance(output, str) else _plain(output)
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    check_size(len(text))
    return text, data


def _plain(value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, enc_hook=_from_library, str_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise Ungradable(f"The target must return text or JSON-like data: {error}") from None


def _from_library(value: Any) -> Any:
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, str | int | float):
        return next(kind(value) for kind in (str, int, float) if isinstance(value, kind))
    raise TypeError(f"it gave a {type(value).__name__}")


def _calls(calls: Sequence[Any]) -> tuple[ToolCall, ...]:
    return tuple(tool_call(call) for call in _plain(list(calls)))


def tool_call(call: Any) -> ToolCall:
    """From a name, or from our shape, OpenAI's or Anthropic's."""
    if isinstance(call, str):
        return ToolCall(call)
    if isinstance(call, dict):
        call = call.get("function") or call.get("custom") or call
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise Ungradable('A tool call must have a "name", and may have "arguments".')
    arguments = call.get("arguments", call.get("input", call.get("args")))
    if isinstance(arguments, str):
        try:
            return ToolCall(call["name"], json.loads(arguments or "{}"))
        except (ValueError, RecursionError):
            pass  # a model's malformed arguments are its answer, and are graded as they are
    return ToolCall(call["name"], arguments)


def _amount(value: Any, kind: type) -> Any:
    if value is None:
        return None
    try:
        if math.isfinite(value) and value >= 0:
            return kind(value)
    except TypeError:
        pass
    raise Ungradable(f"Tokens and cost must be numbers from 0 up, not {value!r}.")
