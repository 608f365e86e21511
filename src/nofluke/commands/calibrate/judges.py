"""The judges that `calibrate` asks: the suite's own, or one for each variant of `--try`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from nofluke.analysis.calibration import Calibration, JudgedRow
from nofluke.commands.calibrate.outputs import SheetOutputs, TableOutputs, graded_row, judged_row
from nofluke.commands.sweep_grid import grid_of
from nofluke.formats.clock import now
from nofluke.formats.document import Document
from nofluke.formats.mask import masked
from nofluke.formats.text import shown
from nofluke.formats.validation import validate
from nofluke.gate.spending import Spending
from nofluke.grading.base import CaseFacts
from nofluke.grading.rubrics import PRESETS, filled_in, rubrics_in, with_text
from nofluke.importers.labels import LabelRow
from nofluke.lifecycle.options import RunOptions
from nofluke.model.case import Case
from nofluke.model.errors import UsageError, suggest
from nofluke.model.summary import NO_COST
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Trial
from nofluke.model.words import shortened
from nofluke.providers.base import ChatConfig
from nofluke.retry.ledger import MemoryLedger
from nofluke.sources.stored import grade_answers
from nofluke.sources.suite_plan import search_folders
from nofluke.store.runs import new_run_id
from nofluke.suite.config import JudgeConfig
from nofluke.suite.loader import Suite, load_suite
from nofluke.workers.workload import Workload

_LONGEST_NAME = 60

Outputs = SheetOutputs | TableOutputs


class Judge(NamedTuple):
    """A suite's judge. `rubric`, if given, takes the place of every case's own."""

    name: str
    suite: Suite
    rubric: str | None = None


class Question(NamedTuple):
    """What to ask the judge about one row. The case has no check but `judge`."""

    case: Case
    transcript: Transcript


def judges_to_try(tries: Sequence[str], suite: Suite) -> list[Judge]:
    """The suite's judge if nothing is tried. A lone variant is set beside it."""
    if suite.config.judge is None:
        fix = "Add a [judge] table, or give verdicts already made in a column `judge`."
        raise UsageError("there is no judge", place=shown(suite.path), fix=fix)
    if not tries:
        return [Judge("the judge", suite)]
    grid, keys = grid_of(tries, suite.folder, lambda key: _meant(key, suite))
    judges = [Judge("the suite's judge", suite)] * (len(grid) == 1)
    for values in grid:
        typed = (f"{key}={shortened(str(values[m]), _LONGEST_NAME)}" for key, m in keys.items())
        name = masked(", ".join(typed))
        if any(judge.name == name for judge in judges):
            name += f" ({len(judges) + 1})"
        rubric = str(values["rubric"]) if "rubric" in values else None
        judges.append(Judge(name, _with_values(suite, values), rubric))
    return judges


def _meant(key: str, suite: Suite) -> str:
    """What a typed key overrides: `rubric`, `judge.NAME` or `settings.NAME`."""
    judge, settings = suite.config.judge, suite.config.settings
    assert judge is not None
    own = [
        "threshold",
        "repeats",
        "steps",
        *(ChatConfig.model_fields if judge.chat else [judge.kind]),
    ]
    name = key.removeprefix("judge.").removeprefix(f"{judge.kind}.")
    if name in own:
        return f"judge.{name}"
    if (setting := key.removeprefix("settings.")) in settings:
        return f"settings.{setting}"
    if name == "rubric" or key == "judge":
        return "rubric"
    fix = suggest(name, ["rubric", *own, *settings])
    raise UsageError(f'--try {key}: "{name}" is nothing that this judge has', fix=fix)


def _with_values(suite: Suite, values: Mapping[str, Any]) -> Suite:
    if settings := {key: value for key, value in values.items() if key.startswith("settings.")}:
        suite = load_suite(suite.path, {**suite.overrides, **settings})
    judge = suite.config.judge
    assert judge is not None
    table = judge.model_dump(exclude_none=True)
    for key, value in values.items():
        if (name := key.removeprefix("judge.")) != key:
            (table if name in JudgeConfig.model_fields else table[judge.kind])[name] = value
    judge = validate(
        Document(table, suite.path, lambda keys: suite.document.line_of(("judge", *keys))),
        JudgeConfig,
    )
    return dataclasses.replace(suite, config=suite.config.model_copy(update={"judge": judge}))


def _question(judge: Judge, row: LabelRow, outputs: Outputs) -> Question | str:
    """If the judge cannot be asked about this row, the reason is returned instead."""
    if (case := outputs.case_of(row, judge.suite)) is None:
        return "the suite no longer has this case judged"
    found = outputs.transcript_for(row, case := _with_rubric(case, judge), judge.suite)
    return found if isinstance(found, str) else Question(case, found)


def _with_rubric(case: Case, judge: Judge) -> Case:
    """A case's lone rubric keeps its `negate` and `threshold`, as it would if it were reworded."""
    if judge.rubric is None:
        return case
    own = rubrics_in(case.expect)
    kept = (
        {k: v for k, v in own[0].items() if k in ("negate", "threshold")} if len(own) == 1 else {}
    )
    given = {
        "negate": False,
        **kept,
        "preset" if judge.rubric in PRESETS else "rubric": judge.rubric,
    }
    suite = judge.suite
    facts = CaseFacts(suite.folder, case.input, case.reference, suite.config.settings, suite.folder)
    return replace(case, expect={"judge": filled_in(with_text(given, facts), facts)})


class Panel:
    """Asks judges about labelled outputs, and adds up what that costs."""

    def __init__(self, options: RunOptions) -> None:
        self._options, self._spent = options, Spending()

    def verdicts(
        self, judges: Sequence[Judge], rows: Sequence[LabelRow], outputs: Outputs
    ) -> dict[str, list[JudgedRow]]:
        """Every question is prepared first, so that a mistake in any variant costs no call."""
        prepared = [[(row, _question(judge, row, outputs)) for row in rows] for judge in judges]
        return {j.name: self._ask(j, each) for j, each in zip(judges, prepared, strict=True)}

    def with_cost(self, found: Calibration) -> Calibration:
        lacks = self._spent.lacks
        lacks.trials.pop(NO_COST, None)  # That is the target's part, and no target was called.
        return replace(found, cost_usd=self._spent.cost_usd, cost_lacks=lacks)

    def _ask(self, judge: Judge, rows: list[tuple[LabelRow, Question | str]]) -> list[JudgedRow]:
        judge.suite.load_env_file()
        asked = {f"line {row.line}": each for row, each in rows if isinstance(each, Question)}
        cases = {name: replace(each.case, id=name, workspace=None) for name, each in asked.items()}
        suite = dataclasses.replace(judge.suite, cases=cases).with_repeats(1)
        answers = {(name, 1): each.transcript for name, each in asked.items()}
        workload = Workload(suite, search_folders(suite), new_run_id(now()), answers=answers)
        trials: dict[str, Trial] = {}

        def record(trial: Trial) -> None:
            trials[trial.case] = trial
            self._spent.add(trial)

        with self._options.progress(judge.name) as show:
            ledger = MemoryLedger(suite.config.retry, len(cases))
            stop = grade_answers(workload, ledger, record, show)
        if stop:
            why = stop.message.removeprefix("The run stopped: ").rstrip(".")
            raise UsageError(f"could not be asked: {why}", place=judge.name, fix=f"{stop.remedy}.")
        return [
            judged_row(row, None, each)
            if isinstance(each, str)
            else graded_row(row, trials[f"line {row.line}"])
            for row, each in rows
        ]
