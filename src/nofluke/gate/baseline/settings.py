"""Say how two runs' settings differ."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from nofluke.model.summary import Summary
from nofluke.model.words import shortened

# These judge or schedule a run, and do not change what a trial gives.
_NOT_SETTINGS = {
    "name",
    "cases",
    "code",
    "repeats",
    "concurrency",
    "retry",
    "gate",
    "quarantine",
    "history",
    "run",
}


def setting_differences(old: Summary, new: Summary) -> list[str]:
    before, after = _flat(old), _flat(new)
    found = [
        f"{key}: {shortened(before.get(key, 'unset'), 60)} -> "
        f"{shortened(after.get(key, 'unset'), 60)}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]
    one, other = old.fingerprint.settings, new.fingerprint.settings
    if not found and one and other and one != other:
        return ["the settings fingerprint"]
    return found


def _flat(run: Summary) -> dict[str, str]:
    return dict(_leaves({k: v for k, v in run.config.items() if k not in _NOT_SETTINGS}, ""))


def _leaves(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", json.dumps(value, ensure_ascii=False, default=str)
