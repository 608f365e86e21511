"""Read a trial's steps, tool calls and tokens from its spans.

The names are those of OpenTelemetry's GenAI conventions, old and new, and of OpenInference.
Several spans may describe one request: an agent's, a framework's and a client's. It counts once.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from msgspec.structs import replace

from nofluke.formats.prices import Tokens, priced
from nofluke.formats.steps import calls_in, parsed, read_steps
from nofluke.formats.storable import as_text
from nofluke.model.answer import Answer
from nofluke.model.trial import Step, ToolCall
from nofluke.model.usage import Usage

_ROLES = {
    **dict.fromkeys(("llm", "chat", "text_completion", "completion", "generate_content"), "model"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("retriever", "retrieval"), "retrieval"),
    **dict.fromkeys(("agent", "invoke_agent", "invoke_workflow", "chain"), "agent"),
}
_ROLE = ("openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
_MODEL = ("gen_ai.response.model", "llm.model_name", "embedding.model_name", "gen_ai.request.model")
_PARAMETERS = "llm.invocation_parameters"
_PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
    (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
)
_SENT = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt")
_RECEIVED = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
_TOOL_NAME = ("gen_ai.tool.name", "tool.name")
_ASKED = ("gen_ai.tool.call.arguments", "tool_arguments", "gen_ai.retrieval.query.text")
_ANSWERED = ("gen_ai.tool.call.result", "tool_response", "gen_ai.retrieval.documents")
# OpenInference wraps each item of a list in a key that says what it is.
_WRAPPERS = {"message", "message_content", "tool_call", "document"}

# pydantic-ai has a model give structured output by calling a tool of this name, which is not run.
_OUTPUT_TOOL = "final_result"


class Span(NamedTuple):
    """A copy of a span. `end` is None if it was still running. `scope` is its library."""

    id: int
    parent: int | None
    name: str
    scope: str
    attributes: Mapping[str, Any]
    start: int
    end: int | None
    failure: str | None

    def first(self, *names: str) -> Any:
        return next((self.attributes[name] for name in names if name in self.attributes), None)

    @property
    def role(self) -> str | None:
        if (word := self.first(*_ROLE)) is not None:
            return _ROLES.get(str(word).lower())
        return "tool" if self.first(*_TOOL_NAME) else "model" if self.first(*_MODEL) else None

    @property
    def tokens(self) -> Tokens | None:
        given = [self.first(*names) for names in _TOKENS]
        counts = [int(n) if isinstance(n, int | float) and 0 <= n < 2**48 else None for n in given]
        return None if counts[:2] == [None, None] else Tokens(*(n or 0 for n in counts))

    @property
    def trouble(self) -> str | None:
        return "It had not ended when the trial did." if self.end is None else self.failure


class Trace(NamedTuple):
    """What the spans show. `tool_calls` is None if they cannot tell, as with no messages."""

    steps: tuple[Step, ...] = ()
    tool_calls: tuple[ToolCall, ...] | None = None
    usage: Usage = Usage()

    def completing(self, answer: Answer) -> Answer:
        """Fill in from the spans whatever the target did not report itself."""
        if self is NO_TRACE:
            return answer
        own = [step for step in read_steps(answer.steps) if step not in self.steps]
        calls = answer.tool_calls if self.tool_calls is None else self.tool_calls
        return answer._replace(
            steps=(*self.steps, *own),
            tool_calls=answer.tool_calls or calls,
            usage=self.usage_beside(answer.usage),
        )

    def usage_beside(self, reported: Usage) -> Usage:
        """The usage that the target reported, with its gaps filled from the spans."""
        if self.usage == NO_TRACE.usage:
            return reported
        if reported.list_priced or reported.unpriced:
            return self.usage  # a provider's reply, returned as it is, covers only one request
        tokens = (
            seen if said is None else said
            for said, seen in zip(reported[:2], self.usage[:2], strict=True)
        )
        costed = self.usage if reported.cost_usd is None else reported
        return costed._replace(input_tokens=next(tokens), output_tokens=next(tokens))


NO_TRACE = Trace()


def trace_of(spans: Sequence[Span], abandoned: Sequence[Span] = ()) -> Trace:
    """Read spans, given in the order that they started.

    The `abandoned` ones are from attempts that were retried, so only their tokens count.
    """
    parents = {span.id: span.parent for span in (*abandoned, *spans)}
    by_role = defaultdict(list)
    for span in spans:
        by_role[span.role].append(span)
    requests = _fullest([s for s in by_role["model"] if _has(s, _SENT + _RECEIVED)], parents)
    tools = _outermost_of_each_name(by_role["tool"], parents)
    shown = {span.id for span in (*requests, *tools, *by_role["retrieval"])}
    transcript = _SpanSteps()
    for span in spans:
        if span.id in shown:
            _READERS[span.role](span, transcript)
    is_known = bool(tools) or any(map(_would_show_a_call, spans))
    usage = _usage([*_billed(abandoned, parents), *_billed(spans, parents)])
    return Trace(transcript.steps(), transcript.calls() if is_known else None, usage)


def _would_show_a_call(span: Span) -> bool:
    """Whether a tool call would be seen here. If not, seeing none must not pass any check."""
    is_agent = str(span.first(*_ROLE)).lower() in ("agent", "invoke_agent")
    return is_agent or (span.role == "model" and _has(span, _RECEIVED))


def _billed(spans: Sequence[Span], parents: Mapping[int, int | None]) -> list[Span]:
    """The spans whose tokens count. An agent's span repeats its requests', so it is a fallback."""
    counted = [span for span in spans if span.tokens]
    return _innermost([span for span in counted if span.role != "agent"] or counted, parents)


def _usage(requests: Sequence[Span]) -> Usage:
    each = [
        priced(
            span.tokens,
            [*map(span.attributes.get, _MODEL), _inside(span.first(_PARAMETERS), "model")],
            provider=as_text(span.first(*_PROVIDER)) or None,
        )
        for span in requests
    ]
    total = reduce(Usage.plus, each, Usage())
    return total._replace(cost_usd=None) if any(u.cost_usd is None for u in each) else total


def _ancestors(span: Span, parents: Mapping[int, int | None]) -> Iterator[int]:
    parent = span.parent
    for _ in parents:  # bounded, since a seeded generator of ids may repeat one
        if parent is None:
            return
        yield parent
        parent = parents.get(parent)


def _innermost(spans: Sequence[Span], parents: Mapping[int, int | None]) -> list[Span]:
    """The innermost span of each request.

    Libraries that work by callbacks, as LangChain does, wrap a client's span without being its
    parent. Such a pair is recognised by its times and its tokens.
    """
    outer = {ancestor for span in spans for ancestor in _ancestors(span, parents)}
    kept: list[Span] = []
    unmatched: dict[Any, list[Span]] = defaultdict(list)
    for span in (span for span in spans if span.id not in outer):
        alike = unmatched[span.tokens and span.tokens[:2]]
        alike[:] = [other for other in alike if other.end is None or other.end >= span.start]
        if wrapper := next((other for other in alike if _wraps(other, span)), None):
            alike.remove(wrapper)
        else:
            alike.append(span)
            kept.append(span)
    return kept


def _fullest(requests: Sequence[Span], parents: Mapping[int, int | None]) -> list[Span]:
    """One span for each request. A framework's is preferred, since it has the reasoning too."""
    innermost, by_id = _innermost(requests, parents), {span.id: span for span in requests}
    inside = Counter(span.parent for span in innermost)
    outers = (
        by_id.get(span.parent or 0) if inside[span.parent] == 1 else None for span in innermost
    )
    return [
        outer if outer and _has(outer, _RECEIVED) else span
        for span, outer in zip(innermost, outers, strict=True)
    ]


