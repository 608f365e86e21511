"""The table of providers, from which the keys of `[target]` and `[judge]` follow."""

import os

from nofluke.formats.references import is_http_address
from nofluke.model.errors import UsageError
from nofluke.providers import anthropic, openai

PROVIDERS = {
    provider.name: provider
    for provider in (
        openai.PROVIDER,
        anthropic.PROVIDER,
    )
}


def base_url_of(provider: str, given: str | None) -> str:
    """The address that the suite gives, or else the provider's variable, or else its default."""
    known = PROVIDERS[provider]
    url = given or os.environ.get(known.url_variable) or known.default_url
    if not is_http_address(url):
        source = "base_url" if given else known.url_variable
        fix = 'Write it like "http://127.0.0.1:8080/v1".'
        raise UsageError(f"{source} is not an HTTP address", fix=fix)
    return url
