"""Bytes to text: byte-order marks, UTF-16 and line endings, for every file that we read."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nofluke.formats import limits
from nofluke.formats.lfs import is_pointer, pointer_error
from nofluke.model.errors import UsageError

# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class Encoding(NamedTuple):
    name: str
    mark: bytes = b""

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.name)


def detect_encoding(start: bytes) -> Encoding:
    for mark, name in _MARKS:
        if start.startswith(mark):
            return Encoding(name, mark)
    if len(start) >= 2 and start[:2].count(0) == 1:
        return Encoding("utf-16-le" if start[0] else "utf-16-be")
    return Encoding("utf-8")


def shown(path: Path) -> str:
    """A path as a message names it: from the working folder, where it is inside it."""
    try:
        return path.relative_to(Path.cwd()).as_posix()
    except (ValueError, OSError):  # a target may have moved into a folder that is gone
        return str(path)


def place(path: Path, line: int | None = None) -> str:
    return f"{shown(path)}:{line}" if line else shown(path)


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


def read_bytes(path: Path) -> bytes:
    with reading(path):
        if path.stat().st_size > limits.DOCUMENT_BYTES:
            raise UsageError(
                f"is larger than the limit of {limits.DOCUMENT_BYTES // limits.MIB} MiB",
                place=shown(path),
                fix="Split it, or use JSONL or CSV, which are read a line at a time.",
            )
        data = path.read_bytes()
    if is_pointer(data):
        raise pointer_error(shown(path))
    return data


def decode(data: bytes, path: Path) -> tuple[str, Encoding]:
    """The text with its line endings as they are, and how to encode it again."""
    encoding = detect_encoding(data)
    body = data[len(encoding.mark) :]
    try:
        return body.decode(encoding.name), encoding
    except UnicodeDecodeError as error:
        line = body[: error.start].decode(encoding.name, "replace").count("\n") + 1
        raise _undecodable(path, line, encoding) from None


def read_text(path: Path) -> str:
    """The whole file, with every line ending made a newline."""
    text, _ = decode(read_bytes(path), path)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> Iterator[str]:
    """A file of any size, a line at a time, with every line ending made a newline."""
    with reading(path), path.open("rb") as raw:
        if is_pointer(raw.peek(4)):
            raise pointer_error(shown(path))
        encoding = detect_encoding(raw.peek(4))
        raw.read(len(encoding.mark))
        errors = "surrogateescape" if encoding.name == "utf-8" else "strict"
        stream = io.TextIOWrapper(raw, encoding.name, errors)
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
        except UnicodeError:
            raise _undecodable(path, number, encoding) from None


def _undecodable(path: Path, line: int, encoding: Encoding) -> UsageError:
    return UsageError(
        f"is not valid {encoding.name.upper()} text",
        place=place(path, line),
        fix='Save the file as UTF-8 (in Excel: "CSV UTF-8"). Other encodings cannot be told apart.',
    )
