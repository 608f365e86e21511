"""pytest's exit code: 2 for bad usage, and 0 only where the verdict is a pass."""

import atexit
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import pytest

from nofluke.formats.escape import plain
from nofluke.model.errors import Problem, UsageError
from nofluke.model.summary import EXIT_CODES
from nofluke.workers.native_exit import native_exit_through_python

VERDICT_CODE = pytest.StashKey[int]()
_BAD_USAGE = 2


def exiting_with_the_verdict(config: pytest.Config) -> Generator[None, object, object]:
    """The body of a hook wrapper. pytest's own code for bad usage, 4, is ours for a bug."""
    code = yield from _exit_code(config)
    if code and _is_the_program():
        _keep_at_exit(code)
    elif code:
        atexit.register(_keep_at_exit, code)
    return code


def _exit_code(config: pytest.Config) -> Generator[None, Any, int]:
    try:
        with no_early_success(config):
            return (yield) or _in_place_of_success(config)
    except UsageError as error:
        _print_problems(error.problems)
    except pytest.UsageError as error:
        if isinstance(error.__cause__, UsageError):
            _print_problems(error.__cause__.problems)
        for message in error.args:
            print(f"error: {message}", file=sys.stderr)
    return _BAD_USAGE


def _is_the_program() -> bool:
    """A program that calls `pytest.main()` chooses its own exit code, until its exit hooks run."""
    program = Path(sys.argv[0])
    name = program.parent.name if program.name == "__main__.py" else program.name
    return name.removesuffix(".exe") in ("pytest", "py.test")


def _keep_at_exit(code: int) -> None:
    """An `atexit` hook or a last thread may call `os._exit(0)`, to get past threads that hang."""
    atexit.unregister(os._exit)
    os._exit = _exit_with(lambda: code)  # type: ignore[assignment]


def _exit_with(in_place_of_success: Callable[[], int]) -> Callable[[int], NoReturn]:
    pid, real_exit = os.getpid(), os._exit

    def exit_at_once(status: int) -> NoReturn:
        is_forked = os.getpid() != pid
        real_exit(status if status or is_forked else in_place_of_success())

    return exit_at_once


@contextmanager
def no_early_success(config: pytest.Config) -> Iterator[None]:
    """A conftest may leave by `sys.exit(0)`, or by `os._exit(0)` to escape a thread that hangs."""
    with pytest.MonkeyPatch.context() as patch, native_exit_through_python():
        patch.setattr(os, "_exit", _exit_with(lambda: _in_place_of_success(config)))
        try:
            yield
        except SystemExit as error:
            error.code = error.code or _in_place_of_success(config)
            raise


def _in_place_of_success(config: pytest.Config) -> int:
    if hasattr(config, "workerinput"):  # the controller notices a worker that ends early
        return 0
    if VERDICT_CODE in config.stash:
        return config.stash[VERDICT_CODE]
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    if capture:
        capture.suspend_global_capture()
    print("nofluke: untrusted: pytest ended before any verdict.", file=sys.stderr, flush=True)
    return EXIT_CODES["untrusted"]


def _print_problems(problems: Iterable[Problem]) -> None:
    for problem in problems:
        first, *rest = str(problem).splitlines()
        for line in (f"error: {first}", *rest):
            for option in ("out", "baseline", "against"):
                line = line.replace(f" --{option}", f" --nofluke-{option}")
            print(plain(line), file=sys.stderr)
