"""`json_schema`: the output is JSON that fits a schema. No `$ref` is fetched from elsewhere."""

import json
import re
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from pydantic import BeforeValidator

from nofluke.formats.by_suffix import read_document
from nofluke.formats.fields import Text, with_numbers
from nofluke.grading.base import CaseFacts, Check, CheckContext, CheckError, Mismatch, quoted
from nofluke.grading.checks.patterns import folded_pattern
from nofluke.grading.text import NotJson, folded, output_data
from nofluke.model.errors import UsageError
from nofluke.model.transcript import Transcript

if TYPE_CHECKING:
    import jsonschema_rs


def _json_schema(schema: Any, transcript: Transcript, context: CheckContext) -> Mismatch | None:
    try:
        data = output_data(
            transcript, schema.get("required", ()) if isinstance(schema, dict) else ()
        )
        errors = list(islice(_validator(schema).iter_errors(data), 3))
        if errors and not context.options.get("exact"):
            plain_schema, plain = _folded_schema(schema), _folded_data(data)
            differs = (plain_schema, plain) != (schema, data) and not _names_code_points(schema)
            errors = [] if differs and _validator(plain_schema).is_valid(plain) else errors
    except NotJson:
        return Mismatch("JSON", quoted(transcript.output))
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
    """Whether the schema is about spelling or a format, so that folding could hide a fault."""
    return bool(re.search(r'"(?:format|not)": |\\\\[ux]| -~|\[\^|\(\?!', quoted(schema)))


def _loaded(schema: dict[str, Any] | str, case: CaseFacts) -> Any:
    """The schema, read from its file if it names one, and known to be usable."""
    if isinstance(schema, str):
        if not (case.folder / schema).is_file():
            fix = "Give the schema itself, or the path of a JSON or YAML file."
            raise UsageError(f'json_schema: there is no file "{schema}"', fix=fix)
        schema = with_numbers(read_document(case.folder / schema).value)
    try:
        if not schema:
            raise ValueError("it is empty, so it checks nothing")
        _validator(schema)
    except ValueError as error:
        fix = "Correct the schema. A $ref must point inside it."
        cause = f"json_schema cannot be used: {str(error).splitlines()[0]}"
        raise UsageError(cause, fix=fix) from None
    return schema


def _validator(schema: Any) -> "jsonschema_rs.Validator":
    """Raises ValueError for a schema that cannot be used."""
    return _compiled(json.dumps(schema))


@lru_cache(maxsize=1024)
def _compiled(schema: str) -> "jsonschema_rs.Validator":
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(
            json.loads(schema), retriever=_refuse, validate_formats=True
        )
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(str(error)) from None


def _refuse(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is outside the schema")


JSON_SCHEMA = Check(
    "json_schema",
    Annotated[dict[str, Any] | Text, BeforeValidator(with_numbers)],
    _json_schema,
    slow=True,
    load=_loaded,
)
