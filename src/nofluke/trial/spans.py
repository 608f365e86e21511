"""Gather the OpenTelemetry spans that one trial starts.

The hook is on the SDK's span class, so it sees every tracer provider, whenever that was made, and
changes none: the user's exporters get what they always did. Nothing is exported from here, and
OpenTelemetry is not imported until the user's code does so.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from types import ModuleType
from typing import Any, Self

from nofluke.model.trial import Step
from nofluke.shapes.spans import NO_TRACE, Event, Span, Trace, trace_of
from nofluke.wire.exchange import Exchange
from nofluke.wire.hooks import carry_into_pools, when_imported

_MOST_SPANS = 100_000


class Spans:
    """Collects one trial's spans while it is entered.

    If the trial is `alone` in its process, the spans of any thread count.
    """

    def __init__(self, *, alone: bool) -> None:
        self._started: list[tuple[Any, float]] = []
        self._attempt_began = 0  # the spans before this index are from attempts that were retried
        self._is_alone, self.is_open = alone, True

    def __enter__(self) -> Self:
        _watch_for_opentelemetry()
        self._token = _current.set(self)
        if self._is_alone:
            _alone.append(self)
        return self

    def __exit__(self, *raised: object) -> None:
        self.is_open = False
        for span, _ in self._started:
            _owners.pop(span.context.span_id, None)
        _current.reset(self._token)
        if self._is_alone:
            _alone.remove(self)

    def trace(self, on_wire: Sequence[Exchange]) -> Trace:
        """Read the spans, but for those that tell of a request which was seen on the wire."""
        if not self._started:
            return NO_TRACE
        try:
            spans, split = [_copied(*each) for each in self._started], self._attempt_began
            last, before = (
                [s for s in part if _adds_to(on_wire, s)] for part in (spans[split:], spans[:split])
            )
            return trace_of(last, abandoned=before)
        except Exception as error:  # a library's odd spans must not cost the trial its answer
            note = Step("note", f"The trial's spans could not be read: {error!r}")
            return Trace((Event(0, ran=note),))

    def _add(self, span: Any) -> None:
        if len(self._started) < _MOST_SPANS:
            self._started.append((span, time.monotonic()))
            _owners[span.context.span_id] = self


_current: ContextVar[Spans | None] = ContextVar("nofluke_spans", default=None)
_owners: dict[int, Spans] = {}
_alone: list[Spans] = []


def begin_attempt() -> None:
    """Leave the spans so far out of the trial's answer. Their tokens still count."""
    if (spans := _collector()) is not None:
        spans._attempt_began = len(spans._started)


def _collector(parent_id: int | None = None) -> Spans | None:
    """Find the trial that a span belongs to: by its context, its parent, or being the only one."""
    for spans in (_current.get(), _owners.get(parent_id or 0), *_alone[-1:]):
        if spans is not None and spans.is_open:
            return spans
    return None


def _adds_to(on_wire: Sequence[Exchange], span: Span) -> bool:
    """A span tells of a request on the wire if it was open at the time, or has the same tokens."""
    if span.role in ("tool", "retrieval") or not (span.role or span.tokens):
        return True
    end, tokens = span.end or math.inf, span.tokens and span.tokens[:2]
    return not any(
        span.start <= e.began_ns <= end or (e.usage.input_tokens, e.usage.output_tokens) == tokens
        for e in on_wire
    )


def _copied(span: Any, began: float) -> Span:
    attributes: dict[str, Any] = {}
    with suppress(RuntimeError):  # a span that is still running may change under us
        attributes = dict(span.attributes or {})
    failure = None if span.status.is_ok else span.status.description or "It failed."
    return Span(
        span.context.span_id,
        span.parent.span_id if span.parent else None,
        span.name,
        getattr(span.instrumentation_scope, "name", ""),
        attributes,
        span.start_time or 0,
        span.end_time,
        failure,
        began,
        not span.dropped_attributes,
    )


def _hook_sdk(sdk: ModuleType) -> None:
    start = sdk.Span.start

    @wraps(start)
    def start_and_collect(span: Any, *arguments: Any, **options: Any) -> None:
        start(span, *arguments, **options)
        if (spans := _collector(span.parent and span.parent.span_id)) is not None:
            spans._add(span)

    sdk.Span.start = start_and_collect


def _hook_api(api: ModuleType) -> None:
    """Inside a trial, give code that set up no tracer provider one that exports nothing."""
    carry_into_pools(_current, _current.get)
    if not isinstance(chosen := getattr(api.ProxyTracer, "_tracer", None), property):
        return

    def tracer(proxy: Any) -> Any:
        own = chosen.__get__(proxy)
        if own is getattr(proxy, "_noop_tracer", None) and _collector() is not None:
            return _stand_in(getattr(proxy, "_instrumenting_module_name", "unknown")) or own
        return own

    api.ProxyTracer._tracer = property(tracer)


@cache
def _stand_in(scope: str) -> Any:
    try:
        from opentelemetry.sdk.trace import SpanLimits, TracerProvider
    except ImportError:
        return None
    unlimited = SpanLimits(max_span_attributes=SpanLimits.UNSET)
    return TracerProvider(shutdown_on_exit=False, span_limits=unlimited).get_tracer(scope)


@cache
def _watch_for_opentelemetry() -> None:
    when_imported("opentelemetry.trace", _hook_api)
    when_imported("opentelemetry.sdk.trace", _hook_sdk)
