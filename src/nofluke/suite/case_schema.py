"""The schema of a case as it is written. The keys of its `expect` follow from the checks' table."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from nofluke.formats.fields import Count, Data, Flag, Name, Names, Number, Text, as_data, as_list
from nofluke.formats.validation import Schema
from nofluke.formats.values import parse_bool
from nofluke.grading.table import CHECKS, OPTIONS
from nofluke.suite.quarantine import QuarantineEntry

if TYPE_CHECKING:
    _ExpectKeys = Schema
else:
    _TYPES = {name: check.argument for name, check in CHECKS.items()} | OPTIONS
    _ExpectKeys = create_model(
        "_ExpectKeys", __base__=Schema, **{key: (kind | None, None) for key, kind in _TYPES.items()}
    )


class Expect(_ExpectKeys):
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, by_alias=True)


def _as_side_effects(value: Any) -> bool | str:
    if str(value).strip().lower() == "idempotent":
        return "idempotent"
    try:
        return parse_bool(value)
    except ValueError:
        raise ValueError(f'"{value}" cannot be used\nWrite true, false or idempotent.') from None


class UserSchema(Schema):
    says: Annotated[list[Text], BeforeValidator(as_list)] | None = None
    goal: Text | None = None
    facts: Data = None
    max_turns: Annotated[Count, Field(ge=1, le=1000)] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        fix = "Give `says` for scripted turns, or `goal` for a simulated user."
        if self.says is None and self.goal is None:
            raise ValueError(f"has neither says nor goal\n{fix}")
        if self.says is not None and (
            others := self.model_dump(exclude_none=True).keys() - {"says"}
        ):
            raise ValueError(f"has both says and {min(others)}\n{fix}")
        return self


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
    user: UserSchema | None = None

    @field_validator("input")
    @classmethod
    def _is_given(cls, value: Any) -> Any:
        if value is None:
            raise ValueError('is empty\nGive the input, or "" if it is meant to be empty.')
        return value


def schemas_with(own_checks: Mapping[str, str]) -> tuple[type[CaseSchema], type[Expect]]:
    """The schemas of a case and of its `expect`, in a suite with these `[checks]`."""
    if not own_checks:
        return CaseSchema, Expect
    # Each goes by an alias, since a name such as "json" or "copy" cannot be a field's.
    fields: dict[str, Any] = {
        f"own_{number}": (
            Annotated[Data, AfterValidator(partial(_own_argument, function))],
            Field(None, alias=name),
        )
        for number, (name, function) in enumerate(own_checks.items())
    }
    expect = create_model("Expect", __base__=Expect, **fields)
    field = (expect, Field(default_factory=dict, validate_default=True))
    return create_model("CaseSchema", __base__=CaseSchema, expect=field), expect


def _own_argument(function: str, argument: Any) -> dict[str, Any]:
    return {"function": function, "argument": argument}
