"""The labelled outputs as a judge can be asked about them: from a run, or from a team's table."""

from collections import defaultdict

from msgspec.structs import replace

from nofluke.analysis.calibration import Calibration, JudgedRow, agreement_in, with_corrected_rate
from nofluke.commands.label import stored_rubrics
from nofluke.formats.cells import is_saved_form
from nofluke.formats.digest import canonical_json
from nofluke.formats.mask import excerpt, masked
from nofluke.formats.storable import as_text
from nofluke.formats.text import shown
from nofluke.grading.checks.judge import verdict_in
from nofluke.grading.rubrics import rubrics_in
from nofluke.importers.labels import TRIAL_COLUMN, LabelRow, Labels
from nofluke.model.case import Case
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.model.transcript import Transcript
from nofluke.model.trial import Trial
from nofluke.report.case_words import data_text
from nofluke.sources.stored import planned_trials
from nofluke.stats.agreement import Split
from nofluke.store.evidence import as_stored
from nofluke.store.index import find_run
from nofluke.store.lookup import CaseRecords
from nofluke.suite.fingerprint import judge_digest
from nofluke.suite.loader import Suite
from nofluke.targets.reply import TargetFailed, Ungradable, as_transcript
from nofluke.trial.stored import obstacle_in, transcript_of

_SHOWN_OF_AN_OUTPUT = 2000
_RESTORE = "Restore the row as `nofluke label` wrote it, or delete it."


def judged_row(row: LabelRow, passed: bool | None, reason: str | None) -> JudgedRow:
    output = None if row.output is None else excerpt(as_text(row.output), _SHOWN_OF_AN_OUTPUT)
    return JudgedRow(row.line, masked(row.case), masked(output), row.label, passed, masked(reason))


def graded_row(row: LabelRow, trial: Trial) -> JudgedRow:
    if verdict := verdict_in(trial.checks):
        return judged_row(row, *verdict)
    errors = (check.got for check in trial.checks if check.outcome == "error")
    return judged_row(row, None, next(errors, trial.message))


def _only_judged(case: Case) -> Case:
    return replace(case, expect={"judge": rubrics_in(case.expect)})


class SheetOutputs:
    """A sheet that `label` wrote, each row of which is known to be a judged trial of its run."""

    def __init__(self, labels: Labels) -> None:
        first = next((row for row in labels.rows if row.trial), labels.rows[0])
        run_id = (first.trial or "").rpartition("/")[0]
        try:
            stored = find_run(run_id)
        except UsageError:
            fix = (
                "Bring its folder back with `nofluke history add`. Or delete the column "
                f"{TRIAL_COLUMN}, and today's judge will grade the sheet's outputs."
            )
            raise_problems([labels.problem(first, f'the run "{run_id}" is not stored here', fix)])
        self.run, self._records = stored.summary, CaseRecords(stored.folder)
        self._all_trials = planned_trials(stored)
        self._labels, self._trials = labels, self._matched(labels)

    def _matched(self, labels: Labels) -> dict[int, Trial]:
        known = {(t.case.strip(), f"{self.run.run_id}/{t.repeat}"): t for t in self._all_trials}
        trials, lines, problems = {}, dict[tuple[str, str], int](), []
        for row in labels.rows:
            trial = known.get(key := (row.case or "", row.trial or ""))
            if trial is None or not verdict_in(trial.checks):
                cause = f'run {self.run.run_id} has no judged trial "{key[1]}" of case "{key[0]}"'
            elif lines.setdefault(key, row.line) != row.line:
                cause = f"this trial is also on line {lines[key]}"
            elif row.output is not None and not is_saved_form(
                as_text(row.output), trial.output or ""
            ):
                cause = f'the output is not the one that run {self.run.run_id} has for "{key[0]}"'
            else:
                trials[row.line] = trial
                continue
            problems.append(labels.problem(row, cause, _RESTORE))
        raise_problems(problems)
        return trials

    def stored_verdicts(self) -> list[JudgedRow]:
        return [graded_row(row, self._trials[row.line]) for row in self._labels.rows]

    def was_judged_as(self, suite: Suite) -> bool:
        """Whether the stored verdicts are those of this suite's judge and rubrics."""

        def is_alike(case: Case) -> bool:
            then, now = self._records.evidence(case.id), [rubrics_in(case.expect), case.reference]
            return [stored_rubrics(then), then.reference] == list(map(as_stored, now))

        names = {trial.case for trial in self._trials.values()} & suite.cases.keys()
        is_same_judge = self.run.asked.judge == judge_digest(suite)
        return is_same_judge and all(is_alike(suite.cases[name]) for name in names)

    def case_of(self, row: LabelRow, suite: Suite) -> Case | None:
        case = suite.cases.get(self._trials[row.line].case)
        return _only_judged(case) if case and "judge" in case.expect else None

    def transcript_for(self, row: LabelRow, case: Case, suite: Suite) -> Transcript | str:
        """If the judge cannot be asked about this row, the reason is returned instead."""
        trial, asked = self._trials[row.line], self._records.evidence(case.id)
        return obstacle_in(trial, asked, case, suite.config.judge) or transcript_of(trial)

    def with_corrected_rate(self, found: Calibration) -> Calibration:
        """Add the run's pass rate, with labels in the judge's place and other checks as they were.

        As in the run's own rate, each active case weighs the same, however many trials it has.
        """
        weights: dict[tuple[bool, bool], float] = defaultdict(float)
        for trial in filter(self._is_in_the_rate, self._all_trials):
            verdict = verdict_in(trial.checks) if _rests_on_judge(trial) else None
            kind = (True, verdict.passed) if verdict else (False, trial.outcome == "pass")
            weights[kind] += 1 / self.run.cases[trial.case].counts.graded
        judged, settled = (Split(weights[k, True], weights[k, False]) for k in (True, False))
        sampled = ((row, self._trials[row.line]) for row in self.stored_verdicts())
        table = agreement_in(
            [r for r, t in sampled if self._is_in_the_rate(t) and _rests_on_judge(t)]
        )
        return with_corrected_rate(found, judged, table, settled) if sum(table) else found

    def _is_in_the_rate(self, trial: Trial) -> bool:
        return trial.outcome != "error" and not self.run.cases[trial.case].quarantined


