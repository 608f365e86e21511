"""The state behind the `nofluke_context` fixture."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from nofluke.model.case import Case
from nofluke.model.policy import RetryPolicy
from nofluke.pytest_plugin.parameters import parameters_of
from nofluke.retry.ledger import MemoryLedger
from nofluke.retry.retrier import Retrier, RetryRules
from nofluke.targets.context import Context, TrialState

STATE = pytest.StashKey[TrialState]()


def trial_state(
    item: pytest.Item,
    name: str,
    repeat: int,
    run_id: str,
    settings: Mapping[str, Any],
    retrier: Retrier,
) -> TrialState:
    """The case's input is the test's parameters."""
    case = Case(name, parameters_of(item), {}, "", item.path, 0, item.path.parent)
    state = TrialState(case, repeat, f"{run_id}/{repeat}/{name}", settings, retrier, lambda: None)
    state.recorded = []
    return state


@contextmanager
def context_of(item: pytest.Item) -> Iterator[Context]:
    state = item.stash.get(STATE, None) or _outside_a_run(item)
    try:
        yield Context(state)
    finally:
        state.discard_workdir()


def _outside_a_run(item: pytest.Item) -> TrialState:
    from nofluke.pytest_plugin.options import nearest_project

    policy = RetryPolicy(count=0)
    retrier = Retrier(RetryRules(policy, MemoryLedger(policy, 1)))
    project = nearest_project(item.config)
    settings = project.settings.settings if project else {}
    return trial_state(item, item.nodeid, 1, uuid.uuid4().hex, settings, retrier)
