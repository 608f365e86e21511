"""Run a command to its end, and keep what it printed."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from unittest import mock

from support.startup import warm_start

SECONDS = 240


@contextmanager
def cold_starts():
    """The `cold` marker, for a part of a test."""
    with mock.patch.dict(os.environ):
        os.environ.pop(warm_start.ADDRESS, None)
        yield


def run_to_end(command, folder, env=None, input=""):
    command, environment = list(map(str, command)), os.environ | (env or {})
    is_module = command[:2] == [sys.executable, "-m"] and warm_start.program_of(command)
    is_warm = is_module and warm_start.ADDRESS in environment
    if is_warm and (done := _as_fork(command, folder, environment, input)):
        return done
    options = {"capture_output": True, "text": True, "timeout": SECONDS}
    return subprocess.run(command, cwd=folder, env=environment, input=input, **options)


def _as_fork(command, folder, environment, input):
    """None if the warm server refuses. To start a stand-in would cost a third as much again."""
    with ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        (given, stdin), (stdout, out), (stderr, err) = (_pipe(stack) for _ in range(3))
        theirs = (given, out, err)
        files = {number: stream.fileno() for number, stream in enumerate(theirs)}
        start = (command, ["-m", *command[3:]], os.path.realpath(folder), environment, os.getpid())
        fork, server = warm_start.ask_for_fork(*start, files, theirs)
        if not fork:
            return None
        stack.enter_context(closing(server)).settimeout(SECONDS)  # Closing it kills the fork.
        for stream in theirs:
            stream.close()
        printed = [pool.submit(stream.read) for stream in (stdout, stderr)]
        with suppress(BrokenPipeError), stdin:
            stdin.write(input)
        code = int(server.recv(32))
        return subprocess.CompletedProcess(command, code, *(p.result(SECONDS) for p in printed))


def _pipe(stack):
    return map(stack.enter_context, map(open, os.pipe(), "rw"))
