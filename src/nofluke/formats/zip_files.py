"""Zip archives, also with Zstandard members, which `zipfile` reads only from Python 3.14."""

import io
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from nofluke.formats import limits
from nofluke.formats.text import reading, shown
from nofluke.model.errors import UsageError

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
# An archive that unpacks to no more than this may have any ratio.
_SMALL_BYTES = 16 * limits.MIB
MOST_EXPANSION = 1000

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError)


class Archive:
    """Of several members with one name, the last counts."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self._zip = zipfile.ZipFile(file)
        self._members = {member.filename: member for member in self._zip.infolist()}
        self._check_sizes()

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def read(self, name: str) -> bytes:
        member = self._members[name]
        with _refusing_damage(self._path):
            if member.compress_type == _ZSTANDARD:
                return self._read_zstandard(member)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile(f"compression method {member.compress_type} is not read")
            with self._zip.open(member) as stream:
                return stream.read(member.file_size + 1)

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        self._file.seek(member.header_offset)
        self._file.seek(sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))), 1)
        packed = self._file.read(min(member.compress_size, limits.DOCUMENT_BYTES))
        try:
            with zstd.ZstdFile(io.BytesIO(packed)) as stream:
                data: bytes = stream.read(member.file_size + 1)
        except zstd.ZstdError as error:
            raise zipfile.BadZipFile(error) from None
        if len(data) != member.file_size or zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile(f"{member.filename} does not match its size and checksum")
        return data

    def _check_sizes(self) -> None:
        """No more is ever read of a member than the size that it declares."""
        sizes = [member.file_size for member in self._members.values()]
        if max(sizes, default=0) > limits.DOCUMENT_BYTES:
            limit = f"{limits.DOCUMENT_BYTES // limits.MIB} MiB for one member"
        elif sum(sizes) > limits.UNZIPPED_BYTES:
            limit = f"{limits.UNZIPPED_BYTES // limits.MIB:,} MiB"
        elif sum(sizes) > max(_SMALL_BYTES, MOST_EXPANSION * self._path.stat().st_size):
            limit = f"{MOST_EXPANSION:,} times its own size"
        else:
            return
        raise UsageError(
            f"unpacks to more than the limit of {limit}",
            place=shown(self._path),
            fix="Split the run into shards, and import them together.",
        )


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with reading(path), path.open("rb") as file:
        with _refusing_damage(path):
            archive = Archive(path, file)
        yield archive


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UsageError(
            f"is not a whole zip archive ({error})",
            place=shown(path),
            fix="Check that it is not cut short: copy it again, or run the tool again.",
        ) from None
