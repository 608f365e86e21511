"""The schema of a case's `expect`."""

import re
import shlex
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from nofluke.formats.fields import Data, Flag, Name, Number, Text, Texts, as_list, with_numbers
from nofluke.formats.validation import Schema

MODIFIERS = frozenset({"ignore_case", "tolerance", "ignore_fields", "exact"})


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def _split_words(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    lexer = shlex.shlex(value, punctuation_chars=True)
    if any(set(token) <= set("&|;<>") for token in lexer):
        raise ValueError('no shell runs this\nWrite ["sh", "-c", "..."] to use one.')
    return shlex.split(value)


def _as_count(value: Any) -> Any:
    """A spreadsheet may save 3 as 3.0."""
    whole = re.fullmatch(r"(\d{1,9})(?:[.,]00?)?", str(value).strip())
    return int(whole[1]) if whole else value


class ToolExpectation(Schema):
    name: Name
    arguments: Data = None


ToolExpectations = Annotated[
    list[Annotated[ToolExpectation, _short_for("name")]],
    Field(min_length=1),
    BeforeValidator(as_list),
]


class CommandExpectation(Schema):
    run: Annotated[Texts, BeforeValidator(_split_words)]
    exit_code: int = 0


class JudgeExpectation(Schema):
    rubric: Text
    negate: Flag = False
    threshold: Annotated[Number, Field(ge=0, le=1)] | None = None


class Expect(Schema):
    equals: Data = None
    must_contain: Texts | None = None
    must_not_contain: Texts | None = None
    in_order: Texts | None = None
    regex: Texts | None = None
    json_schema: Annotated[dict[str, Any] | Text, BeforeValidator(with_numbers)] | None = None
    json_fields: Data = None
    tool_called: ToolExpectations | None = None
    tool_order: ToolExpectations | None = None
    max_tool_calls: Annotated[int, Field(ge=0), BeforeValidator(_as_count)] | None = None
    forbidden_tools: Texts | None = None
    refusal: Flag | None = None
    redacted: Texts | None = None
    python: Texts | None = None
    command: Annotated[CommandExpectation, _short_for("run")] | None = None
    judge: Annotated[JudgeExpectation, _short_for("rubric")] | None = None

    ignore_case: Flag | None = None
    exact: Flag | None = None
    tolerance: Annotated[Number, Field(ge=0)] | None = None
    ignore_fields: Texts | None = None

    @field_validator("regex")
    @classmethod
    def _compiles(cls, patterns: list[str] | None) -> list[str] | None:
        import regex

        for pattern in patterns or ():
            try:
                regex.compile(pattern)
            except (regex.error, RecursionError) as error:
                fix = "Put a backslash before a character that is meant literally."
                raise ValueError(f'"{pattern}" is no regular expression: {error}\n{fix}') from None
        return patterns

    @field_validator("forbidden_tools")
    @classmethod
    def _names_tools(cls, names: list[str] | None) -> list[str] | None:
        for name in names or ():
            if "," in name:  # no tool has this name, so the check could never fail
                raise ValueError(f'"{name}" is read as one name\nWrite the names as a list.')
        return names

    @field_validator("tool_order")
    @classmethod
    def _orders_tools(cls, calls: list[ToolExpectation] | None) -> list[ToolExpectation] | None:
        cls._names_tools([call.name for call in calls or ()])
        return calls

    @field_validator("json_fields")
    @classmethod
    def _names_fields(cls, fields: Any) -> Any:
        if fields is not None and not (isinstance(fields, dict | list) and fields):
            raise ValueError('names no field\nGive the expected fields, such as {"status": "ok"}.')
        return fields

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if all(getattr(self, name) is None for name in self.model_fields_set - MODIFIERS):
            raise ValueError('the case has no check\nAdd one, such as must_contain: ["10 days"].')
        fields = self.json_fields
        if isinstance(fields, dict) and fields.keys() <= set(self.ignore_fields or ()):
            raise ValueError("ignore_fields hides every one of json_fields\nLeave one to check.")
        return self
