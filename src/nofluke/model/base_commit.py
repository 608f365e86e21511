"""The base commit as a witness: which it is, and what it can speak to."""

from typing import Literal

from msgspec import Struct

AUTO, NO_BASE = "auto", "none"

# dependencies: the change touches a dependency or lock file. checks: it touches what a check or
# the judge loads. settings: something that applies to both versions differs from history's.
# todays_code: the base runs an installed copy, or what git does not track. moved: it lacks a
# submodule, an LFS file or an ignored file. raises: it gives no answer where today's version does.
DoubtKind = Literal["dependencies", "checks", "settings", "todays_code", "moved", "raises"]

# Why this commit is the base.
Choice = Literal[
    "given",
    "merge_target",
    "branch_point",
    "merge_queue",
    "uncommitted",
    "last_pass",
    "before_push",
    "parent",
]


class Doubt(Struct, frozen=True, omit_defaults=True):
    """Why a failure on the base excuses nothing. `detail` names the file or the setting.

    With no `cases` it is about all of them.
    """

    kind: DoubtKind
    detail: str = ""
    cases: tuple[str, ...] = ()


class BaseCommit(Struct, frozen=True, omit_defaults=True):
    """The commit itself is the summary's `against`. Where that is None, `absent` says why,
    and `awaits_commit` that committing the suite will give the next change one.

    The base cannot run `lacking` cases, and would send the very same request for `unchanged` ones.
    Its own suite has no `added` case and another definition of each `redefined` one, and today's
    has no `removed` one. The change accepts a drop of the `accepted` cases, and `loosened` are the
    keys of `[gate]` that it made more lenient. `merged` says that the default branch has the base.
    """

    choice: Choice | None = None
    absent: str | None = None
    awaits_commit: bool = False
    merged: bool = False
    doubts: tuple[Doubt, ...] = ()
    lacking: tuple[str, ...] = ()
    unchanged: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    redefined: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    accepted: tuple[str, ...] = ()
    loosened: tuple[str, ...] = ()
