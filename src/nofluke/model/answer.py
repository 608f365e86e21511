"""A target's output, in the one form that checks see."""

from typing import Any, NamedTuple

from nofluke.model.trial import Step, ToolCall
from nofluke.model.usage import Usage

# Our own stop reason, for a stream or a block of reasoning that never ends.
INCOMPLETE = "incomplete"

_CUT_OFF = {
    INCOMPLETE,
    "abort",
    "aborted",
    "cancelled",
    "context_length_exceeded",
    "cut_off",
    "error",
    "error_limit",
    "insufficient_system_resource",
    "length",
    "max_completion_tokens",
    "max_length",
    "max_new_tokens",
    "max_output_tokens",
    "max_tokens",
    "model_context_window_exceeded",
    "model_length",
    "network_error",
    "pause_turn",
    "time_limit",
    "timeout",
    "token_limit",
    "truncated",
}
_FILTERED = {
    "blocklist",
    "content_filter",
    "content_filtered",
    "error_toxic",
    "prohibited_content",
    "recitation",
    "safety",
    "sensitive",
    "spii",
}
_REFUSED = {"refusal", "guardrail_intervened", *_FILTERED}


class Answer(NamedTuple):
    """What a target gave back.

    `text` holds no reasoning; if it had any inline, `as_sent` is the text with it. `data` is the
    output as plain data. `tool_calls` is None if the target does not report them. In a conversation
    of several turns, `earlier` are the replies before this one, and `tool_calls` are those of every
    turn.
    """

    text: str
    data: Any
    tool_calls: tuple[ToolCall, ...] | None = None
    refusal: str | None = None
    usage: Usage = Usage()
    stop_reason: str | None = None
    reasoning: str | None = None
    as_sent: str | None = None
    earlier: tuple["Answer", ...] = ()
    steps: tuple[Step, ...] = ()
    metrics: dict[str, float] | None = None

    @property
    def turns(self) -> tuple["Answer", ...]:
        return (*self.earlier, self)

    @property
    def cut_turn(self) -> "Answer | None":
        """The first turn that was cut off, if any."""
        return next((turn for turn in self.turns if turn.is_cut_off), None)

    @property
    def is_cut_off(self) -> bool:
        return is_cut_off(self.stop_reason, self.text)


def is_cut_off(stop_reason: str | None, text: str | None) -> bool:
    """Whether a reply ended early. If a content filter let no text through at all, that is a
    refusal, which is a whole answer."""
    if stop_reason is None:
        return False
    word = _word(stop_reason)
    return word in _CUT_OFF or (word in _FILTERED and bool(text))


def is_refused(stop_reason: str | None) -> bool:
    return stop_reason is not None and _word(stop_reason) in _REFUSED


def _word(stop_reason: str) -> str:
    """The stop reason in one spelling: "FinishReason.MAX_TOKENS" becomes "max_tokens"."""
    return stop_reason.rpartition(".")[2].lower().replace("-", "_")
