"""The schema of a case as it is written. The keys of its `expect` follow from the checks' table."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, create_model, field_validator, model_validator

from nofluke.formats.fields import Data, Flag, Name, Names, Number, Text, Texts, as_data
from nofluke.formats.validation import Schema
from nofluke.formats.values import parse_bool
from nofluke.grading.table import CHECKS, checks_in
from nofluke.suite.quarantine import QuarantineEntry

# The keys of `expect` that are no checks, but change how checks compare.
_OPTIONS: dict[str, Any] = {
    "ignore_case": Flag,
    "exact": Flag,
    "tolerance": Annotated[Number, Field(ge=0)],
    "ignore_fields": Texts,
}

if TYPE_CHECKING:
    _ExpectKeys = Schema
else:
    _TYPES = {name: check.argument for name, check in CHECKS.items()} | _OPTIONS
    _ExpectKeys = create_model(
        "_ExpectKeys", __base__=Schema, **{key: (kind | None, None) for key, kind in _TYPES.items()}
    )


class Expect(_ExpectKeys):
    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        given = {key: value for key, value in vars(self).items() if value is not None}
        if not (checks := checks_in(given)):
            raise ValueError('the case has no check\nAdd one, such as must_contain: ["10 days"].')
        for check, argument in checks:
            if check.validate:
                check.validate(argument, given)
        return self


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
    description: Text | Literal[""] | None = None
    metadata: Annotated[dict[str, Any], BeforeValidator(as_data)] | None = None

    @field_validator("input")
    @classmethod
    def _is_given(cls, value: Any) -> Any:
        if value is None:
            raise ValueError('is empty\nGive the input, or "" if it is meant to be empty.')
        return value
