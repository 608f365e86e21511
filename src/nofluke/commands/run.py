"""`nofluke run`: run suites, or finish a run that was stopped."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from nofluke.formats.prices import has_list_price
from nofluke.formats.text import shown
from nofluke.formats.writes import write_atomically
from nofluke.lifecycle.base_choice import with_todays_loosenings
from nofluke.lifecycle.options import RunOptions, as_it_started
from nofluke.lifecycle.owner import RunOwner
from nofluke.model.errors import Problem, UsageError, raise_problems, suggest
from nofluke.model.summary import NO_BASE, BaseCommit, CaseResult, Summary
from nofluke.model.words import counted, listed
from nofluke.providers.table import base_url_of
from nofluke.sources.suite import sample_suite
from nofluke.sources.suite_plan import Plan, asked_of, ids_matching, plan_suite, suite_file_of
from nofluke.store.index import find_run
from nofluke.store.journal import TRIALS_FILE
from nofluke.store.runs import StoredRun
from nofluke.suite.fingerprint import changed_parts
from nofluke.suite.loader import FoundSuites, Suite, load_suite

_MOST_NAMED = 50


def run_suites(chosen: list[tuple[Suite, RunOptions]], options: RunOptions) -> Iterator[StoredRun]:
    """The caps hold for all the suites together."""
    for suite, own in chosen:
        run = run_suite(
            suite, replace(own, max_trials=options.max_trials, max_cost=options.max_cost)
        )
        options = _with_remaining_caps(options, run.summary)
        yield run


def run_suite(suite: Suite, options: RunOptions) -> StoredRun:
    check_options(suite, options)
    plan = plan_suite(suite, options)
    owner = RunOwner(plan.run, options, plan.whole_trials)
    sample_suite(plan, owner, is_new=True)
    if options.oracle:
        owner.remark(*_oracle_notes(suite, owner.tally.cases(), options.write_pin))
    return owner.finish()


def each_with_options(found: FoundSuites, options: RunOptions) -> list[tuple[Suite, RunOptions]]:
    """Read every suite, so that a mistake in any shows before the first is run."""
    suites, problems = [], []
    for path in found.suites:
        try:
            suites.append(load_suite(path, options.overrides, pinned=not options.oracle))
        except UsageError as error:
            problems += error.problems
    raise_problems(problems)
    if found.case_folder:
        return [(suites[0], replace(options, cases=_cases_in(found.case_folder, suites[0])))]
    return _selected_suites(suites, options) if found.is_collection else [(suites[0], options)]


def _cases_in(folder: Path, suite: Suite) -> tuple[str, ...]:
    names = tuple(name for name, case in suite.cases.items() if case.folder == folder)
    if not names:
        fix = f"Check `cases` and `pin` in {shown(suite.path)}."
        raise UsageError(f"is not a case of {suite.name}", place=shown(folder), fix=fix)
    return names


def _selected_suites(suites: list[Suite], options: RunOptions) -> list[tuple[Suite, RunOptions]]:
    """Each suite that the filters select from, with its own cases and folder under --out."""
    known = [name for suite in suites for name in suite.cases]
    folders = [re.sub(r"[^\w-]+", "-", suite.name) for suite in suites]
    problems = [
        Problem(f'no suite has a case "{name}"', fix=suggest(name, known))
        for name in options.cases
        if not ids_matching(name, known)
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
        cases = tuple(name for name in options.cases if ids_matching(name, suite.cases))
        every.append(
            (suite, replace(options, cases=cases, out=options.out and options.out / folder))
        )
        tagged = any(set(options.tags) & set(case.tags) for case in suite.cases.values())
        if (cases or not options.cases) and (tagged or not options.tags):
            touched.append(every[-1])
    return touched or [pair for pair in every if pair[1].cases or not options.cases]


def _with_remaining_caps(options: RunOptions, run: Summary) -> RunOptions:
    trials, cost = options.max_trials, options.max_cost
    return replace(
        options,
        max_trials=None if trials is None else max(0, trials - run.trials),
        max_cost=None if cost is None else max(0.0, cost - (run.cost_usd or 0)),
    )


def _unpriced_models(suite: Suite) -> list[str]:
    tables = [table for table in (suite.target, suite.config.judge, suite.config.user) if table]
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


def plan_again(
    stored: StoredRun, options: RunOptions, *, whole: bool = False
) -> tuple[Plan, RunOptions]:
    """The plan of a stored run, from today's files. With `whole`, of all its shards together."""
    run = stored.summary
    is_our_own = run.origin in ("run", "measure") and not run.asked.regraded
    if not is_our_own or not (stored.folder / TRIALS_FILE).exists():
        fix = "Give the whole folder of a run that `nofluke run` made."
        raise UsageError("cannot be continued", place=shown(stored.folder), fix=fix)
    shard = None if whole else run.shard
    options = replace(options, against=None, shard=shard, **asked_of(run, options))
    plan = plan_suite(load_suite(suite_file_of(run), options.overrides), options)
    if changed := changed_parts(run.fingerprint, plan.run.fingerprint):
        raise UsageError(
            f"the {changed} changed since this run began",
            place=shown(stored.folder),
            fix="Trials of two versions are not one sample. Undo the change, or start a new run.",
        )
    # No base commit is chosen anew: the run keeps the one that it has, if any.
    return plan, replace(options, against=NO_BASE)


