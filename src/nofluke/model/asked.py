"""How a run was asked for, as its summary keeps it under `config.run`."""

from typing import Any

from msgspec import Struct


class Asked(Struct, frozen=True):
    """`file` is the suite's file, and `selection` a digest of the ids that the filters left.

    `shards` are the runs that a merge joined. `retries_before_resume` were made before a resume
    gave the run a new budget.
    """

    file: str | None = None
    set: dict[str, Any] = {}
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    baseline: str | None = None
    selection: str | None = None
    filtered: bool = False
    shards: tuple[str, ...] = ()
    retries_before_resume: int = 0
