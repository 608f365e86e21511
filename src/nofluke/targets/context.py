"""A trial in progress: its state, its working folder, and the user's `Context` for it."""

import copy
import inspect
import os
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from msgspec import Struct, field, structs

from nofluke.formats import limits
from nofluke.formats.mask import excerpt
from nofluke.formats.storable import as_text, plain_data
from nofluke.model.case import Case
from nofluke.model.policy import RetryPolicy
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Attempt, Step, ToolCall
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.retry.ledger import MemoryLedger
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.targets.reply import Reply, TargetFailed, Ungradable, as_transcript
from nofluke.wire.watch import Watch

if TYPE_CHECKING:
    from nofluke.targets.dialogue import Dialogue
    from nofluke.targets.fixture import Fixture
    from nofluke.wire.tape import Tape
    from nofluke.wire.taped import TapedRequest

P = ParamSpec("P")
T = TypeVar("T")

_FOLDER_PREFIX = "nofluke-trial-"
_this_process = {"mark": ""}


def _never_retrying() -> Retrier:
    policy = RetryPolicy(count=0)
    return Retrier(RetryRules(policy, MemoryLedger(policy, 1)))


class UsersBill(Struct):
    """What the simulated user has used, in all attempts. `live` is kept only with a tape."""

    usage: Usage = NO_USAGE
    attempts: list[Attempt] = field(default_factory=list)
    live: "list[TapedRequest]" = field(default_factory=list)


