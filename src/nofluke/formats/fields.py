"""Field types for schemas. Each accepts the usual spellings in YAML and CSV, and never guesses."""

import re
from collections.abc import Callable
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from nofluke.formats.document import BlockText, SpelledNumber, map_leaves
from nofluke.formats.values import parse_bool, parse_date, parse_number


def _as_text(value: Any) -> Any:
    if isinstance(value, BlockText):
        value = str.__str__(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ValueError("holds half of a surrogate pair\nWrite the whole character.") from None
    return value


def _as_name(value: Any) -> Any:
    text = _as_text(value)
    return text.strip() if isinstance(text, str) else text


def _as_count(value: Any) -> Any:
    """A spreadsheet may save 3 as 3.0, and so does pandas in a column that has empty cells."""
    whole = re.fullmatch(r"(\d{1,9})(?:[.,]00?)?", str(value).strip())
    return int(whole[1]) if whole else value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def short_for(key: str) -> BeforeValidator:
    """Let a bare value stand for the object `{key: value}`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def _read_by(parse: Callable[[Any], Any], fix: str) -> BeforeValidator:
    def read(value: Any) -> Any:
        try:
            return parse(value)
        except ValueError as error:
            raise ValueError(f"{error}\n{fix}") from None

    return BeforeValidator(read)


def with_numbers(data: Any) -> Any:
    """Turn every unquoted YAML number in `data` into a float, dropping its spelling."""
    return map_leaves(data, lambda one: float(one) if isinstance(one, SpelledNumber) else one)


def as_data(value: Any) -> Any:
    """Make plain data of a value. A number such as 1.10 is text alone, and refused if nested."""
    return value.text if isinstance(value, SpelledNumber) else map_leaves(value, _as_scalar)


def _as_scalar(value: Any) -> Any:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        return _as_text(value)
    if not isinstance(value, SpelledNumber):
        return value
    if not value.text.endswith("0") or "e" in value.text.lower():
        return float(value)
    raise ValueError(
        f"{value.text} could be text or a number\n"
        f'Write "{value.text}" in quotes for the text, or {float(value)!r} for the number.'
    )


Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_as_name)]
Texts = Annotated[list[Text], Field(min_length=1), BeforeValidator(as_list)]
Names = Annotated[list[Name], BeforeValidator(as_list)]
Flag = Annotated[bool, _read_by(parse_bool, "Write true or false.")]
Number = Annotated[
    float, _read_by(parse_number, "Write a number with a decimal point, such as 0.5.")
]
Count = Annotated[int, Field(ge=0), BeforeValidator(_as_count)]
Day = Annotated[date, _read_by(parse_date, "Write the date as YYYY-MM-DD.")]
Data = Annotated[Any, BeforeValidator(as_data)]
