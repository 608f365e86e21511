"""Take the base commit's trials for one process of today's pytest."""

from typing import TYPE_CHECKING

import pytest

from nofluke.commands.pytest.old_tests import OldTests, Opening, PytestEnded
from nofluke.commands.pytest.session import Started
from nofluke.model.policy import RetryPolicy
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.ledger import Ledger

if TYPE_CHECKING:
    from nofluke.commands.pytest.session import PytestRun

_MOST_DEATHS = 3


class BaseSide:
    """Its pytest starts with the first trial that is asked for, and stays for all the others."""

    def __init__(
        self,
        config: pytest.Config,
        run: "PytestRun",
        started: Started,
        retry: RetryPolicy,
        ledger: Ledger,
    ) -> None:
        self._config, self._run, self._started, self._ledger = config, run, started, ledger
        files = list(dict.fromkeys(node_id.partition("::")[0] for node_id in started.names))
        self._opening = Opening(files, f"{started.run_id}/base", retry)
        self._node_ids = {name: node_id for node_id, name in started.names.items()}
        self._tests: OldTests | None = None
        self._lacking: set[str] = set()
        self._deaths = 0

    def take(self, request: TrialRequest) -> Trial | None:
        """None where the base cannot give that trial, which the run has then been told."""
        name = request.case
        if name in self._lacking or (tests := self._running()) is None or name in self._lacking:
            return None
        try:
            trial = tests.take(self._node_ids[name], self._started.cases[name], request)
        except PytestEnded as ended:
            self._tests, self._deaths = None, self._deaths + 1
            if self._deaths == _MOST_DEATHS:
                self._give_up("its pytest kept dying", str(ended))
            message = "The base commit's pytest ended during this trial."
            return Trial(name, request.repeat, "error", request.phase, message=message)
        if trial is None:
            self._lacking.add(name)
            self._run.lacks_base([name])
        return trial

    def close(self) -> None:
        if self._tests:
            self._tests.close()

    def _running(self) -> OldTests | None:
        if self._tests is None:
            assert self._started.base is not None
            arguments = list(map(str, self._config.invocation_params.args))
            try:
                self._tests = OldTests(
                    self._started.base,
                    arguments,
                    self._config.rootpath,
                    self._opening,
                    self._ledger,
                )
            except PytestEnded as ended:
                self._give_up("pytest could not start there", str(ended))
                return None
            self._lacking.update(self._run.base_collected(self._tests.hashes))
        return self._tests

    def _give_up(self, why: str, output: str) -> None:
        self._lacking.update(self._node_ids)
        self._run.base_failed(why, output)