def _wraps(outer: Span, inner: Span) -> bool:
    return outer.scope != inner.scope and (outer.end or 0) >= (inner.end or 0) > 0


def _outermost_of_each_name(tools: Sequence[Span], parents: Mapping[int, int | None]) -> list[Span]:
    """One span for each tool call.

    Two libraries may each make a span for the same call. Nested spans from one library are a tool
    that calls itself, and all count.
    """
    by_id = {span.id: span for span in tools}
    return [
        span
        for span in tools
        if not any(
            _tool_name(outer) == _tool_name(span) and outer.scope != span.scope
            for outer in filter(None, map(by_id.get, _ancestors(span, parents)))
        )
    ]


def _tool_name(span: Span) -> str:
    return as_text(span.first(*_TOOL_NAME)) or span.name


def _read_request(span: Span, transcript: "_SpanSteps") -> None:
    system = {"role": "system", "parts": parsed(span.first("gen_ai.system_instructions")) or []}
    transcript.sent(read_steps([system, _listed(span, _SENT)]))
    transcript.received(read_steps(_listed(span, _RECEIVED)))
    if span.trouble:
        transcript.add(Step("assistant", span.trouble, failed=True))


def _read_tool(span: Span, transcript: "_SpanSteps") -> None:
    given = span.first(*_ANSWERED, "output.value")
    # LangChain gives its whole message, whose ids differ in every trial.
    message = _inside(given, "data") if _inside(given, "type") == "tool" else None
    result = as_text(_inside(message, "content") or given) or span.trouble or ""
    arguments = parsed(span.first(*_ASKED, "input.value"))
    transcript.ran(Step("tool", result, _tool_name(span), arguments, bool(span.trouble)))


