"""The project's configuration, with what the command line changes in it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from nofluke.commands.pytest.homes import Start
from nofluke.commands.pytest.planning import PytestOptions
from nofluke.formats.document import at_line
from nofluke.formats.validation import validate
from nofluke.lifecycle.project import Project, load_project
from nofluke.model.errors import UsageError, raise_problems
from nofluke.pytest_plugin.numbers import number_for
from nofluke.pytest_plugin.reruns import retry_changes
from nofluke.store.git import project_root
from nofluke.suite.config import CONFIG_FILE, Config


def options_of(config: pytest.Config) -> PytestOptions:
    if config.getoption("dist", None) == "each":
        fix = "Use another --dist, and --nofluke-repeats for more trials."
        raise UsageError("gives every worker the same trials", place="--dist each", fix=fix)
    found = nearest_project(config)
    project = found or Project(config.rootpath, Config())
    settings = project.settings
    for option, change in _changes(config, settings):
        settings = _changed(settings, option, change)
    if config.option.nofluke_record and not settings.deterministic:
        fix = "Set deterministic = true."
        raise UsageError("needs a deterministic suite", place="--nofluke-record", fix=fix)
    out = config.option.nofluke_out
    return PytestOptions(
        Start(Project(project.folder, settings), bool(found), config.rootpath, _is_rooted(config)),
        out=config.invocation_params.dir / out if out else None,
        label=config.option.nofluke_label,
        baseline=config.option.nofluke_baseline,
        against=config.option.nofluke_against,
        pool=config.option.nofluke_pool,
        record=config.option.nofluke_record,
    )


def given_paths(config: pytest.Config) -> list[Path]:
    """The files and folders on the command line, without the tests that they name."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        return []
    return list(filter(Path.exists, _paths(config)))


def path_in(word: str, config: pytest.Config) -> Path:
    return Path(os.path.normpath(config.invocation_params.dir / word.partition("::")[0]))


def _paths(config: pytest.Config) -> list[Path]:
    return [path_in(word, config) for word in config.args]


def _is_rooted(config: pytest.Config) -> bool:
    """Otherwise pytest's rootdir is wherever it was started."""
    return bool(config.inipath or config.option.rootdir or (config.rootpath / "setup.py").is_file())


def nearest_project(config: pytest.Config) -> Project | None:
    """Looks upwards from the tests, as far as pytest's rootdir or git's root, if there is one."""
    tops = (config.rootpath, project_root())
    has_top = _is_rooted(config) or (project_root() / ".git").exists()
    start = Path(os.path.commonpath(_paths(config) or [config.rootpath]))
    for folder in (start, *start.parents):
        if folder.is_dir() and (not has_top or any(map(folder.is_relative_to, tops))):
            project = load_project(folder)
            if project.settings.model_fields_set or (folder / CONFIG_FILE).is_file():
                return project
    project = load_project(config.rootpath)
    return project if project.settings.model_fields_set else None


def _changes(config: pytest.Config, settings: Config) -> Iterator[tuple[str, dict[str, Any]]]:
    if (text := config.getoption(option := "--nofluke-repeats")) is not None:
        yield option, {"repeats": number_for(option, text, whole=True)}
    if (text := config.getoption(option := "--nofluke-min-pass-rate")) is not None:
        yield option, {"gate": {"min_pass_rate": number_for(option, text, whole=False)}}
    for option, change in retry_changes(config, settings.retry.also):
        if change.get("delay", 0) > settings.retry.max_wait:
            change["max_wait"] = change["delay"]
        yield option, {"retry": change}


def _changed(settings: Config, option: str, change: dict[str, Any]) -> Config:
    values = settings.resolved()
    for key, value in change.items():
        values[key] = values[key] | value if isinstance(value, dict) else value
    try:
        return validate(at_line(values, Path(), 0), Config)
    except UsageError as error:
        raise_problems([problem._replace(place=option) for problem in error.problems])
        raise
