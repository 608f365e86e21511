"""Deterministic suites that still vary."""

from nofluke.gate import causes
from nofluke.gate.messages.wording import Words, words
from nofluke.model.words import counted, listed

_NAME_AND_REPAIR: dict[causes.Variation, tuple[str, str]] = {
    "key_order": (
        "key order inside a string",
        "Sort the keys where the string is made, as with json.dumps(..., sort_keys=True).",
    ),
    "timestamp": ("a timestamp", "Pass the time in: only a Python target's own clock is frozen."),
    "random_id": ("a random id", "Seed the id or derive it from the input."),
    "timestamp_and_id": ("a timestamp and a random id", "Pass the time in, and seed the id."),
    "unknown": (
        "sampling, shared state or a live host",
        "Seed or record what varies, or remove deterministic = true and measure rates.",
    ),
}


@words.register
def _outputs_varied(cause: causes.OutputsVaried) -> Words:
    name, repair = _NAME_AND_REPAIR[cause.by]
    return Words(
        f"{counted(len(cause.cases), 'case')} varied between repeats. Likely cause: {name}.", repair
    )


@words.register
def _reached_live_hosts(cause: causes.ReachedLiveHosts) -> Words:
    return Words(
        f"{counted(len(cause.cases), 'case')} tried to reach a live host: {listed(cause.hosts)}.",
        "Replay that tool with @nofluke.recorded, or list the host in [pure] allow_hosts.",
    )
