"""The schema of `nofluke.toml`."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, create_model, field_validator, model_validator

from nofluke.formats.references import split_command
from nofluke.formats.validation import Schema
from nofluke.model.metrics import BUILT_IN
from nofluke.model.policy import (
    GatePolicy,
    Policies,
    QuarantinePolicy,
    ReplayPolicy,
    RetryPolicy,
    Share,
)
from nofluke.providers.base import ChatConfig
from nofluke.providers.table import PROVIDERS

CONFIG_FILE = "nofluke.toml"
MOST_REPEATS = 1_000_000

Duration = Annotated[float, Field(gt=0, le=1e6)]
Words = Annotated[str, Field(min_length=1)]

_TARGET_KINDS = ("python", "command", *PROVIDERS)
_CHECK_NAME = re.compile(r"[^\W\d][\w-]{0,59}")
_PERCENTAGE = re.compile(r"\d+(\.\d+)? ?%")


# One optional table for each provider, such as `[target.openai]`.
if TYPE_CHECKING:
    _ChatTables = Schema
else:
    _ChatTables = create_model(
        "_ChatTables", __base__=Schema, **dict.fromkeys(PROVIDERS, (ChatConfig | None, None))
    )


class TargetConfig(_ChatTables):
    python: Words | None = None
    command: Words | Annotated[tuple[str, ...], Field(min_length=1)] | None = None

    @field_validator("command")
    @classmethod
    def _splits_into_words(cls, command: str | tuple[str, ...] | None) -> Any:
        try:
            if isinstance(command, str) and not split_command(command):
                raise ValueError("it names no program")
        except ValueError as error:
            fix = 'Write it as a list, such as ["./agent", "--fast"].'
            raise ValueError(f"{str(error).lower()}\n{fix}") from None
        return command

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = [kind for kind in _TARGET_KINDS if getattr(self, kind) is not None]
        if len(given) != 1:
            found = f"{' and '.join(given)} are both set" if given else "no kind is set"
            raise ValueError(f"{found}\nSet exactly one of {', '.join(_TARGET_KINDS)}.")
        if self.chat:
            self.chat.check_for(PROVIDERS[self.kind])
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in _TARGET_KINDS if getattr(self, kind) is not None)

    @property
    def words(self) -> tuple[str, ...]:
        """The command's program and arguments. It is empty for another kind of target."""
        command = self.command or ()
        return tuple(split_command(command)) if isinstance(command, str) else command

    @property
    def chat(self) -> ChatConfig | None:
        return getattr(self, self.kind) if self.kind in PROVIDERS else None


class JudgeConfig(TargetConfig):
    blocking: bool = False
    threshold: Share = 0.5
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    # None and not False, so that the fingerprint of a suite without it stays as it was.
    steps: bool | None = None


class PureConfig(Schema):
    now: Annotated[datetime, Field(strict=False)] = datetime(2026, 1, 1, 12, tzinfo=UTC)
    allow_hosts: tuple[str, ...] = ()
    recordings: Words = "recordings.jsonl"


class HistoryConfig(Schema):
    branch: Words = "nofluke-history"
    keep: Annotated[int, Field(ge=1)] = 1000


class Config(Schema):
    """A suite's settings. `cases` and `target` are absent if pytest or another tool runs it."""

    name: Words | None = None
    cases: Words | tuple[Words, ...] | None = None
    env_file: Words | None = None
    pin: Words | None = None
    code: Words | tuple[Words, ...] | None = None
    repeats: Annotated[int, Field(ge=1, le=MOST_REPEATS)] = 3
    concurrency: Annotated[int, Field(ge=1, le=2048)] = 8
    requests_per_minute: Annotated[float, Field(gt=0)] | None = None
    timeout: Duration = 900
    request_timeout: Duration = 300
    deterministic: bool = False
    evidence: bool = True
    wire: bool = True
    target: TargetConfig | None = None
    judge: JudgeConfig | None = None
    user: TargetConfig | None = None
    fixture: Words | None = None
    # These two define cases, so a summary leaves them out. `expectations` validates the first.
    expect: dict[str, Any] = Field(default_factory=dict, exclude=True)
    checks: dict[str, Words] = Field(default_factory=dict, exclude=True)
    settings: dict[str, Any] = Field(default_factory=dict)
    retry: RetryPolicy = RetryPolicy()
    gate: GatePolicy = GatePolicy()
    quarantine: QuarantinePolicy = QuarantinePolicy()
    replay: ReplayPolicy = ReplayPolicy()
    pure: PureConfig = PureConfig()
    history: HistoryConfig = HistoryConfig()
    triage: dict[str, Any] = Field(default_factory=dict, exclude=True)

    @field_validator("checks")
    @classmethod
    def _names_are_free(cls, checks: dict[str, str]) -> dict[str, str]:
        from nofluke.suite.case_schema import CaseSchema, Expect

        for name in checks:
            if name in (*Expect.model_fields, *CaseSchema.model_fields, *BUILT_IN):
                raise ValueError(f'nofluke already uses the name "{name}"\nChoose another.')
            if not _CHECK_NAME.fullmatch(name):
                raise ValueError(f'"{name}" cannot name a check\nUse letters, digits, _ and -.')
        return checks

    @model_validator(mode="after")
    def _checks_have_cases(self) -> Self:
        if self.cases is None and (self.expect or self.checks):
            raise ValueError(
                "[expect] and [checks] apply only to a suite's `cases`, and there are none\n"
                "Add `cases`. For pytest or another tool, assert in the tests instead."
            )
        if self.cases is None and (self.user or self.fixture):
            raise ValueError(
                "`fixture` and [user] apply only to a suite's `cases`, and there are none\n"
                "Add `cases` and a [target]. Under pytest, use its own fixtures."
            )
        return self

    @field_validator("retry")
    @classmethod
    def _retry_is_usable(cls, retry: RetryPolicy) -> RetryPolicy:
        _check_budget("budget", retry.budget)
        _check_patterns((*retry.only, *retry.also))
        return retry

    @field_validator("replay")
    @classmethod
    def _replay_is_usable(cls, replay: ReplayPolicy) -> ReplayPolicy:
        _check_patterns(replay.ignore)
        return replay

    @field_validator("gate")
    @classmethod
    def _gate_is_usable(cls, gate: GatePolicy) -> GatePolicy:
        if gate.confirm_budget is not None:
            _check_budget("confirm_budget", gate.confirm_budget)
        return gate

    @property
    def policies(self) -> Policies:
        return Policies(self.deterministic, self.retry, self.gate, self.quarantine, self.replay)

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain data."""
        return self.model_dump(mode="json", exclude_none=True)


def _check_patterns(patterns: tuple[str, ...]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f'"{pattern}" is no regular expression: {error}') from None


def _check_budget(name: str, budget: int | str) -> None:
    if not (budget >= 0 if isinstance(budget, int) else _PERCENTAGE.fullmatch(budget.strip())):
        fix = 'Give a whole number such as 20, or a share in quotes such as "10%".'
        raise ValueError(f"{name} = {budget!r} cannot be used\n{fix}")
