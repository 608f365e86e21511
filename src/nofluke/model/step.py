"""What a case asked, and what happened on the way to its answer.

This is evidence for a reader. It lives in the run folder, and never in a summary.
"""

from typing import Any, Literal

from msgspec import Struct

StepKind = Literal["system", "user", "assistant", "reasoning", "tool", "retrieval", "note"]


class Step(Struct, frozen=True, omit_defaults=True):
    """`text` is what was said, or what a tool or a retrieval gave back.

    `name` is the tool's or the model's. `failed` marks a step that raised or never ended.
    """

    kind: StepKind
    text: str = ""
    name: str | None = None
    arguments: Any = None
    failed: bool = False


class CaseEvidence(Struct, frozen=True, omit_defaults=True):
    """A line of `evidence.jsonl`. What a source does not have is None."""

    case: str
    input: Any = None
    expect: Any = None
