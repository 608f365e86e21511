"""Read a trial's steps, tool calls and tokens from its spans.

The names are those of OpenTelemetry's GenAI conventions, old and new, and of OpenInference.
Several spans may tell of one request: an agent's, a framework's and a client's. It counts once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from nofluke.formats.abridging import as_text
from nofluke.formats.prices import priced
from nofluke.formats.steps import parsed, read_steps
from nofluke.formats.tokens import Tokens
from nofluke.model.answer import Answer, Usage
from nofluke.model.step import Step
from nofluke.model.trial import ToolCall
from nofluke.trial.transcript import Transcript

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


class Span(NamedTuple):
    """`end` is None for a span that was still running. `scope` is the library that made it."""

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
    """`tool_calls` is None where the spans cannot tell, as when they hold no messages."""

    steps: tuple[Step, ...] = ()
    tool_calls: tuple[ToolCall, ...] | None = None
    usage: Usage = Usage()

    def completing(self, answer: Answer) -> Answer:
        """What the target said itself stands. The spans fill in the rest."""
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
        if self.usage == NO_TRACE.usage:
            return reported
        if reported.list_priced or reported.unpriced:
            return self.usage  # a returned reply tells only of the last request
        tokens = (
            seen if said is None else said
            for said, seen in zip(reported[:2], self.usage[:2], strict=True)
        )
        costed = self.usage if reported.cost_usd is None else reported
        return costed._replace(input_tokens=next(tokens), output_tokens=next(tokens))


NO_TRACE = Trace()


def trace_of(spans: Sequence[Span], abandoned: Sequence[Span] = ()) -> Trace:
    """Spans are in the order that they started. Of `abandoned` ones, only the tokens count."""
    parents = {span.id: span.parent for span in (*abandoned, *spans)}
    by_role = defaultdict(list)
    for span in spans:
        by_role[span.role].append(span)
    requests = _fullest([s for s in by_role["model"] if _has(s, _SENT + _RECEIVED)], parents)
    tools = _outermost_of_each_name(by_role["tool"], parents)
    told = {span.id for span in (*requests, *tools, *by_role["retrieval"])}
    transcript = Transcript()
    for span in spans:
        if span.id in told:
            _TELLERS[span.role](span, transcript)
    is_known = bool(tools) or any(map(_would_show_a_call, spans))
    usage = _usage([*_billed(abandoned, parents), *_billed(spans, parents)])
    return Trace(transcript.steps(), transcript.calls() if is_known else None, usage)


def _would_show_a_call(span: Span) -> bool:
    """Silence must not pass a check that forbids a tool."""
    is_agent = str(span.first(*_ROLE)).lower() in ("agent", "invoke_agent")
    return is_agent or (span.role == "model" and _has(span, _RECEIVED))


def _billed(spans: Sequence[Span], parents: Mapping[int, int | None]) -> list[Span]:
    """An agent's span repeats its requests' tokens, so it counts only where they have none."""
    counted = [span for span in spans if span.tokens]
    return _once([span for span in counted if span.role != "agent"] or counted, parents)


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


def _once(spans: Sequence[Span], parents: Mapping[int, int | None]) -> list[Span]:
    """The innermost span of each request.

    Libraries that work by callbacks, as LangChain does, wrap a client's span without being its
    parent. Such a pair is known by its times and its tokens.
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
    """A framework's span around one request knows more than the client's, such as the reasoning."""
    innermost, by_id = _once(requests, parents), {span.id: span for span in requests}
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
    """Two libraries may each make a span for one call. A tool that calls itself is one library."""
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


def _tell_request(span: Span, transcript: Transcript) -> None:
    system = {"role": "system", "parts": parsed(span.first("gen_ai.system_instructions")) or []}
    transcript.sent(read_steps([system, _listed(span, _SENT)]))
    transcript.received(read_steps(_listed(span, _RECEIVED)))
    if span.trouble:
        transcript.add(Step("assistant", span.trouble, failed=True))


def _tell_tool(span: Span, transcript: Transcript) -> None:
    given = span.first(*_ANSWERED, "output.value")
    # LangChain gives its whole message, whose ids differ in every trial.
    message = _inside(given, "data") if _inside(given, "type") == "tool" else None
    result = as_text(_inside(message, "content") or given) or span.trouble or ""
    arguments = parsed(span.first(*_ASKED, "input.value"))
    transcript.ran(Step("tool", result, _tool_name(span), arguments, bool(span.trouble)))


def _tell_retrieval(span: Span, transcript: Transcript) -> None:
    found = _listed(span, ("retrieval.documents",)) or span.first(*_ANSWERED, "output.value")
    query, text = parsed(span.first(*_ASKED, "input.value")), as_text(found or span.trouble)
    transcript.add(Step("retrieval", text, span.name, query, bool(span.trouble)))


_TELLERS: dict[str | None, Any] = {
    "model": _tell_request,
    "tool": _tell_tool,
    "retrieval": _tell_retrieval,
}


def _inside(value: Any, key: str) -> Any:
    return data.get(key) if isinstance(data := parsed(value), dict) else None


def _has(span: Span, names: tuple[str, ...]) -> bool:
    return any(key.startswith(names) for key in span.attributes)


def _listed(span: Span, names: tuple[str, ...]) -> Any:
    """A list that is one attribute of JSON, or many attributes such as `name.0.message.role`."""
    for name in names:
        if name in span.attributes:
            return parsed(span.attributes[name])
        tree: dict[str, Any] = {}
        for key, value in span.attributes.items():
            if key.startswith(f"{name}."):
                _plant(tree, key[len(name) + 1 :].split("."), value)
        if tree:
            return _with_lists(tree)
    return None


def _plant(tree: dict[str, Any], path: list[str], value: Any) -> None:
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
