"""Plan a sweep: from `--try KEY=A,B,C` to a run for each variant, and what its trials may cost.

Every mistake in the grid shows here, before any call to the target.
"""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.analysis.samples import has_replays
from nofluke.commands.run import check_options
from nofluke.formats.digest import canonical_json
from nofluke.formats.prices import Tokens, has_list_price, priced
from nofluke.formats.references import names_prompt_file
from nofluke.formats.text import read_text, shown
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError, suggest
from nofluke.model.summary import Summary
from nofluke.model.words import counted, listed
from nofluke.providers.base import ChatConfig
from nofluke.providers.table import base_url_of
from nofluke.report.cost import lacks_text
from nofluke.sources.suite_plan import Plan, plan_suite
from nofluke.store.index import all_entries, readable, summaries
from nofluke.suite.case_files import matching
from nofluke.suite.loader import Suite, find_suites, load_suite, parse_overrides

_OPT_IN = "Give a case `confirm: true` if its side effects can bear every variant and round."

_MOST_VARIANTS = 32

_PIECES = re.compile(r""""(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""", re.DOTALL)
_FILE_PATTERN = re.compile(r"[^\s\"'{]*[*?][^\s]*")
_EXAMPLE = "Write --try model=small,large. Put a value that has a comma in double quotes."

_CHARACTERS_IN_A_TOKEN = 4
_USUAL_OUTPUT_TOKENS = 500
_RUNS_READ = 20


class PlannedSweep(NamedTuple):
    variants: list[tuple[Plan, RunOptions]]
    keys: dict[str, str]
    notes: tuple[str, ...]


def plan_variants(path: Path, tries: Sequence[str], options: RunOptions) -> PlannedSweep:
    usual = load_suite(one_suite(path), options.overrides)
    options = replace(options, measure=True)
    whole = plan_suite(usual, options)
    code = whole.workload.code
    grid, keys = grid_of(tries, usual.folder, lambda key: _overridden_key(key, usual, code))
    if len(grid) < 2:
        raise UsageError(
            "one variant leaves nothing to choose",
            fix="Give --try two values or more. To measure one, use `nofluke run --measure --set`.",
        )
    active = whole.run.active
    unsafe = [name for name, case in active.items() if case.side_effects and not case.confirm]
    if not (cases := tuple(name for name in active if name not in unsafe)):
        if unsafe:
            raise UsageError("every case has side effects, and none has opted in", fix=_OPT_IN)
        raise UsageError("no active case is selected", fix="Check --case, --tag and quarantine.")
    if len(cases) < len(whole.run.cases):
        options = replace(options, cases=cases)
    variants = []
    for variant in grid:
        overrides = _with_own_price({**options.overrides, **variant}, usual)
        suite, own = load_suite(usual.path, overrides), replace(options, overrides=overrides)
        check_options(suite, own)
        variants.append((plan_suite(suite, own), own))
    notes = _notes(unsafe, [plan.suite for plan, _ in variants])
    return PlannedSweep(variants, keys, tuple(notes))


def one_suite(path: Path) -> Path:
    found = find_suites(path)
    if found.suites[1:] or found.case_folder:
        fix = f"Name one, such as {shown(found.suites[0])}, and pick cases with --case."
        raise UsageError("is not one suite", place=shown(path.absolute()), fix=fix)
    return found.suites[0]


def _notes(unsafe: Sequence[str], suites: Sequence[Suite]) -> Iterator[str]:
    if unsafe:
        left_out = counted(len(unsafe), "case")
        yield f"Left out, for their side effects: {left_out} ({listed(unsafe)}). {_OPT_IN}"
    chats = [chat for suite in suites if (chat := suite.target.chat) and chat.prices]
    models = sorted({chat.model for chat in chats})
    if models[1:] and all(chat.prices == chats[0].prices for chat in chats):
        yield f"The suite's own `prices` were used for each of {listed(models)}."


