"""The jobs of finished runs, kept so that a second audit fetches only what is new.

A line is added as each run arrives, so an audit that is cut short loses nothing. A line that
cannot be read is a run to fetch again.
"""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from nofluke.audit.triage.history import Job, Run
from nofluke.formats.atomic import writing
from nofluke.formats.digest import short_digest


class _Entry(msgspec.Struct):
    run: int
    attempt: int
    updated: datetime | None
    jobs: tuple[Job, ...]


class JobCache:
    def __init__(self, folder: Path, api_url: str, repository: str) -> None:
        self._path = folder / f"jobs-{short_digest([api_url, repository.lower()])}.jsonl"
        self._entries: dict[int, _Entry] = {}
        decoder = msgspec.json.Decoder(_Entry)
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    entry = decoder.decode(line)
                    self._entries[entry.run] = entry

    def jobs_of(self, run: Run) -> tuple[Job, ...] | None:
        entry = self._entries.get(run.id)
        if entry and not run.unfinished and (entry.attempt, entry.updated) == _version(run):
            return entry.jobs
        return None

    def keep(self, run: Run, jobs: tuple[Job, ...]) -> None:
        if run.unfinished or any(job.conclusion is None for job in jobs):
            return
        # The newline comes first, to close a line that an earlier audit left half written.
        line = b"\n" + msgspec.json.encode(_Entry(run.id, *_version(run), jobs))
        with writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(line)


def _version(run: Run) -> tuple[int, datetime | None]:
    return run.attempt, run.updated
