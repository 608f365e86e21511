"""Give each trial of a worker its fixture, and see that all are torn down when the run stops."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from nofluke.targets.context import Context, TrialState
from nofluke.targets.fixture import Fixture, FixtureFunction, ToolsMissing
from nofluke.targets.reply import Ungradable
from nofluke.targets.target import TimeLeft
from nofluke.trial.calls import CallGuard

SECONDS_TO_WIND_DOWN = 5.0
_POLL_SECONDS = 0.01


class Fixtures:
    def __init__(self, function: FixtureFunction, guard: CallGuard, timeout: float) -> None:
        self._function, self._guard, self._timeout = function, guard, timeout
        self._of_trials: dict[asyncio.Task[object], Fixture] = {}
        self._is_winding_down = False

    @asynccontextmanager
    async def lent_to(self, state: TrialState) -> AsyncIterator[None]:
        """Each attempt sets the fixture up. The last one's is torn down here, after grading."""
        task = asyncio.current_task()
        assert task is not None
        if self._is_winding_down:
            raise asyncio.CancelledError
        deadline = partial(_deadline, state.case.timeout or self._timeout)
        state.fixture = self._of_trials[task] = Fixture(self._function, self._guard.call, deadline)
        with self._guard.one_thread():
            try:
                yield
            finally:
                await state.fixture.tear_down()
                del self._of_trials[task]
        if task.cancelling():
            # The call took the cancellation for the target's own failure.
            raise asyncio.CancelledError

    async def wind_down(self) -> None:
        """Cancel the trials under way, and wait a while for their fixtures to be torn down."""
        self._is_winding_down, time_left = True, _deadline(SECONDS_TO_WIND_DOWN)
        while self._of_trials and time_left() > 0:
            for task, fixture in self._of_trials.items():
                if not (task.cancelling() or fixture.is_tearing_down):
                    task.cancel()
            await asyncio.sleep(_POLL_SECONDS)
        self._is_winding_down = False

    async def missing_tools(self, state: TrialState) -> list[str]:
        """Set a fixture up only to look at it. If it breaks, each trial will say so itself."""
        async with self.lent_to(state):
            assert state.fixture is not None
            with suppress(Ungradable):
                try:
                    await state.fixture.set_up(Context(state))
                except ToolsMissing as error:
                    return error.names
        return []


def _deadline(seconds: float) -> TimeLeft:
    end = time.monotonic() + seconds
    return lambda: end - time.monotonic()
