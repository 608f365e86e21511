"""A checkout without Git LFS leaves a small pointer in place of each large file."""

import re
from pathlib import Path

from nofluke.model.errors import UsageError

_LONGEST = 1024
_POINTER = re.compile(
    rb"(?:\xef\xbb\xbf)?version https?://[\w.-]+/\S+\s+(?:ext-\S+ \S+\s+)*"
    rb"oid sha256:[0-9a-f]+\s+size \d+\s*"
)


def is_pointer(content: bytes) -> bool:
    return len(content) < _LONGEST and bool(_POINTER.fullmatch(content))


def is_pointer_file(path: Path) -> bool:
    return path.stat().st_size < _LONGEST and is_pointer(path.read_bytes())


def pointer_error(place: str) -> UsageError:
    fix = "Run `git lfs pull`. In GitHub Actions, give actions/checkout `lfs: true`."
    return UsageError("is a Git LFS pointer, and not the file itself", place=place, fix=fix)
