"""One sample of an Inspect log: how it ended, its retries, its steps and its usage."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from nofluke.formats.steps import read_steps
from nofluke.importers.causes import Ending, ending_of
from nofluke.importers.report import Report, storable
from nofluke.importers.retried import UNEXPLAINED, retry
from nofluke.importers.shapes import (
    CACHED_NOTE,
    Times,
    Tokens,
    finite,
    graded_by_scores,
)
from nofluke.model.step import Step
from nofluke.model.trial import Attempt

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": "1", "true": "1", "no": "0", "false": "0"}


class _Score(Struct):
    value: Any = None


class _Message(Struct):
    message: str


class _Usage(Struct):
    """`input_tokens` leaves out what was read from or written to the provider's cache."""

    input_tokens: Tokens = 0
    input_tokens_cache_read: Tokens | None = None
    input_tokens_cache_write: Tokens | None = None
    output_tokens: Tokens = 0
    total_cost: float | None = None

    @property
    def all_input(self) -> int:
        cached = (self.input_tokens_cache_read or 0) + (self.input_tokens_cache_write or 0)
        return self.input_tokens + cached


class _Choice(Struct):
    stop_reason: str | None = None


class _Output(Struct):
    completion: str | None = None
    choices: list[_Choice] = []


class _Event(Struct):
    event: str
    type: Any = None
    retries: Times | None = None
    error: Any = None
    cache: Any = None


class Sample(Struct):
    id: str | int
    epoch: Times
    input: Any = None
    target: Any = None
    choices: Any = None
    messages: list[Any] = []
    scores: dict[str, _Score] | None = None
    error: _Message | None = None
    error_retries: list[_Message] | None = None
    invalidation: Any = None
    events: list[_Event] = []
    output: _Output | None = None
    model_usage: dict[str, _Usage] = {}
    total_time: float | None = None


class Taken(NamedTuple):
    """What is kept of a sample while the rest are read. It has no endings if it is no sample."""

    endings: list[Ending]
    measures: dict[str, Any]


def taken_from(report: Report, sample: Sample) -> Taken:
    if sample.invalidation:
        report.note("Invalidated samples count as trials that did not run ({n}).")
        return Taken([], {})
    if _is_cached(sample.events):
        report.note(CACHED_NOTE)
        return Taken([], {})
    calls = [event for event in sample.events if event.event == "model"]
    if sample.error:
        ending, score = _raised(sample.error.message), None
    else:
        values = [score.value for score in (sample.scores or {}).values()]
        ending, score = graded_by_scores(report, list(_numbers(values)))
    earlier = [_raised(error.message) for error in sample.error_retries or []]
    usage = sample.model_usage.values()
    costs = [cost for model in usage if (cost := finite(model.total_cost)) is not None]
    measures = {
        "inner_retries": list(_request_retries(calls)),
        "output": storable(sample.output.completion or "") if sample.output else None,
        "steps": _steps(sample.messages),
        "stop_reason": _stop_reason(sample.output),
        "score": score,
        "seconds": finite(sample.total_time),
        "input_tokens": sum(model.all_input for model in usage) if usage else None,
        "output_tokens": sum(model.output_tokens for model in usage) if usage else None,
        "cost_usd": sum(costs) if costs else None,
    }
    return Taken([*earlier, ending], measures)


def _steps(messages: list[Any]) -> tuple[Step, ...]:
    """Without the last reply, which is the output."""
    steps = read_steps([_as_chat_message(message) for message in messages])
    return steps[:-1] if steps and steps[-1].kind == "assistant" else steps


def _as_chat_message(message: Any) -> Any:
    """Inspect has a tool's name under `function`, where OpenAI has an object."""
    match message:
        case {"tool_calls": [*calls]} if all(isinstance(call, dict) for call in calls):
            named = [
                {
                    "id": call.get("id"),
                    "name": call.get("function"),
                    "arguments": call.get("arguments"),
                }
                for call in calls
            ]
            return message | {"tool_calls": named}
    return message


def _stop_reason(output: _Output | None) -> str | None:
    reason = output.choices[0].stop_reason if output and output.choices else None
    return reason and storable(reason)


def _raised(message: str) -> Ending:
    """Inspect wraps a provider's error in its own, after a dump of the request."""
    if message.startswith(("ModelGenerateError(", "RetryError(")):
        inner = ending_of(message.rpartition("\\n\\n")[2].rpartition(" raised ")[2].strip(">)'\""))
        return Ending("error", message, inner.fault)
    return ending_of(message, otherwise="error")


def _is_cached(events: list[_Event]) -> bool:
    """Whether every answer came from the cache. A scorer's calls are not answers."""
    reads = []
    for event in events:
        if event.event in ("span_begin", "step") and event.type in ("scorers", "scorer"):
            break
        if event.event == "model":
            reads.append(event.cache == "read")
    return bool(reads) and all(reads)


def _request_retries(calls: list[_Event]) -> Iterator[Attempt]:
    """The provider SDK's retries, and Inspect's own: a failed call with another after it."""
    for number, call in enumerate(calls, 1):
        yield from [retry(UNEXPLAINED)] * (call.retries or 0)
        if isinstance(call.error, str) and number < len(calls):
            fault = ending_of(call.error, type_name="APIError").fault
            yield retry(fault or UNEXPLAINED, call.error)


def _numbers(value: Any) -> Iterator[float | None]:
    """Each score as Inspect itself converts it, and None for one that is no number."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _numbers(part)
        return
    text = str(value)
    try:
        yield _GRADES[text] if text in _GRADES else float(_WORDS.get(text.lower(), text))
    except ValueError:
        yield None
