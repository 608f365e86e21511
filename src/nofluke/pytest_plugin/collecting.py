"""What pytest collected, as cases."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from nofluke.commands.pytest.planning import Collected
from nofluke.formats.masking import without_known_secrets
from nofluke.formats.secrets import mask_text, secret_values, without_secrets
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.summary import CaseResult
from nofluke.pytest_plugin.definition import definition_hash
from nofluke.pytest_plugin.marker import planned_test
from nofluke.pytest_plugin.options import given_paths, path_in
from nofluke.store.git import project_root
from nofluke.suite.config import Config

_OUR_PACKAGE = Path(__file__).parent.parent


def node_ids(items: Sequence[pytest.Item]) -> dict[pytest.Item, str]:
    """A parameter may be a key or a URL with a password."""
    secrets = secret_values(os.environ)
    ids = (mask_text(without_secrets(item.nodeid, secrets)) for item in items)
    return dict(zip(items, map(without_known_secrets, ids), strict=True))


def collected_in(
    session: pytest.Session, deselected: Sequence[pytest.Item], settings: Config
) -> Collected:
    config, root = session.config, project_root()
    cases, problems = _planned(session.items, settings, root)
    raise_problems(list(dict.fromkeys(problems)))
    paths = given_paths(config)
    return Collected(
        cases,
        _planned(deselected, settings, root, hashed=False)[0],
        named=tuple(_named(session.items, config)),
        narrowed=_is_narrowed(config, paths),
        paths=tuple(os.path.relpath(path, config.rootpath) for path in paths),
        imported=tuple(os.path.relpath(f, config.rootpath) for f in _own_modules(config, root)),
    )


def _planned(
    items: Sequence[pytest.Item], settings: Config, root: Path, *, hashed: bool = True
) -> tuple[dict[str, CaseResult], list[Problem]]:
    cases, problems, names = {}, [], node_ids(items)
    for item in items:
        if (name := names[item]) in cases:
            fix = "Collect it once, or give its parameters ids of their own."
            problems.append(Problem("two tests have this id", name, fix))
        try:
            cases[name] = planned_test(
                item, definition_hash(item, root) if hashed else None, settings, root
            )
        except UsageError as error:
            problems += error.problems
    return cases, problems


def _named(items: Sequence[pytest.Item], config: pytest.Config) -> list[str]:
    """The tests that the command line asks for by node id."""
    files = {path_in(word, config) for word in config.args if "::" in word}
    return list(node_ids([item for item in items if item.path in files]).values())


def _is_narrowed(config: pytest.Config, paths: list[Path]) -> bool:
    """A folder is taken for a whole suite, and so are all the test files of one."""
    if any("::" in word for word in config.args):
        return True
    if any(config.getoption(name, None) for name in ("lf", "stepwise")):
        return True
    # What the configuration file ignores is ignored in every run, and is no part of the suite.
    if any(str(word).startswith("--ignore") for word in config.invocation_params.args):
        return True
    return any(
        other not in paths
        for folder in {path.parent for path in paths if path.is_file()}
        for other in folder.glob("*.py")
        if _is_test_file(other, config)
    )


def _is_test_file(path: Path, config: pytest.Config) -> bool:
    return any(path.match(pattern) for pattern in config.getini("python_files"))


def _own_modules(config: pytest.Config, root: Path) -> Iterator[Path]:
    libraries = [Path(p) for p in (sys.prefix, sys.base_prefix) if not root.is_relative_to(p)]
    names = {
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    }
    for file in (Path(name) for name in names if isinstance(name, str)):
        if (
            file.is_relative_to(root)
            and "site-packages" not in file.parts
            and not any(map(file.is_relative_to, [_OUR_PACKAGE, *libraries]))
            and not _is_test_file(file, config)
        ):
            yield file
