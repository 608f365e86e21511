"""Grade one returned value, with no run around it."""

from types import SimpleNamespace

from nofluke.grading.base import JudgeRules
from nofluke.grading.table import grade, outcome_of
from nofluke.suite.case_schema import Expect
from nofluke.targets.reply import as_transcript
from nofluke.targets.returned_streams import drained


def results(expect, returned, judge_says=None):
    services = SimpleNamespace(
        input="a question",
        reference=None,
        judge_rules=JudgeRules(blocking=True),
        ask_judge=lambda prompt, images: as_transcript(judge_says),
    )
    checks = Expect.model_validate(expect).model_dump(exclude_none=True)
    return grade(checks, as_transcript(drained(returned)), services)


def outcome(expect, returned, judge_says=None):
    return outcome_of(results(expect, returned, judge_says))
