"""Tell an image or another attachment from text, in any provider's shape."""

import re
from typing import Any, NamedTuple

_IMAGE_TYPES = {"image", "image_url", "input_image", "image-url"}
_OTHER_TYPES = {"file", "input_file", "audio", "input_audio", "video", "document", "binary"}
_BLOB_KEYS = ("inlineData", "inline_data", "fileData", "file_data", "source", "file", "input_audio")
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[^,;]*)*;base64,")


class Attachment(NamedTuple):
    """`image_url` is an address or a data URL. It is None for all but an image that has one."""

    label: str
    image_url: str | None = None


def attachment_in(value: Any) -> Attachment | None:
    """The attachment that a part of a message, or a data URL, stands for."""
    if isinstance(value, str):
        found = _DATA_URL.match(value)
        return found and _attachment(found[1].startswith("image/"), value)
    if not isinstance(value, dict):
        return None
    kind = str(value.get("type"))
    blob = next((value[key] for key in _BLOB_KEYS if isinstance(value.get(key), dict)), value)
    media_type = _text(blob, "media_type", "mime_type", "mimeType") or ""
    data, url = (
        _text(blob, "data", "base64"),
        _text(blob, "url", "image_url", "fileUri", "file_uri"),
    )
    if isinstance(inner := value.get("image_url"), dict):
        url = _text(inner, "url")
    is_image = kind in _IMAGE_TYPES or media_type.startswith("image/")
    is_typed = kind in _IMAGE_TYPES or kind in _OTHER_TYPES
    has_content = data or url or blob is not value or "file_id" in value or "file_data" in value
    if not (has_content and (is_typed or media_type)) or media_type.startswith("text/"):
        return None
    return _attachment(is_image, f"data:{media_type};base64,{data}" if data and media_type else url)


def inline_image(url: str) -> tuple[str, str] | None:
    """The media type and the base64 of a data URL."""
    found = _DATA_URL.match(url)
    return found and (found[1], url[found.end() :])


def _attachment(is_image: bool, url: str | None) -> Attachment:
    return Attachment("image", url) if is_image else Attachment("attachment")


def _text(holder: dict[str, Any], *keys: str) -> str | None:
    return next((holder[key] for key in keys if isinstance(holder.get(key), str)), None)
