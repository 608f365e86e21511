"""Find the cases of a deterministic suite that still vary, and say why they probably do."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from nofluke.gate import causes
from nofluke.gate.messages import reason_for
from nofluke.model.answer import Answer
from nofluke.model.summary import Reason
from nofluke.model.trial import Trial

_TIMESTAMP = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?|\d{1,2}:\d\d:\d\d(?:[.,]\d+)?"
    r"|(?<![\w.-])[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?(?![\w-])"
)
_RANDOM_ID = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![\w.])(?:0x)?[0-9a-f]{6,}\b|\b(?=\w{0,64}\d)\w{12,}",
    re.IGNORECASE,
)

# Two outputs that are the same once one of these is hidden differ by it.
_HIDERS: dict[causes.Variation, Callable[[str], object]] = {
    "key_order": lambda text: sorted(re.findall(r"\w+|[^\w\s]", text)),
    "timestamp": lambda text: _TIMESTAMP.sub("", text),
    "random_id": lambda text: _RANDOM_ID.sub("", text),
    "timestamp_and_id": lambda text: _RANDOM_ID.sub("", _TIMESTAMP.sub("", text)),
}


def _as_data(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def canonical_output(text: str, tool_calls: Iterable[Any]) -> str:
    """What is compared between repeats. The order of keys in JSON output does not count."""
    data = _as_data(text)
    lines = [data if isinstance(data, str) else json.dumps(data, sort_keys=True, indent=1)]
    lines += [f"{call.name}({json.dumps(call.arguments, sort_keys=True)})" for call in tool_calls]
    return "\n".join(lines)


def output_digest(answer: Answer) -> str:
    text = canonical_output(answer.text, answer.tool_calls or ())
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def varying_outputs(trials: Iterable[Trial], cases: Collection[str]) -> dict[str, tuple[str, str]]:
    """For each of `cases` that varied, two outputs that differ."""
    first: dict[str, tuple[str, str]] = {}
    varying: dict[str, tuple[str, str]] = {}
    for trial in trials:
        if trial.digest and trial.case in cases and not trial.on_base:
            text = canonical_output(trial.output or "", trial.tool_calls)
            digest, earlier = first.setdefault(trial.case, (trial.digest, text))
            if digest != trial.digest:
                varying.setdefault(trial.case, (earlier, text))
    return varying


def impurity_reasons(
    trials: Callable[[], Iterable[Trial]], active: Collection[str]
) -> list[Reason]:
    """No output goes into a reason, since summaries hold none."""
    return [reason_for(cause) for cause in _impurities(trials, active)]


def _impurities(
    trials: Callable[[], Iterable[Trial]], active: Collection[str]
) -> Iterator[causes.Cause]:
    varied: dict[causes.Variation, list[str]] = {}
    for name, (one, other) in varying_outputs(trials(), active).items():
        fitting = [by for by, hide in _HIDERS.items() if one != other and hide(one) == hide(other)]
        varied.setdefault(fitting[0] if fitting else "unknown", []).append(name)
    for by, names in varied.items():
        yield causes.OutputsVaried(tuple(sorted(names)), by)
    live = {t.case: t.live_hosts for t in trials() if t.live_hosts and not t.on_base}
    if live:
        hosts = sorted({host for each in live.values() for host in each})
        yield causes.ReachedLiveHosts(tuple(sorted(live)), tuple(hosts))
