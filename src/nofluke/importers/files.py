"""From the paths that a user names to reports, with no result counted twice."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nofluke.formats.text import reading, shown
from nofluke.importers.containers import SUFFIXES, OtherFileError
from nofluke.importers.detect import read_report
from nofluke.importers.readers import ALIASES, FORMATS, READERS
from nofluke.importers.report import Report
from nofluke.model.errors import UsageError, suggest
from nofluke.model.words import listed


def format_named(name: str | None) -> str | None:
    if name is None:
        return None
    if (format := ALIASES.get(name.lower(), name.lower())) not in FORMATS:
        raise UsageError(f'unknown format "{name}"', place="--format", fix=suggest(name, FORMATS))
    return format


def names_one_file(path: Path) -> bool:
    return not path.is_dir() and (path.exists() or not any(mark in str(path) for mark in "*?["))


def files_at(path: Path) -> list[Path]:
    """What may be reports, for a file, a folder or a glob."""
    with reading(path):
        if names_one_file(path):
            return [path]
        matches = [str(path)] if path.is_dir() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = (f for m in map(Path, matches) for f in (_walk(m) if m.is_dir() else [m]))
        return list(dict.fromkeys(found))


def _walk(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        claims = (reader.results_in(names, folders) for reader in READERS if reader.results_in)
        if (results := next((each for each in claims if each is not None), None)) is not None:
            folders.clear()
            names = results
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "node_modules")
        wanted = (n for n in names if n.lower().endswith(SUFFIXES) and not n.startswith("."))
        yield from (Path(parent, name) for name in sorted(wanted))


def read_reports(paths: Sequence[Path], format: str | None = None) -> list[Report]:
    reports: list[Report] = []
    try:
        for path in paths:
            reports += _read_each(path, files_at(path), format)
        refuse_copies(reports)
        _complete(reports)
    except BaseException:
        close(reports)
        raise
    return reports


def read_files(source: Path, files: Iterable[Path], format: str | None) -> list[Report]:
    reports = _read_each(source, files, format)
    _complete(reports)
    return reports


def _read_each(source: Path, files: Iterable[Path], format: str | None) -> list[Report]:
    """In a folder, a whole file of another kind is passed over. A broken one never is."""
    reports: list[Report] = []
    others = []
    try:
        for file in files:
            try:
                reports.append(read_report(file, format))
            except OtherFileError:
                if file == source:
                    raise
                others.append(file.name)
        _check_together(source, reports)
    except BaseException:
        close(reports)
        raise
    if others:
        reports[0].note(f"Not read as results: {listed(sorted(set(others)))}.")
    return reports


def _check_together(source: Path, reports: list[Report]) -> None:
    if not reports:
        fix = f"Name a file, or a folder with files that end in {', '.join(SUFFIXES)}."
        raise UsageError("holds no results that nofluke reads", place=shown(source), fix=fix)
    if len(formats := sorted({report.format for report in reports})) > 1:
        raise UsageError(
            f"holds several formats ({', '.join(formats)}), which may show the same trials",
            place=shown(source),
            fix="Choose one with --format, or name the files.",
        )


def _complete(reports: Sequence[Report]) -> None:
    """A file for a whole job adds the trials that have no file of their own, and counts them."""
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


def refuse_if_empty(reports: Sequence[Report]) -> None:
    if any(case.planned for report in reports for case in report.cases.values()):
        return
    causes = [gap.removesuffix(".") for report in reports for gap in report.gaps][:1]
    if not causes and any(report.skipped for report in reports):
        causes = ["every test in it was skipped"]
    raise UsageError(
        ": ".join(["holds no trial", *causes]),
        place=listed([shown(report.path) for report in reports], 3),
        fix="Nothing was stored. Check that the tool found its cases and ran them.",
    )


def refuse_copies(reports: Sequence[Report], *, by_path: bool = True) -> None:
    """A stored result is never a new sample."""
    first: dict[object, Report] = {}
    for report in reports:
        for key in (report.identity, report.path.resolve() if by_path else None):
            if key and (other := first.setdefault(key, report)) is not report:
                raise UsageError(
                    f"holds the same results as {shown(other.path)}, which would count twice",
                    place=shown(report.path),
                    fix="Name only one of them: the newer, if one continues the other.",
                )


def close(reports: Iterable[Report]) -> None:
    for report in reports:
        report.close()
