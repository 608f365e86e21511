"""Moved."""

from nofluke.model.trial import (
    CaseEvidence,  # noqa: F401
    Step,  # noqa: F401
    StepKind,  # noqa: F401
)
