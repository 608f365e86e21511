"""What every written report is made from."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nofluke.gate.baseline.eligible import deepens_baseline
from nofluke.gate.samples import same_definition, summed
from nofluke.model.summary import Counts, Summary
from nofluke.model.trial import Trial
from nofluke.model.words import counted, percent
from nofluke.store.runs import StoredRun

if TYPE_CHECKING:
    from nofluke.analysis.compare import Comparison

_GREEN_ATTEMPTS_SHOWN = 5
VERDICT_MEANINGS = {
    "pass": "Nothing in this run is a reason to fail it.",
    "fail": "The trials show a failure.",
    "untrusted": "This run cannot be taken as a pass or as a failure.",
}


@dataclass(frozen=True)
class RunView:
    """`earlier` is oldest first. `trials` reads the run's trials afresh at each call.

    `compared` is the comparison's run A.
    """

    run: Summary
    earlier: Sequence[Summary] = ()
    trials: Callable[[], Iterable[Trial]] = tuple
    comparison: "Comparison | None" = None
    folder: Path | None = None
    compared: StoredRun | None = None

    @cached_property
    def recent(self) -> list[Summary]:
        """The runs that a case's recent rate is over: the default branch's, where it has any.
        They have this run's settings, or else the latest, as a baseline does."""
        runs = list(filter(deepens_baseline, self.earlier)) or list(self.earlier)
        alike = [run for run in runs if run.fingerprint.settings == self.run.fingerprint.settings]
        return alike or [r for r in runs if r.fingerprint.settings == runs[-1].fingerprint.settings]

    @property
    def recent_label(self) -> str:
        branch = self.recent[-1].branch if self.recent and deepens_baseline(self.recent[-1]) else ""
        runs = "run" if len(self.recent) == 1 else f"{len(self.recent):,} runs"
        return f"Last {runs} on {branch}" if branch else f"Last {runs}"

    def series(self, name: str, runs: Sequence[Summary]) -> list[Counts | None]:
        """None where a run did not have the case as it is defined now."""
        now = self.run.cases[name].hash
        found = (run.cases.get(name) for run in runs)
        return [case.counts if case and same_definition(case.hash, now) else None for case in found]

    def recent_counts(self, name: str) -> Counts:
        return summed(filter(None, self.series(name, self.recent)))


def run_facts(run: Summary) -> list[str]:
    """Where the run came from, and anything that makes it less than a whole run of a commit."""
    facts = [run.label] if run.label else []
    if run.shard:
        facts.append(f"shard {run.shard.index} of {run.shard.count}")
    elif run.partial:
        facts.append("some cases only")
    if run.ci and run.ci.pull_request is not None:
        facts.append(f"pull request {run.ci.pull_request}")
    facts += [f"branch {run.branch}"] if run.branch else []
    if run.commit:
        facts.append(f"commit {run.commit[:7]}{' with uncommitted changes' if run.dirty else ''}")
    if run.ci and (run.ci.attempt or 0) > 1:
        facts.append(f"attempt {run.ci.attempt}")
    return [*facts, f"run {run.run_id}"]


def commit_name(run: Summary) -> str:
    """A run with uncommitted changes is not that commit's."""
    return f"{run.commit[:7]}{' dirty' if run.dirty else ''}" if run.commit else ""


def run_name(run: Summary) -> str:
    return ", ".join(filter(None, (run.label, commit_name(run), run_date(run))))


def run_date(run: Summary) -> str:
    return f"{run.started_at:%Y-%m-%d %H:%M %Z}".strip()


def split_commands(sentence: str) -> list[str]:
    """Words and commands in turn. Only what is plainly one of our commands counts as one."""
    return re.split(r"`((?:nofluke|pytest --nofluke)(?: [\w ./=:'\[\]-]+)?)`", sentence)


def attempt_rows(run: Summary) -> list[tuple[str, str, str, str]]:
    """Attempt, run id, verdict and pass rate, oldest first and ending with this run. A nightly job
    has many green ones, of which the older share a row."""
    if not run.attempts:
        return []
    older = [past for past in run.attempts if past.verdict == "pass"][:-_GREEN_ATTEMPTS_SHOWN]
    rows = [("", counted(len(older), "older run"), "pass", "")] if older else []
    rows += [
        (str(past.attempt or ""), past.run_id, past.verdict, _rate(past.pass_rate))
        for past in run.attempts
        if past not in older
    ]
    own = f"{(run.ci and run.ci.attempt) or ''} (this one)".strip()
    return [*rows, (own, run.run_id, run.verdict, _rate(run.pass_rate.mean))]


def _rate(rate: float | None) -> str:
    return "unknown" if rate is None else percent(rate)


def source_line(source: str | None) -> tuple[str | None, int | None]:
    path, _, line = (source or "").rpartition(":")
    return (path, int(line)) if path and line.isdecimal() and len(line) < 10 else (source, None)
