"""`evidence.jsonl`: each case's input and expectation, once. It never leaves the run folder."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.mask import masked_data
from nofluke.formats.storable import abridged_data, abridged_steps, plain_data
from nofluke.formats.writes import writing
from nofluke.model.summary import Summary
from nofluke.model.trial import CaseEvidence, ToolCall, Trial
from nofluke.store.journal import intact_lines

EVIDENCE_FILE = "evidence.jsonl"
NOT_KEPT = "(not kept, since evidence = false)"

_ENCODER = msgspec.json.Encoder()


def keeps_evidence(run: Summary) -> bool:
    return run.config.get("evidence") is not False


class EvidenceFile:
    """Writes each case's evidence once, also across a resume, and trims trials for storing."""

    def __init__(self, folder: Path, *, is_on: bool) -> None:
        self._path, self._is_on = folder / EVIDENCE_FILE, is_on
        self._kept = {found.case for found in read_evidence(folder)}
        self._may_be_torn = self._path.exists()

    def keep(self, cases: Iterable[CaseEvidence]) -> None:
        lines = (_line(found) for found in cases if self._is_on and self._is_new(found))
        if (first := next(lines, None)) is None:
            return
        with writing(self._path), self._path.open("ab") as file:
            file.write(b"\n" * self._may_be_torn + first)
            file.writelines(lines)
        self._may_be_torn = False

    def storable(self, trial: Trial) -> Trial:
        """The part of a trial that the journal keeps. The trial must already be masked."""
        if not self._is_on:
            return _without_evidence(trial)
        return replace(trial, steps=abridged_steps(trial.steps)) if trial.steps else trial

    def _is_new(self, found: CaseEvidence) -> bool:
        if found.case in self._kept or (found.input is None and found.expect is None):
            return False
        self._kept.add(found.case)
        return True


def as_stored(value: Any) -> Any:
    """A part of a case, as the evidence holds it."""
    if value is None:
        return None
    return abridged_data(masked_data(plain_data(value)), limits.STORED_OUTPUT_CHARACTERS)


def _line(found: CaseEvidence) -> bytes:
    parts = map(as_stored, (found.input, found.expect, found.reference, found.user))
    return _ENCODER.encode(CaseEvidence(found.case, *parts)) + b"\n"


def read_evidence(folder: Path) -> Iterator[CaseEvidence]:
    """Every case's evidence. No verdict rests on it, so a torn or damaged line is skipped."""
    return intact_lines(folder / EVIDENCE_FILE, CaseEvidence)


def _without_evidence(trial: Trial) -> Trial:
    """What is left under `evidence = false`: outcomes, names and figures, and no free text."""
    return replace(
        trial,
        output=None,
        steps=(),
        refusal=trial.refusal and NOT_KEPT,
        message=trial.message and NOT_KEPT,
        tool_calls=tuple(ToolCall(call.name) for call in trial.tool_calls),
        attempts=tuple(replace(attempt, message=None) for attempt in trial.attempts),
        checks=tuple(
            replace(check, expected=None, got=check.got and NOT_KEPT) for check in trial.checks
        ),
    )
