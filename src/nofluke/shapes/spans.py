"""Read a trial's requests, tool runs, retrievals and tokens from its spans.

The names are those of OpenTelemetry's GenAI conventions, old and new, and of OpenInference.
Several spans may describe one request: an agent's, a framework's and a client's. It counts once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from msgspec import Struct

from nofluke.formats.prices import Tokens, priced
from nofluke.formats.storable import as_text
from nofluke.model.trial import Step
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.shapes.messages import parsed, read_steps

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
_CACHE_SPELLINGS = (
    *("gen_ai.usage.{}.input_tokens", "gen_ai.usage.{}_input_tokens", "gen_ai.usage.{}_tokens"),
    *("gen_ai.usage.details.{}_input_tokens", "gen_ai.usage.details.{}_tokens"),
)
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        *(spelling.format("cache_read") for spelling in _CACHE_SPELLINGS),
        *("gen_ai.usage.cached_tokens", "gen_ai.usage.input_tokens.cached"),
        "llm.token_count.prompt_details.cache_read",
    ),
    (
        *(spelling.format("cache_write") for spelling in _CACHE_SPELLINGS),
        *(spelling.format("cache_creation") for spelling in _CACHE_SPELLINGS),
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


class Span(NamedTuple):
    """A copy of a span. `end` is None if it was still running. `scope` is its library.

    `began` is the monotonic clock at its start, and `is_whole` is False if it lost attributes.
    """

    id: int
    parent: int | None
    name: str
    scope: str
    attributes: Mapping[str, Any]
    start: int
    end: int | None
    failure: str | None
    began: float = 0.0
    is_whole: bool = True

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
        if counts[:2] == [None, None]:
            return None
        input, output, cached, written = (n or 0 for n in counts)
        # Some instrumentations leave the cache out of the input, as Anthropic's own count does.
        return Tokens(
            input + (cached + written) * (input < cached + written), output, cached, written
        )

    @property
    def trouble(self) -> str | None:
        return "It had not ended when the trial did." if self.end is None else self.failure


class Event(Struct, frozen=True):
    """A request, with what it `sent` and `received`, or else a tool or a retrieval that `ran`."""

    began: float
    sent: tuple[Step, ...] = ()
    received: tuple[Step, ...] = ()
    failure: str | None = None
    ran: Step | None = None


class Trace(NamedTuple):
    """What the spans show. With no `shows_calls`, it means nothing that they hold no tool call."""

    events: tuple[Event, ...] = ()
    shows_calls: bool = False
    usage: Usage = NO_USAGE
    # Says why the agent may have made tool calls that `events` do not show.
    missing_calls: str | None = None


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
    is_whole = all(span.is_whole for span in (*requests, *tools))
    return Trace(
        tuple(_READERS[span.role](span) for span in spans if span.id in shown),
        bool(tools) or any(map(_would_show_a_call, spans)),
        _usage(abandoned, parents).plus(_usage(spans, parents)),
        None if is_whole else "a span lost attributes; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    )


def _would_show_a_call(span: Span) -> bool:
    """Whether a tool call would be seen here. If not, seeing none must not pass any check."""
    is_agent = str(span.first(*_ROLE)).lower() in ("agent", "invoke_agent")
    return is_agent or (span.role == "model" and _has(span, _RECEIVED))


def _usage(spans: Sequence[Span], parents: Mapping[int, int | None]) -> Usage:
    """Count each request once. An agent's span repeats its requests' tokens, so is a fallback."""
    counted = [span for span in spans if span.tokens]
    billed = _innermost([span for span in counted if span.role != "agent"] or counted, parents)
    requests = _innermost([span for span in spans if span.role == "model"], parents)
    lacks_tokens = any(
        not (span.tokens or span.trouble or any(_covers(b, span, parents) for b in billed))
        for span in requests
    )
    total = Usage(requests=len(requests), gaps=("no_tokens",) if lacks_tokens else ())
    return reduce(Usage.plus, map(_priced, billed), total)


def _covers(billed: Span, request: Span, parents: Mapping[int, int | None]) -> bool:
    """Whether the tokens of `billed` include those of `request`."""
    is_above = billed.id in _ancestors(request, parents)
    is_around = billed.start <= request.start and _wraps(billed, request)
    return is_above or is_around or (request.start <= billed.start and _wraps(request, billed))


def _priced(span: Span) -> Usage:
    names = [*map(span.attributes.get, _MODEL), _inside(span.first(_PARAMETERS), "model")]
    return priced(span.tokens, names, provider=as_text(span.first(*_PROVIDER)) or None)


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


def _read_request(span: Span) -> Event:
    system = {"role": "system", "parts": parsed(span.first("gen_ai.system_instructions")) or []}
    sent, received = (
        read_steps([system, _listed(span, _SENT)]),
        read_steps(_listed(span, _RECEIVED)),
    )
    return Event(span.began, sent, received, span.trouble)


def _read_tool(span: Span) -> Event:
    given, asked = span.first(*_ANSWERED, "output.value"), span.first(*_ASKED, "input.value")
    # LangChain gives its whole message, whose ids differ in every trial.
    message = _inside(given, "data") if _inside(given, "type") == "tool" else None
    result = as_text(_inside(message, "content") or given) or span.trouble or ""
    unseen = _unseen(asked, span.trouble or given)
    arguments = None if "arguments" in unseen else parsed(asked)
    step = Step("tool", result, _tool_name(span), arguments, bool(span.trouble), unseen=unseen)
    return Event(span.began, ran=step)


def _read_retrieval(span: Span) -> Event:
    found = _listed(span, ("retrieval.documents",)) or span.first(*_ANSWERED, "output.value")
    query, text = parsed(span.first(*_ASKED, "input.value")), as_text(found or span.trouble)
    unseen = _unseen("", span.trouble or found)
    step = Step("retrieval", text, span.name, query, bool(span.trouble), unseen=unseen)
    return Event(span.began, ran=step)


def _unseen(arguments: Any, result: Any) -> tuple[Any, ...]:
    """Instrumentations record content only if asked to. OpenInference can also hide it."""
    parts = {"arguments": arguments, "result": result}
    return tuple(name for name, part in parts.items() if part in (None, "__REDACTED__"))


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
