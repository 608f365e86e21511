"""X"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nofluke.analysis.sweep import Sweep, conclude, tried, variant_names
from nofluke.commands.suite_run.executors import executor_for
from nofluke.commands.suite_run.planning import Plan
from nofluke.commands.suite_run.resuming import reopen_run
from nofluke.commands.suite_run.sampling import evidence_of
from nofluke.commands.sweep.forecast import cost_of_a_trial, latest_with_usage
from nofluke.commands.sweep.grid import named_file
from nofluke.commands.sweep.lane import Lane
from nofluke.commands.sweep.planning import plan_variants
from nofluke.commands.sweep.rounds import Rounds
from nofluke.formats import clock
from nofluke.formats.digest import file_digest
from nofluke.formats.text import shown
from nofluke.formats.writes import write_atomically
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.lifecycle.stopping import INTERRUPTED, Stop
from nofluke.model.errors import UsageError
from nofluke.report.sweep import LiveRow, ShowSweep, Standings, answer_text, forecast_text
from nofluke.report.sweep_page import sweep_page
from nofluke.store.index import find_run
from nofluke.store.runs import StoredRun, new_run_id
from nofluke.store.searches import StoredSweep, find_sweep, write_sweep
from nofluke.workers.assembly import Executor

_PAGE_FILE = "sweep.html"

# Is given what the grid could cost, and shows the standings until it is left.
Progress = Callable[[str], AbstractContextManager[ShowSweep]]


class Swept(NamedTuple):
    sweep: Sweep
    interrupted: bool


def start_sweep(
    path: Path, tries: Sequence[str], options: RunOptions, progress: Progress, page: Path | None
) -> Swept:
    planned = plan_variants(path, tries, options)
    lanes = [Lane(plan, RunOwner(plan.run, _uncapped(own))) for plan, own in planned.variants]
    stored = StoredSweep(
        new_run_id(clock.now()),
        tuple(lane.plan.run.run_id for lane in lanes),
        planned.keys,
        _files_tried(lanes),
        planned.notes,
    )
    with ExitStack() as stack:
        executors = _executors(lanes, stack)
        for lane in lanes:
            lane.owner.begin().keep_evidence(map(evidence_of, lane.plan.job.suite.cases.values()))
        write_sweep(stored)
        rounds = _take_rounds(stored, lanes, executors, options, progress)
    return _finish(stored, rounds, options, page)


def resume_sweep(name: str, options: RunOptions, progress: Progress, page: Path | None) -> Swept:
    """`options.repeats` may raise the most rounds."""
    stored = find_sweep(name)
    runs = [_with_rounds(find_run(run_id), options.repeats) for run_id in stored.runs]
    lanes = [Lane(*reopen_run(run, _uncapped(options))) for run in runs]
    if changed := sorted({file for file, _ in stored.files.items() ^ _files_tried(lanes).items()}):
        fix = "Trials of two versions are not one sample. Undo the change, or start a new sweep."
        raise UsageError("changed since this sweep began", place=changed[0], fix=fix)
    for lane in lanes:
        lane.catch_up()
    with ExitStack() as stack:
        rounds = _take_rounds(stored, lanes, _executors(lanes, stack), options, progress)
    return _finish(stored, rounds, options, page)


def _uncapped(options: RunOptions) -> RunOptions:
    """The caps are the whole sweep's."""
    return dataclasses.replace(options, max_trials=None, max_cost=None)


def _with_rounds(stored: StoredRun, rounds: int | None) -> StoredRun:
    run = stored.summary
    if rounds is None:
        return stored
    if rounds < run.config["repeats"]:
        cause = f"this sweep was planned with {run.config['repeats']:,} rounds"
        raise UsageError(cause, place=f"--repeats {rounds}", fix="Give more, or leave it out.")
    return stored._replace(summary=replace(run, config=run.config | {"repeats": rounds}))


def _files_tried(lanes: Sequence[Lane]) -> dict[str, str]:
    """A file that only a setting names is in no fingerprint."""
    suites = (lane.plan.job.suite for lane in lanes)
    files = {v: named_file(v, s.folder) for s in suites for v in map(str, s.overrides.values())}
    return {name: file_digest(file) for name, file in files.items() if file}


def _executors(lanes: Sequence[Lane], stack: ExitStack) -> list[Executor]:
    return [stack.enter_context(_executor(lane.plan, lane.owner)) for lane in lanes]


def _executor(plan: Plan, owner: RunOwner) -> AbstractContextManager[Executor]:
    supervised = owner.options.supervised
    return executor_for(
        plan, None, owner.ledger, owner.note_write, remark=owner.remark, supervised=supervised
    )


def _take_rounds(
    stored: StoredSweep,
    lanes: Sequence[Lane],
    executors: Sequence[Executor],
    options: RunOptions,
    progress: Progress,
) -> Rounds:
    rounds, suites = Rounds(lanes, options), [lane.plan.job.suite for lane in lanes]
    names = variant_names([tried(lane.plan.run, stored.keys) for lane in lanes])
    past = latest_with_usage(suites[0])
    costs = [cost_of_a_trial(suite, past) for suite in suites]
    forecast = forecast_text(costs, len(suites[0].cases), rounds.race.most_rounds)
    with progress(forecast) as show:
        rounds.run(executors, lambda: show(_standings(rounds, names)))
    return rounds


def _standings(rounds: Rounds, names: Sequence[str]) -> Standings:
    race, rows = rounds.race, []
    for index, lane in enumerate(rounds.lanes):
        state = "dropped" if index in race.dropped else "running"
        state = "no answers" if lane.trouble else state if index in rounds.eligible else "ruled out"
        counts = (lane.outcomes[outcome] for outcome in ("pass", "fail", "error"))
        rows.append(LiveRow(names[index], state, lane.owner.tally.cost_usd, *counts))
    return Standings(race.rounds + 1, race.most_rounds, rows)


def _finish(stored: StoredSweep, rounds: Rounds, options: RunOptions, page: Path | None) -> Swept:
    lanes, stopped = rounds.lanes, rounds.stopped
    troubles = [lane.trouble for lane in lanes]
    for index in rounds.race.running if stopped else ():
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
    return Swept(sweep, stopped is INTERRUPTED)


def _notes(runs: Sequence[StoredRun], options: RunOptions) -> Iterator[str]:
    yield from dict.fromkeys(note for run in runs for note in run.summary.notes)
    if options.max_cost and all(run.summary.cost_usd is None for run in runs):
        yield "--max-cost had no effect, since the target reported no cost."
