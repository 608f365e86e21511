"""What a check is, and what it is given. The checks themselves are in `checks/`."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from nofluke.model.transcript import Transcript
from nofluke.model.trial import CheckResult

# A case's `expect`, in which a check looks up `ignore_case`, `exact` and the other options.
Options = Mapping[str, Any]


class Check(NamedTuple):
    """All that nofluke knows about one key of `expect`. Only the first three fields are needed."""

    name: str
    # The pydantic type of the key's value. A validator raises ValueError("cause\nfix").
    argument: Any
    # Returns None for a pass, and raises CheckError if it cannot decide.
    grade: "Callable[[Any, Transcript, CheckContext], Mismatch | CheckResult | None]"
    # The argument is a list, and each item is graded and reported by itself.
    per_item: bool = False
    # What a list argument holds, which says how a table's cell is split.
    lists: Literal["phrases", "names", "tools"] | None = None
    # It waits for other code or may take seconds, so it runs on a thread.
    slow: bool = False
    # A pass says that something is absent, which a reply that was cut off cannot show.
    for_absence: bool | Callable[[Any], bool] = False
    # It reads all turns of a conversation, so a cut in any of them counts.
    every_turn: bool = False
    # The part of the argument, or None, that each earlier reply to a case's `user` must meet too.
    of_each_reply: Callable[[Any], Any] = lambda argument: None
    # Names the user's code or the judge, for a check that hands the output on to them.
    needs: "Callable[[Any], Needs] | None" = None
    # Raises ValueError if the case's options would leave it nothing to check.
    validate: Callable[[Any, Options], None] | None = None
    # These two replace the argument when a case is loaded. The case's hash covers what `load`
    # returns, but not what `fill` makes of that. The loader adds the place to their UsageError.
    load: "Callable[[Any, CaseFacts], Any] | None" = None
    fill: "Callable[[Any, CaseFacts], Any] | None" = None


class Several(list[Any]):
    """The arguments of a check that both the suite and the case name. Each must hold by itself."""


class Mismatch(NamedTuple):
    expected: str
    got: str


class Needs(NamedTuple):
    """What must be ready before grading. Each of `functions` is written `module:function`."""

    functions: tuple[str, ...] = ()
    commands: tuple[list[str], ...] = ()
    judge: bool = False


class CaseFacts(NamedTuple):
    """What a check may use while its case is loaded."""

    folder: Path
    input: Any
    reference: Any
    settings: Mapping[str, Any]
    suite_folder: Path


class CheckError(Exception):
    """The check could not decide. The message is shown to the user as it is."""


class JudgeRules(NamedTuple):
    blocking: bool = False
    threshold: float = 0.5
    repeats: int = 1
    sees_steps: bool = False


class Services(Protocol):
    """What a trial does for its checks. Each call raises CheckError if it gets no result."""

    @property
    def input(self) -> Any: ...

    @property
    def reference(self) -> Any: ...

    @property
    def judge_rules(self) -> JudgeRules: ...

    def call_function(self, reference: str, output: Any) -> Any:
        """Call a user's function on the output. An AssertionError passes through."""

    def call_own_check(self, name: str, output: Any, argument: Any) -> Any:
        """Like `call_function`, for the function that `[checks]` gives this name."""

    def final_state(self) -> Any:
        """What the fixture's `state()` returns, as plain data."""

    def run_command(self, command: list[str], stdin: str) -> tuple[int, str]:
        """Run a command, and return its exit code and what it printed."""

    def ask_judge(self, prompt: str, images: Sequence[str]) -> Transcript: ...


class CheckContext(NamedTuple):
    options: Options
    services: Services


def quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
