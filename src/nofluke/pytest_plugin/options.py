"""The project's configuration, with what pytest's command line changes in it.

The options of pytest-rerunfailures set our retry policy. They are taken off the command line before
it is parsed, and never defined. So they cannot clash with that plugin's own, and without
`--nofluke` they are that plugin's or else an error.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from nofluke.audit.lint.findings import spares_wrong_answers
from nofluke.formats.document import at_line
from nofluke.formats.validation import validate
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.project import Project, load_project
from nofluke.model.errors import UsageError, raise_problems
from nofluke.model.summary import CaseResult
from nofluke.model.words import counted, percent
from nofluke.sources.pytest_plan import PytestStart
from nofluke.store.git import project_root
from nofluke.suite.config import CONFIG_FILE, Config

# The key of `[retry]` that each option sets. If two set the same key, the later one here wins.
_RERUN_NUMBERS = {
    "--reruns": "count",
    "--force-reruns": "count",
    "--reruns-delay": "delay",
    "--reruns-delay-backoff-factor": "backoff",
    "--max-suite-reruns": "budget",
}
_ONLY = "--only-rerun"
_IN_INI = ("--reruns", "--reruns-delay", "--reruns-delay-backoff-factor", _ONLY)
_NOT_TAKEN = ("--rerun-except", "--rerun-exclude-path", "--fail-on-flaky")
_GIVEN = pytest.StashKey[dict[str, list[str]]]()


def start_of(config: pytest.Config) -> PytestStart:
    if config.getoption("dist", None) == "each":
        fix = "Use another --dist, and --nofluke-repeats for more trials."
        raise UsageError("gives every worker the same trials", place="--dist each", fix=fix)
    found = nearest_project(config)
    project = found or Project(config.rootpath, Config())
    project.load_env_file()
    settings = project.settings
    for option, change in _changes(config, settings):
        settings = _changed(settings, option, change)
    if config.option.nofluke_record and not settings.deterministic:
        fix = "Set deterministic = true."
        raise UsageError("needs a deterministic suite", place="--nofluke-record", fix=fix)
    project = Project(project.folder, settings)
    return PytestStart(project, bool(found), config.rootpath, _is_rooted(config))


def options_of(config: pytest.Config) -> RunOptions:
    out = config.option.nofluke_out
    return RunOptions(
        out=config.invocation_params.dir / out if out else None,
        label=config.option.nofluke_label,
        baseline=config.option.nofluke_baseline,
        against=config.option.nofluke_against,
        pool=config.option.nofluke_pool,
        record=config.option.nofluke_record,
        no_replay=bool(config.option.nofluke_no_replay),
        repeats=config.option.nofluke_repeats and int(config.option.nofluke_repeats),
    )


def given_paths(config: pytest.Config) -> list[Path]:
    """The files and folders on the command line, without the tests that they name."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        return []
    return list(filter(Path.exists, _paths(config)))


def path_in(word: str, config: pytest.Config) -> Path:
    return Path(os.path.normpath(config.invocation_params.dir / word.partition("::")[0]))


def _paths(config: pytest.Config) -> list[Path]:
    """Before the conftests are loaded, pytest has parsed only the arguments that it knows."""
    words = getattr(config, "args", None) or config.known_args_namespace.file_or_dir
    return [path_in(word, config) for word in words]


def _is_rooted(config: pytest.Config) -> bool:
    """Whether a file or an option fixes pytest's rootdir, which else follows where it started."""
    return bool(
        config.inipath
        or config.known_args_namespace.rootdir
        or (config.rootpath / "setup.py").is_file()
    )


def nearest_project(config: pytest.Config) -> Project | None:
    """Find the configuration above the tests, looking as far as pytest's rootdir or git's root."""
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
        yield option, {"repeats": _number_for(option, text, whole=True)}
    if (text := config.getoption(option := "--nofluke-min-pass-rate")) is not None:
        yield option, {"gate": {"min_pass_rate": _number_for(option, text, whole=False)}}
    for option, change in _retry_changes(config, settings.retry.also):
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


