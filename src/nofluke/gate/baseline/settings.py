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
    "replay",
    "history",
    "run",
}


def setting_differences(baseline: Summary, run: Summary) -> list[str]:
    """Each setting that differs, as "key: before -> after"."""
    before, after = _flat(baseline), _flat(run)
    found = [
        f"{key}: {shortened(before.get(key, 'unset'), 60)} -> "
        f"{shortened(after.get(key, 'unset'), 60)}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]
    one, other = baseline.fingerprint.settings, run.fingerprint.settings
    if not found and one and other and one != other:
        return ["the settings fingerprint"]
    return found


def shared_differences(one: Summary, other: Summary) -> Iterator[str]:
    """The differences in what applies to both versions of a run: `--set` and the judge."""
    first, second = one.asked.set, other.asked.set
    for key in sorted({*first, *second}):
        if first.get(key) != second.get(key):
            yield f"--set {key}"
    if judge_of(one.config) != judge_of(other.config):
        yield "the judge"


def judge_of(config: Mapping[str, object]) -> object:
    """The judge's settings without its address, since a local server's port changes from job to
    job."""
    judge = config.get("judge")
    if not isinstance(judge, dict):
        return None
    return {
        key: value | {"base_url": None} if isinstance(value, dict) else value
        for key, value in judge.items()
    }


def _flat(run: Summary) -> dict[str, str]:
    return dict(_leaves({k: v for k, v in run.config.items() if k not in _NOT_SETTINGS}, ""))


def _leaves(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", json.dumps(value, ensure_ascii=False, default=str)
