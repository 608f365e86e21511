"""Switch the plugin on: in a plain session, in xdist's controller or one of its workers, or in the
pytest of another commit."""

import os
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from nofluke.formats.clock import keep_time
from nofluke.formats.env_files import restoring_variables
from nofluke.formats.lost_output import forgiving_lost_output
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.project import Project, load_project
from nofluke.lifecycle.replay import placeholder_keys
from nofluke.model.errors import UsageError
from nofluke.pytest_plugin.base_hooks import CONNECTION, BaseHooks
from nofluke.pytest_plugin.options import nearest_project, options_of, start_of
from nofluke.pytest_plugin.trial_hooks import TrialHooks
from nofluke.pytest_plugin.trials import TrialTaker
from nofluke.pytest_plugin.verdict_hooks import VerdictHooks
from nofluke.pytest_plugin.xdist_calls import CHANNEL, RemoteRun
from nofluke.sources.pytest_run import PytestRun

_ENVIRONMENT = pytest.StashKey[dict[str, str]]()


def before_conftests(config: pytest.Config) -> None:
    """Keep the real clock and the variables, since a conftest may freeze the one and set the other.

    This module is imported before any conftest too, so its imports bind the real `sleep`.
    """
    keep_time()
    stack = ExitStack()
    stack.enter_context(forgiving_lost_output())
    config.add_cleanup(stack.close)
    stack.enter_context(restoring_variables())
    with suppress(UsageError):  # `activate` reports it.
        if project := nearest_project(config):
            project.load_env_file()
    config.stash[_ENVIRONMENT] = dict(os.environ)
    with suppress(UsageError):  # `activate` reports it.
        _stand_in_for_keys(config, load_project(config.rootpath))


def _stand_in_for_keys(config: pytest.Config, project: Project) -> None:
    """This is tried before the conftests, which may build a client, and again once the suite's own
    settings are known."""
    if project.settings.replay.enabled:
        given, stack = config.known_args_namespace, ExitStack()
        options = RunOptions(no_replay=bool(given.nofluke_no_replay or given.nofluke_repeats))
        placeholders = placeholder_keys([project.folder, config.rootpath], options)
        config.stash.get(_ENVIRONMENT, {}).update(stack.enter_context(placeholders))
        config.add_cleanup(stack.close)


def activate(config: pytest.Config) -> None:
    try:
        _activate(config)
    except UsageError as error:
        raise pytest.UsageError from error  # pytest takes any other exception for a crash.


def _activate(config: pytest.Config) -> None:
    start, register = start_of(config), config.pluginmanager.register
    if not config.pluginmanager.has_plugin("rerunfailures"):
        config.addinivalue_line("markers", "flaky: has no effect under --nofluke")
    _stand_in_for_keys(config, start.project)
    run: Any
    if connection := config.stash.get(CONNECTION, None):
        register(BaseHooks(config, connection, TrialTaker(config, start.project)), "nofluke-base")
        return
    if hasattr(config, "workerinput"):
        run = RemoteRun(config.workerinput.pop(CHANNEL))
    else:
        run = PytestRun(start, options_of(config), config.stash.get(_ENVIRONMENT, os.environ))
        config.add_cleanup(run.close)
        register(VerdictHooks(config, run), "nofluke-verdict")
        if config.getoption("dist", "no") != "no" and config.getoption("tx", None):
            return
    register(TrialHooks(run, TrialTaker(config, start.project)), "nofluke-trials")
