"""What a call came to, as one plain value. Grading and the stored trial read nothing else."""

from typing import Literal

from msgspec import Struct

from nofluke.gate.impurity import output_digest
from nofluke.model.answer import Answer
from nofluke.model.trial import Attempt, Step, ToolCall
from nofluke.model.usage import NO_USAGE, Usage
from nofluke.targets.context import TrialState
from nofluke.targets.reply import steps_of
from nofluke.trial.trace import Trace

# The answer of a pytest test that recorded none. Its spans still show which tools it called.
NO_OUTPUT = Answer("", "")


class Failure(Struct, frozen=True):
    """Why a trial cannot pass, whatever its checks would say. `raised` marks a crash."""

    outcome: Literal["fail", "error"]
    message: str | None
    raised: bool = False


class CallResult(Struct, frozen=True):
    """How a call ended. A target gives an answer or a failure, and a pytest test may give both."""

    answer: Answer | None
    failure: Failure | None
    seconds: float


class Capture(Struct, frozen=True):
    """All that is known of a trial before it is graded.

    `tool_calls` is None if they are not known. Only a deterministic suite has a `digest`.
    """

    answer: Answer | None
    failure: Failure | None = None
    steps: tuple[Step, ...] = ()
    tool_calls: tuple[ToolCall, ...] | None = None
    usage: Usage = NO_USAGE
    seconds: float | None = None
    attempts: tuple[Attempt, ...] = ()
    digest: str | None = None


def captured(result: CallResult, state: TrialState, trace: Trace, *, digested: bool) -> Capture:
    """Join what the call gave with what its spans and its retrier saw."""
    answer, failure, digest = result.answer, result.failure, None
    if answer is None:
        # A target that broke off may have been about to call a tool, so "none" is not known.
        steps, tool_calls = trace.steps or state.unanswered, trace.tool_calls or None
    else:
        answer = trace.completing(answer)
        steps, tool_calls = steps_of(answer), answer.tool_calls
        if digested and not (failure and failure.outcome == "error"):
            digest = output_digest(answer)
    return Capture(
        None if result.answer is NO_OUTPUT else answer,
        failure,
        steps,
        tool_calls,
        trace.usage_beside(state.usage),
        round(max(0.0, result.seconds), 4),
        tuple(state.retrier.attempts),
        digest,
    )
