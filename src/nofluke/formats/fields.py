"""Field types for schemas. Each accepts the usual spellings in YAML and CSV, and never guesses."""

from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from nofluke.formats.document import BlockText, SpelledNumber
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


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def short_for(key: str) -> BeforeValidator:
    """Let a bare value stand for the object `{key: value}`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def _as_flag(value: Any) -> bool:
    try:
        return parse_bool(value)
    except ValueError as error:
        raise ValueError(f"{error}\nWrite true or false.") from None


def _as_number(value: Any) -> float:
    try:
        return parse_number(value)
    except ValueError as error:
        raise ValueError(f"{error}\nWrite a number with a decimal point, such as 0.5.") from None


def _as_date(value: Any) -> date:
    try:
        return parse_date(value)
    except ValueError as error:
        raise ValueError(f"{error}\nWrite the date as YYYY-MM-DD.") from None


def with_numbers(value: Any) -> Any:
    """Turn every unquoted YAML number in `value` into a float, dropping its spelling."""
    if isinstance(value, dict):
        return {key: with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    return float(value) if isinstance(value, SpelledNumber) else value


def _as_data(value: Any, *, nested: bool = False) -> Any:
    """Make plain data of a value. A number such as 1.10 is text alone, and refused if nested."""
    if isinstance(value, dict):
        return {key: _as_data(item, nested=True) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_data(item, nested=True) for item in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str):
        return _as_text(value)
    if not isinstance(value, SpelledNumber):
        return value
    if not nested:
        return value.text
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
Flag = Annotated[bool, BeforeValidator(_as_flag)]
Number = Annotated[float, BeforeValidator(_as_number)]
Day = Annotated[date, BeforeValidator(_as_date)]
Data = Annotated[Any, BeforeValidator(_as_data)]
