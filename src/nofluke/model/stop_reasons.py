"""What the providers' words for why a model stopped say about its reply."""

# Our own stop reason, for a stream or a block of reasoning that never ends.
INCOMPLETE = "incomplete"

# The provider says that such a reply must not be used at all.
_VOID = {
    "malformed_function_call",
    "malformed_model_output",
    "malformed_response",
    "malformed_tool_use",
    "missing_thought_signature",
    "schema_enforcement_failed",
    "unexpected_tool_call",
}
_CUT_OFF = {
    *_VOID,
    INCOMPLETE,
    "abort",
    "aborted",
    "cancelled",
    "compaction",
    "context_length_exceeded",
    "continuation",
    "cut_off",
    "error",
    "error_limit",
    "insufficient_system_resource",
    "image_other",
    "language",
    "length",
    "max_completion_tokens",
    "max_length",
    "max_new_tokens",
    "max_output_tokens",
    "max_tokens",
    "model_context_window_exceeded",
    "model_length",
    "network_error",
    "no_image",
    "other",
    "pause_turn",
    "pup_limited_disabled",
    "server_timeout",
    "time_limit",
    "timeout",
    "token_limit",
    "too_many_tool_calls",
    "truncated",
}
_FILTERED = {
    "blocklist",
    "content_filter",
    "content_filtered",
    "error_toxic",
    "escalation",
    "image_prohibited_content",
    "image_recitation",
    "image_safety",
    "model_armor",
    "prohibited_content",
    "recitation",
    "safety",
    "sensitive",
    "spii",
}
_REFUSED = {"refusal", "guardrail_intervened", *_FILTERED}


def is_cut_off(stop_reason: str | None, text: str | None) -> bool:
    """Whether a reply ended early. If a content filter let no text through at all, that is a
    refusal, which is a whole answer."""
    if stop_reason is None:
        return False
    word = _word(stop_reason)
    return word in _CUT_OFF or (word in _FILTERED and bool(text))


def is_void(stop_reason: str | None) -> bool:
    return stop_reason is not None and _word(stop_reason) in _VOID


def is_refused(stop_reason: str | None) -> bool:
    return stop_reason is not None and _word(stop_reason) in _REFUSED


def _word(stop_reason: str) -> str:
    """The stop reason in one spelling: "FinishReason.MAX_TOKENS" becomes "max_tokens"."""
    return stop_reason.rpartition(".")[2].lower().replace("-", "_")
