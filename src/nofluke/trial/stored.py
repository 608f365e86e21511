"""Turn a stored trial back into the transcript that was graded, or say why that cannot be done.

Only what today's checks read must be whole, so a long tool result does not stand in the way of a
check on the answer.
"""

import json
from collections.abc import Mapping
from typing import Any, get_args

from nofluke.formats.secrets import MASK
from nofluke.formats.storable import as_text, was_abridged
from nofluke.grading.checks.judge import needs_sources
from nofluke.grading.rubrics import rubrics_in
from nofluke.grading.table import checks_in, names_a_tag, needs_of
from nofluke.model.case import Case
from nofluke.model.transcript import Transcript
from nofluke.model.trial import CaseEvidence, StepKind, Trial
from nofluke.shapes.reasoning import TAG
from nofluke.store.evidence import as_stored
from nofluke.suite.config import JudgeConfig
from nofluke.targets.context import TrialState
from nofluke.targets.target import RunsOn, Target, TimeLeft

# Transcripts, by their case and repeat.
Answers = Mapping[tuple[str, int], Transcript]

_TOO_LITTLE = "an older nofluke stored too little for these checks"
_TURNS = {"user", "assistant", "commentary", "note"}


class StoredTarget(Target):
    """Stands in for the target, and gives the answers that it gave before."""

    runs_on: RunsOn = "thread"

    def __init__(self, answers: Answers) -> None:
        self._answers = answers

    def answer(self, input: Any, trial: TrialState, time_left: TimeLeft) -> Transcript:
        return self._answers[trial.case.id, trial.repeat]


def transcript_of(trial: Trial) -> Transcript:
    output, scored = trial.output or "", {check.check for check in trial.checks if check.scores}
    return Transcript(
        output,
        json.loads(output) if trial.returned == "json" else output,
        trial.steps,
        trial.tool_calls or (() if trial.called_no_tools else None),
        trial.missing_calls,
        trial.refusal,
        trial.stop_reason,
        metrics={name: value for name, value in trial.metrics.items() if name not in scored},
    )


def obstacle_in(
    trial: Trial, asked: CaseEvidence, case: Case, judge: JudgeConfig | None
) -> str | None:
    """Why `case`, as it is today, cannot grade this trial, which was `asked` that input."""
    if trial.output is None:
        return "the run kept no output, since it set evidence = false"
    if asked.input is None:
        return "the run is from an older nofluke, which stored no input"
    if asked.input != as_stored(case.input):
        return "its input has changed, so the stored output answers another question"
    if asked.user != as_stored(case.user):
        return "its `user` has changed, so the stored conversation is another one"
    # A trial stores only the stop reason of the first reply that was cut off.
    if any(s.cut and s.is_said and s.text.strip() not in trial.output for s in trial.steps):
        return "an earlier turn was cut off, so it is not stored whether the answer was"
    for part, value in _parts_read(trial, case, judge).items():
        if was_abridged(text := as_text(value)):
            return f"its {part} was too long to store whole"
        # An older trial does not say whether the stars are a mask.
        if MASK in text and ("secrets" in trial.unkept or trial.returned is None):
            return f"a secret in its {part} was masked"
    return _unkept_in(trial, case)


def _parts_read(trial: Trial, case: Case, judge: JudgeConfig | None) -> dict[str, Any]:
    checks = [check for check, _ in checks_in(case.expect)]
    kinds = set(get_args(StepKind)) if needs_of(case.expect).functions else set()
    if any(check.every_turn for check in checks):
        kinds |= _TURNS
    if case.user and any(c.of_each_reply(given) is not None for c, given in checks_in(case.expect)):
        kinds.add("assistant")
    rubrics = rubrics_in(case.expect)
    if (rubrics and judge and judge.steps) or any(map(needs_sources, rubrics)):
        kinds |= {"tool", "retrieval"}
    reads_calls = kinds or any(check.lists == "tools" for check in checks)
    return {
        "output": trial.output,
        "list of tool calls": [call.arguments for call in trial.tool_calls if reads_calls],
        "conversation": [[s.text, s.arguments] for s in trial.steps if s.kind in kinds],
    }


def _unkept_in(trial: Trial, case: Case) -> str | None:
    checks, needs = checks_in(case.expect), needs_of(case.expect)
    runs_code = bool(needs.functions or needs.commands)
    reads_tags = any(names_a_tag(*each) for each in checks)
    if trial.returned is None and (runs_code or reads_tags or TAG.search(trial.output or "")):
        return _TOO_LITTLE
    if "state" in case.expect or (needs.functions and "fixture" in trial.unkept):
        return "a check may read the fixture's final state, which is gone"
    if runs_code and "files" in trial.unkept:
        return "a check may read its working folder, which is gone"
    if runs_code and case.side_effects:
        return "a check may read the state that its side effects left, which is gone"
    if reads_tags and "tags" in trial.unkept:
        return "a check reads its reasoning in tags, which is not stored as it was sent"
    reads_fields = any(isinstance(argument, dict) and not c.needs for c, argument in checks)
    if trial.returned == "reply" and (needs.functions or reads_fields):
        return "a check may read the model's whole reply, of which only the text is stored"
    return None
