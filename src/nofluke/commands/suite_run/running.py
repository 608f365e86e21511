"""Run suites."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nofluke.commands.suite_run.oracle import oracle_notes
from nofluke.commands.suite_run.planning import plan_suite
from nofluke.commands.suite_run.sampling import sample
from nofluke.formats.prices import has_list_price
from nofluke.formats.providers import base_url_of
from nofluke.formats.text import shown
from nofluke.lifecycle.options import RunOptions
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.model.summary import Summary
from nofluke.model.words import listed
from nofluke.store.runs import StoredRun
from nofluke.suite.discovery import Found
from nofluke.suite.loading import Suite, load_suite


def run_suites(found: Found, options: RunOptions) -> Iterator[StoredRun]:
    """Every suite is read before the first is run. The caps hold for all of them together."""
    for suite, own in _each_with_options(found, options):
        run = run_suite(
            suite, replace(own, max_trials=options.max_trials, max_cost=options.max_cost)
        )
        options = _less_spent(options, run.summary)
        yield run


def run_suite(suite: Suite, options: RunOptions) -> StoredRun:
    check_options(suite, options)
    plan = plan_suite(suite, options)
    owner = RunOwner(plan.run, options, plan.whole_trials)
    sample(plan, owner, is_new=True)
    if options.oracle:
        owner.remark(*oracle_notes(suite, owner.tally.cases(), options.write_pin))
    return owner.finish()


def _each_with_options(found: Found, options: RunOptions) -> list[tuple[Suite, RunOptions]]:
    suites, problems = [], []
    for path in found.suites:
        try:
            suites.append(load_suite(path, options.overrides, pinned=not options.oracle))
        except UsageError as error:
            problems += error.problems
    raise_problems(problems)
    if found.case_folder:
        return [(suites[0], replace(options, cases=_living_in(found.case_folder, suites[0])))]
    return _shared_out(suites, options) if found.is_collection else [(suites[0], options)]


def _living_in(folder: Path, suite: Suite) -> tuple[str, ...]:
    names = tuple(name for name, case in suite.cases.items() if case.folder == folder)
    if not names:
        fix = f"Check `cases` and `pin` in {shown(suite.path)}."
        raise UsageError(f"is not a case of {suite.name}", place=shown(folder), fix=fix)
    return names


def _shared_out(suites: list[Suite], options: RunOptions) -> list[tuple[Suite, RunOptions]]:
    """Each suite that the filters touch, with the part of them and of --out that is its own."""
    known = [name for suite in suites for name in suite.cases]
    folders = [re.sub(r"[^\w-]+", "-", suite.name) for suite in suites]
    problems = [
        Problem(f'no suite has a case "{name}"', fix=suggest(name, known))
        for name in options.cases
        if name not in known
    ]
    problems += [
        Problem(f'another suite is also named "{suite.name}"', shown(suite.path), "Rename one.")
        for index, suite in enumerate(suites)
        if folders[index] in folders[:index]
    ]
    if len(suites) > 1 and (options.baseline or options.write_pin):
        problems.append(Problem("--baseline and --write-pin fit one suite", fix="Name the suite."))
    raise_problems(problems)
    every, touched = [], []
    for suite, folder in zip(suites, folders, strict=True):
        cases = tuple(name for name in options.cases if name in suite.cases)
        every.append(
            (suite, replace(options, cases=cases, out=options.out and options.out / folder))
        )
        tagged = any(set(options.tags) & set(case.tags) for case in suite.cases.values())
        if (cases or not options.cases) and (tagged or not options.tags):
            touched.append(every[-1])
    return touched or [pair for pair in every if pair[1].cases or not options.cases]


def _less_spent(options: RunOptions, run: Summary) -> RunOptions:
    trials, cost = options.max_trials, options.max_cost
    return replace(
        options,
        max_trials=None if trials is None else max(0, trials - run.trials),
        max_cost=None if cost is None else max(0.0, cost - (run.cost_usd or 0)),
    )


def _unpriced_models(suite: Suite) -> list[str]:
    tables = [table for table in (suite.target, suite.config.judge) if table]
    return [
        chat.model
        for table in tables
        if (chat := table.chat) and chat.prices is None
        if not has_list_price(chat.model, base_url_of(table.kind, chat.base_url))
    ]


def check_options(suite: Suite, options: RunOptions) -> None:
    elsewhere = options.against not in (None, "none") or options.executor not in (None, "local")
    unpriced = [] if options.max_cost is None else _unpriced_models(suite)
    judged = options.against not in (None, "none") or options.baseline or options.oracle
    mistakes = {
        (
            "--measure takes one whole run and judges nothing",
            "Leave out --against, --baseline, --oracle and --shard.",
        ): options.measure and (judged or options.shard),
        ("--write-pin needs --oracle", "Add --oracle."): options.write_pin and not options.oracle,
        ("--write-pin lists the whole suite", "Leave out --case, --tag and --shard."): (
            options.write_pin and (options.cases or options.tags or options.shard)
        ),
        ("--oracle and --record run here and now", "Leave out --against and --executor."): (
            (options.oracle or options.record) and elsewhere
        ),
        ("--record needs a Python target in a deterministic suite", "Set deterministic = true."): (
            options.record and not (suite.config.deterministic and suite.target.python)
        ),
        (
            f"--max-cost needs prices, and there is no list price for {listed(unpriced)}",
            "Give it its own, such as prices = { input = 3, output = 15 }.",
        ): unpriced,
    }
    raise_problems([Problem(cause, fix=fix) for (cause, fix), made in mistakes.items() if made])