def grid_of(
    tries: Sequence[str], folder: Path, overridden: Callable[[str], str]
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Parse the `--try` options into each variant's overrides, and what each key overrides."""
    keys: dict[str, str] = {}
    choices = []
    for text in tries:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not equals or not all(key.split(".")):
            raise UsageError(f'--try "{text}" is not KEY=A,B', fix=_EXAMPLE)
        meant = overridden(key)
        if meant.removeprefix("settings.") in (k.removeprefix("settings.") for k in keys.values()):
            raise UsageError(f"--try {key} is given twice", fix="List all its values in one --try.")
        keys[key] = meant
        choices.append(_values(key, values, folder))
    size = math.prod(map(len, choices))
    if size > _MOST_VARIANTS:
        raise UsageError(
            f"the grid has {size:,} variants, and the limit is {_MOST_VARIANTS}",
            fix="Try fewer values, or sweep one key at a time and --set the others.",
        )
    return [dict(zip(keys.values(), values, strict=True)) for values in product(*choices)], keys


def named_file(value: object, folder: Path) -> Path | None:
    """The file that a setting's value names, from the suite's folder or the working folder."""
    paths = (Path(base, value) for base in (folder, Path.cwd())) if isinstance(value, str) else ()
    # os.path answers False for a text that is too long to be a file's name.
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def _overridden_key(key: str, suite: Suite, code: Sequence[Path]) -> str:
    """The key that `--try KEY` overrides. One that nothing reads is refused, as it varies
    nothing. `code` are the target's files, which are searched for the settings that it reads."""
    chat, settings = suite.target.chat, suite.config.settings
    if key.startswith("target."):
        return key  # the suite's schema checks it
    name = key.removeprefix("settings.")
    if chat and key in ChatConfig.model_fields and not _is_read(name, suite, code):
        return f"target.{key}"
    known = list(_names(settings))
    if name in known or _is_read(name, suite, code):
        return key
    known += [f"target.{field}" for field in ChatConfig.model_fields] if chat else []
    raise UsageError(
        f'--try {key}: the suite has no setting "{name}"',
        place=shown(suite.path),
        fix=f"{suggest(name, known)} A new setting needs a default under [settings].",
    )


def _names(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in table.items():
        yield prefix + name
        if isinstance(value, Mapping):
            yield from _names(value, f"{prefix}{name}.")


def _is_read(name: str, suite: Suite, code: Sequence[Path]) -> bool:
    use = re.compile(rf"""settings["']?\]?(\.get\(|\[|\.)["']?{re.escape(name)}\b""")
    chat = suite.target.chat
    texts = [chat.system or "", chat.prompt or ""] if chat else []
    return any(map(use.search, texts)) or any(
        use.search(file.read_text(errors="replace")) for file in code
    )


def _values(key: str, text: str, folder: Path) -> list[Any]:
    values: list[Any] = []
    for word in _split(text):
        if not word:
            raise UsageError(f"--try {key} has an empty value", fix='Write "" for an empty text.')
        found = _files(key, word, folder) if _FILE_PATTERN.fullmatch(word) else None
        values += found or parse_overrides((f"{key}={word}",)).values()
    for index, value in enumerate(values):
        if repr(value) in map(repr, values[:index]):
            raise UsageError(f"--try {key} has {value!r} twice", fix="Give each value once.")
        if isinstance(value, str) and names_prompt_file(value) and not named_file(value, folder):
            fix = "Correct the path; it is relative to the suite's folder."
            raise UsageError(f'--try {key}: there is no file "{value}"', fix=fix)
    return values


def _split(text: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    words, depth = [""], 0
    for piece in _PIECES.findall(text):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and depth <= 0:
            words.append("")
        else:
            words[-1] += piece
    return [word.strip() for word in words]


def _files(key: str, pattern: str, folder: Path) -> list[str]:
    for base in (folder, Path.cwd()):
        if files := list(filter(Path.is_file, matching(base, pattern))):
            return [Path(os.path.relpath(file, folder)).as_posix() for file in files]
    fix = "Correct the pattern, or put the value in double quotes if it is not one."
    raise UsageError(f'--try {key}: no file matches "{pattern}"', fix=fix)


def _with_own_price(overrides: Mapping[str, Any], usual: Suite) -> dict[str, Any]:
    """Drop the suite's `prices` for another model that has a list price, as they are not its
    own."""
    chat, model = usual.target.chat, overrides.get("target.model")
    if not (chat and chat.prices and isinstance(model, str)) or model == chat.model:
        return dict(overrides)
    is_listed = has_list_price(model, base_url_of(usual.target.kind, chat.base_url))
    is_given = any(key.startswith("target.prices") for key in overrides)
    return {**overrides, "target.prices": None} if is_listed and not is_given else dict(overrides)


def trial_costs(suites: Sequence[Suite]) -> tuple[list[float | None], str]:
    """What a trial of each variant should cost, before any is taken, and what that lacks."""
    runs = summaries(readable(all_entries(), suites[0].name, measured=True)[:_RUNS_READ])
    live = (run for run in runs if not has_replays(run))
    past = next((run for run in live if run.trials and (run.input_tokens or run.cost_usd)), None)
    lacks = lacks_text(past.cost_lacks, "earlier trials") if past else ""
    if suites[0].config.judge and suites[0].target.chat and not (past and past.input_tokens):
        lacks = "the judge is not counted"
    return [_cost_of_a_trial(suite, past) for suite in suites], lacks


def _cost_of_a_trial(suite: Suite, past: Summary | None) -> float | None:
    """A chat model's price for the tokens that a trial used before, or for a guess at them."""
    if (chat := suite.target.chat) is None:
        return past.cost_usd / past.trials if past and past.cost_usd else None
    if past and past.input_tokens:
        tokens = Tokens(past.input_tokens // past.trials, (past.output_tokens or 0) // past.trials)
    else:
        tokens = _guessed_tokens(suite, chat)
    return priced(
        tokens,
        [chat.model],
        provider=base_url_of(suite.target.kind, chat.base_url),
        own_prices=chat.prices.model_dump(exclude_none=True) if chat.prices else None,
    ).cost_usd


def _guessed_tokens(suite: Suite, chat: ChatConfig) -> Tokens:
    texts = [
        read_text(file) if (file := named_file(prompt, suite.folder)) else prompt or ""
        for prompt in (chat.system, chat.prompt)
    ]
    inputs = sum(len(canonical_json(case.input)) for case in suite.cases.values())
    characters = sum(map(len, texts)) + inputs // len(suite.cases)
    limits = (value for key, value in chat.parameters.items() if key.startswith("max_"))
    most = min([_USUAL_OUTPUT_TOKENS, *(limit for limit in limits if isinstance(limit, int))])
    return Tokens(characters // _CHARACTERS_IN_A_TOKEN + 1, most)
