"""Moved to `nofluke.providers.table`, which this layer may not import."""

# transitional
import os
from typing import NamedTuple

from nofluke.formats.references import is_http_address
from nofluke.model.errors import UsageError


class Provider(NamedTuple):
    """`apis` are the dialects that it speaks, the default first.

    Its key is in `<variable_prefix>_API_KEY`, and another address in `<variable_prefix>_BASE_URL`.
    """

    title: str
    variable_prefix: str
    default_url: str
    apis: tuple[str, ...]
    needs_max_tokens: bool = False


PROVIDERS = {
    "openai": Provider("OpenAI", "OPENAI", "https://api.openai.com/v1", ("chat", "responses")),
    "anthropic": Provider(
        "Anthropic", "ANTHROPIC", "https://api.anthropic.com", ("messages",), needs_max_tokens=True
    ),
}


def base_url_of(provider: str, given: str | None) -> str:
    known = PROVIDERS[provider]
    variable = f"{known.variable_prefix}_BASE_URL"
    url = given or os.environ.get(variable) or known.default_url
    if not is_http_address(url):
        fix = 'Write it like "http://127.0.0.1:8080/v1".'
        raise UsageError(f"{'base_url' if given else variable} is not an HTTP address", fix=fix)
    return url