class TrialState(Struct, eq=False):
    """What nofluke keeps about a trial in progress. The defaults are for one outside any run."""

    case: Case
    repeat: int = 1
    # The same when the trial is retried or resumed, and different for every other trial.
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)
    settings: Mapping[str, Any] = field(default_factory=dict)
    retrier: Retrier = field(default_factory=_never_retrying)
    on_write: Callable[[], object] = lambda: None
    # What a chat target's requests used, what the target stated, and what its replies showed.
    usage: Usage = NO_USAGE
    stated_usage: Usage = NO_USAGE
    reply_usage: Usage = NO_USAGE
    # The requests of Python code. It is None for a trial outside any run.
    watch: Watch | None = None
    # What records the trial, in a suite that has replay on.
    tape: "Tape | None" = None
    fixture: "Fixture | None" = None
    # These two are the present attempt's.
    memory: dict[Any, Any] = field(default_factory=dict)
    dialogue: "Dialogue | None" = None
    users_bill: UsersBill = field(default_factory=UsersBill)
    # What is being graded.
    transcript: Transcript | None = None
    # The messages that a chat target sent and got no reply to.
    unanswered: tuple[Step, ...] = ()
    # What a pytest test gave to `Context.record`. It is None in a suite's trial.
    recorded: list[Transcript | Ungradable] | None = None
    # What went wrong in nofluke's own writes for the trial. The target may have caught it.
    own_errors: list[OSError] = field(default_factory=list)
    # A list of at most one folder, so that copies of this state share it.
    _workdirs: list[Path] = field(default_factory=list)

    def for_helper(self, retrier: Retrier, watch: Watch) -> "TrialState":
        """A copy in which a check's or the simulated user's requests are counted apart."""
        state = structs.replace(self, retrier=retrier, watch=watch, dialogue=None)
        state.usage = state.stated_usage = state.reply_usage = NO_USAGE
        return state

    def add_usage_of(self, transcript: Transcript) -> None:
        self.stated_usage = self.stated_usage.plus(transcript.stated_usage)
        self.reply_usage = self.reply_usage.plus(transcript.reply_usage)

    @property
    def workdir(self) -> Path:
        """The working folder, which is made when it is first asked for."""
        if not self._workdirs:
            with self._own_writes():
                folder = tempfile.mkdtemp(prefix=_FOLDER_PREFIX + _this_process["mark"])
            self._workdirs.append(Path(folder).resolve())
            if self.case.workspace:
                self.copy_to_workdir(self.case.workspace)
        return self._workdirs[0]

    @property
    def has_files(self) -> bool:
        """Whether the trial has, or may have changed, any file in its working folder."""
        if not self._workdirs:
            return False
        with suppress(OSError):
            return any(self.case.workspace or any(each.iterdir()) for each in self._workdirs)
        return True

    def copy_to_workdir(self, source: Path) -> None:
        """Links are followed, so that no trial can write through one into the suite."""
        with self._own_writes():
            shutil.copytree(source, self.workdir, dirs_exist_ok=True, ignore_dangling_symlinks=True)

    def discard_workdir(self) -> None:
        while self._workdirs:
            shutil.rmtree(self._workdirs.pop(), ignore_errors=True)

    @contextmanager
    def _own_writes(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.own_errors.append(error)
            raise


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
    def metadata(self) -> dict[str, Any]:
        return copy.deepcopy(self._state.case.metadata)

    @cached_property
    def reference(self) -> Any:
        """The case's reference answer, or None."""
        return copy.deepcopy(self._state.case.reference)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self._state.settings))

    @property
    def workdir(self) -> Path:
        """A fresh folder with a copy of the case's workspace. It is removed after grading."""
        return self._state.workdir

    @property
    def fixture(self) -> Any:
        """What the suite's fixture yielded for this trial, or None."""
        return self._state.fixture.value if self._state.fixture else None

    @property
    def memory(self) -> dict[Any, Any]:
        """Yours to fill. It lasts through a conversation's turns, and is empty again on a retry."""
        return self._state.memory

    @property
    def idempotency_key(self) -> str:
        """The same for all attempts of one trial, and for no other trial."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, self._state.identity))

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """For a check: the tools that the target called."""
        transcript = self._state.transcript
        if transcript and transcript.missing_calls:
            raise LookupError(f"some tool calls may be missing, since {transcript.missing_calls}")
        return (transcript and transcript.tool_calls) or ()

    @property
    def steps(self) -> tuple[Step, ...]:
        """For a check: what was said, called and retrieved on the way to the output."""
        transcript = self._state.transcript
        return copy.deepcopy(transcript.steps) if transcript else ()

    def record(self, output: T) -> T:
        """In a pytest test: keep the agent's output, or its `Reply`, with the trial.

        Returns what it was given. Of several, the last is the output, and all count toward the
        tokens and the cost.
        """
        if (recorded := self._state.recorded) is None:
            raise RuntimeError("record() is for pytest tests. A target returns its output.")
        try:
            recorded.append(_as_recorded(output, self._state.case.input))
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


def _as_recorded(output: object, input: Any) -> Transcript:
    """Read a test's output. The test grades itself, so any object will do, and is kept as text."""
    shown = output.output if isinstance(output, Reply) else output
    if inspect.isawaitable(shown) or isinstance(shown, Iterator | AsyncIterator):
        raise Ungradable("record() needs the finished output: await it, or read the stream, first.")
    try:
        as_transcript(shown)
    except (TargetFailed, Ungradable):
        shown = excerpt(as_text(plain_data(shown)), limits.STORED_OUTPUT_CHARACTERS)
        output = replace(output, output=shown) if isinstance(output, Reply) else shown
    return as_transcript(output, input)


def _starting_with(
    first: Awaitable[T], send: Callable[[], Awaitable[T]]
) -> Callable[[], Awaitable[T]]:
    """Reuse the awaitable from the call that showed a plain function, say a lambda, is async."""
    made = [first]
    return lambda: made.pop() if made else send()


def new_mark() -> str:
    """A mark for one process's working folders, by which to remove them if it is killed.

    It is random and not a process id, since containers may share the temporary folder.
    """
    return f"{os.urandom(4).hex()}-"


def mark_folders_with(mark: str) -> None:
    _this_process["mark"] = mark


def remove_folders_marked(mark: str) -> None:
    with suppress(OSError):  # there may be no folder for temporary files
        for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}{mark}*"):
            shutil.rmtree(folder, ignore_errors=True)
