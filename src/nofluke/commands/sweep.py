"""`nofluke sweep`: race variants of a suite's settings against each other, round by round.

Each variant is a run that only measures, with an owner of its own. The variants share one pool, so
the suite's concurrency, its requests per minute and the caps hold for all of them together.
"""

import asyncio
import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.analysis.sweep import Sweep, conclude, tried, variant_names
from nofluke.commands.run import reopen_run
from nofluke.commands.sweep_grid import named_file, plan_variants, trial_costs
from nofluke.formats import clock
from nofluke.formats.digest import file_digest
from nofluke.formats.text import shown
from nofluke.formats.writes import write_atomically
from nofluke.gate.counts import every_trial
from nofluke.gate.spending import lacks_of
from nofluke.gate.tally import exception_in
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.stops import INTERRUPTED, Stop, cap_reached
from nofluke.model.errors import UsageError
from nofluke.model.summary import FAIL, PASS, Counts
from nofluke.model.trial import Trial, TrialRequest
from nofluke.model.words import counted, shortened
from nofluke.report.cost import cap_notes
from nofluke.report.sweep import LiveRow, ShowSweep, Standings, answer_text, forecast_text
from nofluke.report.sweep_page import sweep_page
from nofluke.retry.throttle import Throttle
from nofluke.sources.suite import evidence_of
from nofluke.sources.suite_plan import Plan
from nofluke.stats.race import Race
from nofluke.stats.rates import sum_of_known
from nofluke.store.index import find_run
from nofluke.store.journal import read_trials
from nofluke.store.runs import StoredRun, new_run_id
from nofluke.store.searches import StoredSweep, find_sweep, write_sweep
from nofluke.workers.exits import terminate_as_interrupt
from nofluke.workers.guard import Guard
from nofluke.workers.pool import Pool
from nofluke.workers.worker import Listeners, open_worker

_PAGE_FILE = "sweep.html"

# Takes the forecast of the grid's cost, and shows the standings while its context is open.
Progress = Callable[[str], AbstractContextManager[ShowSweep]]

# A variant's index, and a trial to take of it.
_Turn = tuple[int, TrialRequest]

_UNANSWERED_IN_A_ROW = 10
_FEWEST_FOR_A_LOST_ROUND = 5


class SweepResult(NamedTuple):
    sweep: Sweep
    interrupted: bool


def start_sweep(
    path: Path, tries: Sequence[str], options: RunOptions, progress: Progress, page: Path | None
) -> SweepResult:
    plans, keys, notes = plan_variants(path, tries, options)
    lanes = [_Lane(plan, RunOwner(plan.run, _uncapped(own))) for plan, own in plans]
    run_ids = tuple(lane.plan.run.run_id for lane in lanes)
    stored = StoredSweep(new_run_id(clock.now()), run_ids, keys, _files_tried(lanes), notes)
    return _run_sweep(stored, lanes, options, progress, page, is_new=True)


def resume_sweep(
    name: str, options: RunOptions, progress: Progress, page: Path | None
) -> SweepResult:
    """Continue a stored sweep. `options.repeats` may raise its number of rounds."""
    stored = find_sweep(name)
    runs = [_with_rounds(find_run(run_id), options.repeats) for run_id in stored.runs]
    lanes = [_Lane(*reopen_run(run, _uncapped(options))) for run in runs]
    if changed := sorted({file for file, _ in stored.files.items() ^ _files_tried(lanes).items()}):
        fix = "Trials of two versions are not one sample. Undo the change, or start a new sweep."
        raise UsageError("changed since this sweep began", place=changed[0], fix=fix)
    for lane in lanes:
        lane.catch_up()
    return _run_sweep(stored, lanes, options, progress, page, is_new=False)


def _run_sweep(
    stored: StoredSweep,
    lanes: Sequence["_Lane"],
    options: RunOptions,
    progress: Progress,
    page: Path | None,
    *,
    is_new: bool,
) -> SweepResult:
    with ExitStack() as stack:
        for lane in lanes:
            lane.open_worker(stack)
        if is_new:  # Only now, so that a target that cannot load leaves nothing stored.
            for lane in lanes:
                lane.owner.begin().keep_evidence(map(evidence_of, lane.plan.suite.cases.values()))
            write_sweep(stored)
        rounds = _Rounds(stored, lanes, options)
        rounds.take_all(progress)
    stopped, troubles = rounds.stopped, [lane.trouble for lane in lanes]
    for index in rounds.race.running:
        if stopped and not troubles[index]:
            lanes[index].owner.stop(Stop(stopped.message))
    runs = [lane.owner.finish() for lane in lanes]
    sweep = conclude(
        stored.sweep_id,
        [run.summary for run in runs],
        stored.keys,
        rounds.race,
        troubles=troubles,
        stopped=stopped and stopped.message.replace("The run", "The sweep"),
        notes=[*stored.notes, *_notes(runs, options)],
    )
    page = page or stored.folder / _PAGE_FILE
    sweep = replace(sweep, message=answer_text(sweep), page=shown(page.absolute()))
    write_atomically(page, sweep_page(sweep, runs).encode(errors="backslashreplace"))
    return SweepResult(sweep, stopped is INTERRUPTED)


