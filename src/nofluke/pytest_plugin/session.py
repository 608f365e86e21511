"""Switch the plugin on, in a plain session, in xdist's controller or in one of its workers."""

from typing import Any

import pytest

from nofluke.model.errors import UsageError


def activate(config: pytest.Config) -> None:
    from nofluke.pytest_plugin.options import options_of

    try:
        options = options_of(config)
    except UsageError as error:
        raise pytest.UsageError from error  # pytest takes any other exception for a crash
    if not config.pluginmanager.has_plugin("rerunfailures"):
        config.addinivalue_line("markers", "flaky: has no effect under --nofluke")
    run: Any
    if hasattr(config, "workerinput"):
        from nofluke.pytest_plugin.workers import CHANNEL, Remote

        run = Remote(config.workerinput.pop(CHANNEL))
    else:
        from nofluke.api.pytest.session import PytestRun
        from nofluke.pytest_plugin.judging import Judging

        run = PytestRun(options)
        config.pluginmanager.register(Judging(config, run), "nofluke-judging")
        if config.getoption("dist", "no") != "no" and config.getoption("tx", None):
            return
    from nofluke.pytest_plugin.goes import Goes
    from nofluke.pytest_plugin.taking import Taking

    goes = Goes()
    config.pluginmanager.register(goes, "nofluke-goes")
    config.pluginmanager.register(Taking(run, options.project.settings, goes), "nofluke-taking")
