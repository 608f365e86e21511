"""Read a user's file as text, and name a place in it. Every reader of a format starts here.

`json.detect_encoding` tells UTF-8, UTF-16 and UTF-32 apart by a file's first bytes, whatever its
format. Nothing is guessed beyond that: a file in any other encoding is refused. So is a Git LFS
pointer, the stub that a checkout without LFS leaves in place of a large file.
"""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nofluke.formats import limits
from nofluke.model.errors import UsageError

_POINTER_BYTES = 1024
_POINTER = re.compile(
    r"version https?://[\w.-]+/\S+\s+(?:ext-\S+ \S+\s+)*oid sha256:([0-9a-f]+)\s+size \d+\s*"
)


def read_text(path: Path) -> str:
    """The whole file, with every line ending made a newline."""
    return text_of(read_bytes(path), path).replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> Iterator[str]:
    """A file of any size, a line at a time, with every line ending made a newline."""
    with reading(path), path.open("rb") as raw:
        start = raw.peek(_POINTER_BYTES)
        _refuse_pointer(start, path)
        encoding = json.detect_encoding(start)
        # The stream decodes ahead of the line that it returns. A bad byte in UTF-8 is therefore
        # let through, and caught by `line.encode()`, so that the error names the right line.
        errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
        stream = io.TextIOWrapper(raw, encoding, errors)
        number = 1
        try:
            while line := stream.readline(limits.LINE_CHARACTERS + 1):
                if len(line) > limits.LINE_CHARACTERS:
                    raise UsageError(
                        f"the line is over the limit of {limits.LINE_CHARACTERS:,} characters",
                        place=place(path, number),
                        fix="Put one record on each line.",
                    )
                if not line.isascii():
                    line.encode()
                yield line
                number += 1
        except (UnicodeDecodeError, UnicodeEncodeError) as error:
            raise _undecodable(path, number, error.encoding) from None


def read_bytes(path: Path) -> bytes:
    """The whole file, which must be within the size limit and not a Git LFS pointer."""
    with reading(path):
        if path.stat().st_size > limits.DOCUMENT_BYTES:
            raise UsageError(
                f"is larger than the limit of {limits.DOCUMENT_BYTES // limits.MIB} MiB",
                place=shown(path),
                fix="Split it, or use JSONL or CSV, which are read a line at a time.",
            )
        data = path.read_bytes()
    _refuse_pointer(data, path)
    return data


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the system's refusal to read `path` into a usage error."""
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot be read ({error.strerror})",
            place=shown(path),
            fix="Check the path and its permissions.",
        ) from None


def decoded(data: bytes, errors: str = "strict") -> str:
    """The text without its byte-order mark, and with its own line endings."""
    return data.decode(json.detect_encoding(data), errors)


def text_of(data: bytes, path: Path) -> str:
    """Like `decoded`, but a byte that is not valid is a usage error that names its line."""
    try:
        return decoded(data)
    except UnicodeDecodeError as error:
        line = decoded(error.object[: error.start], "replace").count("\n") + 1
        raise _undecodable(path, line, error.encoding) from None


def _undecodable(path: Path, line: int, encoding: str) -> UsageError:
    return UsageError(
        f"is not valid {encoding.upper()} text",
        place=place(path, line),
        fix='Save the file as UTF-8 (in Excel: "CSV UTF-8"). Other encodings cannot be told apart.',
    )


def encoded_like(original: bytes, text: str) -> bytes:
    """`text` in the encoding of `original`, with the same byte-order mark if that has one."""
    encoding = json.detect_encoding(original)
    if original.startswith("".encode(encoding)):
        return text.encode(encoding)
    # Python writes a mark only in this machine's byte order, and the file has the other one.
    return f"\ufeff{text}".encode(encoding + ("-be" if sys.byteorder == "little" else "-le"))


def lfs_digest(path: Path) -> str | None:
    """The SHA-256 that a Git LFS pointer names, or None for any other file."""
    return _lfs_digest(path.read_bytes()) if path.stat().st_size < _POINTER_BYTES else None


def _lfs_digest(data: bytes) -> str | None:
    pointer = len(data) < _POINTER_BYTES and _POINTER.fullmatch(decoded(data, "replace"))
    return pointer[1] if pointer else None


def _refuse_pointer(data: bytes, path: Path) -> None:
    if _lfs_digest(data):
        raise pointer_error(shown(path))


def pointer_error(place: str) -> UsageError:
    fix = "Run `git lfs pull`. In GitHub Actions, give actions/checkout `lfs: true`."
    return UsageError("is a Git LFS pointer, and not the file itself", place=place, fix=fix)


def shown(path: Path) -> str:
    """A path for a message: relative to the working folder, if it is inside that."""
    try:
        return path.relative_to(Path.cwd()).as_posix()
    except (ValueError, OSError):  # a target may have moved into a folder that is gone
        return str(path)


def place(path: Path, line: int | None = None) -> str:
    return f"{shown(path)}:{line}" if line else shown(path)
