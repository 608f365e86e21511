"""Convert what a tool wrote: its JSON to checked shapes, scores to endings, inputs to names."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from nofluke.formats.digest import short_digest
from nofluke.formats.json_files import parse_json
from nofluke.formats.mask import without_known_secrets
from nofluke.formats.secrets import mask_config, mask_text
from nofluke.formats.text import read_text, shown
from nofluke.importers.endings import PASSED, AttemptEnd
from nofluke.importers.report import MOST_ATTEMPTS, Report
from nofluke.model.errors import UsageError

T = TypeVar("T")

Times = Annotated[int, msgspec.Meta(ge=0, le=MOST_ATTEMPTS)]
Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**15)]

CACHED_NOTE = (
    "Answers from a cache are no samples, and count as trials that did not run ({n}). "
    "Switch the tool's cache off."
)
_EXCERPT = 40


def shaped(value: Any, shape: type[T], tool: str, place: str) -> T:
    """Convert `value` to `shape`, or refuse the file. Tools add keys, so others are ignored."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise UsageError(
            f"is not as {tool} writes it: {error}",
            place=place,
            fix="Import the file as the tool wrote it, or export a table of case, trial, passed.",
        ) from None


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def finite(number: float | None, scale: float = 1) -> float | None:
    return number * scale if number is not None and math.isfinite(number) else None


def seconds_between(start: str | None, end: str | None) -> float | None:
    try:
        taken = datetime.fromisoformat(end or "") - datetime.fromisoformat(start or "")
    except (ValueError, TypeError, OverflowError):
        return None
    return seconds if (seconds := taken.total_seconds()) >= 0 else None


def side_file(path: Path, shape: type[T], tool: str) -> T | None:
    """Read a file that a tool writes beside its results to say what it ran, if it exists."""
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    return shaped(parse_json(read_text(path), path), shape, tool, shown(path))


def name_from_content(value: Any) -> str:
    """Name a case by its content, so that the name survives adding or reordering cases."""
    masked = mask_config(value)
    words = masked.values() if isinstance(masked, dict) else [masked]
    excerpt = " ".join(mask_text(" ".join(str(as_text(word)) for word in words)).split())
    excerpt = without_known_secrets(excerpt)
    return f"{excerpt[:_EXCERPT].rstrip()} #{short_digest(value)[:8]}".lstrip()


def ungraded(report: Report) -> AttemptEnd:
    """The ending of a result that no check or scorer looked at."""
    report.note("Results that nothing graded are neither passes nor failures, but errors ({n}).")
    return AttemptEnd("error", "Nothing graded this result.")


def graded_by_scores(
    report: Report, scores: Sequence[float | None]
) -> tuple[AttemptEnd, float | None]:
    """The ending that scores from 0 to 1 give, and their mean. A pass needs 1 on every score."""
    usable = [score for score in scores if score is not None and 0 <= score <= 1]
    mean = sum(usable) / len(usable) if usable else None
    if not scores:
        return ungraded(report), None
    if usable and min(usable) < 1:
        report.note("Partial credit counts as a failure ({n}).", min(usable) > 0)
        return AttemptEnd("fail", f"Scored {min(usable):g}, and a pass is 1."), mean
    if len(usable) < len(scores):
        report.note("Results with a score that is not from 0 to 1 count as errors ({n}).")
        return AttemptEnd("error", "A score is not a number from 0 to 1."), None
    return PASSED, mean


def portable_paths(paths: Iterable[str]) -> dict[str, str]:
    """Map test files' paths to paths without the checkout's location, which varies by machine.

    Each becomes its longest tail that exists here, or else the shortest that tells the files apart.
    """
    parts = {path: tuple(path.replace("\\", "/").split("/")) for path in set(paths)}
    by_name: dict[str, list[tuple[str, ...]]] = {}
    for split in parts.values():
        by_name.setdefault(split[-1], []).append(split)
    return {path: _portable(split, by_name[split[-1]]) for path, split in parts.items()}


def _portable(parts: tuple[str, ...], namesakes: list[tuple[str, ...]]) -> str:
    if parts[0] and not parts[0].endswith(":"):
        return "/".join(parts).removeprefix("./")
    tails = [parts[start:] for start in range(max(1, len(parts) - 30), len(parts))]
    unique = (t for t in reversed(tails) if sum(n[-len(t) :] == t for n in namesakes) == 1)
    shortest = next(unique, parts)
    candidates = ("/".join(tail) for tail in tails if len(tail) >= len(shortest))
    # os.path answers False for a text that is too long to be a file's name.
    return next(filter(os.path.isfile, candidates), "/".join(shortest))