def reopen_run(stored: StoredRun, options: RunOptions) -> tuple[Plan, RunOwner]:
    plan, options = plan_again(stored, as_it_started(stored.summary, options))
    plan = _as_continuation(plan, stored.summary)
    return plan, RunOwner(plan.run, options, plan.whole_trials).reopen(stored)


def resume_run(run_name: str, options: RunOptions) -> StoredRun:
    """Only the trials with no grade are taken."""
    plan, owner = reopen_run(find_run(run_name), options)
    sample_suite(plan, owner)
    owner.remark(f"Resumed; {counted(owner.taken.total(), 'trial')} more were taken.")
    if forgiven := owner.ledger.forgiven:
        owner.remark(f"The retry budget was renewed after {counted(forgiven, 'retry', 'retries')}.")
    return owner.finish()


def _as_continuation(plan: Plan, before: Summary) -> Plan:
    """Today's plan, with the stopped run's identity, base commit and findings."""
    kept = ("run_id", "started_at", "seconds", "commit", "tree", "dirty", "branch", "ci")
    run = structs.replace(plan.run, **{name: getattr(before, name) for name in kept})
    base = before.base or (BaseCommit("given") if before.against else None)
    run = with_todays_loosenings(structs.replace(run, against=before.against, base=base))
    if before.dirty is False and (plan.run.dirty or plan.run.tree != before.tree):
        # A file outside the fingerprint may have changed, so this is no longer that commit's run.
        run = structs.replace(run, dirty=True)
    failed_before = (flag for flag in before.flags if flag.rule == "must_pass")
    # A resumed run replays nothing, so it could not find a failure on the same replies again.
    failed_on_replies = {
        name: structs.replace(run.cases[name], replay=case.replay)
        for name, case in before.cases.items()
        if case.replay and case.replay.base_on_same_replies
    }
    run = structs.replace(
        run, flags=(*run.flags, *failed_before), cases=run.cases | failed_on_replies
    )
    run = run.with_asked(retries_before_resume=before.asked.retries_before_resume)
    workload = replace(plan.workload, run_id=before.run_id)
    return replace(plan, run=run, workload=workload)


def _oracle_notes(suite: Suite, graded: Mapping[str, CaseResult], pin: Path | None) -> list[str]:
    """Say which reference answers failed, and write the ids of the other cases to `pin`.

    A case with no reference answer is among those, since nothing shows that it cannot pass.
    """
    unrunnable = [name for name, case in graded.items() if case.failures or case.errors]
    notes = [f"Cannot pass here: {listed(unrunnable, _MOST_NAMED)}."] if unrunnable else []
    if pin is None:
        return notes
    if not graded or any(case.missing for case in graded.values()):
        return [*notes, f"{shown(pin)} was not written, since not every reference was graded."]
    runnable = sorted(suite.cases.keys() - unrunnable)
    write_atomically(pin, "".join(f"{name}\n" for name in runnable).encode())
    wrote = f"Wrote {counted(len(runnable), 'runnable id')} to {shown(pin)}."
    return [*notes, f"{wrote} Name it as `pin` in {suite.path.name}."]
