"""Run a pytest suite as a nofluke suite.

Every pytest start imports this module, so it imports nothing more until `--nofluke` is given.
"""

from __future__ import annotations

import pytest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator

    from nofluke.targets.context import Context

_OPTIONS = {
    "--nofluke-repeats": ("N", "trials of each test (default: repeats in nofluke.toml, or 3)"),
    "--nofluke-min-pass-rate": ("X", "fail under this pass rate, from 0 to 1"),
    "--nofluke-baseline": ("RUN", "judge against this run: a folder, an id or a label"),
    "--nofluke-against": ("REF", "also run a base commit's tests: auto, none, or a git ref"),
    "--nofluke-label": ("LABEL", "a name by which to find the run later"),
    "--nofluke-out": ("DIR", "the folder in which to store the run"),
}
_SWITCHES = {
    "--nofluke-pool": ("nofluke_pool", True, "count earlier runs of the same code (default in CI)"),
    "--nofluke-no-pool": ("nofluke_pool", False, "judge this run alone"),
    "--nofluke-no-replay": ("nofluke_no_replay", True, "take every trial live, and record none"),
    "--nofluke-record": ("nofluke_record", True, "record a deterministic suite's tool calls"),
}
_MARKER = (
    "nofluke(repeats, group, tags, must_pass, side_effects, confirm, quarantine): "
    "how `pytest --nofluke` samples and judges the test"
)
# With any of these options of pytest's, no test runs.
_TAKE_NO_TRIALS = (
    "help version markers cacheshow collectonly setuponly setupplan showfixtures "
    "show_fixtures_per_test"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("nofluke", "tell a real failure from a fluke")
    group.addoption(
        "--nofluke",
        action="store_true",
        help="repeat each test, retry transport faults only, and exit with the verdict",
    )
    for name, (metavar, text) in _OPTIONS.items():
        group.addoption(name, metavar=metavar, help=text)
    for name, (key, value, text) in _SWITCHES.items():
        group.addoption(name, dest=key, action="store_const", const=value, help=text)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, object]:
    if not getattr(early_config.known_args_namespace, "nofluke", False):
        return (yield)
    _import_without_rewriting(early_config)
    from nofluke.pytest_plugin.base_hooks import connect_if_base
    from nofluke.pytest_plugin.exit_code import no_early_success
    from nofluke.pytest_plugin.options import take_rerun_options
    from nofluke.pytest_plugin.session import before_conftests

    connect_if_base(early_config)
    before_conftests(early_config)
    take_rerun_options(early_config, parser, args)
    with no_early_success(early_config):
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if not _is_active(config):
        return (yield)
    from nofluke.pytest_plugin.base_hooks import switch_options_off_if_base
    from nofluke.pytest_plugin.exit_code import exit_with_the_verdict

    switch_options_off_if_base(config)
    return (yield from exit_with_the_verdict(config))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    if _is_active(config):
        from nofluke.pytest_plugin.session import activate

        activate(config)


def pytest_report_header(config: pytest.Config) -> list[str]:
    if config.option.nofluke:
        return []
    given = [name for name in _OPTIONS if config.getoption(name)]
    given += [name for name, (key, value, _) in _SWITCHES.items() if config.getoption(key) is value]
    return [f"nofluke: without --nofluke, {name} has no effect" for name in given]


@pytest.fixture
def nofluke_context(request: pytest.FixtureRequest) -> Iterator[Context]:
    """The trial's `nofluke.Context`. Without --nofluke it is trial 1, and retries nothing."""
    from nofluke.pytest_plugin.fixture import context_of

    yield from context_of(request.node)


def _import_without_rewriting(config: pytest.Config) -> None:
    """Import the rest of the plugin quickly. pytest would parse it all to rewrite assertions."""
    rewriter = config.pluginmanager.rewrite_hook
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rewriter, "find_spec", lambda *_: None, raising=False)
        import nofluke.pytest_plugin.session  # noqa: F401


def _is_active(config: pytest.Config) -> bool:
    return bool(config.option.nofluke) and not any(
        getattr(config.option, name, False) for name in _TAKE_NO_TRIALS.split()
    )
