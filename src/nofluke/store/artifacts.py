"""Add run folders that were downloaded from a CI host, zipped or not."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from nofluke.formats.text import read_bytes, shown
from nofluke.formats.writes import writing
from nofluke.formats.zip_files import open_archive
from nofluke.model.errors import UsageError
from nofluke.store.evidence import EVIDENCE_FILE
from nofluke.store.journal import EFFECTS_FILE, TRIALS_FILE
from nofluke.store.runs import SUMMARY_FILE, make_home, runs_folder
from nofluke.store.shared_history import Transfer, decode_received, is_news, store_received

# The record of side effects is copied too, since a resumed run could otherwise repeat one.
_JOURNALS = (TRIALS_FILE, EVIDENCE_FILE, EFFECTS_FILE)


def add_runs(path: Path, done: Transfer) -> None:
    """Store the runs at `path`: a summary, a zip file, or a folder with run folders in it."""
    if not path.exists():
        raise UsageError("does not exist", place=shown(path), fix="Check the path.")
    found = 0
    for file, place in _summaries_at(path):
        found += 1
        try:
            _add(file, place, done)
        except UsageError as error:
            done.skip(error)
    if not found:
        fix = "Give a run folder, a folder that holds some, or an artifact's zip file."
        raise UsageError(f"holds no {SUMMARY_FILE}", place=shown(path), fix=fix)


def _summaries_at(path: Path) -> Iterator[tuple[Path, str]]:
    if path.is_dir():
        files = sorted(path.rglob(SUMMARY_FILE))
        yield from ((file, shown(file)) for file in files if _is_plain_file(file))
    elif path.suffix.lower() == ".zip":
        yield from _unzipped(path)
    else:
        yield path, shown(path)


def _unzipped(path: Path) -> Iterator[tuple[Path, str]]:
    """Unpack each run under fixed file names, so that a member named `../x` cannot escape."""
    with open_archive(path) as archive:
        names = {PurePosixPath(name.replace("\\", "/")): name for name in archive.names}
        for member in sorted(member for member in names if member.name == SUMMARY_FILE):
            with tempfile.TemporaryDirectory(prefix="nofluke-") as folder:
                for name in (SUMMARY_FILE, *_JOURNALS):
                    if member.with_name(name) in names:
                        Path(folder, name).write_bytes(archive.read(names[member.with_name(name)]))
                yield Path(folder, SUMMARY_FILE), f"{shown(path)}:{member}"


def _add(file: Path, place: str, done: Transfer) -> None:
    data = read_bytes(file)
    run = decode_received(data, place)
    folder, news = runs_folder() / run.run_id, is_news(run)
    done.total += 1
    # A run pulled from shared history has only its summary, so its journals may still be missing.
    is_same = not news and read_bytes(folder / SUMMARY_FILE) == data
    for name in _JOURNALS if file.name == SUMMARY_FILE else ():
        source, copy = file.with_name(name), folder / name
        if _is_plain_file(source) and (news or (is_same and not copy.exists())):
            make_home()
            with writing(copy):
                folder.mkdir(exist_ok=True)
                shutil.copyfile(source, copy)
    if news:
        store_received(run, data)
        done.added.append(run.run_id)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
