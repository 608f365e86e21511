"""Make evidence small and plain enough to store.

Mask it before it comes here: a cut could leave half a secret, which would no longer be recognised.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.model.trial import Step

_GAP = re.compile(r"\[\.{3} [\d,]+ \w+ left out \.{3}\]")
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def abridged(text: str, most: int) -> str:
    """Cut out the middle of a long text. The end stays, since an answer's conclusion is there."""
    if len(text) <= most:
        return text
    start, left_out = most // 2, len(text) - most
    return f"{text[:start]} [... {left_out:,} characters left out ...] {text[start + left_out :]}"


def was_abridged(text: str) -> bool:
    return _GAP.search(text) is not None


def abridged_data(value: Any, most: int) -> Any:
    """The value itself if it is short enough, and otherwise its JSON as abridged text."""
    text = as_text(value)
    return value if len(text) <= most else abridged(text, most)


def abridged_steps(steps: Sequence[Step]) -> tuple[Step, ...]:
    if (left_out := len(steps) - limits.STORED_STEPS) > 1:
        half = limits.STORED_STEPS // 2
        gap = Step("note", f"[... {left_out:,} steps left out ...]")
        steps = [*steps[:half], gap, *steps[-half:]]
    most = limits.STORED_STEP_CHARACTERS
    kept = list(steps)
    for at, step in enumerate(steps):
        if len(step.text) > most or step.arguments:
            text, arguments = abridged(step.text, most), abridged_data(step.arguments, most)
            kept[at] = replace(step, text=text, arguments=arguments)
    return tuple(kept)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return _as_json(value)


def plain_data(value: Any) -> Any:
    """Convert any value to data that JSON can hold. This never raises."""
    if value is None or type(value) is str:
        return value
    try:
        return _listed(msgspec.to_builtins(value, enc_hook=_from_library, str_keys=True), 0)
    except Exception:  # the user's objects may raise anything
        return f"<a {type(value).__name__} that cannot be shown>"


def _from_library(value: Any) -> Any:
    for method in ("model_dump", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    return repr(value)


def _listed(value: Any, depth: int) -> Any:
    """Turn tuples into lists, and drop what is nested too deep to be read back."""
    if depth > limits.NESTING:
        return "..."
    if isinstance(value, dict):
        return {key: _listed(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_listed(item, depth + 1) for item in value]
    return value
