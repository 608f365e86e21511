"""The table of importers, and the choice of one for a file.

To add an importer, write a module in this package that defines `IMPORTER`, and give it a line in
`IMPORTERS`. This module knows only containers, such as JSON and XML. Which tool wrote a file is
for the importers to say.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nofluke.formats import limits
from nofluke.formats.by_suffix import LINES_SUFFIXES, TABLE_SUFFIXES
from nofluke.formats.json_files import parse_json, read_json
from nofluke.formats.text import decoded, read_text, reading, shown
from nofluke.formats.xml_files import read_xml
from nofluke.formats.zip_files import open_archive
from nofluke.importers.report import Report
from nofluke.model.errors import UsageError, suggest

# Each format's name and module. They are asked in this order, and imported only when asked.
# "table" refuses any .csv that it cannot read, so put another tool's CSV format before it.
IMPORTERS = {
    "table": "table",
    "junit": "junit",
    "ctrf": "ctrf",
    "vitest": "vitest",
    "inspect": "inspect_ai",
    "promptfoo": "promptfoo",
    "deepeval": "deepeval",
    "pydantic-evals": "pydantic_evals",
    "harbor": "harbor",
    "terminal-bench": "terminal_bench",
    "lm-eval": "lm_eval",
}

# The kinds of file, each with the content that a reader is given.
Container = Literal[
    "object",  # one JSON object: its dict
    "lines",  # JSON Lines: the first line's dict, and the reader streams the file itself
    "damaged lines",  # JSON Lines whose first line cannot be parsed: the path
    "array",  # a JSON array: its Document
    "xml",  # the root Element
    "archive",  # a zip file: its Archive
    "text",  # anything else: the path
]
_SUFFIXES = (*TABLE_SUFFIXES, *LINES_SUFFIXES, ".json", ".xml")


class Reader(NamedTuple):
    """How an importer recognises and reads its files in one kind of container.

    `recognises` may raise a `UsageError`, to say what is wrong with a file that nearly fits.
    """

    container: Container
    recognises: Callable[[Any], bool]
    read: Callable[[Report, Any], None]


class Importer(NamedTuple):
    """All that nofluke knows of one format.

    `aliases` are other names for it in `--format`, and `suffixes` any unusual ones that its files
    have. `results_in` is for a tool that writes folders. Given the names of a folder's files and
    subfolders, it returns the only files that hold results, or None if the folder is not its own.
    """

    readers: Sequence[Reader]
    aliases: Sequence[str] = ()
    suffixes: Sequence[str] = ()
    results_in: Callable[[Sequence[str], Sequence[str]], list[str] | None] | None = None


class OtherFileError(UsageError):
    """The file is sound, but is not a report, or is not in the format that was asked for."""


def read_report(path: Path, format: str | None = None) -> Report:
    report = Report(path)
    with _opened(path) as contents:
        report.format, reader = _choose_reader(path, contents, format)
        reader.read(report, contents[reader.container])
    return report


def all_importers() -> Iterator[tuple[str, Importer]]:
    for format, module in IMPORTERS.items():
        yield format, import_module(f"nofluke.importers.{module}").IMPORTER


def format_named(name: str | None) -> str | None:
    """The format that the value of `--format` stands for."""
    if name is None:
        return None
    for format, importer in all_importers():
        if name.lower() in (format, *importer.aliases):
            return format
    raise UsageError(f'unknown format "{name}"', place="--format", fix=suggest(name, IMPORTERS))


def suffixes() -> tuple[str, ...]:
    """The suffixes of the files that are read from a folder."""
    return (*_SUFFIXES, *(suffix for _, each in all_importers() for suffix in each.suffixes))


def _choose_reader(
    path: Path, contents: dict[Container, Any], wanted: str | None
) -> tuple[str, Reader]:
    """The first format that recognises the file, or the `wanted` one if it does."""
    for container, content in contents.items():
        other = None
        for format, importer in all_importers():
            for reader in importer.readers:
                if reader.container == container and reader.recognises(content):
                    if wanted in (None, format):
                        return format, reader
                    other = other or format
        if other:
            cause = f"is in the format {other}, not {wanted}"
            raise OtherFileError(cause, place=shown(path), fix="Leave --format out.")
    raise OtherFileError(
        "is in no format that nofluke reads",
        place=shown(path),
        fix=f"It reads these: {', '.join(IMPORTERS)}.\n"
        "A table is CSV, TSV or JSONL with the columns case, trial and passed.",
    )


@contextmanager
def _opened(path: Path) -> Iterator[dict[Container, Any]]:
    """The file's content as each container that it may be, the likeliest first."""
    start, suffix = _start_of(path), path.suffix.lower()
    if start.startswith("PK\x03\x04"):
        with open_archive(path) as archive:
            if "xl/workbook.xml" in archive.names:
                fix = 'Save the sheet as "CSV UTF-8".'
                raise OtherFileError("is an Excel workbook", place=shown(path), fix=fix)
            yield {"archive": archive}
    elif start.startswith("{"):
        yield _json_contents(path, start)
    elif start.startswith("<") and suffix not in TABLE_SUFFIXES:
        yield {"xml": read_xml(path)}
    elif start.startswith("[") and suffix in (".json", ".jsonl"):
        yield {"array": read_json(path)}
    else:
        yield {"text": path}


def _start_of(path: Path) -> str:
    """Enough of the file to hold its first line and the start of the next."""
    with reading(path):
        if path.exists() and not path.is_file():
            cause, fix = "is not a regular file", "Save the results to a file, and name that."
            raise UsageError(cause, place=shown(path), fix=fix)
        with path.open("rb") as file:
            data = file.read(limits.LINE_CHARACTERS + limits.MIB)
    if not (text := decoded(data, "replace").lstrip()):
        fix = "Check that the tool that should have written it ran to its end."
        raise UsageError("is empty", place=shown(path), fix=fix)
    return text


def _json_contents(path: Path, start: str) -> dict[Container, Any]:
    first, _, rest = start.replace("\r", "\n").partition("\n")
    if not (first.rstrip().endswith("}") and rest.lstrip().startswith("{")):
        value = parse_json(read_text(path), path)
        return {"object": value, "lines": value}
    try:
        return {"lines": parse_json(first, path)}
    except UsageError:
        return {"damaged lines": path}
