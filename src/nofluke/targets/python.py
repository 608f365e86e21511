"""A Python function as the target."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from nofluke.targets.base import RunsOn, TimeLeft
from nofluke.targets.context import Context, TrialState
from nofluke.targets.importing import with_context
from nofluke.targets.streams import drained


def raising(error: Exception) -> "PythonTarget":
    """Stands in for code that could not be loaded, so that its first trial stops the run."""

    def answer(_: Any) -> NoReturn:
        raise RuntimeError(str(error)) from error.__cause__

    return PythonTarget(answer, "")


class PythonTarget:
    def __init__(self, function: Callable[..., Any], where: str) -> None:
        self._call = with_context(function, where)
        self.runs_on: RunsOn = (
            "users_loop" if inspect.iscoroutinefunction(function) else "users_thread"
        )

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Any:
        # A copy, so that an agent that appends to its messages does not change the next trial.
        return drained(self._call(copy.deepcopy(input), Context(trial)))

    async def close(self) -> None:
        pass
