"""`nofluke.run` and what it returns."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from nofluke.commands.run import each_with_options, run_suites
from nofluke.formats.env_files import restoring_variables
from nofluke.formats.writes import needing_space
from nofluke.lifecycle.options import RunOptions
from nofluke.model.errors import UsageError
from nofluke.model.summary import EXIT_CODES, Verdict
from nofluke.store.runs import StoredRun
from nofluke.suite.config import MOST_REPEATS
from nofluke.suite.loader import find_suites


@dataclass(frozen=True)
class Result:
    """`summary` is what `--json` prints. `folder` is None for a folder of suites."""

    verdict: Verdict
    exit_code: int
    summary: dict[str, Any]
    folder: Path | None

    def __bool__(self) -> bool:
        """So that `assert nofluke.run(...)` holds only for a pass."""
        return self.verdict == "pass"


def worst_verdict(runs: Sequence[StoredRun]) -> Verdict:
    verdicts = {run.summary.verdict for run in runs}
    return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "untrusted"


def collection_summary(runs: Sequence[StoredRun]) -> dict[str, Any]:
    return {"verdict": worst_verdict(runs), "suites": [run.summary for run in runs]}


def run(
    path: str | os.PathLike[str] = ".",
    *,
    repeats: int | None = None,
    label: str | None = None,
    settings: Mapping[str, Any] | None = None,
    cases: Iterable[str] = (),
    tags: Iterable[str] = (),
    out: str | os.PathLike[str] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    max_trials: int | None = None,
    max_cost: float | None = None,
) -> Result:
    """Run a suite, a folder of suites or one case folder, as `nofluke run` does, printing nothing.

    Raises `UsageError` for bad input. A failing run is a result, not an exception.
    """
    if repeats is not None and not 1 <= repeats <= MOST_REPEATS:
        raise UsageError(f"repeats is {repeats}", fix=f"Give a number from 1 to {MOST_REPEATS:,}.")
    options = RunOptions(
        repeats=repeats,
        label=label,
        overrides=dict(settings or {}),
        cases=(cases,) if isinstance(cases, str) else tuple(cases),
        tags=(tags,) if isinstance(tags, str) else tuple(tags),
        out=None if out is None else Path(out),
        baseline=None if baseline is None else os.fspath(baseline),
        max_trials=max_trials,
        max_cost=max_cost,
    )
    found = find_suites(Path(path))
    with needing_space(), restoring_variables():
        runs = list(run_suites(each_with_options(found, options), options))
    summary = collection_summary(runs) if found.is_collection else runs[0].summary
    verdict = worst_verdict(runs)
    plain = msgspec.json.decode(msgspec.json.encode(summary))
    return Result(
        verdict, EXIT_CODES[verdict], plain, None if found.is_collection else runs[0].folder
    )
