"""What a provider's file defines, and the settings that a suite can give any provider.

Every suite's configuration imports the providers, so they send nothing and import nothing heavy.
`targets/chat.py` makes the requests.
"""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field, field_validator

from nofluke.formats.references import is_http_address
from nofluke.formats.validation import Schema
from nofluke.model.errors import suggest
from nofluke.model.trial import Step

# A chat message in OpenAI's shape, which is how suites write them for every provider.
Message = dict[str, Any]
Price = Annotated[float, Field(ge=0)]


class AskedCall(NamedTuple):
    """A tool call that a reply waits for. `arguments` are as the model wrote them."""

    id: Any
    name: str
    arguments: Any


class Api(NamedTuple):
    """How to write a request to one chat API. `shapes` reads its replies."""

    # Turns the base URL's path into the endpoint's.
    endpoint: Callable[[str], str]
    tool: Callable[[dict[str, Any]], dict[str, Any]]
    body: Callable[[list[Message]], dict[str, Any]]
    # These two take a whole reply. The second gives the messages that send it back to the model,
    # with the result of each call.
    calls: Callable[[dict[str, Any]], list[AskedCall]]
    with_results: Callable[[dict[str, Any], list[tuple[AskedCall, Step]]], list[Message]]
    parameters: Callable[[Mapping[str, Any]], dict[str, Any]] = dict
    refused_parameters: tuple[str, ...] = ()
    # The provider's own server refuses these too, but others that speak its API may take them.
    foreign_parameters: tuple[str, ...] = ()


class Provider(NamedTuple):
    """A provider, which a suite names as `[target.NAME]`. The first of `apis` is its default."""

    name: str
    title: str
    key_variable: str
    url_variable: str
    default_url: str
    # Makes a request's headers from the key, if there is one.
    headers: Callable[[str | None], dict[str, str]]
    apis: Mapping[str, Api]
    needs_max_tokens: bool = False

    def api(self, name: str | None) -> Api:
        return self.apis[name or next(iter(self.apis))]


class Prices(Schema):
    """US dollars for a million tokens."""

    input: Price
    output: Price
    cached_input: Price | None = None
    cache_write: Price | None = None


class ChatConfig(Schema):
    model: Annotated[str, Field(min_length=1)]
    api: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    system: str | None = None
    prompt: str | None = None
    tools: str | tuple[dict[str, Any], ...] | None = None
    # None and not the default, so that the fingerprint of a suite without it stays as it was.
    max_steps: Annotated[int, Field(ge=1, le=1000)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    prices: Prices | None = None

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        if url and not is_http_address(url):
            raise ValueError('is not an HTTP address\nWrite it like "http://127.0.0.1:8080/v1".')
        return url

    @field_validator("params")
    @classmethod
    def _leaves_our_fields(cls, params: dict[str, Any]) -> dict[str, Any]:
        if taken := params.keys() & {"model", "messages", "stream", "n"}:
            raise ValueError(f'"{min(taken)}" cannot be set here\nRemove it from params.')
        return params

    @property
    def parameters(self) -> dict[str, Any]:
        """Only the parameters that the user set, since several models refuse even a default."""
        named = {"temperature", "top_p", "seed", "max_tokens", "max_completion_tokens"}
        return self.model_dump(include=named, exclude_none=True) | self.params

    def check_for(self, provider: Provider) -> None:
        if self.api not in (None, *provider.apis):
            fix = suggest(self.api or "", list(provider.apis))
            raise ValueError(f'api = "{self.api}" is not an API of {provider.title}\n{fix}')
        if provider.needs_max_tokens and "max_tokens" not in self.parameters:
            fix = "Add, say, max_tokens = 1024."
            raise ValueError(f"{provider.title}'s API requires max_tokens\n{fix}")
        api, name = provider.api(self.api), self.api or next(iter(provider.apis))
        fix = "That API has no such parameter. Remove it, or use another API."
        refused = self.parameters.keys() & api.refused_parameters
        if not refused and (self.base_url or "").rstrip("/") in ("", provider.default_url):
            refused = self.parameters.keys() & api.foreign_parameters
            fix += " If your own server takes it, name that server in base_url."
        if refused:
            raise ValueError(f'"{min(refused)}" cannot be set with api = "{name}"\n{fix}')


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        kinds = ("text", "output_text")
        return "".join(part["text"] for part in content if part.get("type") in kinds)
    return str(content or "")
