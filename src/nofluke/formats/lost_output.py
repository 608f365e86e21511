"""Let a run go on to its verdict although nobody can read what it prints."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_LOST = {errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF}


class _LossyFile(io.FileIO):
    """Drops output that cannot be written, and warns once unless the reader has just left."""

    _has_warned = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in _LOST:
                raise
            if error.errno != errno.EPIPE and not self._has_warned:
                self._has_warned = True
                with suppress(OSError):
                    os.write(2, f"warning: output was lost: {error.strerror}.\n".encode())
            return memoryview(data).nbytes


@contextmanager
def forgiving_lost_output() -> Iterator[None]:
    """Keep a closed pipe or a full disk on stdout or stderr from raising an error.

    A stream that the program has replaced is left alone.
    """
    with ExitStack() as stack:
        if sys.stdout is sys.__stdout__ and (stream := _lossy_stream(sys.stdout)):
            stack.enter_context(redirect_stdout(stream))
            stack.callback(_flush, stream)
        if sys.stderr is sys.__stderr__ and (stream := _lossy_stream(sys.stderr)):
            stack.enter_context(redirect_stderr(stream))
            stack.callback(_flush, stream)
        yield


def forgiving_copy(stream: TextIO) -> TextIO:
    """A stream to where `stream` leads now, which later redirection does not affect."""
    stream.flush()
    raw = _LossyFile(os.dup(stream.fileno()), "w")
    return io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, "backslashreplace")


def _lossy_stream(stream: Any) -> io.TextIOWrapper | None:
    buffer = getattr(stream, "buffer", None)
    if not isinstance(getattr(buffer, "raw", buffer), io.FileIO) or stream.closed:
        return None
    stream.flush()
    raw = _LossyFile(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(
        raw if isinstance(buffer, io.FileIO) else io.BufferedWriter(raw),
        stream.encoding,
        stream.errors,
        line_buffering=stream.line_buffering,
        write_through=stream.write_through,
    )


def _flush(stream: io.TextIOWrapper) -> None:
    with suppress(ValueError):  # the user's code may have closed or detached it
        stream.flush()
