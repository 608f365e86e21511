"""Tell a request to a model API from all other traffic, which is never read."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from nofluke.formats import limits
from nofluke.shapes.replies import decoded, has_stored_prompt

# Only a model API has such a path. Some name the model there.
_SURE = re.compile(
    r"/chat/completions$"
    r"|/models/(?P<google>[^/]+):(\w*[gG]enerateContent|\w*[eE]mbedContents?|\w*[rR]awPredict)$"
    r"|/publishers/google/models/(?P<vertex>[^/]*embedding[^/]*):predict$"
    r"|/model/(?P<aws>.+)/(converse|converse-stream|invoke|invoke-with-response-stream)$"
    r"|/openai/deployments/(?P<azure>[^/]+)/(completions|embeddings)$"
)
# Other services have these paths too, so the body must name a model and give it something.
_LIKELY = re.compile(
    r"/(messages|responses(/compact)?|completions|embeddings|api/(chat|generate|embed))$"
)
_NO_MESSAGE = re.compile(r"embed|^compact$|^/model/.*(rerank|image|canvas|stability)")
_ASKS = ("messages", "input", "prompt", "previous_response_id")


class ModelRequest(Struct, frozen=True):
    """`address` has no password and no query. `body` is empty if it could not be read."""

    address: str
    model: str | None
    body: dict[str, Any]
    # Its reply is only paid for, as an embedding or a compacted conversation is.
    has_no_message: bool
    # The same for a request that is sent again.
    key: int


def model_request(method: str, url: str, body: Any) -> ModelRequest | None:
    """Read a request, if it goes to a model API. `body` is bytes, text or plain data."""
    if method.upper() != "POST" or (endpoint := _endpoint(url)) is None:
        return None
    address, is_sure, model, has_no_message = endpoint
    data = _as_data(body)
    model = model or (data["model"] if isinstance(data.get("model"), str) else None)
    if not (is_sure or has_stored_prompt(data) or (model and any(key in data for key in _ASKS))):
        return None
    key = hash((address, body if isinstance(body, bytes | str) else repr(body)))
    return ModelRequest(address, model, data, has_no_message, key)


@lru_cache(maxsize=256)
def _endpoint(url: str) -> tuple[str, bool, str | None, bool] | None:
    """The address, whether it surely is a model's, any model in it, and `has_no_message`."""
    parts = urlsplit(url)
    path = unquote(parts.path).rstrip("/")
    if not ((sure := _SURE.search(path)) or _LIKELY.search(path)):
        return None
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    model = next(filter(None, sure.groupdict().values()), None) if sure else None
    action = (sure[0] if sure else path.rpartition("/")[2]).lower()
    return address, bool(sure), model, bool(_NO_MESSAGE.search(action))


def _as_data(body: Any) -> dict[str, Any]:
    if isinstance(body, bytes | bytearray | str) and len(body) <= limits.REQUEST_BYTES:
        with suppress(ValueError, RecursionError):
            body = decoded(body)
    return body if isinstance(body, dict) else {}
