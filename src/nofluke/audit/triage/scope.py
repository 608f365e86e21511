"""What to audit: flags over the request, over the configuration, over the defaults."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, TypeVar

from msgspec import Struct
from pydantic import Field

from nofluke.audit.triage.orders import Flagged
from nofluke.audit.triage.request import ALL_BRANCHES, Request
from nofluke.formats.document import Document
from nofluke.formats.secrets import mask_text
from nofluke.formats.toml_files import read_toml
from nofluke.formats.validation import Schema, validate
from nofluke.formats.values import parse_number
from nofluke.model.errors import UsageError

T = TypeVar("T")

QUESTION = "Which repository should be audited?"
_LONGEST_WINDOW = 3650


class Settings(Schema):
    """The `[triage]` table. An empty `branch` is the repository's default branch."""

    window_days: Annotated[int, Field(ge=1, le=_LONGEST_WINDOW)] = 30
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.10
    branch: str = ""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Flags(Struct, frozen=True):
    window_days: int | None = None
    threshold: str | None = None
    branch: str | None = None
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()


class Scope(Struct, frozen=True):
    """`branch` is None for the default branch, until that is known, and `*` for all."""

    repository: str | None
    window_days: int = 30
    threshold: float = 0.10
    branch: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @property
    def named_branch(self) -> str | None:
        return None if self.branch == ALL_BRANCHES else self.branch

    def covers(self, workflow: str, job: str) -> bool:
        names = (job, f"{workflow} / {job}", f"{workflow}/{job}")
        is_included = not self.include or _matches(names, self.include)
        return is_included and not _matches(names, self.exclude)


class Resolved(Struct, frozen=True):
    """What `--scope-only` prints. `question` is set while there is no repository."""

    scope: Scope
    question: str | None = None
    flagged: list[Flagged] = []
    notes: list[str] = []


def _matches(names: Sequence[str], globs: Sequence[str]) -> bool:
    """Only `*` and `?` are special, since brackets are common in job names."""
    for glob in globs:
        pattern = re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".")
        if any(re.fullmatch(pattern, name, re.IGNORECASE | re.DOTALL) for name in names):
            return True
    return False


def read_settings(folder: Path) -> Settings:
    for name, keys in (
        ("nofluke.toml", ("triage",)),
        ("pyproject.toml", ("tool", "nofluke", "triage")),
    ):
        if (folder / name).is_file() and (table := _table(read_toml(folder / name), keys)):
            return validate(table, Settings)
    return Settings()


def _table(document: Document, keys: Sequence[str]) -> Document | None:
    for key in keys:
        if not isinstance(document.value, dict) or key not in document.value:
            return None
        document = document.part(key)
    return document


def resolve(request: Request, flags: Flags, settings: Settings) -> Resolved:
    threshold = _first(_share(flags.threshold), request.threshold, settings.threshold)
    window_days = _first(flags.window_days, request.window_days, settings.window_days)
    if not 0 <= threshold <= 1:
        raise UsageError(
            f"a threshold of {threshold:g} is not between 0 and 1",
            fix="Give a share of attempts, such as 0.2 or 20%.",
        )
    if not 1 <= window_days <= _LONGEST_WINDOW:
        raise UsageError(
            f"a window of {window_days:,} days cannot be used",
            fix=f"Give from 1 to {_LONGEST_WINDOW:,} days.",
        )
    scope = Scope(
        repository=request.repository,
        window_days=window_days,
        threshold=threshold,
        branch=_first(flags.branch, request.branch, settings.branch) or None,
        include=tuple(flags.include or request.include or settings.include),
        exclude=tuple(flags.exclude or request.exclude or settings.exclude),
    )
    return Resolved(
        scope,
        question=None if scope.repository else QUESTION,
        flagged=[Flagged("request", mask_text(text)) for text in request.ignored],
        notes=[
            f'Not understood in the request, and left out: "{mask_text(text)}".'
            for text in request.unread
        ],
    )


def _first(flag: T | None, requested: T | None, configured: T) -> T:
    return flag if flag is not None else requested if requested is not None else configured


def _share(text: str | None) -> float | None:
    try:
        return None if text is None else round(parse_number(text), 10)
    except ValueError as error:
        raise UsageError(
            str(error), place="--threshold", fix="Give a share such as 0.2 or 20%."
        ) from None
