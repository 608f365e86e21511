"""Check a document against a pydantic model, and word each error for the person who wrote it."""

import dataclasses
import json
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from nofluke.formats.document import Document, KeyPath
from nofluke.model.errors import Problem, raise_problems, suggest
from nofluke.model.words import shortened

_UNKNOWN_KEY = {"extra_forbidden", "unexpected_keyword_argument"}


class Schema(BaseModel):
    """The base of what users write. It refuses unknown keys, also in dataclasses that it holds."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


S = TypeVar("S", bound=Schema)


def validate(document: Document, schema: type[S]) -> S:
    """Validate strictly, so that `true` is not a number, and through JSON, so lists fill tuples."""
    try:
        return schema.model_validate_json(json.dumps(document.value, default=str), strict=True)
    except ValidationError as error:
        raise_problems(problems_in(error, document, schema))
        raise


def problems_in(error: ValidationError, document: Document, schema: type) -> list[Problem]:
    """One problem for each key that has an error, in the order of the file."""
    details: dict[KeyPath, ErrorDetails] = {}
    for detail in error.errors():
        details.setdefault(_real_keys(detail, document.value), detail)
    problems = []
    for keys in sorted(details, key=document.line_of):
        cause, fix = _worded(details[keys], keys, schema)
        problems.append(Problem(cause, document.place(*keys), fix))
    return problems


def _real_keys(detail: ErrorDetails, value: Any) -> tuple[str | int, ...]:
    """The error's location without the names that pydantic gives to a union's members."""
    keys = []
    for key in detail["loc"]:
        in_list = isinstance(value, list) and isinstance(key, int) and key < len(value)
        if in_list or (isinstance(value, dict) and key in value):
            keys.append(key)
            value = value[key]
    if detail["type"].startswith("missing") or detail["type"] in _UNKNOWN_KEY:
        last = detail["loc"][-1]
        keys += [] if keys[-1:] == [last] else [last]
    return tuple(keys)


def _worded(detail: ErrorDetails, keys: KeyPath, schema: type) -> tuple[str, str | None]:
    name = ".".join(key for key in keys if isinstance(key, str))
    if detail["type"] in _UNKNOWN_KEY:
        return f'unknown key "{name}"', suggest(str(keys[-1]), _known_keys(schema, keys[:-1]))
    if detail["type"].startswith("missing"):
        return f'"{name}" is missing', "Add it."
    subject = f"{name}: " if name else ""
    if detail["type"] == "value_error":
        cause, _, fix = detail["msg"].removeprefix("Value error, ").partition("\n")
        return subject + cause, fix or "Correct the value."
    found = shortened(json.dumps(detail["input"], default=str, ensure_ascii=False), 60)
    wanted = detail["msg"].replace("Input should", "It should").partition(" or instance of")[0]
    return f"{subject}{found} cannot be used", f"{wanted}."


def _known_keys(schema: type, keys: KeyPath) -> list[str]:
    fields = _fields(schema)
    for key in keys:
        if key in fields:
            fields = next(filter(None, map(_fields, _classes(fields[key]))), {})
    return [str(name) for name in fields]


def _fields(kind: type) -> dict[str | int, Any]:
    if issubclass(kind, BaseModel):
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return {}


def _classes(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type) and not typing.get_args(annotation):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _classes(argument)