def _read_retrieval(span: Span, transcript: "_SpanSteps") -> None:
    found = _listed(span, ("retrieval.documents",)) or span.first(*_ANSWERED, "output.value")
    query, text = parsed(span.first(*_ASKED, "input.value")), as_text(found or span.trouble)
    transcript.add(Step("retrieval", text, span.name, query, bool(span.trouble)))


_READERS: dict[str | None, Any] = {
    "model": _read_request,
    "tool": _read_tool,
    "retrieval": _read_retrieval,
}


def _inside(value: Any, key: str) -> Any:
    return data.get(key) if isinstance(data := parsed(value), dict) else None


def _has(span: Span, names: tuple[str, ...]) -> bool:
    return any(key.startswith(names) for key in span.attributes)


def _listed(span: Span, names: tuple[str, ...]) -> Any:
    """Read a list from one attribute of JSON, or from many such as `name.0.message.role`."""
    for name in names:
        if name in span.attributes:
            return parsed(span.attributes[name])
        tree: dict[str, Any] = {}
        for key, value in span.attributes.items():
            if key.startswith(f"{name}."):
                _insert(tree, key[len(name) + 1 :].split("."), value)
        if tree:
            return _with_lists(tree)
    return None


def _insert(tree: dict[str, Any], path: list[str], value: Any) -> None:
    for part in (part for part in path[:-1] if part not in _WRAPPERS):
        tree = tree.setdefault("parts" if part == "contents" else part, {})
        if not isinstance(tree, dict):
            return
    tree[path[-1]] = value


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if all(key.isdecimal() for key in tree):
        return [_with_lists(tree[key]) for key in sorted(tree, key=int)]
    return {key: _with_lists(item) for key, item in tree.items()}


class _SpanSteps:
    """Joins a trial's requests into one list of steps, though each sends the earlier ones again.

    A tool call that appears only in the history sent to a model is shown as a step, but does not
    count as a call that this trial made.
    """

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._places: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._called: list[int] = []
        self._not_run: list[int] = []

    def steps(self) -> tuple[Step, ...]:
        return tuple(
            Step("assistant", as_text(step.arguments)) if self._is_output(place) else step
            for place, step in enumerate(self._steps)
        )

    def calls(self) -> tuple[ToolCall, ...]:
        return calls_in(tuple(self._steps[at] for at in self._called if not self._is_output(at)))

    def add(self, step: Step) -> None:
        self._places[_identity(step)].append(len(self._steps))
        self._steps.append(step)

    def sent(self, steps: Iterable[Step]) -> None:
        seen = Counter[tuple[str, ...]]()
        for step in steps:
            places, nth = self._places[identity := _identity(step)], seen[identity]
            seen[identity] += 1
            if step.kind == "tool" and step.arguments is None and nth >= len(places):
                # A server that keeps the conversation is sent a tool's result without its call.
                places, nth = [at for at in self._not_run if not self._steps[at].text], 0
            if nth >= len(places):
                self.add(step)
            elif not (known := self._steps[places[nth]]).text:
                self._steps[places[nth]] = replace(known, text=step.text, failed=step.failed)

    def received(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step.kind == "tool":
                self._called.append(len(self._steps))
                self._not_run.append(len(self._steps))
            self.add(step)

    def ran(self, tool: Step) -> None:
        named = [at for at in self._not_run if self._steps[at].name == tool.name]
        if not named:
            self._called.append(len(self._steps))
            self.add(tool)
            return
        at = next((at for at in named if self._steps[at].arguments == tool.arguments), named[0])
        self._not_run.remove(at)
        asked = self._steps[at].arguments
        self._steps[at] = replace(tool, arguments=tool.arguments if asked is None else asked)

    def _is_output(self, place: int) -> bool:
        return (self._steps[place].name or "").startswith(_OUTPUT_TOOL) and place in self._not_run


def _identity(step: Step) -> tuple[str, ...]:
    if step.kind == "tool":
        return step.kind, step.name or "", json.dumps(step.arguments, sort_keys=True, default=str)
    return step.kind, step.text