class _Lane:
    """One variant during the sweep: its run's owner, and whether it is giving answers at all.

    A target that raises has failed that trial. But a variant that does little else is broken, and
    leaves the sweep without having lost, as one in an outage does.
    """

    def __init__(self, plan: Plan, owner: RunOwner) -> None:
        self.plan, self.owner = plan, owner
        self.outcomes = Counter[str]()
        self.rounds_taken = 0
        self._raised = Counter[int]()
        self._in_a_row, self._last_trouble = 0, ""

    @property
    def trouble(self) -> str | None:
        """Why the variant left the sweep. Unlike the summary, this may quote the target."""
        if self.owner.stopped is None:
            return None
        return f"{self.owner.stopped.message} {shortened(self._last_trouble, 300)}".strip()

    def open_worker(self, stack: ExitStack) -> None:
        owner, supervised = self.owner, self.owner.options.supervised
        listeners = Listeners(owner.note_write, owner.remark)
        opening = open_worker(self.plan.workload, owner.ledger, listeners, supervised=supervised)
        self.worker = stack.enter_context(opening)

    def catch_up(self) -> None:
        """Count the trials from before a resume, except errors, which are taken again."""
        for trial in read_trials(self.owner.folder):
            if trial.outcome != "error":
                self._watch(trial)

    def add(self, trial: Trial) -> None:
        self.owner.add(trial)
        self._watch(trial)

    def untaken(self, round_number: int) -> list[TrialRequest]:
        if round_number <= self.rounds_taken:
            return []
        so_far = takewhile(lambda request: request.repeat <= round_number, self.owner.untaken())
        return [request for request in so_far if request.repeat == round_number]

    def passed(self, round_number: int) -> list[bool | None]:
        requests = (TrialRequest(name, round_number) for name in self.plan.run.active)
        letters = map(self.owner.tally.outcome_of, requests)
        return [letter == PASS if letter in (PASS, FAIL) else None for letter in letters]

    def end_round(self, round_number: int) -> None:
        self.rounds_taken = max(self.rounds_taken, round_number)
        results = self.passed(round_number)
        cases, errors = len(results), results.count(None)
        unanswered = errors + self._raised[round_number]
        never_answered = self._in_a_row == self.outcomes.total()
        mostly_lost = errors > cases / 2 or unanswered >= 0.9 * cases
        if never_answered or (mostly_lost and unanswered >= _FEWEST_FOR_A_LOST_ROUND):
            self._give_up(f"{unanswered:,} of {counted(cases, 'trial')} in round {round_number}")

    def failed_must_pass(self) -> bool:
        cases = self.owner.tally.cases().values()
        return any(case.must_pass and every_trial(case).failures for case in cases)

    def unchecked_must_pass(self) -> list[TrialRequest]:
        """The must-pass trials that a full run would still take, which a winner is not spared."""
        return [
            TrialRequest(name, case.confirmation.total + number, "confirmation")
            for name, case in self.owner.tally.cases().items()
            if case.must_pass and case.confirm
            for number in range(1, case.planned - every_trial(case).graded + 1)
        ]

    def _watch(self, trial: Trial) -> None:
        self.outcomes[trial.outcome] += 1
        raised = trial.outcome == "fail" and exception_in(trial) is not None
        self._raised[trial.repeat] += raised and trial.phase == "planned"
        if trial.outcome != "error" and not raised:
            self._in_a_row = 0
            return
        self._in_a_row += 1
        said = (trial.message, *(check.got for check in trial.checks if check.outcome == "error"))
        self._last_trouble = next(filter(None, said), self._last_trouble)
        if self._in_a_row >= _UNANSWERED_IN_A_ROW:
            self._give_up(f"{self._in_a_row} trials in a row")

    def _give_up(self, which: str) -> None:
        if not self.owner.stopped:
            self.owner.stop(Stop(f"{which} gave no answer to grade."))


