"""Read a suite: its configuration with any overrides, and its cases."""

import gc
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nofluke.formats.document import Document, KeyPath
from nofluke.formats.providers import PROVIDERS
from nofluke.formats.text import place, read_lines
from nofluke.formats.toml_files import read_toml
from nofluke.formats.validation import validate
from nofluke.model.case import Case
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.suite.case_files import CaseRow, matching, read_rows
from nofluke.suite.cases import build_cases
from nofluke.suite.config import Config, TargetConfig


@dataclass(frozen=True)
class Suite:
    """`document` is the configuration file, for naming the line of a setting."""

    name: str
    config: Config
    target: TargetConfig
    cases: dict[str, Case]
    document: Document
    overrides: Mapping[str, Any]

    @property
    def path(self) -> Path:
        return self.document.path

    @property
    def folder(self) -> Path:
        return self.path.parent

    def with_repeats(self, repeats: int | None) -> "Suite":
        if repeats is None:
            return self
        return replace(self, config=self.config.model_copy(update={"repeats": repeats}))

    def only(self, names: Iterable[str]) -> "Suite":
        return replace(self, cases={name: self.cases[name] for name in names})


def parse_overrides(assignments: tuple[str, ...]) -> dict[str, Any]:
    """`key=value` pairs. A value is read as TOML where it is TOML, and else is text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise UsageError(f'--set "{assignment}" is not key=value', fix="Write --set steps=20.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        overrides[key.strip()] = value
    return overrides


def read_config(path: Path, overrides: Mapping[str, Any]) -> tuple[Config, Document]:
    document = read_toml(path)
    for key, value in overrides.items():
        _override(document.value, key, value)
    config = validate(document, Config)
    if config.deterministic:
        _refuse_sampling(config, document)
    return config, document


def _override(config: dict[str, Any], key: str, value: Any) -> None:
    """`target.NAME` sets a chat target's parameter; any other key is a setting."""
    keys = key.split(".")
    if keys[0] == "target" and len(keys) > 1 and isinstance(target := config.get("target"), dict):
        chat = [kind for kind in PROVIDERS if kind in target and kind != keys[1]]
        keys[1:1] = chat[:1]
    elif keys[0] != "settings" or len(keys) == 1:
        keys.insert(0, "settings")
    for name in keys[:-1]:
        config = config.setdefault(name, {})
        if not isinstance(config, dict):
            raise UsageError(f'--set {key}: "{name}" is not a table', fix=f"Set {name} itself.")
    config[keys[-1]] = value


def _refuse_sampling(config: Config, document: Document) -> None:
    temperatures: dict[KeyPath, Any] = {("settings",): config.settings.get("temperature")}
    for name, target in (("target", config.target), ("judge", config.judge)):
        if target and target.chat:
            temperatures[name, target.kind] = target.chat.parameters.get("temperature")
    raise_problems(
        [
            Problem(
                f"temperature is {temperature}, but the suite is declared deterministic",
                document.place(*keys, "temperature"),
                "Set it to 0, or remove deterministic = true and measure rates instead.",
            )
            for keys, temperature in temperatures.items()
            if isinstance(temperature, int | float) and temperature > 0
        ]
    )


def load_suite(
    path: Path, overrides: Mapping[str, Any] | None = None, pinned: bool = True
) -> Suite:
    path = path.absolute()
    config, document = read_config(path, overrides or {})
    if config.cases is None or config.target is None:
        missing = "cases" if config.cases is None else "[target]"
        fix = "A suite needs both cases and a [target]; `nofluke init` writes an example."
        raise UsageError(f"{missing} is missing", place=document.place(), fix=fix)
    problems: list[Problem] = []
    files: list[Path] = []
    for pattern in [config.cases] if isinstance(config.cases, str) else config.cases:
        files += (found := matching(path.parent, pattern))
        if not found:
            fix = f"Correct the path; it is relative to {path.name}."
            problems.append(Problem(f'no file matches "{pattern}"', document.place("cases"), fix))
    with _no_garbage_collection():
        rows = _rows(list(dict.fromkeys(files)), problems)
        cases = build_cases(rows, config, path.parent, problems)
    raise_problems(problems)
    if config.pin and pinned:
        cases = _pinned(cases, path.parent / config.pin)
    name = config.name or path.parent.name
    return Suite(name, config, config.target, cases, document, overrides or {})


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Reading makes many objects and no garbage, and collections would take half of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _rows(files: list[Path], problems: list[Problem]) -> Iterator[CaseRow]:
    """One empty file is an empty suite. Among others it would go unnoticed, so it is refused."""
    for file in files:
        known, row = len(problems), None
        for row in read_rows(file, problems):
            yield row
        if row is None and len(files) > 1 and len(problems) == known:
            problems.append(
                Problem("holds no case", place(file), "Restore its rows, or remove it.")
            )


def _pinned(cases: dict[str, Case], path: Path) -> dict[str, Case]:
    lines = {line.strip(): number for number, line in enumerate(read_lines(path), 1)}
    raise_problems(
        [
            Problem(f'there is no case "{name}"', place(path, number), suggest(name, cases))
            for name, number in lines.items()
            if name and name not in cases and not name.startswith("#")
        ]
    )
    return {name: case for name, case in cases.items() if name in lines}
