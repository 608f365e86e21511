"""Checks on the output as JSON."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from nofluke.grading.base import CheckError, Mismatch, quoted
from nofluke.grading.folding import comparable, folded
from nofluke.grading.json_text import NotJson, output_data
from nofluke.grading.patterns import folded_pattern
from nofluke.model.answer import Answer

_MOST_DIFFERENCES = 5
_ROUNDING = 1e-12


def json_schema(schema: Any, answer: Answer, options: Mapping[str, Any]) -> Mismatch | None:
    from nofluke.formats.json_schema import compile_schema

    try:
        data = output_data(answer, schema.get("required", ()) if isinstance(schema, dict) else ())
        errors = list(islice(compile_schema(schema).iter_errors(data), 3))
        if errors and not options.get("exact"):
            plain_schema, plain = _folded_schema(schema), _folded_data(data)
            differs = (plain_schema, plain) != (schema, data) and not _names_code_points(schema)
            errors = [] if differs and compile_schema(plain_schema).is_valid(plain) else errors
    except NotJson:
        return Mismatch("JSON", quoted(answer.text))
    except ValueError as error:
        raise CheckError(str(error)) from None
    found = [f"{'.'.join(map(str, e.instance_path)) or 'the output'}: {e.message}" for e in errors]
    return Mismatch("JSON that fits the schema", "; ".join(found)) if found else None


def _folded_data(data: Any) -> Any:
    if isinstance(data, dict):
        return {folded(key): _folded_data(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_folded_data(item) for item in data]
    return folded(data) if isinstance(data, str) else data


def _folded_schema(schema: Any, key: str = "") -> Any:
    if isinstance(schema, dict):
        return {folded(name): _folded_schema(value, name) for name, value in schema.items()}
    if isinstance(schema, list):
        return [_folded_schema(item) for item in schema]
    is_a_pattern = key == "pattern" and isinstance(schema, str)
    return folded_pattern(schema) if is_a_pattern else _folded_data(schema)


def _names_code_points(schema: Any) -> bool:
    """Such a schema is about the spelling, or holds the text to a format."""
    return bool(re.search(r'"(?:format|not)": |\\\\[ux]| -~|\[\^|\(\?!', quoted(schema)))


def json_fields(fields: Any, answer: Answer, options: Mapping[str, Any]) -> Mismatch | None:
    try:
        data = output_data(answer, fields if isinstance(fields, dict) else ())
        found = list(islice(differences(fields, data, options), _MOST_DIFFERENCES))
    except NotJson:
        return Mismatch("JSON", quoted(answer.text))
    return Mismatch(*("; ".join(side) for side in zip(*found, strict=True))) if found else None


def differences(
    expected: Any, got: Any, options: Mapping[str, Any], *, whole: bool = False, path: str = ""
) -> Iterator[Mismatch]:
    """Objects may have more fields than expected, unless `whole`. Lists must match in length."""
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
    if not (missing := {folded(key): key for key in expected if key not in got}):
        return got
    return {key if key in expected else missing.get(folded(key), key): got[key] for key in got}


def _same_value(expected: Any, got: Any, options: Mapping[str, Any]) -> bool:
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