class _Rounds:
    """Takes a sweep's rounds in one pool, and hands each trial to its lane."""

    def __init__(self, stored: StoredSweep, lanes: Sequence[_Lane], options: RunOptions) -> None:
        self.lanes, self._options = lanes, options
        self._names = variant_names([tried(lane.plan.run, stored.keys) for lane in lanes])
        self._config = lanes[0].plan.suite.config
        self._pace = Throttle(self._config.concurrency, self._config.requests_per_minute)
        self._started = sum(lane.outcomes.total() for lane in lanes)
        self.stopped: Stop | None = None
        self._eligible = self._still_eligible()
        self.race = self._new_race()

    def take_all(self, progress: Progress) -> None:
        suites = [lane.plan.suite for lane in self.lanes]
        costs, lacks = trial_costs(suites)
        forecast = forecast_text(costs, len(suites[0].cases), self.race.most_rounds, lacks)
        concurrency = self._config.concurrency
        with progress(forecast) as show, closing(Guard()) as self.guard, ExitStack() as stack:
            pool = Pool(
                self.take,
                self.guard,
                concurrency=concurrency,
                may_start=self._may_start,
                record=lambda done: self.lanes[done[0]].add(done[1]),
                tick=lambda: show(self._standings()),
            )
            for lane in self.lanes:
                stack.enter_context(lane.worker.session())
            stack.callback(pool.close)
            try:
                with terminate_as_interrupt():
                    while not (self.race.is_over or self.stopped):
                        show(self._standings())
                        pool.run(self._turns(), concurrency)
                        self._end_round()
                        self._check_the_winner(pool)
            except KeyboardInterrupt:
                self.stopped = INTERRUPTED

    async def take(self, turn: _Turn) -> tuple[int, Trial]:
        """Each lane's worker has an event loop of its own, so a thread waits for it."""
        while wait := self._pace.admit(holding_slot=True):
            await asyncio.sleep(wait)
        variant, request = turn
        worker = self.lanes[variant].worker
        taking = partial(worker.guard.loop.wait_for, worker.take(request))
        return variant, await self.guard.on_thread(taking)

    def _turns(self) -> Iterator[_Turn]:
        """The next round's trials: case by case, so that a provider's bad minute touches all
        variants alike, and shuffled, so that a stretch of hard cases does not look like an
        outage."""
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

    def _may_start(self, turn: _Turn) -> bool:
        spent = sum(lane.owner.tally.spent.cost_usd or 0 for lane in self.lanes)
        self.stopped = cap_reached(self._options, self._started, spent, 1.0)
        self._started += not self.stopped
        return not self.stopped and self.lanes[turn[0]].owner.may_start(turn[1])

    def _end_round(self) -> None:
        number, running = self.race.rounds + 1, self.race.running
        for variant in () if self.stopped else running:
            self.lanes[variant].end_round(number)
        if not (self._restart_if_any_left() or self.stopped):
            self.race.add_round({v: self.lanes[v].passed(number) for v in running})

    def _check_the_winner(self, pool: "Pool[_Turn, tuple[int, Trial]]") -> None:
        if self.race.is_over and len(self.race.running) == 1 and not self.stopped:
            winner = self.race.running[0]
            checks = self.lanes[winner].unchecked_must_pass()
            pool.run([(winner, request) for request in checks], self._config.concurrency)
            self._restart_if_any_left()

    def _restart_if_any_left(self) -> bool:
        """Start the race again if a variant has left it, so that those it knocked out are back in.
        The rounds so far are replayed from the stored trials, and not taken again."""
        before, self._eligible = self._eligible, self._still_eligible()
        if self._eligible != before:
            self.race = self._new_race()
        return self._eligible != before

    def _still_eligible(self) -> list[int]:
        lanes = enumerate(self.lanes)
        return [index for index, lane in lanes if not (lane.trouble or lane.failed_must_pass())]

    def _new_race(self) -> Race:
        return Race(self._eligible, len(self.lanes[0].plan.run.active), self._config.repeats)

    def _standings(self) -> Standings:
        rows = []
        for index, lane in enumerate(self.lanes):
            state = "dropped" if index in self.race.dropped else "running"
            if lane.trouble or index not in self._eligible:
                state = "no answers" if lane.trouble else "ruled out"
            counts = Counts(*(lane.outcomes[outcome] for outcome in ("pass", "fail", "error")))
            spent = lane.owner.tally.spent
            rows.append(LiveRow(self._names[index], state, spent.cost_usd, counts, spent.lacks))
        return Standings(self.race.rounds + 1, self.race.most_rounds, rows)


def _uncapped(options: RunOptions) -> RunOptions:
    """A variant's options. The caps apply to the whole sweep, so `_Rounds` enforces them."""
    return dataclasses.replace(options, max_trials=None, max_cost=None)


def _with_rounds(stored: StoredRun, rounds: int | None) -> StoredRun:
    run = stored.summary
    if rounds is None:
        return stored
    if rounds < run.config["repeats"]:
        cause = f"this sweep was planned with {run.config['repeats']:,} rounds"
        raise UsageError(cause, place=f"--repeats {rounds}", fix="Give more, or leave it out.")
    return stored._replace(summary=replace(run, config=run.config | {"repeats": rounds}))


def _files_tried(lanes: Sequence[_Lane]) -> dict[str, str]:
    """The digest of each file that a tried value names, since no fingerprint covers those."""
    suites = (lane.plan.suite for lane in lanes)
    files = {v: named_file(v, s.folder) for s in suites for v in map(str, s.overrides.values())}
    return {name: file_digest(file) for name, file in files.items() if file}


def _notes(runs: Sequence[StoredRun], options: RunOptions) -> Iterator[str]:
    yield from dict.fromkeys(note for run in runs for note in run.summary.notes)
    spent = sum_of_known(run.summary.cost_usd for run in runs)
    yield from cap_notes(options.max_cost, spent, lacks_of(run.summary.cost_lacks for run in runs))
