"""Gather the OpenTelemetry spans that one trial starts.

The hook is on the SDK's span class, so it sees every tracer provider, whenever that was made, and
changes none: the user's exporters get what they always did. Nothing is exported from here, and
OpenTelemetry is not imported until the user's code does so.
"""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Self

from nofluke.model.trial import Step
from nofluke.trial.trace import NO_TRACE, Span, Trace, trace_of

_MOST_SPANS = 100_000


class Spans:
    """Collects one trial's spans while it is entered.

    If the trial is `alone` in its process, the spans of any thread count.
    """

    __slots__ = ("_attempt_began", "_is_alone", "_started", "_token", "is_open")

    def __init__(self, *, alone: bool) -> None:
        self._started: list[Any] = []
        self._attempt_began = 0  # the spans before this index are from attempts that were retried
        self._is_alone, self.is_open = alone, True

    def __enter__(self) -> Self:
        _watch_for_opentelemetry()
        self._token = _current.set(self)
        if self._is_alone:
            _alone.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        for span in self._started:
            _owners.pop(span.context.span_id, None)
        _current.reset(self._token)
        if self._is_alone:
            _alone.remove(self)

    def trace(self) -> Trace:
        if not self._started:
            return NO_TRACE
        try:
            spans = list(map(_copied, self._started))
            return trace_of(spans[self._attempt_began :], abandoned=spans[: self._attempt_began])
        except Exception as error:  # a library's odd spans must not cost the trial its answer
            return Trace((Step("note", f"The trial's spans could not be read: {error!r}"),))

    def _add(self, span: Any) -> None:
        if len(self._started) < _MOST_SPANS:
            self._started.append(span)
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


def _copied(span: Any) -> Span:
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
    _follow_thread_pools()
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
def _follow_thread_pools() -> None:
    """Carry the trial into thread pools, where agents run tools and no context is inherited."""
    submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_for_trial(pool: Any, work: Any, /, *arguments: Any, **options: Any) -> Future[Any]:
        if (spans := _current.get()) is None:
            return submit(pool, work, *arguments, **options)

        def work_for_trial() -> Any:
            token = _current.set(spans)
            try:
                return work(*arguments, **options)
            finally:
                _current.reset(token)

        return submit(pool, work_for_trial)

    ThreadPoolExecutor.submit = submit_for_trial  # type: ignore[method-assign]


_HOOKS: dict[str, Callable[[ModuleType], None]] = {
    "opentelemetry.trace": _hook_api,
    "opentelemetry.sdk.trace": _hook_sdk,
}


class _HookOnImport:
    """Hooks OpenTelemetry when it is imported, which may be in the middle of a trial."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _HOOKS else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                _HOOKS[name](module)

        spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


@cache
def _watch_for_opentelemetry() -> None:
    sys.meta_path.insert(0, _HookOnImport())
    for name, hook in _HOOKS.items():
        if name in sys.modules:
            hook(sys.modules[name])
