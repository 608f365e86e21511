"""What a caller may ask of a run. A face makes one value, which is passed down."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nofluke.model.summary import Shard
from nofluke.report.progress import Show


def _no_progress(suite: str) -> AbstractContextManager[Show]:
    return nullcontext(lambda status: None)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    repeats: int | None = None
    label: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    out: Path | None = None
    baseline: str | None = None
    against: str | None = None
    pool: bool | None = None
    shard: Shard | None = None
    max_trials: int | None = None
    max_cost: float | None = None
    executor: str | None = None
    supervised: bool = False
    oracle: bool = False
    measure: bool = False
    write_pin: Path | None = None
    record: bool = False
    progress: Callable[[str], AbstractContextManager[Show]] = _no_progress
