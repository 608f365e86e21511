"""Find the run that a folder, an id or a label names."""

import os
from pathlib import Path

from nofluke.formats.text import shown
from nofluke.model.errors import UsageError
from nofluke.model.words import listed
from nofluke.store.index import ANY_LABEL, Entry, all_entries
from nofluke.store.runs import SUMMARY_FILE, StoredRun, open_run, runs_folder


def find_run(run_name: str | None) -> StoredRun:
    return open_run(find_folder(run_name))


def find_folder(run_name: str | None) -> Path:
    """None is the latest run, and a label its latest run. The start of an id will do."""
    if run_name:
        for path in (Path(run_name), runs_folder() / run_name):
            # os.path answers False for a label that is too long to be a file's name.
            if os.path.isfile(path) or os.path.isfile(path / SUMMARY_FILE):  # noqa: PTH113
                return path
    entries = all_entries()
    if run_name is not None:
        entries = _named(run_name, entries)
    if not entries:
        raise UsageError(
            "there is no run yet" if run_name is None else f'no run is called "{run_name}"',
            place=shown(runs_folder()),
            fix="Give a run folder, or an id or label that `nofluke history` lists.",
        )
    if (latest := entries[0]).problem:
        raise UsageError(
            f"the latest run cannot be read, and an earlier one is no answer: it {latest.problem}",
            place=shown(latest.folder / SUMMARY_FILE),
            fix="Run the suite again, or name the run that you mean by its id.",
        )
    return latest.folder


def _named(run_name: str, entries: list[Entry]) -> list[Entry]:
    if by_id := [entry for entry in entries if entry.run_id == run_name]:
        return by_id
    if any(entry.label == run_name for entry in entries):
        return [
            entry
            for entry in entries
            if entry.label == run_name or (entry.problem and entry.label == ANY_LABEL)
        ]
    begun = [entry for entry in entries if run_name and entry.run_id.startswith(run_name)]
    ids = list(dict.fromkeys(entry.run_id for entry in begun))
    if len(ids) > 1:
        raise UsageError(
            f'{len(ids):,} run ids start with "{run_name}": {listed(ids, 3)}',
            place=shown(runs_folder()),
            fix="Give more of the id.",
        )
    return begun
