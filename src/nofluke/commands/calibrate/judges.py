"""The judges that `calibrate` asks: the suite's own, or one for each variant of `--try`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from nofluke.analysis.calibration import JudgedRow
from nofluke.commands.calibrate.outputs import SheetOutputs, TableOutputs, graded_row, judged_row
from nofluke.commands.sweep_grid import grid_of
from nofluke.formats.clock import now
from nofluke.formats.document import Document
from nofluke.formats.mask import masked
from nofluke.formats.text import shown
from nofluke.formats.validation import validate
from nofluke.grading.base import CaseFacts
from nofluke.grading.rubrics import PRESETS, filled_in, rubrics_in, with_text
from nofluke.importers.labels import LabelRow
from nofluke.lifecycle.options import RunOptions
from nofluke.model.case import Case
from nofluke.model.errors import UsageError, suggest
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


class Judge(NamedTuple):
    """A suite's judge. `rubric`, if given, takes the place of every case's own."""

    name: str
    suite: Suite
    rubric: str | None = None


class Question(NamedTuple):
    """What to ask the judge about one row. The case has no check but `judge`."""

    case: Case
    transcript: Transcript


class Job(NamedTuple):
    """A judge's question about each row, or the reason why it cannot be asked."""

    judge: Judge
    questions: list[tuple[LabelRow, Question | str]]


def judges_to_try(tries: Sequence[str], suite: Suite) -> list[Judge]:
    """A lone variant is set beside the suite's own judge."""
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


def require_a_judge(suite: Suite) -> None:
    if suite.config.judge is None:
        fix = "Add a [judge] table, or give verdicts already made in a column `judge`."
        raise UsageError("there is no judge", place=shown(suite.path), fix=fix)


def job_for(judge: Judge, rows: Sequence[LabelRow], outputs: SheetOutputs | TableOutputs) -> Job:
    """Prepare every question, so that a mistake in any variant shows before the first call."""

    def question(row: LabelRow) -> Question | str:
        if (case := outputs.case_of(row, judge.suite)) is None:
            return "the suite no longer has this case judged"
        found = outputs.transcript_for(row, case := _with_rubric(case, judge), judge.suite)
        return found if isinstance(found, str) else Question(case, found)

    return Job(judge, [(row, question(row)) for row in rows])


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


def verdicts_of(job: Job, options: RunOptions) -> list[JudgedRow]:
    job.judge.suite.load_env_file()
    asked = {f"line {row.line}": each for row, each in job.questions if isinstance(each, Question)}
    cases = {name: replace(each.case, id=name, workspace=None) for name, each in asked.items()}
    suite = dataclasses.replace(job.judge.suite, cases=cases).with_repeats(1)
    answers = {(name, 1): each.transcript for name, each in asked.items()}
    workload = Workload(suite, search_folders(suite), new_run_id(now()), answers=answers)
    trials: dict[str, Trial] = {}
    with options.progress(job.judge.name) as show:
        ledger = MemoryLedger(suite.config.retry, len(cases))
        stop = grade_answers(workload, ledger, lambda t: trials.update({t.case: t}), show)
    if stop:
        cause = f"could not be asked: {stop.message.removeprefix('The run stopped: ').rstrip('.')}"
        raise UsageError(cause, place=job.judge.name, fix=f"{stop.remedy}.")
    return [
        judged_row(row, None, each)
        if isinstance(each, str)
        else graded_row(row, trials[f"line {row.line}"])
        for row, each in job.questions
    ]
