"""Find the suites that a path names, and read one: its configuration, overrides and cases."""

import gc
import os
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from nofluke.formats.document import Document, KeyPath
from nofluke.formats.env_files import use_env_file
from nofluke.formats.text import place, read_lines, shown
from nofluke.formats.toml_files import read_toml
from nofluke.formats.validation import validate
from nofluke.model.case import Case
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.providers.table import PROVIDERS
from nofluke.suite.case_files import CaseRow, case_file_in, matching, read_rows
from nofluke.suite.cases import build_cases
from nofluke.suite.config import CONFIG_FILE, Config, TargetConfig


@dataclass(frozen=True)
class Suite:
    """A loaded suite. `document` is its configuration file, for naming the line of a setting."""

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

    def load_env_file(self) -> None:
        use_env_file(self.folder, self.config.env_file)

    def with_repeats(self, repeats: int | None) -> "Suite":
        if repeats is None:
            return self
        return replace(self, config=self.config.model_copy(update={"repeats": repeats}))

    def only(self, names: Iterable[str]) -> "Suite":
        return replace(self, cases={name: self.cases[name] for name in names})


class FoundSuites(NamedTuple):
    """The configuration files under a path. `case_folder` is set if the path is one case's."""

    suites: list[Path]
    is_collection: bool = False
    case_folder: Path | None = None


def find_suites(path: Path) -> FoundSuites:
    """What a path given to `run` means: a suite, a folder of suites, or one case's folder."""
    path = Path(os.path.normpath(path.absolute()))
    if not path.exists():
        raise UsageError("does not exist", place=shown(path), fix="Check the path.")
    if path.is_file() and path.stem != "case":
        if path.suffix != ".toml":
            fix = f"Give the {CONFIG_FILE} that names these cases, or its folder."
            raise UsageError("is not a suite", place=shown(path), fix=fix)
        return FoundSuites([path])
    folder = path.parent if path.is_file() else path
    if _is_suite(folder / CONFIG_FILE):
        return FoundSuites([folder / CONFIG_FILE])
    if case_file_in(folder):
        for parent in folder.parents:
            if _is_suite(parent / CONFIG_FILE):
                return FoundSuites([parent / CONFIG_FILE], case_folder=folder)
    if suites := _suites_under(folder):
        return FoundSuites(suites, is_collection=True)
    if (folder / CONFIG_FILE).is_file():
        return FoundSuites([folder / CONFIG_FILE])
    raise UsageError(
        f"holds no {CONFIG_FILE}",
        place=folder,
        fix="Give the path of a suite, or write a starter with `nofluke init`.",
    )


def suites_if_any(path: Path) -> list[Path]:
    """The suites at `path`. There may be none, if all cases are pytest's or another tool's."""
    try:
        return list(filter(_is_suite, find_suites(path).suites))
    except UsageError as error:
        if path.is_dir() and error.problems[0].cause == f"holds no {CONFIG_FILE}":
            return []
        raise


def files_of_suites_named(name: str, folder: Path) -> list[str]:
    files = []
    for path in sorted(folder.glob("*.toml")):
        with suppress(UsageError):
            # With settings alone, that file names the suite of pytest's or another tool's tests.
            is_ours = _is_suite(path) or path.name == CONFIG_FILE
            if is_ours and (read_toml(path).value.get("name") or folder.name) == name:
                files.append(path.name)
    return files


def _is_suite(path: Path) -> bool:
    """Whether the file is a suite. It may instead hold only settings, for pytest or imports."""
    return path.is_file() and bool({"cases", "target"} & read_toml(path).value.keys())


def _suites_under(top: Path) -> list[Path]:
    suites = []
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if "pyvenv.cfg" not in files and not name.startswith(".") and name != "node_modules"
        ]
        if CONFIG_FILE in files and _is_suite(path := Path(folder, CONFIG_FILE)):
            suites.append(path)
    return suites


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
        rows = _rows(list(dict.fromkeys(files)), config.checks, problems)
        cases = build_cases(rows, config, document, problems)
    if problems and files and not cases:
        problems += _advice_to_convert(files[0], problems)
    raise_problems(problems)
    if config.pin and pinned:
        cases = _pinned(cases, path.parent / config.pin)
    name = config.name or path.parent.name
    return Suite(name, config, config.target, cases, document, overrides or {})


def _advice_to_convert(file: Path, problems: list[Problem]) -> list[Problem]:
    """For a file that gave no case at all, and whose names or shape are not ours."""
    signs = ("unknown ", "no header row", '"id" is missing', "is not a list of cases")
    if not (file.is_file() and any(problem.cause.startswith(signs) for problem in problems)):
        return []
    fix = f"If it is another tool's, `nofluke init NEW_FOLDER --cases {shown(file)}` converts it."
    return [Problem("holds no case in nofluke's format", place(file), fix)]


def parse_overrides(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Read `--set key=value` pairs. A value that is not valid TOML is taken as text."""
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
    for name, target in {
        "target": config.target,
        "judge": config.judge,
        "user": config.user,
    }.items():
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


def _rows(
    files: list[Path], own_checks: Collection[str], problems: list[Problem]
) -> Iterator[CaseRow]:
    """The rows of all files. An empty file among others is refused, or it would go unnoticed."""
    for file in files:
        known, row = len(problems), None
        for row in read_rows(file, problems, own_checks):
            yield row
        if row is None and len(files) > 1 and len(problems) == known:
            fix = "Restore its rows, or remove it."
            problems.append(Problem("holds no case", place(file), fix))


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
