"""Trials and their parts, as a run folder stores them. Fields at their default are not written.

These hold inputs and outputs, so they never go into a summary.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from nofluke.model.recording import Difference, Playback
from nofluke.model.summary import WHOLE, CostLacks
from nofluke.model.usage import Gap

Outcome = Literal["pass", "fail", "error"]

# Stored trials call the base commit "reference". The replays of the last two phases only compare
# the versions, and are in no count.
Phase = Literal[
    "planned", "confirmation", "reference", "reference_confirmation", "replay", "reference_replay"
]
BASE_PHASES: frozenset[Phase] = frozenset(
    {"reference", "reference_confirmation", "reference_replay"}
)
REPLAY_PHASES: frozenset[Phase] = frozenset({"replay", "reference_replay"})
# The field of a case's result that counts the trials of each phase beyond the plan.
COUNTED_IN: dict[Phase, str] = {
    "confirmation": "confirmation",
    "reference": "base",
    "reference_confirmation": "base_confirmation",
}
# What an extra trial is for, in a run with a base commit: a fresh pair that tests one case, or a
# round of pairs that tests the whole suite. An extra trial with no purpose only screens its case.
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

# Commentary is what a model says on the way to its answer, where the provider marks it as such.
StepKind = Literal[
    "system", "user", "assistant", "commentary", "reasoning", "tool", "retrieval", "note"
]


# What a target returned: its output as text, the data of which the output is the JSON, or a
# model's reply that the output was read from.
Returned = Literal["text", "json", "reply"]
# What checks could see and a stored trial lacks: masked secrets, the working folder's files,
# reasoning as it stood in its tags, and the fixture.
Unkept = Literal["secrets", "files", "tags", "fixture"]
# Why a conversation ended.
Ended = Literal["user_done", "script_ended", "max_turns"]

SIMULATED_USER = "simulated user"


class Step(Struct, frozen=True, omit_defaults=True):
    """One thing that happened on the way to an answer.

    `text` is what was said, or what a tool or a retrieval gave back. `name` is the tool's, the
    model's or SIMULATED_USER. `failed` marks a step that raised or never ended.
    """

    kind: StepKind
    text: str = ""
    name: str | None = None
    arguments: Any = None
    failed: bool = False
    given: bool = False  # it is in the agent's voice, but came with the input or the prompt
    internal: bool = False  # a model said it to the agent's code, and perhaps to no user
    cut: str | None = None  # the stop reason, if it was cut off
    unseen: tuple[Literal["arguments", "result"], ...] = ()  # the parts that were not captured
    turn: int | None = None  # in a case with `user`: the turn that it belongs to, from 1
    refused: bool = False  # in such a case: the provider marked this turn's reply as a refusal

    @property
    def is_said(self) -> bool:
        """Whether the agent said this to its user."""
        return self.kind in ("assistant", "commentary") and not (self.given or self.internal)


class CaseEvidence(Struct, frozen=True, omit_defaults=True):
    """What a case asked and expected: a line of `evidence.jsonl`. An unknown part is None."""

    case: str
    input: Any = None
    expect: Any = None
    reference: Any = None
    user: Any = None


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


@dataclass(frozen=True)
class Grade:
    """What a check of your own may return. `score` becomes a metric, and `reason` is reported."""

    passed: bool
    score: float | None = None
    reason: str = ""

    def __bool__(self) -> bool:
        return bool(self.passed)


class CheckResult(Struct, frozen=True, omit_defaults=True):
    """What one check found. `blocking` is False for a score that is only recorded.

    `split` says whether a judge that scored one output several times disagreed with itself.
    """

    check: str
    outcome: Outcome
    expected: str | None = None
    got: str | None = None
    scores: tuple[float, ...] = ()
    split: bool | None = None
    blocking: bool = True


class Spent(Struct, frozen=True, omit_defaults=True):
    """A part of a run's tokens, cost and requests."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    requests: int = 0
    list_priced: tuple[str, ...] = ()


class LivePart(Struct, frozen=True, omit_defaults=True):
    """What a replayed trial really sent: after it left its recording, or to be graded."""

    target: Spent = Spent()
    graders: Spent = Spent()
    user_cost_usd: float | None = None  # the simulated user's part of `target`


class Trial(Struct, frozen=True, omit_defaults=True):
    """One sample of one case: a line of `trials.jsonl`."""

    case: str
    repeat: int
    outcome: Outcome
    phase: Phase = "planned"
    attempts: tuple[Attempt, ...] = ()
    output: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    refusal: str | None = None
    checks: tuple[CheckResult, ...] = ()
    message: str | None = None  # why it failed or errored, if no check says so
    score: float | None = None
    seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    digest: str | None = None  # in a deterministic suite: a digest of the whole output
    live_hosts: tuple[str, ...] = ()  # in a deterministic suite: the hosts that were blocked
    purpose: Purpose | None = None
    raised: bool = False  # it failed because the target raised or exited, not for its answer
    stop_reason: str | None = None
    metrics: dict[str, float] = {}  # the user's own numbers
    target_usage: Spent | None = None  # the target's part, where a judge used some too
    user_cost_usd: float | None = None  # the simulated user's part of `cost_usd`
    ended: Ended | None = None
    called_no_tools: bool = False  # the target does report its tool calls, and made none
    steps: tuple[Step, ...] = ()
    list_priced: tuple[str, ...] = ()  # models whose list price went into `cost_usd`
    unpriced: tuple[str, ...] = ()  # models that `cost_usd` leaves out, since they have no price
    # The model requests that were seen, retries aside. None if nothing counted them.
    requests: int | None = None
    gaps: tuple[Gap, ...] = ()
    # Counts in the run's total and in no trial's figures: requests that could not be tied to one
    # trial, and the known part of figures that have a gap.
    unattributed: Spent | None = None
    # These three tell `regrade` what it can rely on. An older release's trial has no `returned`.
    returned: Returned | None = None
    unkept: tuple[Unkept, ...] = ()
    missing_calls: str | None = None
    # The target got a recorded reply. The figures above are still those of the whole trial, with
    # the recorded replies' tokens, cost and time. `live` is then the part that was really spent.
    replayed: bool = False
    live: LivePart | None = None
    difference: Difference | None = None  # where it left the recording that it was given
    playback: Playback | None = None

    @property
    def request(self) -> TrialRequest:
        return TrialRequest(self.case, self.repeat, self.phase)

    @property
    def on_base(self) -> bool:
        return self.phase in BASE_PHASES

    @property
    def is_live(self) -> bool:
        """Whether this is a trial that was paid for, in whole or in part."""
        is_free = self.live is not None and not self.live.target.requests
        return not (is_free or self.phase in REPLAY_PHASES)


def lost_trial(request: TrialRequest, message: str) -> Trial:
    """An errored trial that stands for one whose result never arrived."""
    return Trial(request.case, request.repeat, "error", request.phase, message=message)


class Probe(Struct, frozen=True, omit_defaults=True):
    """One trial of a bisect. `exception` is the class of exception that failed it, if any."""

    commit: str
    outcome: Outcome
    exception: str | None = None
    cost_usd: float | None = None
    cost_lacks: CostLacks = WHOLE
