"""What checks share."""

import json
from typing import Any, NamedTuple, Protocol

from nofluke.model.answer import Answer


class Mismatch(NamedTuple):
    expected: str
    got: str


class CheckError(Exception):
    """The check could not decide. The message is whole."""


class JudgeRules(NamedTuple):
    blocking: bool = False
    threshold: float = 0.5
    repeats: int = 1


class Services(Protocol):
    """What the runner does for a check. Each call raises CheckError where it gives no result."""

    @property
    def input(self) -> Any: ...

    @property
    def reference(self) -> Any: ...

    @property
    def judge_rules(self) -> JudgeRules: ...

    def call_function(self, reference: str, output: Any) -> Any:
        """Lets an AssertionError through."""

    def run_command(self, command: list[str], stdin: str) -> tuple[int, str]:
        """The exit code, and what was printed."""

    def ask_judge(self, prompt: str) -> Answer: ...


def quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
