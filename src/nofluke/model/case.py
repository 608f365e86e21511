"""A case, as a suite defines it."""

from datetime import date
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

SideEffects = bool | Literal["idempotent"]
QuarantineKind = Literal["wrong_label", "broken_fixture", "policy_change"]


class Quarantine(Struct, frozen=True):
    """An entry that keeps a case out of the verdict, up to and including the day `until`."""

    owner: str
    kind: QuarantineKind
    reason: str
    since: date
    until: date


class User(Struct, frozen=True, omit_defaults=True):
    """Who answers the target: a script that `says` its lines, or a simulator with a `goal`.

    `max_turns` counts the case's input as the first.
    """

    says: tuple[str, ...] = ()
    goal: str | None = None
    facts: Any = None
    max_turns: int = 10


class Case(Struct, frozen=True):
    """One input with its checks. Its relative paths start from `folder`, and each trial's working
    folder starts as a copy of `workspace`."""

    id: str
    input: Any
    expect: dict[str, Any]
    hash: str
    path: Path
    line: int
    folder: Path
    group: str | None = None
    tags: tuple[str, ...] = ()
    must_pass: bool = False
    side_effects: SideEffects = False
    confirm: bool = True
    quarantine: Quarantine | None = None
    timeout: float | None = None
    workspace: Path | None = None
    reference: Any = None
    solution: Path | None = None
    description: str | None = None
    metadata: dict[str, Any] = {}
    user: User | None = None

    @property
    def is_simulated(self) -> bool:
        return self.user is not None and self.user.goal is not None
