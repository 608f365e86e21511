"""Find the cases of a deterministic suite that still vary, and say why they probably do."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from nofluke.model.summary import Reason
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Trial
from nofluke.model.words import counted, listed

_TIMESTAMP = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?|\d{1,2}:\d\d:\d\d(?:[.,]\d+)?"
    r"|(?<![\w.-])[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?(?![\w-])"
)
_RANDOM_ID = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![\w.])(?:0x)?[0-9a-f]{6,}\b|\b(?=\w{0,64}\d)\w{12,}",
    re.IGNORECASE,
)


class _Variation(NamedTuple):
    """A likely reason why two outputs differ. It fits if they are the same once it is hidden."""

    name: str
    repair: str
    hide: Callable[[str], object]


# The first that fits is reported. The last fits anything.
_VARIATIONS = (
    _Variation(
        "key order inside a string",
        "Sort the keys where the string is made, as with json.dumps(..., sort_keys=True).",
        lambda text: sorted(re.findall(r"\w+|[^\w\s]", text)),
    ),
    _Variation(
        "a timestamp",
        "Pass the time in: only a Python target's own clock is frozen.",
        lambda text: _TIMESTAMP.sub("", text),
    ),
    _Variation(
        "a random id",
        "Seed the id or derive it from the input.",
        lambda text: _RANDOM_ID.sub("", text),
    ),
    _Variation(
        "a timestamp and a random id",
        "Pass the time in, and seed the id.",
        lambda text: _RANDOM_ID.sub("", _TIMESTAMP.sub("", text)),
    ),
    _Variation(
        "sampling, shared state or a live host",
        "Seed or record what varies, or remove deterministic = true and measure rates.",
        lambda text: None,
    ),
)


def impurity_reasons(
    trials: Callable[[], Iterable[Trial]], active: Collection[str]
) -> list[Reason]:
    """A reason for each way in which cases varied, and one for any that reached for a live host.

    No output goes into a reason, since summaries hold none.
    """
    varied: dict[_Variation, list[str]] = {}
    for name, (one, other) in varying_outputs(trials(), active).items():
        # If the stored outputs are the same, they differed in a part that was not kept.
        candidates = _VARIATIONS if one != other else _VARIATIONS[-1:]
        likely = next(by for by in candidates if by.hide(one) == by.hide(other))
        varied.setdefault(likely, []).append(name)
    reasons = []
    for by, names in varied.items():
        message = f"{counted(len(names), 'case')} varied between repeats. Likely cause: {by.name}."
        reasons.append(Reason("impure", message, tuple(sorted(names)), by.repair))
    if live := {t.case: t.live_hosts for t in trials() if t.live_hosts and not t.on_base}:
        hosts = sorted({host for each in live.values() for host in each})
        message = f"{counted(len(live), 'case')} tried to reach a live host: {listed(hosts)}."
        advice = "Replay that tool with @nofluke.recorded, or list the host in [pure] allow_hosts."
        reasons.append(Reason("impure", message, tuple(sorted(live)), advice))
    return reasons


def varying_outputs(trials: Iterable[Trial], cases: Collection[str]) -> dict[str, tuple[str, str]]:
    """For each of `cases` that varied, two outputs that differ."""
    first: dict[str, tuple[str, str]] = {}
    varying: dict[str, tuple[str, str]] = {}
    for trial in trials:
        if trial.digest and trial.case in cases and not trial.on_base:
            text = _canonical_output(trial.output or "", trial.tool_calls)
            digest, earlier = first.setdefault(trial.case, (trial.digest, text))
            if digest != trial.digest:
                varying.setdefault(trial.case, (earlier, text))
    return varying


def output_digest(transcript: Transcript) -> str:
    text = _canonical_output(transcript.output, transcript.tool_calls or ())
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _canonical_output(text: str, tool_calls: Iterable[Any]) -> str:
    """What is compared between repeats. The order of keys in JSON output does not count."""
    data = _as_data(text)
    lines = [data if isinstance(data, str) else json.dumps(data, sort_keys=True, indent=1)]
    lines += [f"{call.name}({json.dumps(call.arguments, sort_keys=True)})" for call in tool_calls]
    return "\n".join(lines)


def _as_data(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
