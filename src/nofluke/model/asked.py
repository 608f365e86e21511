"""How a run was asked for, as its summary keeps it under `config.run`."""

from typing import Any

from msgspec import Struct


class Asked(Struct, frozen=True):
    """`file` is the suite's file, and `selection` a digest of the ids that the filters left.

    `baseline_run` is the id of the run that `baseline` named at the start. `shards` are the runs
    that a merge joined. `retries_before_resume` were made before a resume renewed the budget.
    `whole_goes` says that a trial of one case brings one of every other, as with `exec`.
    """

    file: str | None = None
    set: dict[str, Any] = {}
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    baseline: str | None = None
    baseline_run: str | None = None
    pool: bool | None = None
    selection: str | None = None
    filtered: bool = False
    whole_goes: bool = False
    shards: tuple[str, ...] = ()
    retries_before_resume: int = 0
