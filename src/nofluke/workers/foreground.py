"""Run one of the user's commands in the foreground, and leave none of it behind when stopped."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import which
from typing import IO, NamedTuple

from nofluke.targets.process import end_group, start_group, start_session
from nofluke.targets.reaper import has_ended
from nofluke.workers.exits import terminate_as_interrupt

_GRACE_SECONDS = 5


class CommandExit(NamedTuple):
    """How a command ended. `code` is None unless it exited by itself. `how` follows its name."""

    code: int | None
    how: str
    started: bool = True


def run_child(
    command: Sequence[str],
    *,
    timeout: float | None,
    keep_stdout: bool,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
    spare_children: bool = True,
    log: IO[bytes] | None = None,
) -> CommandExit:
    """Run a command to its end. With `keep_stdout`, its stdout goes to our stderr.

    With `log`, all that it prints goes there instead.

    It gets no stdin, which also keeps a test runner out of its watch mode. With `spare_children`,
    what it leaves running stays, as the server that a CI set-up step starts must.
    """
    sys.stdout.flush()
    start = start_session if spare_children else start_group
    try:
        process = start(
            # Windows finds `npx.cmd` only by its full name.
            [which(command[0]) or command[0], *command[1:]] if os.name == "nt" else command,
            stdin=subprocess.DEVNULL,
            stdout=log or (2 if keep_stdout else None),
            stderr=log,
            cwd=folder,
            env=environment,
        )
    except (OSError, ValueError) as error:
        return CommandExit(
            None, f"could not start ({getattr(error, 'strerror', error)})", started=False
        )
    try:
        with terminate_as_interrupt():
            code = process.wait(timeout)
    except subprocess.TimeoutExpired:
        _end(process)
        return CommandExit(None, f"was stopped after {timeout:g} seconds")
    except BaseException:
        _end(process)
        raise
    (has_ended if spare_children else end_group)(process.pid)
    if code < 0:
        return CommandExit(None, f"was killed by signal {-code}")
    return CommandExit(code, f"exited with code {code}")


def _end(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM first, so that a runner can stop the containers and servers that it started."""
    try:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(_GRACE_SECONDS)
    finally:
        end_group(process.pid)
        process.wait()
