"""From `--try KEY=A,B,C` to the grid of variants. Every mistake shows before any call."""

import glob
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.references import names_prompt_file
from nofluke.formats.text import shown
from nofluke.model.errors import UsageError, suggest
from nofluke.providers.base import ChatConfig
from nofluke.suite.loader import Suite, parse_overrides

MOST_VARIANTS = 32

_PIECES = re.compile(r""""(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""", re.DOTALL)
_FILE_PATTERN = re.compile(r"[^\s\"'{]*[*?][^\s]*")
_EXAMPLE = "Write --try model=small,large. Put a value that has a comma in double quotes."


class Grid(NamedTuple):
    """`variants` are keyed as the user typed. `keys` has what each of those keys overrides."""

    variants: list[dict[str, Any]]
    keys: dict[str, str]

    def overrides(self, variant: Mapping[str, Any]) -> dict[str, Any]:
        return {self.keys[key]: value for key, value in variant.items()}


def read_grid(tries: Sequence[str], suite: Suite, code: Sequence[Path]) -> Grid:
    """`code` are the target's files, where a setting with no default may be read."""
    keys: dict[str, str] = {}
    choices = []
    for text in tries:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not equals or not all(key.split(".")):
            raise UsageError(f'--try "{text}" is not KEY=A,B', fix=_EXAMPLE)
        meant = _meant(key, suite, code)
        if meant.removeprefix("settings.") in (k.removeprefix("settings.") for k in keys.values()):
            raise UsageError(f"--try {key} is given twice", fix="List all its values in one --try.")
        keys[key] = meant
        choices.append(_values(key, values, suite.folder))
    size = math.prod(map(len, choices))
    if size < 2:
        raise UsageError(
            "one variant leaves nothing to choose",
            fix="Give --try two values or more. To measure one, use `nofluke run --measure --set`.",
        )
    if size > MOST_VARIANTS:
        raise UsageError(
            f"the grid has {size:,} variants, and the limit is {MOST_VARIANTS}",
            fix="Try fewer values, or sweep one key at a time and --set the others.",
        )
    return Grid([dict(zip(keys, values, strict=True)) for values in product(*choices)], keys)


def named_file(value: object, folder: Path) -> Path | None:
    """A target may open a setting's file from beside the suite, or from the working folder."""
    paths = (Path(base, value) for base in (folder, Path.cwd())) if isinstance(value, str) else ()
    # os.path answers False for a text that is too long to be a file's name.
    return next((path for path in paths if os.path.isfile(path)), None)  # noqa: PTH113


def _meant(key: str, suite: Suite, code: Sequence[Path]) -> str:
    """A key that nothing reads would make every variant the same."""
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
    """At the commas outside quotes and brackets."""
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
        names = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207
        if files := sorted(base / name for name in names if (base / name).is_file()):
            return [Path(os.path.relpath(file, folder)).as_posix() for file in files]
    fix = "Correct the pattern, or put the value in double quotes if it is not one."
    raise UsageError(f'--try {key}: no file matches "{pattern}"', fix=fix)
