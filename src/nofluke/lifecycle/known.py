"""The case ids that a project has stored, so that a way in can go on using its names."""

from itertools import islice
from pathlib import Path

from nofluke.model.summary import Origin
from nofluke.store.accepted import ACCEPTED_FILE, read_accepted
from nofluke.store.index import entries, summaries

PYTEST_SUITE = "pytest"
_MOST_RUNS_READ = 5


def accepted_ids(folder: Path, suite: str) -> set[str]:
    return set(read_accepted(folder / ACCEPTED_FILE).get(suite, ()))


def recent_ids(suite: str, origin: Origin) -> set[str]:
    """Of the latest runs, and of the latest that a baseline may rest on."""
    found = [entry for entry in entries(suite) if entry.origin == origin]
    sound = islice((entry for entry in found if entry.deepens_baseline), 1)
    runs = summaries(dict.fromkeys([*sound, *found[:_MOST_RUNS_READ]]))
    return {name for run in runs for name in run.cases}
