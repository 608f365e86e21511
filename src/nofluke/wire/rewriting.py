"""Put this trial's ids and folders into a recorded reply, also where a stream splits them."""

import re
import struct
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from nofluke.wire.matching import folder_pattern

# The fields under which the providers' streams send a text piece by piece.
_PIECE = re.compile(
    r'("(?:content|text|delta|arguments|partial_json|input|thinking|reasoning\w*|response)":\s*")'
    r'([^"\\]*(?:\\.[^"\\]*)*)'
)
_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4


def rewritten(
    body: bytes, content_type: str, ids: Mapping[str, str], folders: Mapping[str, str]
) -> bytes:
    if not (ids or folders):
        return body
    if "amazon.eventstream" not in content_type:
        return _in_events([body], ids, folders)[0]
    frames = list(_frames(body))
    payloads = _in_events([payload for _, payload in frames], ids, folders)
    whole = sum(_PRELUDE.size + len(head + payload) + _CHECKSUM_BYTES for head, payload in frames)
    return b"".join(map(_framed, (head for head, _ in frames), payloads)) + body[whole:]


def _in_events(
    events: list[bytes], ids: Mapping[str, str], folders: Mapping[str, str]
) -> list[bytes]:
    new = {**folders, **ids}
    longest_first = sorted(new, key=len, reverse=True)
    old = re.compile(
        "|".join(re.escape(each) if each in ids else folder_pattern(each) for each in longest_first)
    )
    # Each event becomes: other text, a field's name, its piece, other text, and so on.
    split = [_PIECE.split(event.decode(errors="surrogateescape")) for event in events]
    fields = defaultdict(list)
    for parts in split:
        parts[::3] = [old.sub(lambda found: new[found[0]], text) for text in parts[::3]]
        for index in range(2, len(parts), 3):
            fields[parts[index - 1]].append((parts, index))
    for homes in fields.values():
        pieces = _across([parts[index] for parts, index in homes], old, new)
        for (parts, index), piece in zip(homes, pieces, strict=True):
            parts[index] = piece
    return ["".join(parts).encode(errors="surrogateescape") for parts in split]


def _across(pieces: list[str], old: re.Pattern[str], new: Mapping[str, str]) -> list[str]:
    """Replace in the joined pieces. A new text goes whole into the piece where the old began."""
    starts = [0, *accumulate(map(len, pieces))]
    for found in reversed(list(old.finditer("".join(pieces)))):
        first = bisect_right(starts, found.start()) - 1
        for index in range(first, bisect_right(starts, found.end() - 1)):
            piece, start = pieces[index], starts[index]
            head = piece[: found.start() - start] + new[found[0]] if index == first else ""
            pieces[index] = head + piece[min(found.end(), starts[index + 1]) - start :]
    return pieces


def _frames(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The headers and the payload of each whole frame of an AWS event stream."""
    at = 0
    while at + _PRELUDE.size <= len(body):
        size, headers, _ = _PRELUDE.unpack_from(body, at)
        if size < _PRELUDE.size or at + size > len(body):
            return
        start = at + _PRELUDE.size
        at += size
        yield body[start : start + headers], body[start + headers : at - _CHECKSUM_BYTES]


def _framed(headers: bytes, payload: bytes) -> bytes:
    size = _PRELUDE.size + len(headers) + len(payload) + _CHECKSUM_BYTES
    frame = struct.pack(">II", size, len(headers))
    frame += zlib.crc32(frame).to_bytes(_CHECKSUM_BYTES) + headers + payload
    return frame + zlib.crc32(frame).to_bytes(_CHECKSUM_BYTES)
