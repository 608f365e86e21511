"""End the processes that a run started, even if they detach themselves or nofluke is killed.

A process group covers most of them. To find those that leave their group, every process that a run
starts carries a `ProcessMark`. In case we are killed, a shell waits on a pipe that only we hold
open, and then ends the groups and marks that are still listed. It runs this file as a script to do
so, which is why this file imports nothing from nofluke.
"""

import functools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

if sys.platform == "linux":
    import resource

# Linux's RLIMIT_LOCKS. The kernel stores this limit and passes it on, but no longer enforces it.
_MARK_LIMIT = 10
_SCRIPT = """
listed=" "
while read -r change entry; do
  case "$change$listed" in
    +*" $entry "*) ;;
    +*) listed="$listed$entry " ;;
    *" $entry "*) listed="${listed%% $entry *} ${listed#* $entry }" ;;
  esac
done
marks=""
for entry in $listed; do
  case $entry in
    mark:*) marks="$marks ${entry#mark:}" ;;
    *) kill -s KILL -- "-$entry" ;;
  esac
done
[ -z "$marks" ] || exec "$0" -I -S "$1" $marks
"""
_mark_in_context: ContextVar[int | None] = ContextVar("nofluke_process_mark", default=None)


class ProcessMark:
    """A random number that processes pass on to all their descendants. It works only on Linux.

    It is kept in an unused resource limit. That survives `setsid` and a double fork, and unlike a
    variable it also survives a child that is given a clean environment, as an MCP server is.
    """

    def __init__(self) -> None:
        self._number, self._owner = int.from_bytes(os.urandom(7)), os.getpid()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Mark the processes that the code in this block starts, and no others.

        If this is the only thread, they inherit the mark from this process. Other threads may start
        processes that are not ours, so with those the mark follows this block's context variables.
        """
        if sys.platform != "linux":
            yield
            return
        end_with_us(f"mark:{self._number}")
        token, before = _mark_in_context.set(self._number), _mark_of(0)
        if is_alone := threading.active_count() == 1:
            _set_mark(0, self._number)
        else:
            _run_fork_hooks_in_popen()
        try:
            yield
        finally:
            _mark_in_context.reset(token)
            if is_alone:
                _set_mark(0, before)

    def end_processes(self) -> None:
        """Kill the marked processes, except this process's children that have not detached.

        Those may belong to a module that outlives the run, as a process pool's workers do.
        """
        if sys.platform == "linux" and os.getpid() == self._owner:
            if _marked([self._number]):
                _kill_marked([self._number], spared=_attached_children())
            has_ended(f"mark:{self._number}")


def _mark_of(pid: int) -> int | None:
    """None for a process that has gone, or is another user's. Pid 0 is this process."""
    with suppress(OSError):
        return resource.prlimit(pid, _MARK_LIMIT)[0]
    return None


def _set_mark(pid: int, number: int | None) -> None:
    """None removes the mark."""
    with suppress(OSError, ValueError):  # under a low hard limit, only process groups are ended
        hard = resource.prlimit(pid, _MARK_LIMIT)[1]
        resource.prlimit(pid, _MARK_LIMIT, (hard if number is None else number, hard))


def _marked(numbers: Collection[int]) -> set[int]:
    with suppress(OSError):  # /proc may not be mounted
        pids = map(int, filter(str.isdigit, os.listdir("/proc")))  # noqa: PTH208
        return {pid for pid in pids if _mark_of(pid) in numbers} - {os.getpid()}
    return set()


def _kill_marked(numbers: Collection[int], spared: Collection[int] = ()) -> None:
    """Search until no new process is found, since one may fork just before it is killed."""
    seen = set(spared)
    while found := _marked(numbers) - seen:
        for pid in found:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        seen |= found


def _attached_children() -> set[int]:
    """This process's descendants that are still in its process group."""
    import psutil

    attached = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(ProcessLookupError):
            if os.getpgid(child.pid) == os.getpgrp():
                attached.add(child.pid)
    return attached


@functools.cache
def _run_fork_hooks_in_popen() -> None:
    """Make `Popen` run `_after_fork` in a marked context. It does so if it has a `preexec_fn`."""
    start = _Popen.__init__

    @functools.wraps(start)
    def start_marked(self: Any, *arguments: Any, **options: Any) -> None:
        has_preexec_fn = options.get("preexec_fn") or len(arguments) > 6
        if _mark_in_context.get() and not has_preexec_fn:
            options["preexec_fn"] = tuple  # any call that does nothing
        start(self, *arguments, **options)

    _Popen.__init__ = start_marked  # type: ignore[method-assign]


class _Reaper:
    """The shell that ends what is listed once this process is gone. It starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pipe: int | None = None

    def tell(self, change: str, entry: int | str) -> None:
        if sys.platform == "win32":
            return
        # Without a shell, processes are left behind only if we are killed.
        with self._lock, suppress(OSError):
            if self._pipe is None:
                theirs, self._pipe = os.pipe()
                self._start(theirs)
            os.write(self._pipe, f"{change} {entry}\n".encode())

    def forget(self) -> None:
        """Close the pipe in a forked process, which must not keep its parent's shell waiting."""
        if self._pipe is not None:
            os.close(self._pipe)
        self._lock, self._pipe = threading.Lock(), None

    def _start(self, pipe: int) -> None:
        with os.fdopen(pipe, "rb") as stdin:
            shell = _Popen(
                ["/bin/sh", "-c", _SCRIPT, sys.executable, __file__],
                cwd="/",
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        shell.returncode = 0  # it ends after we do, so it cannot be waited for
        if sys.platform == "linux":
            _set_mark(shell.pid, None)  # whoever marked us must not kill it before its work is done


def _after_fork() -> None:
    _REAPER.forget()
    if number := _mark_in_context.get():
        _set_mark(0, number)
        _mark_in_context.set(None)


_Popen = subprocess.Popen  # the real class, whatever a calling program's tests patch later
_REAPER = _Reaper()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def start_reaper() -> None:
    """Start the shell before a group is started, so that listing the group then takes no time."""
    has_ended(0)


def end_with_us(entry: int | str) -> None:
    """List a process group or a mark, to be ended when this process is gone."""
    _REAPER.tell("+", entry)


def has_ended(entry: int | str) -> None:
    """Take an entry off the list. A group's number may later be given to somebody else's."""
    _REAPER.tell("-", entry)


if __name__ == "__main__":
    _kill_marked([int(number) for number in sys.argv[1:]])
