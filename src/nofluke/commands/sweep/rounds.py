"""Take a sweep's rounds. The variants share one pool, so the suite's concurrency, its requests
per minute and the caps hold for all of them together."""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from nofluke.commands.sweep.lane import Lane
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.stopping import INTERRUPTED, Stop, cap_reached
from nofluke.model.trial import Trial, TrialRequest
from nofluke.retry.throttle import Throttle
from nofluke.stats.race import Race
from nofluke.workers.assembly import Executor
from nofluke.workers.guard import Guard
from nofluke.workers.pool import Pool
from nofluke.workers.signals import terminate_as_interrupt

_Turn = tuple[int, TrialRequest]


class _Relay:
    """Hands each trial to its variant's executor, which has a loop of its own."""

    def __init__(self, executors: Sequence[Executor], guard: Guard, pace: Throttle) -> None:
        self._executors, self.guard, self._pace = executors, guard, pace

    async def take(self, turn: _Turn) -> tuple[int, Trial]:
        while wait := self._pace.admit(holding_slot=True):
            await asyncio.sleep(wait)
        variant, request = turn
        executor = self._executors[variant]
        taking = partial(executor.guard.loop.wait_for, executor.take(request))
        return variant, await self.guard.on_thread(taking)


class Rounds:
    def __init__(self, lanes: Sequence[Lane], options: RunOptions) -> None:
        self.lanes, self._options = lanes, options
        self._config = lanes[0].plan.job.suite.config
        self._started = sum(lane.outcomes.total() for lane in lanes)
        self.stopped: Stop | None = None
        self.eligible = self._eligible()
        self.race = self._new_race()

    def run(self, executors: Sequence[Executor], tick: Callable[[], None]) -> None:
        concurrency = self._config.concurrency
        with ExitStack() as stack:
            stack.callback((guard := Guard()).close)
            pool = Pool(
                _Relay(executors, guard, Throttle(concurrency, self._config.requests_per_minute)),
                concurrency=concurrency,
                may_start=self._may_start,
                record=lambda done: self.lanes[done[0]].add(done[1]),
                tick=tick,
            )
            for executor in executors:
                stack.enter_context(executor.session())
            stack.callback(pool.close)
            try:
                with terminate_as_interrupt():
                    while not (self.race.is_over or self.stopped):
                        tick()
                        pool.run(self._turns(), concurrency)
                        self._end_round()
                        if self.race.is_over and len(self.race.running) == 1 and not self.stopped:
                            pool.run(self._last_checks(self.race.running[0]), concurrency)
                            self._restart_if_one_left()
            except KeyboardInterrupt:
                self.stopped = INTERRUPTED

    def _turns(self) -> Iterator[_Turn]:
        """Case by case, so that a provider's bad minute touches all variants alike. The cases are
        shuffled, so that a stretch of hard ones does not look like an outage."""
        number = self.race.rounds + 1
        wanted = {v: set(self.lanes[v].untaken(number)) for v in sorted(self.race.running)}
        requests = sorted(set().union(*wanted.values()))
        random.Random(number).shuffle(requests)
        return (
            (variant, request)
            for request in requests
            for variant in wanted
            if request in wanted[variant] and not self.lanes[variant].trouble
        )

    def _last_checks(self, winner: int) -> list[_Turn]:
        return [(winner, request) for request in self.lanes[winner].unchecked_must_pass()]

    def _may_start(self, turn: _Turn) -> bool:
        spent = sum(lane.owner.tally.cost_usd or 0 for lane in self.lanes)
        self.stopped = cap_reached(self._options, self._started, spent, 1.0)
        self._started += not self.stopped
        return not self.stopped and self.lanes[turn[0]].owner.may_start(turn[1])

    def _end_round(self) -> None:
        number, running = self.race.rounds + 1, self.race.running
        for variant in () if self.stopped else running:
            self.lanes[variant].end_round(number)
        if not (self._restart_if_one_left() or self.stopped):
            self.race.add_round({v: self.lanes[v].passed(number) for v in running})

    def _restart_if_one_left(self) -> bool:
        """Those that it knocked out get their place back. No round is taken twice."""
        before, self.eligible = self.eligible, self._eligible()
        if self.eligible != before:
            self.race = self._new_race()
        return self.eligible != before

    def _eligible(self) -> list[int]:
        lanes = enumerate(self.lanes)
        return [index for index, lane in lanes if not (lane.trouble or lane.failed_must_pass())]

    def _new_race(self) -> Race:
        return Race(self.eligible, len(self.lanes[0].plan.run.active), self._config.repeats)
