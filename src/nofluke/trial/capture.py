"""Make one transcript of all that is known of a call. Grading and the stored trial read only that.

What the target states comes first, then the wire, then spans. Each request counts once.
"""

import math
import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from nofluke.gate.impurity import output_digest
from nofluke.model.transcript import Transcript, calls_in
from nofluke.model.trial import Attempt, Ended, Spent, Step, ToolCall
from nofluke.model.usage import NO_USAGE, Gap, Usage
from nofluke.shapes.conversations import joined, strings_in, with_reasoning_apart
from nofluke.shapes.spans import NO_TRACE, Event, Trace
from nofluke.targets.context import TrialState
from nofluke.targets.dialogue import Dialogue
from nofluke.trial.seen_steps import seen_steps
from nofluke.trial.turns import joined_turns, own_part
from nofluke.wire.exchange import Exchange
from nofluke.wire.watch import Seen

# The transcript of a pytest test that recorded no output.
NO_OUTPUT = Transcript("", "")

_NEEDS_EVERY_CALL = {"forbidden_tools", "max_tool_calls"}
_NOT_BY_CHANCE = 20  # characters
_JSON_START = re.compile(r"(```\w*\s*)?[{\[]")


class Failure(Struct, frozen=True):
    """Why a trial cannot pass, whatever its checks would say. `raised` marks a crash."""

    outcome: Literal["fail", "error"]
    message: str | None
    raised: bool = False


class CallResult(Struct, frozen=True):
    """How a call ended. A target gives a transcript or a failure, and a pytest test gives both."""

    transcript: Transcript | None
    failure: Failure | None
    seconds: float


class Capture(Struct, frozen=True):
    """All that is known of a trial before it is graded.

    Without `has_output`, the transcript has only steps. Only a deterministic suite has a `digest`.
    """

    transcript: Transcript
    has_output: bool = True
    failure: Failure | None = None
    usage: Usage = NO_USAGE
    unattributed: Spent | None = None
    seconds: float | None = None
    attempts: tuple[Attempt, ...] = ()
    digest: str | None = None
    left_files: bool = False
    had_fixture: bool = False
    ended: Ended | None = None
    users_usage: Usage = NO_USAGE  # the simulated user's, which is no part of `usage`


def captured(
    result: CallResult,
    state: TrialState,
    seen: Seen,
    trace: Trace,
    unplaced: Usage,
    *,
    digested: bool,
) -> Capture:
    """Join what the call gave with what the wire, the spans and the retrier saw."""
    given, failure = result.transcript, result.failure
    transcript = given or Transcript("", "", state.unanswered)
    usage, unattributed = _bill(state, seen.usage.plus(trace.usage), unplaced)
    dialogue, has_seen = state.dialogue, _shows_anything(seen, trace)
    if dialogue:
        transcript = _conversation(dialogue, state, seen, trace)
    elif has_seen:
        transcript = _completed(transcript, state.case.input, seen, trace)
    if has_seen and _could_see_no_call(transcript, state, seen, trace):
        usage = usage.plus(Usage(gaps=("no_tools_offered",)))
    # An error is classed by its last attempt.
    attempts = [state.users_bill.attempts, state.retrier.attempts]
    if dialogue and dialogue.users_failure:
        attempts.reverse()
    if given is None:
        # A target that broke off may have been about to call a tool, so "none" is not known.
        transcript = replace(transcript, tool_calls=transcript.tool_calls or None)
    elif state.recorded is not None and failure is None:
        failure = _unproven(transcript, seen, is_recorded=given is not NO_OUTPUT)
    is_compared = digested and given is not None and not (failure and failure.outcome == "error")
    return Capture(
        transcript,
        given is not None and given is not NO_OUTPUT,
        failure,
        usage,
        unattributed,
        result.seconds,
        (*attempts[0], *attempts[1]),
        output_digest(transcript) if is_compared else None,
        state.has_files,
        state.fixture is not None,
        dialogue.ended if dialogue else None,
        state.users_bill.usage,
    )


def _shows_anything(seen: Seen, trace: Trace) -> bool:
    return bool(seen.exchanges or seen.missing_calls or trace is not NO_TRACE)


def _conversation(dialogue: Dialogue, state: TrialState, seen: Seen, trace: Trace) -> Transcript:
    """Complete each turn with what was seen while it lasted."""
    answers, starts = list[Transcript](), [turn.began for turn in dialogue.turns]
    for turn, end in zip(dialogue.turns, [*starts[1:], math.inf], strict=True):
        own = own_part(turn, answers) if turn.answer else Transcript("", "", state.unanswered)
        if _shows_anything(seen, trace):
            exchanges = tuple(e for e in seen.exchanges if turn.began <= e.began < end)
            events = tuple(e for e in trace.events if turn.began <= e.began < end)
            own = _completed(
                own, None, replace(seen, exchanges=exchanges), trace._replace(events=events)
            )
        answers.append(own)
    return joined_turns(dialogue, answers, is_simulated=state.case.is_simulated)


def helpers_usage(state: TrialState, seen: Seen, if_unseen: Gap | None = None) -> Usage:
    """All that a check, a judge or a simulated user used. One that is expected to ask a model, but
    shows no request and no cost, has the gap `if_unseen`."""
    usage, rest = _bill(state, seen.usage)
    if rest:
        usage = usage.plus(Usage(rest.input_tokens, rest.output_tokens, rest.cost_usd))
    if if_unseen and not (usage.requests or usage.unpriced) and usage.cost_usd is None:
        usage = usage.plus(Usage(gaps=(if_unseen,)))
    return usage


