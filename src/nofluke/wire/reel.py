"""What `Recording.exchanges` holds, and how it is packed. Each text is stored once."""

import zlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from nofluke.formats import limits
from nofluke.wire.matching import Folders
from nofluke.wire.sent import Sent
from nofluke.wire.times import Now

_FORMAT = 1


class Answer(Struct, frozen=True, array_like=True):
    """A decoded reply. Without `is_whole`, `body` ends where its client stopped reading."""

    status: int
    headers: dict[str, str]
    body: bytes
    is_whole: bool = True


class Recorded(Struct, frozen=True, eq=False):
    """A request and its answer.

    `began` and `answered` are seconds into the trial. `seconds` is the time spent waiting for the
    model, which for a stream goes on after it has `answered`.
    """

    request: Sent
    answer: Answer
    began: float
    answered: float
    seconds: float


class Reel(Struct, frozen=True):
    """`made_up` are the ids that were new in its replayed requests."""

    target: Sequence[Recorded]
    graders: Sequence[Recorded]
    folders: Folders
    made_up: tuple[str, ...] = ()


class _Row(Struct, array_like=True):
    places: list[int]
    texts: list[int]
    now: Now
    is_replayed: bool
    answer: Answer
    times: tuple[float, float, float]


class _Packed(Struct):
    format: int
    texts: list[str]
    target: list[_Row]
    graders: list[_Row]
    folders: Folders
    made_up: tuple[str, ...]


def packed(reel: Reel) -> bytes:
    numbers: dict[str, int] = {}

    def row(each: Recorded) -> _Row:
        places, texts = (
            [numbers.setdefault(text, len(numbers)) for text in column]
            for column in (each.request.places, each.request.texts)
        )
        times = (each.began, each.answered, each.seconds)
        return _Row(places, texts, each.request.now, each.request.is_replayed, each.answer, times)

    target, graders = list(map(row, reel.target)), list(map(row, reel.graders))
    whole = _Packed(_FORMAT, list(numbers), target, graders, reel.folders, reel.made_up)
    return zlib.compress(msgspec.msgpack.encode(whole))


def unpacked(data: bytes) -> Reel | None:
    """Returns None for data that is damaged, or of another format."""

    def recorded(row: _Row) -> Recorded:
        pairs = zip(row.places, row.texts, strict=True)
        places, texts = zip(*((whole.texts[p], whole.texts[t]) for p, t in pairs), strict=True)
        return Recorded(Sent(places, texts, row.now, row.is_replayed), row.answer, *row.times)

    try:
        # The limit counts characters, and one takes up to four bytes.
        plain = (stream := zlib.decompressobj()).decompress(data, 5 * limits.RECORDING_CHARACTERS)
        whole = msgspec.msgpack.decode(plain, type=_Packed)
        if whole.format != _FORMAT or not stream.eof:
            return None
        target, graders = list(map(recorded, whole.target)), list(map(recorded, whole.graders))
    except (zlib.error, msgspec.DecodeError, IndexError, ValueError):
        return None
    return Reel(target, graders, whole.folders, whole.made_up)
