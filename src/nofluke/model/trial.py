"""One sample of one case: a line of `trials.jsonl`. Fields at their default are not written."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from nofluke.model.step import Step

Outcome = Literal["pass", "fail", "error"]

# Stored trials call the base commit "reference": the last two phases are its trials.
Phase = Literal["planned", "confirmation", "reference", "reference_confirmation"]
BASE_PHASES: frozenset[Phase] = frozenset({"reference", "reference_confirmation"})
# The field of a case's result that counts the trials of each phase beyond the plan.
COUNTED_IN: dict[Phase, str] = {
    "confirmation": "confirmation",
    "reference": "base",
    "reference_confirmation": "base_confirmation",
}
# What a trial beyond the plan is for, with a base commit: a fresh pair for one case, or a round
# of pairs over the whole suite. Any other only screens.
Purpose = Literal["pair", "round"]

Decision = Literal[
    "retried",
    "retried_by_sdk",
    "retried_by_tool",
    "excluded",
    "unsafe_to_repeat",
    "limit_reached",
    "wait_too_long",
    "budget_spent",
    "stopped_run",
]
RETRIED: frozenset[Decision] = frozenset({"retried", "retried_by_sdk", "retried_by_tool"})


class TrialRequest(NamedTuple):
    """A trial to take. `repeat` counts from 1 within its case and phase."""

    case: str
    repeat: int
    phase: Phase = "planned"

    @property
    def on_base(self) -> bool:
        return self.phase in BASE_PHASES


class Attempt(Struct, frozen=True):
    """One request. `fault` is None where it gave a result."""

    fault: str | None = None
    decision: Decision | None = None
    message: str | None = None
    wait: float | None = None


class ToolCall(Struct, frozen=True):
    """A tool that the target called."""

    name: str
    arguments: Any = None


class CheckResult(Struct, frozen=True, omit_defaults=True):
    """`blocking` is False for a score that is only recorded.

    `split` says whether a judge that scored one output several times disagreed with itself.
    """

    check: str
    outcome: Outcome
    expected: str | None = None
    got: str | None = None
    scores: tuple[float, ...] = ()
    split: bool | None = None
    blocking: bool = True


class TargetUsage(Struct, frozen=True, omit_defaults=True):
    """The target's part of a trial's tokens and cost, where a judge used some too."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class Trial(Struct, frozen=True, omit_defaults=True):
    """`message` says why a trial failed or errored where no check does. `raised` says that it
    failed because the target raised or exited, and not for its answer.

    `metrics` are the user's own numbers. `called_no_tools` tells a target that reports its tool
    calls and made none from one that does not report them. `list_priced` are the models whose
    list price is in `cost_usd`, and `unpriced` those that it leaves out for want of one.

    In a deterministic suite, `digest` is that of the whole output, and `live_hosts` are the hosts
    that the trial tried to reach and was not allowed to.
    """

    case: str
    repeat: int
    outcome: Outcome
    phase: Phase = "planned"
    attempts: tuple[Attempt, ...] = ()
    output: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    refusal: str | None = None
    checks: tuple[CheckResult, ...] = ()
    message: str | None = None
    score: float | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    digest: str | None = None
    live_hosts: tuple[str, ...] = ()
    purpose: Purpose | None = None
    raised: bool = False
    stop_reason: str | None = None
    metrics: dict[str, float] = {}
    target_usage: TargetUsage | None = None
    called_no_tools: bool = False
    steps: tuple[Step, ...] = ()
    list_priced: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()

    @property
    def request(self) -> TrialRequest:
        return TrialRequest(self.case, self.repeat, self.phase)

    @property
    def on_base(self) -> bool:
        return self.phase in BASE_PHASES


def lost_trial(request: TrialRequest, message: str) -> Trial:
    return Trial(request.case, request.repeat, "error", request.phase, message=message)
