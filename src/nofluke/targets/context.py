"""What a target or a Python check is told about its trial."""

import copy
import dataclasses
import inspect
import shutil
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from nofluke.formats import limits
from nofluke.formats.abridging import as_text, plain_data
from nofluke.formats.masking import excerpt
from nofluke.model.answer import Answer, Usage
from nofluke.model.case import Case
from nofluke.model.step import Step
from nofluke.model.trial import ToolCall
from nofluke.retry.retrier import Retrier
from nofluke.targets.reply import Reply, TargetFailed, Ungradable, as_answer
from nofluke.targets.trial_folders import new_trial_folder

P = ParamSpec("P")
T = TypeVar("T")


class TrialState:
    """The runner's side of a context. `identity` is the same when a trial is retried or resumed."""

    def __init__(
        self,
        case: Case,
        repeat: int,
        identity: str,
        settings: Mapping[str, Any],
        retrier: Retrier,
        on_write: Callable[[], object],
    ) -> None:
        self.case, self.repeat, self.identity, self.settings = case, repeat, identity, settings
        self.retrier, self.on_write = retrier, on_write
        self.tool_calls: tuple[ToolCall, ...] = ()
        self.usage = Usage()
        self.unanswered: tuple[Step, ...] = ()  # what a chat target sent and got no reply to
        self.recorded: list[Answer | Ungradable] | None = None  # only a pytest test records
        self._workdirs: list[Path] = []

    @property
    def workdir(self) -> Path:
        if not self._workdirs:
            self._workdirs.append(new_trial_folder())
            if self.case.workspace:
                copy_into(self.case.workspace, self._workdirs[0])
        return self._workdirs[0]

    def discard_workdir(self) -> None:
        while self._workdirs:
            shutil.rmtree(self._workdirs.pop(), ignore_errors=True)

    def sharing_workdir(self, retrier: Retrier) -> "TrialState":
        """The same trial for a check or a judge, whose requests and usage are its own."""
        other = copy.copy(self)
        other.retrier, other.usage = retrier, Usage()
        return other


def copy_into(source: Path, folder: Path) -> None:
    """Links are followed, so that no trial can write through one into the suite."""
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore_dangling_symlinks=True)


class Context:
    """The optional second argument of a target or a check. nofluke makes it."""

    def __init__(self, state: TrialState) -> None:
        self._state = state

    @property
    def case_id(self) -> str:
        return self._state.case.id

    @property
    def repeat(self) -> int:
        """Counts from 1. Confirmation trials go on from the planned ones."""
        return self._state.repeat

    @cached_property
    def input(self) -> Any:
        return copy.deepcopy(self._state.case.input)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self._state.settings))

    @property
    def workdir(self) -> Path:
        """A fresh folder with a copy of the case's workspace. It is removed after grading."""
        return self._state.workdir

    @property
    def idempotency_key(self) -> str:
        """The same for all attempts of one trial, and for no other trial."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, self._state.identity))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """For a check: the tools that the target called."""
        return self._state.tool_calls

    def record(self, output: T) -> T:
        """In a pytest test: keep the agent's output, or its `Reply`, with the trial.

        Returns what it was given. Of several, the last is the output, and all count toward the
        tokens and the cost.
        """
        if (recorded := self._state.recorded) is None:
            raise RuntimeError("record() is for pytest tests. A target returns its output.")
        try:
            recorded.append(_as_recorded(output))
        except Ungradable as error:  # not raised, since that would be taken for a wrong answer
            recorded.append(error)
        return output

    def mark_written(self) -> None:
        """Say that the trial is about to write something. It is then not retried as a whole."""
        if not self._state.retrier.wrote:
            self._state.retrier.wrote = True
            self._state.on_write()

    def retry(self, request: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `request`, retrying transport faults. Await the result if `request` is async."""
        retrier = self._state.retrier

        def send() -> Any:
            return request(*args, **kwargs)

        result: Any
        if inspect.iscoroutinefunction(inspect.unwrap(request)):
            result = retrier.call_async(send)
        else:
            result = retrier.call(send, defer=inspect.isawaitable)
            if inspect.isawaitable(result):
                result = retrier.call_async(_starting_with(result, send))
        return result  # type: ignore[no-any-return]


def _as_recorded(output: object) -> Answer:
    """The test does its own grading, so an output that no check could read is only described."""
    shown = output.output if isinstance(output, Reply) else output
    if inspect.isawaitable(shown) or isinstance(shown, Iterator | AsyncIterator):
        raise Ungradable("record() needs the finished output: await it, or read the stream, first.")
    try:
        as_answer(shown)
    except (TargetFailed, Ungradable):
        shown = excerpt(as_text(plain_data(shown)), limits.STORED_OUTPUT_CHARACTERS)
        output = dataclasses.replace(output, output=shown) if isinstance(output, Reply) else shown
    return as_answer(output)


def _starting_with(
    first: Awaitable[T], send: Callable[[], Awaitable[T]]
) -> Callable[[], Awaitable[T]]:
    """A lambda shows that it is async only once it has been called."""
    made = [first]
    return lambda: made.pop() if made else send()
