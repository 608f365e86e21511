"""What every kind of target offers, and the two kinds that need no process and no network:
a Python function, and the oracle.
"""

import asyncio
import copy
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

from nofluke.formats.text import lfs_digest, pointer_error, shown
from nofluke.targets.context import Context, TrialState
from nofluke.targets.imports import with_context
from nofluke.targets.reply import Reply, Ungradable
from nofluke.targets.returned_streams import drained

# Seconds left until the trial's timeout. It grows while the trial waits between requests.
TimeLeft = Callable[[], float]

# Where `answer` is run. For the two loops, calling it only makes a coroutine. "our_loop" is for
# nofluke's own code, which nothing watches, so it must end by its deadline itself.
RunsOn = Literal["thread", "users_thread", "users_loop", "our_loop"]


class WithImages(NamedTuple):
    """An input of text, and the addresses or data URLs of images to send after it."""

    text: str
    images: Sequence[str]


class Target(Protocol):
    runs_on: RunsOn
    takes_images: bool = False

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Any:
        """Return a `Reply`, text or data, or an awaitable of one."""

    async def close(self) -> None:
        """Release any connection at the end of the run."""
        return


class Overrun(Exception):
    """A call passed its deadline, and may still be running. A message says what it was doing."""


async def with_the_others() -> None:
    """Let the other trials that are ready reach this step too. The same step for many trials in a
    row takes less CPU than all steps for each in turn."""
    await asyncio.sleep(0)


class PythonTarget(Target):
    def __init__(self, function: Callable[..., Any], where: str) -> None:
        self._call = with_context(function, where)
        self.runs_on: RunsOn = (
            "users_loop" if inspect.iscoroutinefunction(function) else "users_thread"
        )

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Any:
        # A copy, so that an agent that appends to its messages does not change the next trial.
        return drained(self._call(copy.deepcopy(input), Context(trial)))


def raising(error: Exception) -> PythonTarget:
    """A stand-in for a target that could not be loaded, so that its first trial stops the run."""

    def answer(_: Any) -> NoReturn:
        raise RuntimeError(str(error)) from error.__cause__

    return PythonTarget(answer, "")


class OracleTarget(Target):
    """Answers with the case's own reference answer or solution, in order to test its checks."""

    runs_on: RunsOn = "thread"

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Reply:
        if trial.case.solution:
            for file in filter(Path.is_file, trial.case.solution.rglob("*")):
                if lfs_digest(file):
                    raise Ungradable(str(pointer_error(shown(file))))
            trial.copy_to_workdir(trial.case.solution)
        reference = trial.case.reference
        if isinstance(reference, dict) and "tool_calls" in reference:
            return Reply(reference.get("output", ""), tool_calls=reference["tool_calls"])
        return Reply(reference)
