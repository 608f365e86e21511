"""Find and read the results files at a path, so that no result is counted twice."""

import glob
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nofluke.formats import limits
from nofluke.formats.by_suffix import LINES_SUFFIXES, TABLE_SUFFIXES
from nofluke.formats.text import reading, shown
from nofluke.importers.registry import OtherFileError, all_importers, read_report, suffixes
from nofluke.importers.report import Report
from nofluke.model.errors import UsageError
from nofluke.model.words import listed

_APPENDABLE = (*TABLE_SUFFIXES, *LINES_SUFFIXES)


def read_reports(paths: Sequence[Path], format: str | None = None) -> list[Report]:
    """Read every report at the files, folders and globs that a user named."""
    reports = [report for path in paths for report in _read_each(path, files_at(path), format)]
    _refuse_copies(reports)
    _complete_jobs(reports)
    return reports


def read_files(source: Path, files: Iterable[Path], format: str | None) -> list[Report]:
    """Read the given files, which were found at the path `source`."""
    reports = _read_each(source, files, format)
    _complete_jobs(reports)
    return reports


def refuse_if_empty(reports: Sequence[Report]) -> None:
    if any(case.planned for report in reports for case in report.cases.values()):
        return
    causes = [gap.removesuffix(".") for report in reports for gap in report.gaps][:1]
    if not causes and any(report.skipped for report in reports):
        causes = ["every test in it was skipped"]
    raise UsageError(
        ": ".join(["holds no trial", *causes]),
        place=listed([report.place for report in reports], 3),
        fix="Nothing was stored. Check that the tool found its cases and ran them.",
    )


def files_at(path: Path) -> list[Path]:
    """The files that may be reports, at a path that is a file, a folder or a glob."""
    with reading(path):
        if not path.is_dir() and (path.exists() or not any(mark in str(path) for mark in "*?[")):
            return [path]
        matches = [str(path)] if path.is_dir() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = (f for m in map(Path, matches) for f in (_walk(m) if m.is_dir() else [m]))
        return list(dict.fromkeys(found))


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    endings = suffixes()
    finders = [importer.results_in for _, importer in all_importers() if importer.results_in]
    for parent, folders, names in os.walk(folder, onerror=refuse):
        claims = (results_in(names, folders) for results_in in finders)
        if (results := next((each for each in claims if each is not None), None)) is not None:
            folders.clear()
            names = results
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "node_modules")
        wanted = (n for n in names if n.lower().endswith(endings) and not n.startswith("."))
        yield from (Path(parent, name) for name in sorted(wanted))


def _read_each(source: Path, files: Iterable[Path], format: str | None) -> list[Report]:
    """Read each file. In a folder, skip a sound file of another kind, but never a broken one."""
    reports: list[Report] = []
    others = []
    for file in files:
        try:
            reports.append(read_report(file, format))
        except OtherFileError:
            if file == source:
                raise
            others.append(file.name)
    if not reports:
        fix = f"Name a file, or a folder with files that end in {', '.join(suffixes())}."
        raise UsageError("holds no results that nofluke reads", place=shown(source), fix=fix)
    if len(formats := sorted({report.format for report in reports})) > 1:
        raise UsageError(
            f"holds several formats ({', '.join(formats)}), which may show the same trials",
            place=shown(source),
            fix="Choose one with --format, or name the files.",
        )
    if others:
        reports[0].note(f"Not read as results: {listed(sorted(set(others)))}.")
    return reports


def _complete_jobs(reports: Sequence[Report]) -> None:
    """Let each job's file add the trials that have no file of their own, and check the total."""
    names = {report.trial_name for report in reports if report.trial_name}
    for report in reports:
        if report.add_the_rest:
            report.add_the_rest(names)
            report.add_the_rest = None
    for format in {report.format for report in reports if report.promised_trials}:
        alike = [report for report in reports if report.format == format]
        promised = sum(report.promised_trials for report in alike)
        found = sum(case.planned for report in alike for case in report.cases.values())
        if found < promised:
            job = next(report for report in alike if report.promised_trials)
            job.gaps.append(f"the job has {promised:,} trials, and {found:,} were found.")


def _refuse_copies(reports: Sequence[Report]) -> None:
    """Refuse two files with the same results, since a copy is not a new sample."""
    first: dict[object, Report] = {}
    for report in reports:
        for key in (report.identity, report.path.resolve()):
            if key and (other := first.setdefault(key, report)) is not report:
                raise UsageError(
                    f"holds the same results as {other.place}, which would count twice",
                    place=report.place,
                    fix="Name only one of them: the newer, if one continues the other.",
                )


class _FileStamp(NamedTuple):
    size: int
    modified: int
    inode: int


class FilesBefore:
    """The files at a report's path before a runner starts, to tell which ones it then writes.

    Nothing is moved or deleted, since the path is the user's and may name anything.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamps = _stamps(path)
        self._digests = {
            file: _digest_of_start(file, stamp.size)
            for file, stamp in self._stamps.items()
            if stamp.size and file.suffix.lower() in _APPENDABLE
        }

    @property
    def had_files(self) -> bool:
        return bool(self._stamps)

    def written_since(self) -> list[Path]:
        fresh = {f: s for f, s in _stamps(self._path).items() if s != self._stamps.get(f)}
        for file in fresh.keys() & self._digests.keys():
            size = self._stamps[file].size
            if fresh[file].size > size and _digest_of_start(file, size) == self._digests[file]:
                raise UsageError(
                    "was appended to, so its earlier rows would count again",
                    place=shown(file),
                    fix="Have the runner replace the file, or write a new one into a folder.",
                )
        return list(fresh)


def _stamps(path: Path) -> dict[Path, _FileStamp]:
    stamps = {}
    for file in files_at(path):
        with suppress(OSError):
            found = file.stat()
            stamps[file] = _FileStamp(found.st_size, found.st_mtime_ns, found.st_ino)
    return stamps


def _digest_of_start(path: Path, size: int) -> bytes:
    digest = hashlib.sha256()
    with reading(path), path.open("rb") as file:
        while chunk := file.read(min(size, limits.MIB)):
            digest.update(chunk)
            size -= len(chunk)
    return digest.digest()
