"""The hidden first line of our comments: what each is about, and how new it is."""

import re
from typing import NamedTuple

from nofluke.formats.digest import short_digest
from nofluke.model.summary import Summary

_MARKER = re.compile(r"<!-- nofluke (\w+) (\d{1,20}) (\d{1,20}) (\d{1,20}) -->")


class Marker(NamedTuple):
    """`pipeline` is the CI run's id, or 0 if unknown. `started` is in microseconds."""

    topic: str
    pipeline: int
    attempt: int
    started: int

    def __str__(self) -> str:
        return f"<!-- nofluke {' '.join(map(str, self))} -->"

    def is_newer_than(self, other: "Marker") -> bool:
        """A re-run of an old commit starts late, but keeps its low id."""
        if self.pipeline and other.pipeline:
            return self[1:] > other[1:]
        return self.started > other.started


def marker_of(run: Summary, job: str | None) -> Marker:
    pipeline = (run.ci and run.ci.run_id) or ""
    return Marker(
        topic_of(run, job),
        int(pipeline) if re.fullmatch(r"[0-9]{1,20}", pipeline) else 0,
        (run.ci and run.ci.attempt) or 1,
        max(0, round(run.started_at.timestamp() * 1e6)),
    )


def topic_of(run: Summary, job: str | None) -> str:
    """No fingerprint is in it: a push that edits the model must still replace its own comment."""
    asked = run.asked
    suite = [run.suite, run.suite_dir, asked.file]
    return short_digest([*suite, run.label, asked.set, asked.cases, asked.tags, job])


def marker_in(body: str) -> Marker | None:
    found = _MARKER.match(body)
    return Marker(found[1], *map(int, found.groups()[1:])) if found else None
