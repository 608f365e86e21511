"""Edit the file that holds an entry. It is replaced only if it reads back as it should."""

import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from nofluke.formats.by_suffix import LINES_SUFFIXES, TABLE_SUFFIXES, read_document
from nofluke.formats.document import KeyPath
from nofluke.formats.text import encoded_like, place, read_bytes, text_of
from nofluke.formats.toml_files import read_toml
from nofluke.formats.writes import write_atomically, writing
from nofluke.model.case import Quarantine
from nofluke.model.errors import Problem, UsageError, raise_problems
from nofluke.suite.case_files import read_rows
from nofluke.suite.editor.text_edits import KEY, Fields, edit_json, edit_table, edit_toml, lines_of

_YAML = (".yaml", ".yml")


def edit_row(path: Path, name: str, entry: Quarantine | None, near: int = 0) -> None:
    """Set the entry of the case `name` in a case file, or with None remove it.

    `near` is the case's line, where that is known, and spares reading a long YAML list again.
    """
    data, fields = read_bytes(path), asdict(entry) if entry else None
    if near and path.suffix.lower() in _YAML and _edited_alone(path, data, name, fields, near):
        return
    content = _content(path)
    keys, line = _position(path, name, is_wrapped=isinstance(content, dict))
    # The copy goes through JSON, so that rows which share a YAML anchor become separate objects.
    expected = json.loads(json.dumps(content, default=str))
    row = expected
    for key in keys:
        row = row[key]
    row[KEY] = fields

    def edit(text: str) -> str:
        suffix = path.suffix.lower()
        if suffix in LINES_SUFFIXES:
            return edit_json(text, (), fields, start=sum(map(len, lines_of(text)[: line - 1])))
        if suffix in TABLE_SUFFIXES:
            return edit_table(text, path, line, fields)
        if suffix == ".toml":
            return edit_toml(text, KEY, fields)
        if suffix == ".json":
            return edit_json(text, keys, fields)
        from nofluke.suite.editor.yaml_edits import edit_yaml

        return edit_yaml(text, path, keys, fields)

    write_atomically(path, _checked(path, line, data, edit, expected))


def _edited_alone(path: Path, data: bytes, name: str, fields: Fields | None, line: int) -> bool:
    """Edit a YAML row without parsing the others. Returns False if it depends on them."""
    from nofluke.formats.yaml_files import parse_yaml
    from nofluke.suite.editor.yaml_edits import edit_yaml, item_at

    text = text_of(data, path)
    with suppress(UsageError, LookupError, UnicodeError):
        start, end = item_at(text, line)
        rows = parse_yaml(text[start:end], path).value
        if isinstance(rows, list) and list(map(id_of, rows)) == [name]:
            edited = edit_yaml(text[start:end], path, (0,), fields, whole=text)
            expected = [rows[0] | {KEY: fields}]
            if _comparable(parse_yaml(edited, path).value) == _comparable(expected):
                write_atomically(path, encoded_like(data, text[:start] + edited + text[end:]))
                return True
    return False


def edit_quarantine_file(path: Path, name: str, entry: Quarantine | None) -> None:
    """Set or remove an entry in `quarantine.toml`, which is made and deleted as needed."""
    data = read_bytes(path) if path.exists() else b""
    fields = asdict(entry) if entry else None
    before = read_toml(path).value if data else {}
    expected = {key: value for key, value in (before | {name: fields}).items() if value is not None}
    edited = _checked(path, None, data, lambda text: edit_toml(text, name, fields), expected)
    if edited or path.is_symlink():
        write_atomically(path, edited)
    else:
        with writing(path):
            path.unlink()


def _content(path: Path) -> Any:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return read_document(path).value
    problems: list[Problem] = []
    rows = [row.document.value for row in read_rows(path, problems)]
    raise_problems(problems)
    return rows


def _position(path: Path, name: str, *, is_wrapped: bool) -> tuple[KeyPath, int]:
    """Where in the file's content the case stands, and on which line."""
    for number, (document, own_folder, _) in enumerate(read_rows(path, [])):
        if id_of(document.value) == name:
            keys = () if own_folder else ("cases", number) if is_wrapped else (number,)
            return keys, document.line_of(())
    raise UsageError(f'no longer holds "{name}"', place=place(path), fix="Try again.")


def id_of(row: Any) -> str | None:
    return str(row.get("id", "")).strip() if isinstance(row, dict) else None


def _checked(
    path: Path, line: int | None, data: bytes, edit: Callable[[str], str], expected: Any
) -> bytes:
    """The edited file, provided that it reads back as `expected`."""
    text = text_of(data, path)
    with (
        tempfile.TemporaryDirectory(prefix="nofluke-") as folder,
        suppress(UsageError, LookupError, ValueError),
    ):
        draft = Path(folder, path.name)
        with writing(draft):
            draft.write_bytes(edited := encoded_like(data, edit(text)))
        if _comparable(_content(draft)) == _comparable(expected):
            return edited
    raise UsageError(
        "this entry cannot be edited without changing something else, so the file was left alone",
        place=place(path, line),
        fix="Edit it by hand (in YAML, look for an anchor that other rows share), then run "
        "`nofluke quarantine check`.",
    )


def _comparable(content: Any) -> str:
    """The content as canonical JSON, with dates as text and null entries left out."""

    def tidied(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if (key, value) != (KEY, None)}

    plain = json.loads(json.dumps(content, default=str), object_hook=tidied)
    return json.dumps(plain, sort_keys=True)
