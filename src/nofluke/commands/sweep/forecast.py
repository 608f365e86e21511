"""What a variant's trial should cost, before any is taken."""

from collections.abc import Mapping
from typing import Any

from nofluke.commands.sweep.grid import named_file
from nofluke.formats.digest import canonical_json
from nofluke.formats.prices import Tokens, has_list_price, priced
from nofluke.formats.text import read_text
from nofluke.model.summary import Summary
from nofluke.providers.table import base_url_of
from nofluke.store.index import all_entries, readable, summaries
from nofluke.suite.loader import Suite

_CHARACTERS_IN_A_TOKEN = 4
_USUAL_OUTPUT_TOKENS = 500
_RUNS_READ = 20


def with_own_price(overrides: Mapping[str, Any], usual: Suite) -> dict[str, Any]:
    """The suite's `prices` are its own model's. Another model costs its list price, if any."""
    chat, model = usual.target.chat, overrides.get("target.model")
    if not (chat and chat.prices and isinstance(model, str)) or model == chat.model:
        return dict(overrides)
    is_listed = has_list_price(model, base_url_of(usual.target.kind, chat.base_url))
    is_given = any(key.startswith("target.prices") for key in overrides)
    return {**overrides, "target.prices": None} if is_listed and not is_given else dict(overrides)


def latest_with_usage(suite: Suite) -> Summary | None:
    runs = summaries(readable(all_entries(), suite.name, measured=True)[:_RUNS_READ])
    return next((run for run in runs if run.trials and (run.input_tokens or run.cost_usd)), None)


def cost_of_a_trial(suite: Suite, past: Summary | None) -> float | None:
    """A chat model's price for the tokens that a trial used before, or for a guess at them."""
    if (chat := suite.target.chat) is None:
        return past.cost_usd / past.trials if past and past.cost_usd else None
    if past and past.input_tokens:
        tokens = Tokens(past.input_tokens // past.trials, (past.output_tokens or 0) // past.trials)
    else:
        tokens = _guessed_tokens(suite, (chat.system, chat.prompt), chat.parameters)
    return priced(
        tokens,
        [chat.model],
        provider=base_url_of(suite.target.kind, chat.base_url),
        own_prices=chat.prices.model_dump(exclude_none=True) if chat.prices else None,
    ).cost_usd


def _guessed_tokens(
    suite: Suite, prompts: tuple[str | None, ...], parameters: Mapping[str, Any]
) -> Tokens:
    files = (named_file(prompt, suite.folder) for prompt in prompts)
    texts = [
        read_text(file) if file else text or "" for file, text in zip(files, prompts, strict=True)
    ]
    inputs = sum(len(canonical_json(case.input)) for case in suite.cases.values())
    characters = sum(map(len, texts)) + inputs // len(suite.cases)
    limits = (value for key, value in parameters.items() if key.startswith("max_"))
    most = min([_USUAL_OUTPUT_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
    return Tokens(characters // _CHARACTERS_IN_A_TOKEN + 1, most)