def _number_for(option: str, text: str, *, whole: bool) -> float:
    """Read a number here, since argparse would refuse a bad one with pytest's exit code."""
    try:
        return int(text) if whole else float(text)
    except ValueError:
        fix = "Give a whole number, such as 3." if whole else "Give a number, such as 0.9."
        raise UsageError(f'"{text}" cannot be used', place=option, fix=fix) from None


def take_rerun_options(config: pytest.Config, parser: pytest.Parser, args: list[str]) -> None:
    """Remove the options of pytest-rerunfailures from `args`, and keep their values."""
    given = config.stash[_GIVEN] = {}
    kept, words = [], iter(args)
    for word in words:
        name, equals, value = word.partition("=")
        if name in _RERUN_NUMBERS or name == _ONLY:
            given.setdefault(name, []).append(value if equals else next(words, ""))
        else:
            kept += [word, *words] if word == "--" else [word]
    args[:] = kept
    # pytest's first parse took the value of an unknown option for a path, so parse again.
    config.known_args_namespace.file_or_dir = parser.parse_known_args(args).file_or_dir
    for name in _IN_INI:
        kind: Any = "linelist" if name == _ONLY else "string"
        parser.addini(_key(name), f"as {name}: sets nofluke's retry policy", type=kind)


def _retry_changes(
    config: pytest.Config, also: tuple[str, ...]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each option that was given, with the keys of `[retry]` that it sets."""
    for name, key in _RERUN_NUMBERS.items():
        for value in _rerun_values(config, name)[-1:]:
            yield name, {key: _number_for(name, value, whole=key in ("count", "budget"))}
    if patterns := _rerun_values(config, _ONLY):
        # A pattern as wide as "Error" narrows nothing, and must not make every crash a fault.
        named = [pattern for pattern in patterns if spares_wrong_answers([pattern])]
        yield _ONLY, {"only": patterns, "also": [*also, *named]}


def rerun_notes(config: pytest.Config, cases: Mapping[str, CaseResult]) -> Iterator[str]:
    for name in _NOT_TAKEN:
        if _rerun_values(config, name):
            yield f"{name} has no effect under --nofluke. `only` under [retry] narrows the retries."
    for name in ("--force-reruns", "--reruns"):
        for reruns in map(int, _rerun_values(config, name)[-1:]):
            if reruns and not spares_wrong_answers(_rerun_values(config, _ONLY)):
                hidden = _what_was_hidden(reruns, cases)
                yield f"{name} {reruns} now retries transport faults only. {hidden}"
            return


def _what_was_hidden(reruns: int, cases: Mapping[str, CaseResult]) -> str:
    rates = {n: c.passes / c.counts.graded for n, c in cases.items() if c.passes and c.failures}
    if not rates:
        shown = percent(1 - 0.4 ** (reruns + 1))
        return f"Without --nofluke, a test that fell to 60% would be green {shown} of the time."
    worst = min(rates, key=lambda name: (rates[name], name))
    shown = percent(1 - (1 - rates[worst]) ** (reruns + 1))
    return (
        f"It was hiding {counted(len(rates), 'flaky test')}: {worst} passes "
        f"{percent(rates[worst])} of the time, and with reruns would be green {shown} of the time."
    )


def _rerun_values(config: pytest.Config, name: str) -> list[str]:
    """An option's values: from the command line, pytest-rerunfailures or the ini file."""
    found = config.stash.get(_GIVEN, {}).get(name) or config.getoption(_key(name), None)
    if found is None:
        with suppress(ValueError, TypeError):
            found = config.getini(_key(name)) or None
    if found is None or found is False:
        return []
    return found if isinstance(found, list) else [str(found)]


def _key(name: str) -> str:
    return name.removeprefix("--").replace("-", "_")