def _bill(state: TrialState, seen: Usage, unplaced: Usage = NO_USAGE) -> tuple[Usage, Spent | None]:
    """What a target or a judge used: the figures that are whole, and the known part of the others.

    `unplaced` requests may be this trial's or any other's.
    """
    seen, stated = state.usage.plus(seen), state.stated_usage
    if not (seen.requests or seen.gaps or seen.input_tokens):
        seen = state.reply_usage
    if not (seen.gaps or seen.unpriced) and stated == unplaced == NO_USAGE:
        return seen, None
    has_counts, has_cost = not seen.gaps, not (seen.gaps or seen.unpriced)
    given = _split(stated.input_tokens, seen.input_tokens, has_counts, unplaced.input_tokens)
    output = _split(stated.output_tokens, seen.output_tokens, has_counts, unplaced.output_tokens)
    cost = _split(stated.cost_usd, seen.cost_usd, has_cost, unplaced.cost_usd)
    # A stated cost needs no word on prices or gaps.
    notes = seen.plus(unplaced) if stated.cost_usd is None else NO_USAGE
    usage = Usage(
        given[0], output[0], cost[0], notes.list_priced, notes.unpriced, seen.requests, notes.gaps
    )
    spent = Spent(given[1], output[1], cost[1], unplaced.requests)
    return usage, None if spent == Spent() else spent


def _split(stated: Any, seen: Any, is_whole: bool, unplaced: Any) -> tuple[Any, Any]:
    """One figure, as the trial's own and as what counts only in the run's total."""
    if stated is not None:
        return stated, None
    if is_whole:
        return seen, unplaced
    return None, unplaced if seen is None else seen + (unplaced or 0)


def _completed(own: Transcript, input: Any, seen: Seen, trace: Trace) -> Transcript:
    """Fill in whatever the target did not report itself."""
    asked = [e for e in seen.exchanges if not (e.has_no_message or e.fault)]
    events = [*(Event(e.began, e.sent, _received(e), e.failure) for e in asked), *trace.events]
    # A request that met a fault still shows what was sent.
    events += [Event(e.began, e.sent) for e in seen.exchanges[-1:] if e.fault]
    steps = seen_steps(events, input, own.output)
    calls, missing = own.tool_calls, seen.missing_calls or trace.missing_calls
    if own.states_calls and (calls or not any(event.ran for event in trace.events)):
        missing = None
    elif trace.shows_calls or any(not exchange.failure for exchange in asked):
        calls = _union(calls_in(steps), calls or ())
    behind = [e for e in asked if (e.cut or e.refusal) and _is_behind(own, e, e is asked[-1])]
    return replace(
        own,
        steps=joined(steps, own.steps, own.output),
        tool_calls=None if missing and not calls else calls,
        missing_calls=missing,
        stop_reason=own.stop_reason or next((e.cut for e in behind if e.cut), None),
        refusal=own.refusal or next((e.refusal for e in behind if e.refusal), None),
    )


def _received(exchange: Exchange) -> tuple[Step, ...]:
    cut = exchange.cut
    return tuple(
        replace(step, cut=cut) if cut and step.kind == "assistant" else step
        for step in exchange.received
    )


def _union(seen: tuple[ToolCall, ...], reported: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """The calls that were seen, and those beyond them that the target's messages hold."""
    unmatched = [call.name for call in seen]
    further = []
    for call in reported:
        if call.name in unmatched:
            unmatched.remove(call.name)
        else:
            further.append(call)
    return (*seen, *further)


def _is_behind(own: Transcript, exchange: Exchange, is_last: bool) -> bool:
    """Whether the output, or a text in its data, is what that reply came to."""
    steps = with_reasoning_apart(exchange.received)
    reply = "".join(step.text for step in steps if step.kind == "assistant").strip()
    if is_last and exchange.cut and _JSON_START.match(reply) and _JSON_START.match(own.output):
        return True  # A parser may have closed what was cut off.
    is_lost = exchange.cut and not reply
    texts = (text for text in map(str.strip, strings_in(own.data)) if text or is_lost)
    return any(_rests_on(each, reply, is_last=is_last) for each in (own.output.strip(), *texts))


def _rests_on(output: str, reply: str, *, is_last: bool) -> bool:
    """Code may cut the last reply's start off, or add a footer. An earlier one may have been
    continued, and a short one, such as a classifier's one token, may be in the output by chance."""
    if is_last and (reply.endswith(output) or (len(reply) >= _NOT_BY_CHANCE and reply in output)):
        return True
    return bool(reply) and output.endswith(reply)


def _could_see_no_call(transcript: Transcript, state: TrialState, seen: Seen, trace: Trace) -> bool:
    """Whether a check that no tool was called rests on requests that offered none."""
    if transcript.tool_calls != () or transcript.states_calls or trace.shows_calls:
        return False
    is_checked = not _NEEDS_EVERY_CALL.isdisjoint(state.case.expect)
    return is_checked and not any(exchange.offers_tools for exchange in seen.exchanges)


def _unproven(transcript: Transcript, seen: Seen, *, is_recorded: bool) -> Failure | None:
    """A test may assert that something is absent, which a reply that was cut off cannot show."""
    why = transcript.cut and transcript.cut.cut
    if not is_recorded and (asked := [e for e in seen.exchanges if not e.has_no_message]):
        why = asked[-1].cut
    if not why:
        return None
    return Failure(
        "error",
        f"The test passed on a reply that was cut off (stop reason: {why}), which cannot show that "
        "anything is absent. Raise max_tokens or, if the cut is meant, call "
        'nofluke_context.record(nofluke.Reply(text, stop_reason="stop")).',
    )
