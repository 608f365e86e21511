"""Open a file as what its bytes are: JSON, XML, a zip or a table. Whose it is, readers say."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from nofluke.formats import limits
from nofluke.formats.json_files import parse_json, read_json
from nofluke.formats.tables import NoHeaderError
from nofluke.formats.text import detect_encoding, read_text, reading, shown
from nofluke.formats.xml_files import read_xml
from nofluke.formats.zip_files import open_archive
from nofluke.importers.table import open_delimited
from nofluke.model.errors import UsageError

# The content of each: a dict, the first line's dict, a Document, an Element, an Archive, a Table.
Container = Literal["object", "lines", "array", "xml", "archive", "delimited"]
Contents = dict[Container, Any]

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xml", ".eval")
_TABLE_SUFFIXES = (".csv", ".tsv")


class OtherFileError(UsageError):
    """The file is whole, and is not a report, or not in the format that was asked for."""


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    """The content under each container that the file may be, the likeliest first."""
    start, suffix = _opening(path), path.suffix.lower()
    if start.startswith("PK\x03\x04"):
        with open_archive(path) as archive:
            if "xl/workbook.xml" in archive.names:
                fix = 'Save the sheet as "CSV UTF-8".'
                raise OtherFileError("is an Excel workbook", place=shown(path), fix=fix)
            yield {"archive": archive}
    elif start.startswith("{"):
        yield _json(path, start)
    elif start.startswith("<") and suffix not in _TABLE_SUFFIXES:
        yield {"xml": read_xml(path)}
    elif start.startswith("[") and suffix in (".json", ".jsonl"):
        yield {"array": read_json(path)}
    else:
        yield _delimited(path)


def _opening(path: Path) -> str:
    """Enough of the file to hold its first line and the start of the next."""
    with reading(path):
        if path.exists() and not path.is_file():
            cause, fix = "is not a regular file", "Save the results to a file, and name that."
            raise UsageError(cause, place=shown(path), fix=fix)
        with path.open("rb") as file:
            data = file.read(limits.LINE_CHARACTERS + limits.MIB)
    encoding = detect_encoding(data)
    if not (text := data[len(encoding.mark) :].decode(encoding.name, "replace").lstrip()):
        fix = "Check that the tool that should have written it ran to its end."
        raise UsageError("is empty", place=shown(path), fix=fix)
    return text


def _json(path: Path, start: str) -> Contents:
    first, _, rest = start.replace("\r", "\n").partition("\n")
    if not (first.rstrip().endswith("}") and rest.lstrip().startswith("{")):
        value = parse_json(read_text(path), path)
        return {"object": value, "lines": value}
    try:
        return {"lines": parse_json(first, path)}
    except UsageError:
        return {"lines": {"case": None, "passed": None}}  # the table's reader names each bad line


def _delimited(path: Path) -> Contents:
    try:
        return {"delimited": open_delimited(path)}
    except NoHeaderError as error:
        if error.has_some_columns:
            raise
        if path.suffix.lower() not in _TABLE_SUFFIXES:
            return {}
        cause, place, fix = error.problems[0]
        raise OtherFileError(cause, place=place, fix=fix) from None
