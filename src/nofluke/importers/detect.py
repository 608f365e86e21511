"""Find the reader that handles a file's content, and read it."""

from pathlib import Path

from nofluke.formats.text import shown
from nofluke.importers.containers import Contents, OtherFileError, opened
from nofluke.importers.readers import FORMATS, READERS, Reader
from nofluke.importers.report import Report


def read_report(path: Path, format: str | None = None) -> Report:
    report = Report(path)
    try:
        with opened(path) as contents:
            reader = _reader(path, contents, format)
            report.format = reader.format
            reader.read(report, contents[reader.container])
    except BaseException:
        report.close()
        raise
    return report


def _reader(path: Path, contents: Contents, wanted: str | None) -> Reader:
    """The format that was asked for, if the content fits it, or else the first that fits."""
    for container, content in contents.items():
        able = [r for r in READERS if r.container == container and r.handles(content)]
        if chosen := next((r for r in able if wanted in (None, r.format)), None):
            return chosen
        if able:
            cause, fix = f"is in the format {able[0].format}, not {wanted}", "Leave --format out."
            raise OtherFileError(cause, place=shown(path), fix=fix)
    raise OtherFileError(
        "is in no format that nofluke reads",
        place=shown(path),
        fix=f"It reads these: {', '.join(FORMATS)}.\n"
        "A table is CSV, TSV or JSONL with the columns case, trial and passed.",
    )
