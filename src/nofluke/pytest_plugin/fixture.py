"""The `nofluke_context` fixture. It also works without `--nofluke`, so it imports no pipeline."""

from collections.abc import Iterator

import pytest

from nofluke.model.case import Case, SideEffects
from nofluke.pytest_plugin.options import nearest_project
from nofluke.pytest_plugin.parameters import parameters_of
from nofluke.targets.context import Context, TrialState

STATE = pytest.StashKey[TrialState]()


def context_of(item: pytest.Item) -> Iterator[Context]:
    """The context of the test's trial, or outside a run that of a first trial with no retries."""
    if (state := item.stash.get(STATE, None)) is None:
        project = nearest_project(item.config)
        settings = project.settings.settings if project else {}
        state = TrialState(case_of(item, item.nodeid), settings=settings, recorded=[])
    try:
        yield Context(state)
    finally:
        state.discard_workdir()


def case_of(item: pytest.Item, name: str, side_effects: SideEffects = False) -> Case:
    """A test as a case. Its input is its parameters, and it has no checks, as it grades itself."""
    path = item.path
    return Case(name, parameters_of(item), {}, "", path, 0, path.parent, side_effects=side_effects)
