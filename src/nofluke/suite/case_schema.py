"""The schema of a case as it is written."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from nofluke.formats.fields import Data, Flag, Name, Names, Number
from nofluke.formats.validation import Schema
from nofluke.formats.values import parse_bool
from nofluke.suite.expect import Expect
from nofluke.suite.quarantine_entry import QuarantineEntry


def _as_side_effects(value: Any) -> bool | str:
    if str(value).strip().lower() == "idempotent":
        return "idempotent"
    try:
        return parse_bool(value)
    except ValueError:
        raise ValueError(f'"{value}" cannot be used\nWrite true, false or idempotent.') from None


class CaseSchema(Schema):
    id: Name
    input: Data
    expect: Expect = Field(default_factory=dict, validate_default=True)
    group: Name | None = None
    tags: Names | None = None
    must_pass: Flag = False
    side_effects: Annotated[bool | Literal["idempotent"], BeforeValidator(_as_side_effects)] = False
    confirm: Flag | None = None
    quarantine: QuarantineEntry | None = None
    timeout: Annotated[Number, Field(gt=0, le=1e6)] | None = None
    workspace: Name | None = None
    reference: Data = None
    solution: Name | None = None

    @field_validator("input")
    @classmethod
    def _is_given(cls, value: Any) -> Any:
        if value is None:
            raise ValueError('is empty\nGive the input, or "" if it is meant to be empty.')
        return value
