"""Patch a library when it is imported, and carry a value into thread pools."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")
Hook = Callable[[Any], None]

# Each of these methods takes the function to run as its first argument.
_POOLS = {
    "concurrent.futures.thread": ("ThreadPoolExecutor", ["submit"]),
    "multiprocessing.pool": (
        "ThreadPool",
        ["apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"],
    ),
}


class _HookOnImport:
    """A finder that finds nothing itself, and runs hooks after another's module has loaded."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Hook]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        # An earlier finder may be the one that asks, and asking it back would never end.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_hook(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                for hook in self.waiting[name]:
                    hook(module)

        spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


_finder = _HookOnImport()


def when_imported(name: str, hook: Hook) -> None:
    """Call `hook` with a module, now or once the user's code imports it. This imports nothing."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _finder.waiting.setdefault(name, []).append(hook)
    if name in sys.modules:
        hook(sys.modules[name])


def carry_into_pools(
    variable: ContextVar[T | None],
    current: Callable[[], T | None],
    during: Callable[[T, Any], AbstractContextManager[T]] = lambda value, _: nullcontext(value),
) -> None:
    """Have work that is given to a thread pool see `variable` as `current()` was at that time.

    `during` gets that value and the work, and may give another value for as long as the work runs.
    """

    def run_with(value: T, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        with during(value, work) as carried:
            token = variable.set(carried)
            try:
                return work(*arguments, **options)
            finally:
                variable.reset(token)

    def carrying(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def submit(pool: Any, /, *arguments: Any, **options: Any) -> Any:
            if arguments and (value := current()) is not None:
                arguments = (partial(run_with, value, arguments[0]), *arguments[1:])
            return method(pool, *arguments, **options)

        return submit

    def patch(class_name: str, methods: list[str], module: ModuleType) -> None:
        pool = getattr(module, class_name)
        for name in methods:
            setattr(pool, name, carrying(getattr(pool, name)))

    for module_name, (class_name, methods) in _POOLS.items():
        when_imported(module_name, partial(patch, class_name, methods))
