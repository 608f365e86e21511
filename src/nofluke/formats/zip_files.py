"""Read zip archives, also those with Zstandard members, within limits on their unpacked size."""

import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from nofluke.formats import limits
from nofluke.formats.text import reading, shown
from nofluke.model.errors import UsageError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdDecompressor, ZstdError
else:
    from backports.zstd import ZstdDecompressor, ZstdError, zipfile

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_DAMAGE = (zipfile.BadZipFile, zlib.error, ZstdError, struct.error, EOFError, ValueError)
# All that one `read` takes in is unpacked, whatever size the member declares.
_BYTES_AT_ONCE = 4096
# An archive that unpacks to no more than this may have any ratio.
_SMALL_BYTES = 16 * limits.MIB
_MOST_EXPANSION = 1000


@contextmanager
def open_archive(path: Path) -> Iterator["Archive"]:
    with reading(path), path.open("rb") as file:
        with _refusing_damage(path):
            archive = Archive(path, file)
        yield archive


class Archive:
    """An open zip file. If several members have the same name, the last one counts."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._zip = path, zipfile.ZipFile(file)
        self.names: list[str] = list(dict.fromkeys(self._zip.namelist()))
        self._check_sizes()

    def read(self, name: str) -> bytes:
        with _refusing_damage(self._path):
            if (method := self._zip.getinfo(name).compress_type) not in _METHODS:
                raise ValueError(f"compression method {method} is not read")
            with self._zip.open(name) as stream:
                if method == zipfile.ZIP_ZSTANDARD:
                    stream._decompressor = _MultiFrameDecompressor()  # type: ignore[attr-defined]
                try:
                    return b"".join(iter(partial(stream.read, _BYTES_AT_ONCE), b""))
                except zipfile.BadZipFile:
                    raise ValueError(f"{name} does not match its size and checksum") from None

    def _check_sizes(self) -> None:
        """Check the declared sizes, which is enough because zipfile never returns more."""
        sizes = [self._zip.getinfo(name).file_size for name in self.names]
        if max(sizes, default=0) > limits.DOCUMENT_BYTES:
            limit = f"{limits.DOCUMENT_BYTES // limits.MIB} MiB for one member"
        elif sum(sizes) > limits.UNZIPPED_BYTES:
            limit = f"{limits.UNZIPPED_BYTES // limits.MIB:,} MiB"
        elif sum(sizes) > max(_SMALL_BYTES, _MOST_EXPANSION * self._path.stat().st_size):
            limit = f"{_MOST_EXPANSION:,} times its own size"
        else:
            return
        raise UsageError(
            f"unpacks to more than the limit of {limit}",
            place=shown(self._path),
            fix="Split the run into shards, and import them together.",
        )


class _MultiFrameDecompressor:
    """zipfile stops after a member's first Zstandard frame, and Inspect writes a large member as
    several. Given this decompressor, it reads them all."""

    eof = False

    def __init__(self) -> None:
        self._frame = ZstdDecompressor()

    def decompress(self, data: bytes) -> bytes:
        unpacked = b""
        while data:
            unpacked += self._frame.decompress(data)
            if not self._frame.eof:
                break
            data, self._frame = self._frame.unused_data, ZstdDecompressor()
        return unpacked


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, RuntimeError) as error:  # RuntimeError means an encrypted member
        raise UsageError(
            f"is not a whole zip archive ({error})",
            place=shown(path),
            fix="Check that it is not cut short: copy it again, or run the tool again.",
        ) from None
