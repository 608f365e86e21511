"""`nofluke.judge.json`: when a suite's judge was last held against labels, and how it did.

The file is meant to be committed, so that a report in CI can say so. It holds no output or rubric.
"""

from datetime import date
from pathlib import Path

import msgspec
from msgspec import Struct

from nofluke.formats.digest import short_digest
from nofluke.formats.text import read_text, shown
from nofluke.formats.writes import alone_with, write_atomically
from nofluke.grading.rubrics import rubrics_in
from nofluke.model.case import Case
from nofluke.model.errors import UsageError
from nofluke.model.words import counted, listed, percent
from nofluke.suite.fingerprint import judge_digest
from nofluke.suite.loader import Suite

JUDGE_FILE = "nofluke.judge.json"


class JudgeCheck(Struct, frozen=True):
    """`judge` and `rubrics` are digests of the judge and of all the suite's rubrics on that day."""

    day: date
    labelled: int
    agreement: float
    passed_wrongly: int
    failed_wrongly: int
    enough_labels: bool
    judge: str | None
    rubrics: tuple[str, ...]


def rubric_digests(*cases: Case) -> tuple[str, ...]:
    return tuple(sorted({short_digest(r)[:8] for case in cases for r in rubrics_in(case.expect)}))


def record_check(suite: Suite, check: JudgeCheck) -> Path:
    with alone_with(path := suite.folder / JUDGE_FILE):
        checks = msgspec.json.encode(_read(path) | {suite.name: check}, order="deterministic")
        write_atomically(path, msgspec.json.format(checks) + b"\n")
    return path


def _read(path: Path) -> dict[str, JudgeCheck]:
    try:
        return (
            msgspec.json.decode(read_text(path), type=dict[str, JudgeCheck])
            if path.exists()
            else {}
        )
    except ValueError as error:
        fix = "Restore it, or delete it and run `nofluke calibrate` again."
        raise UsageError(f"cannot be read: {error}", place=shown(path), fix=fix) from None


def check_note(suite: Suite) -> str:
    """A sentence for the report of a suite whose judge can fail a trial."""
    try:
        check = _read(suite.folder / JUDGE_FILE).get(suite.name)
    except UsageError as error:
        fix = error.problems[0].fix
        return f"Whether the judge was checked is unknown, as {JUDGE_FILE} cannot be read. {fix}"
    if check is None:
        return (
            "The judge can fail a trial, but has never been checked against labels. "
            "`nofluke label` starts that."
        )
    checked = f"checked against {counted(check.labelled, 'label')} on {check.day}"
    again = "Run `nofluke calibrate` on the labels again."
    if check.judge != judge_digest(suite):
        return f"The judge has changed since it was {checked}. {again}"
    known = set(check.rubrics)
    if new := [n for n, case in suite.cases.items() if not known.issuperset(rubric_digests(case))]:
        return f"The rubric of {listed(new, 3)} has changed since the judge was {checked}. {again}"
    return (
        f"The judge is as it was when {checked}: it agreed with {percent(check.agreement)}, passed "
        f"{check.passed_wrongly:,} wrongly and failed {check.failed_wrongly:,} wrongly."
        f"{'' if check.enough_labels else ' Those labels were too few to rely on.'}"
    )