def _rests_on_judge(trial: Trial) -> bool:
    """Whether every other check lets the trial pass."""
    others = (check for check in trial.checks if check.check != "judge" and check.blocking)
    return all(check.outcome == "pass" for check in others)


class TableOutputs:
    """A team's own outputs. Each has its case's rubric, its row's, or the suite's only one."""

    def __init__(self, labels: Labels, suite: Suite, *, needs_rubric: bool) -> None:
        judged = [case for case in suite.cases.values() if "judge" in case.expect]
        by_input = {data_text(case.input).strip(): case.id for case in judged}
        is_shared = len({canonical_json(rubrics_in(case.expect)) for case in judged}) == 1
        self._first_judged = [case.id for case in judged[:1]]
        self._cases: dict[int, str] = {}
        problems: list[Problem] = []
        for row in labels.rows:
            is_named = row.case in suite.cases and "judge" in suite.cases[row.case].expect
            if name := row.case if is_named else by_input.get(data_text(row.input).strip()):
                self._cases[row.line] = name
            elif needs_rubric and not (is_shared or row.rubric):
                cause = f"the row names no judged case of {shown(suite.path)}, so it has no rubric"
                fix = "Give the case's id in a column `case`, or the rubric in a column `rubric`."
                problems.append(labels.problem(row, cause, fix))
        raise_problems(problems)
        self.has_own_rubrics = any(r.rubric and r.line not in self._cases for r in labels.rows)

    def case_of(self, row: LabelRow, suite: Suite) -> Case:
        if row.line in self._cases:
            case = _only_judged(suite.cases[self._cases[row.line]])
        else:
            shared = [
                r for name in self._first_judged for r in rubrics_in(suite.cases[name].expect)
            ]
            rubrics = [{"rubric": row.rubric, "negate": False}] if row.rubric else shared
            case = Case("", None, {"judge": rubrics}, "", suite.path, row.line, suite.folder)
        if row.input is not None and data_text(row.input).strip() != data_text(case.input).strip():
            case = replace(case, input=row.input)
        return case if row.reference is None else replace(case, reference=row.reference)

    def transcript_for(self, row: LabelRow, case: Case, suite: Suite) -> Transcript | str:
        try:
            return as_transcript(row.output, case.input)
        except (TargetFailed, Ungradable):
            return "the row has no output that can be read"
