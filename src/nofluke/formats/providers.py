"""The providers that a suite can name, as in `[target.openai]`. A new one joins in one line."""

from typing import NamedTuple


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
