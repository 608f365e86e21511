"""`equals`, `json_fields` and `state`: compare the output or the fixture's state with a value."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

from pydantic import AfterValidator

from nofluke.formats.fields import Data
from nofluke.grading.base import Check, CheckContext, Mismatch, Options, quoted
from nofluke.grading.text import (
    NotJson,
    comparable,
    folded,
    json_in,
    output_data,
    unfenced,
    with_fewest_escapes,
)
from nofluke.model.transcript import Transcript

_MOST_DIFFERENCES = 5
_ROUNDING = 1e-12


def _equals(expected: Any, transcript: Transcript, context: CheckContext) -> Mismatch | None:
    same = _is_the_text if isinstance(expected, str) else _is_the_data
    with suppress(NotJson):
        if same(expected, transcript, context.options):
            return None
    return Mismatch(quoted(expected), quoted(transcript.output))


def _is_the_text(expected: str, transcript: Transcript, options: Options) -> bool:
    def same(ours: str, theirs: str) -> bool:
        return comparable(ours, options).strip() == comparable(theirs, options).strip()

    if same(expected, transcript.output):
        return True
    data = json_in(expected)
    # A table's cell is always text. These two options show that it means a number or an object.
    if "tolerance" in options or "ignore_fields" in options:
        return not isinstance(data, str) and _is_the_data(data, transcript, options)
    spellings = (with_fewest_escapes(unfenced(text)) for text in (expected, transcript.output))
    return isinstance(data, dict | list) and not options.get("exact") and same(*spellings)


def _is_the_data(expected: Any, transcript: Transcript, options: Options) -> bool:
    data = output_data(transcript, expected if isinstance(expected, dict) else ())
    return not any(differences(expected, data, options, whole=True))


def _json_fields(fields: Any, transcript: Transcript, context: CheckContext) -> Mismatch | None:
    try:
        data = output_data(transcript, fields if isinstance(fields, dict) else ())
    except NotJson:
        return Mismatch("JSON", quoted(transcript.output))
    return _first_differences(fields, data, context.options)


def _state(fields: Any, transcript: Transcript, context: CheckContext) -> Mismatch | None:
    return _first_differences(fields, context.services.final_state(), context.options)


def _first_differences(fields: Any, data: Any, options: Options) -> Mismatch | None:
    found = list(islice(differences(fields, data, options), _MOST_DIFFERENCES))
    return Mismatch(*("; ".join(side) for side in zip(*found, strict=True))) if found else None


def _names_fields(fields: Any) -> Any:
    if not (isinstance(fields, dict | list) and fields):
        raise ValueError('names no field\nGive the expected fields, such as {"status": "ok"}.')
    return fields


def _leaves_a_field(fields: Any, options: Options) -> None:
    if isinstance(fields, dict) and fields.keys() <= set(options.get("ignore_fields", ())):
        raise ValueError("ignore_fields hides every expected field\nLeave one to check.")


def differences(
    expected: Any, got: Any, options: Options, *, whole: bool = False, path: str = ""
) -> Iterator[Mismatch]:
    """Yield each place where `got` differs from `expected`.

    An object may have more fields than expected, unless `whole`. A list must match in length.
    """
    at = f"{path} = " if path else ""
    if isinstance(expected, dict) and isinstance(got, dict):
        ignored = options.get("ignore_fields", ())
        got = got if options.get("exact") else _keyed_like(expected, got)
        for key in expected | got if whole else expected:
            inner = f"{path}.{key}" if path else key
            if key in ignored or re.sub(r"\[\d+\]", "", inner).lstrip(".") in ignored:
                continue
            if key not in got:
                yield Mismatch(f"{inner} = {quoted(expected[key])}", f"no {inner}")
            elif key not in expected:
                yield Mismatch(f"no {inner}", f"{inner} = {quoted(got[key])}")
            else:
                yield from differences(expected[key], got[key], options, whole=whole, path=inner)
    elif isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        for index, (ours, theirs) in enumerate(zip(expected, got, strict=True)):
            yield from differences(ours, theirs, options, whole=whole, path=f"{path}[{index}]")
    elif not _same_value(expected, got, options):
        yield Mismatch(at + quoted(expected), at + quoted(got))


def _keyed_like(expected: dict[str, Any], got: dict[str, Any]) -> dict[str, Any]:
    """Respell the keys of `got` that match an expected key once both are folded."""
    if not (missing := {folded(key): key for key in expected if key not in got}):
        return got
    return {key if key in expected else missing.get(folded(key), key): got[key] for key in got}


def _same_value(expected: Any, got: Any, options: Options) -> bool:
    if isinstance(expected, bool) or isinstance(got, bool):
        return expected is got
    if isinstance(expected, int | float) and isinstance(got, int | float):
        tolerance = options.get("tolerance", 0)
        try:
            slack = _ROUNDING * max(1, abs(expected)) if tolerance else 0
            return bool(abs(expected - got) <= tolerance + slack)
        except OverflowError:
            return False
    if isinstance(expected, str) and isinstance(got, str):
        return comparable(expected, options) == comparable(got, options)
    return bool(expected == got)


EQUALS = Check("equals", Data, _equals)
JSON_FIELDS = Check(
    "json_fields",
    Annotated[Data, AfterValidator(_names_fields)],
    _json_fields,
    validate=_leaves_a_field,
)
STATE = JSON_FIELDS._replace(name="state", grade=_state, slow=True)
