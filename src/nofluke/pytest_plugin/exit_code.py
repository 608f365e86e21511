"""pytest's exit code: 2 for bad usage, and 0 only where the verdict is a pass."""

import atexit
import os
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from nofluke.formats.escape import plain
from nofluke.formats.writes import NoSpaceError, needing_space, refuse_if_no_space
from nofluke.model.errors import Problem, UsageError
from nofluke.model.summary import EXIT_CODES
from nofluke.workers.exits import guarded_exit, replace_exit

VERDICT_CODE = pytest.StashKey[int]()
_BAD_USAGE = 2


def exit_with_the_verdict(config: pytest.Config) -> Generator[None, object, object]:
    """The body of the wrapper around pytest's main hook, which returns our exit code.

    pytest exits with 4 for bad usage, but for nofluke 4 means a bug, so that becomes 2.
    """
    code = yield from _exit_code(config)
    if code and _is_the_program():
        _keep_at_exit(code)
    elif code:
        atexit.register(_keep_at_exit, code)
    return code


def _exit_code(config: pytest.Config) -> Generator[None, Any, int]:
    if not hasattr(config, "workerinput"):  # xdist sends a worker's crash to the controller
        config.pluginmanager.register(_NoSpaceHooks(), "nofluke-no-space")
    with no_early_success(config):
        try:
            with needing_space():
                return (yield) or _in_place_of_success(config)
        except UsageError as error:
            _print_problems(error.problems)
        except pytest.UsageError as error:
            if isinstance(error.__cause__, UsageError):
                _print_problems(error.__cause__.problems)
            for message in error.args:
                print(f"error: {message}", file=sys.stderr)
    return _BAD_USAGE


class _NoSpaceHooks:
    @pytest.hookimpl(wrapper=True)
    def pytest_internalerror(
        self, excinfo: pytest.ExceptionInfo[BaseException]
    ) -> Generator[None, object, object]:
        """Raise a lack of space on to `_exit_code`, before pytest prints it as a crash."""
        if isinstance(excinfo.value, NoSpaceError | UsageError):
            raise excinfo.value
        refuse_if_no_space(excinfo.value)
        return (yield)


def _is_the_program() -> bool:
    """Whether pytest is the program. A caller of `pytest.main()` chooses its own exit code."""
    program = Path(sys.argv[0])
    name = program.parent.name if program.name == "__main__.py" else program.name
    return name.removesuffix(".exe") in ("pytest", "py.test")


def _keep_at_exit(code: int) -> None:
    """Keep a red code even if an `atexit` hook calls `os._exit(0)` to get past hung threads."""
    atexit.unregister(os._exit)
    replace_exit(lambda status: status or code)


@contextmanager
def no_early_success(config: pytest.Config) -> Iterator[None]:
    """Keep a conftest's `sys.exit(0)` or `os._exit(0)` from passing a run that did not pass."""
    with guarded_exit(lambda status: status or _in_place_of_success(config)):
        try:
            with needing_space():
                yield
        except UsageError as error:  # pytest needs temporary files before it loads a conftest
            _print_problems(error.problems)
            raise SystemExit(_BAD_USAGE) from None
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
