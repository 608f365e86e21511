"""A target's output, in the one form that checks see."""

from typing import Any, NamedTuple

from nofluke.model.step import Step
from nofluke.model.trial import ToolCall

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


class Usage(NamedTuple):
    """`list_priced` are the models that cost their list price, and `unpriced` those with none."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    list_priced: tuple[str, ...] = ()
    unpriced: tuple[str, ...] = ()

    def plus(self, other: "Usage") -> "Usage":
        if other == NO_USAGE:
            return self
        return other if self == NO_USAGE else Usage(*map(_added, self, other))


NO_USAGE = Usage()


def _added(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, tuple):
        return ours if not theirs or ours == theirs else tuple(dict.fromkeys(ours + theirs))
    return theirs if ours is None else ours + (theirs or 0)


class Answer(NamedTuple):
    """`data` is the output as plain data. `tool_calls` is None where the target reports none.

    `text` holds no reasoning; `as_sent` is the text with its inline reasoning, where it had any.
    In a played conversation, `earlier` are the replies before this one, and `tool_calls` are those
    of every turn.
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
        return next((turn for turn in self.turns if turn.is_cut_off), None)

    @property
    def is_cut_off(self) -> bool:
        return is_cut_off(self.stop_reason, self.text)


def is_cut_off(stop_reason: str | None, text: str | None) -> bool:
    """A filter that let nothing through has refused, which is a whole answer."""
    if stop_reason is None:
        return False
    word = _word(stop_reason)
    return word in _CUT_OFF or (word in _FILTERED and bool(text))


def is_refused(stop_reason: str | None) -> bool:
    return stop_reason is not None and _word(stop_reason) in _REFUSED


def _word(stop_reason: str) -> str:
    """Also from an enum's text, such as "FinishReason.MAX_TOKENS"."""
    return stop_reason.rpartition(".")[2].lower().replace("-", "_")
