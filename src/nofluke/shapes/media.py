"""Tell an image or another attachment from text, in any provider's shape."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

_IMAGE_TYPES = {"image", "image_url", "input_image", "image-url"}
_OTHER_TYPES = {"file", "input_file", "audio", "input_audio", "video", "document", "binary"}
_OTHER_TYPES |= {"document_url"}
_BLOB_KEYS = ("inlineData", "inline_data", "fileData", "file_data", "file", "input_audio")
_MEDIA_TYPE_KEYS = ("media_type", "mediaType", "mime_type", "mimeType")
_DATA_KEYS = ("data", "base64")
_URL_KEYS = ("url", "image_url", "fileUri", "file_uri")
_FILE_KEYS = ("file_id", "file_data", "file_url", "document_url")
# A key that is not one of these marks the user's own data, such as a picture with its caption.
_PART_KEYS = {
    *(*_BLOB_KEYS, *_MEDIA_TYPE_KEYS, *_DATA_KEYS, *_URL_KEYS, *_FILE_KEYS),
    *("type", "kind", "id", "identifier", "source_type", "filename", "detail", "cache_control"),
    *("media_resolution", "mediaResolution", "force_download"),
}
# How files of these types begin in base64, for the APIs that take one with no word of its type.
_SIGNATURES = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBERi0": "application/pdf",
    "UklGR.{6}XRUJQ": "image/webp",
    "UklGR.{6}XQVZF": "audio/wav",
}
_BARE = re.compile(rf"({'|'.join(_SIGNATURES)})[A-Za-z0-9+/\r\n]{{32,}}=*\s*")
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w.+=-]+){0,8};base64,([A-Za-z0-9+/=%_-]+)")


class Attachment(NamedTuple):
    """`image_url` is an address or a data URL. It is None for all but an image that has one."""

    label: str
    image_url: str | None = None


def attachment_in(value: Any) -> Attachment | None:
    """The attachment that a part of a message, a data URL or a file in base64 stands for."""
    if isinstance(value, str):
        if found := _BARE.fullmatch(value):
            kind = next(each for start, each in _SIGNATURES.items() if re.match(start, found[1]))
            value = f"data:{kind};base64,{''.join(value.split())}"
        found = None if " " in value else _DATA_URL.match(value)
        if found and found[1].startswith("image/"):
            return Attachment("image", value)
        return found and Attachment("attachment")
    if isinstance(value, dict) and "s3Location" in value:
        return Attachment("attachment")
    if isinstance(value, dict) and value.get("type") == "image" and _is_address(value.get("image")):
        value = value | {"image": None, "url": value["image"]}
    if not isinstance(value, dict) or (blob := _blob_of(value)) is None:
        return None
    kind = str(value.get("type"))
    media_type, data = _text(blob, *_MEDIA_TYPE_KEYS) or "", _text(blob, *_DATA_KEYS)
    url = f"data:{media_type};base64,{data}" if data and media_type else _text(blob, *_URL_KEYS)
    url = data if _is_address(data) else url
    is_uploaded = any(blob.get(key) for key in _FILE_KEYS)
    if kind in _IMAGE_TYPES or media_type.startswith("image/"):
        return Attachment("image", url) if url or is_uploaded else None
    is_named = "/" in media_type or (kind in _OTHER_TYPES and (is_uploaded or blob is not value))
    is_text = media_type.startswith("text/") or media_type.endswith("json")
    is_attached = is_named and not is_text and (data or url or is_uploaded)
    return Attachment("attachment") if is_attached else None


def with_attachments_replaced(value: Any, text_for: Callable[[Attachment], str]) -> Any:
    """Plain data with a text in the place of each attachment, also of one inside a longer text."""
    if attached := attachment_in(value):
        return text_for(attached)
    if isinstance(value, str):
        return _DATA_URL.sub(lambda found: with_attachments_replaced(found[0], text_for), value)
    if isinstance(value, dict):
        return {key: with_attachments_replaced(item, text_for) for key, item in value.items()}
    if isinstance(value, list):
        return [with_attachments_replaced(item, text_for) for item in value]
    return value


def images_in(value: Any) -> list[str]:
    """The data URL of each image that plain data holds."""
    urls: list[str | None] = []

    def note(attached: Attachment) -> str:
        urls.append(attached.image_url)
        return ""

    with_attachments_replaced(value, note)
    return [url for url in urls if url and inline_image(url)]


def inline_image(url: str) -> tuple[str, str] | None:
    """The media type and the base64 of a data URL."""
    found = _DATA_URL.match(url)
    return found and (found[1], url[found.start(2) :])


def _blob_of(part: dict[str, Any]) -> dict[str, Any] | None:
    """The mapping that would hold the content of `part`, if that has a provider's shape."""
    if isinstance(source := part.get("source"), dict) and "type" in source and "type" in part:
        return source
    if any(key not in _PART_KEYS for key, item in part.items() if item is not None):
        return None
    inner = (part.get(key) for key in (*_BLOB_KEYS, "image_url"))
    return next((each for each in inner if isinstance(each, dict)), part)


def _is_address(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("https://", "http://", "data:"))


def _text(holder: dict[str, Any], *keys: str) -> str | None:
    return next((holder[key] for key in keys if isinstance(holder.get(key), str)), None)
