"""From a suite and `--try`, to a run for each variant that has not started."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nofluke.commands.suite_run.planning import Plan, plan_suite
from nofluke.commands.suite_run.running import check_options
from nofluke.commands.sweep.forecast import with_own_price
from nofluke.commands.sweep.grid import read_grid
from nofluke.formats.text import shown
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.model.words import counted, listed
from nofluke.suite.loader import Suite, find_suites, load_suite

_OPT_IN = "Give a case `confirm: true` if its side effects can bear every variant and round."


class Planned(NamedTuple):
    variants: list[tuple[Plan, RunOptions]]
    keys: dict[str, str]
    notes: tuple[str, ...]


def one_suite(path: Path) -> Path:
    found = find_suites(path)
    if found.suites[1:] or found.case_folder:
        fix = f"Name one, such as {shown(found.suites[0])}, and pick cases with --case."
        raise UsageError("is not one suite", place=shown(path.absolute()), fix=fix)
    return found.suites[0]


def plan_variants(path: Path, tries: Sequence[str], options: RunOptions) -> Planned:
    usual = load_suite(one_suite(path), options.overrides)
    options = replace(options, measure=True)
    whole = plan_suite(usual, options)
    grid = read_grid(tries, usual, whole.code)
    active = whole.run.active
    unsafe = [name for name, case in active.items() if case.side_effects and not case.confirm]
    if not (cases := tuple(name for name in active if name not in unsafe)):
        if unsafe:
            raise UsageError("every case has side effects, and none has opted in", fix=_OPT_IN)
        raise UsageError("no active case is selected", fix="Check --case, --tag and quarantine.")
    if len(cases) < len(whole.run.cases):
        options = replace(options, cases=cases)
    variants = []
    for variant in grid.variants:
        overrides = with_own_price({**options.overrides, **grid.overrides(variant)}, usual)
        suite, own = load_suite(usual.path, overrides), replace(options, overrides=overrides)
        check_options(suite, own)
        variants.append((plan_suite(suite, own), own))
    notes = _notes(unsafe, [plan.job.suite for plan, _ in variants])
    return Planned(variants, grid.keys, tuple(notes))


def _notes(unsafe: Sequence[str], suites: Sequence[Suite]) -> Iterator[str]:
    if unsafe:
        left_out = counted(len(unsafe), "case")
        yield f"Left out, for their side effects: {left_out} ({listed(unsafe)}). {_OPT_IN}"
    chats = [chat for suite in suites if (chat := suite.target.chat) and chat.prices]
    models = sorted({chat.model for chat in chats})
    if models[1:] and all(chat.prices == chats[0].prices for chat in chats):
        yield f"The suite's own `prices` were used for each of {listed(models)}."
