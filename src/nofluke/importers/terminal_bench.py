"""terminal-bench 1's `results.json`: one for the run, and one for each trial."""

from collections.abc import Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from nofluke.formats.digest import short_digest
from nofluke.importers.conversions import Times, Tokens, seconds_between, shaped, side_file
from nofluke.importers.endings import PASSED, AttemptEnd
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import Report, variant_of

_TOOL = "terminal-bench"
_METADATA = "run_metadata.json"


class _TbenchTrial(Struct):
    task_id: str
    is_resolved: bool | None
    id: str | None = None
    trial_name: str | None = None
    instruction: str | None = None
    failure_mode: str | None = None
    parser_results: dict[str, str] | None = None
    total_input_tokens: Tokens | None = None
    total_output_tokens: Tokens | None = None
    agent_started_at: str | None = None
    agent_ended_at: str | None = None


class _TbenchRun(Struct):
    results: list[_TbenchTrial]
    id: str | None = None


class _TbenchMetadata(Struct):
    agent_name: str | None = None
    model_name: str | None = None
    dataset_name: str | None = None
    task_ids: list[str] | None = None
    n_attempts: Times = 1


def _recognises(value: dict[str, Any]) -> bool:
    results = value.get("results")
    if not isinstance(results, list):
        return _is_trial(value)
    return _is_trial(results[0]) if results else "n_resolved" in value


def _results_in(files: Sequence[str], folders: Sequence[str]) -> list[str] | None:
    """Read only `results.json`: a run's file covers its trials, and the rest are logs."""
    is_ours = {_METADATA, "tb.lock"} & set(files) or {"agent-logs", "panes"} & set(folders)
    return ["results.json"] if is_ours and "results.json" in files else None


def _read(report: Report, value: Any) -> None:
    report.shows_retries = False
    if "results" not in value:
        trial = shaped(value, _TbenchTrial, _TOOL, report.place)
        report.identity, report.trial_name = trial.id, trial.trial_name
        _add(report, _metadata(report.path.resolve().parent.parent.parent), trial)
        return
    run, about = shaped(value, _TbenchRun, _TOOL, report.place), _metadata(report.path.parent)
    report.identity = run.id
    report.promised_trials = len(about.task_ids or ()) * about.n_attempts
    report.add_the_rest = partial(_add_from_run, report, about, run)


def _is_trial(value: Any) -> bool:
    return isinstance(value, dict) and {"task_id", "is_resolved"} <= value.keys()


def _metadata(folder: Path) -> _TbenchMetadata:
    return side_file(folder / _METADATA, _TbenchMetadata, _TOOL) or _TbenchMetadata()


def _add_from_run(
    report: Report, about: _TbenchMetadata, run: _TbenchRun, read_elsewhere: Set[str]
) -> None:
    for trial in run.results:
        if trial.trial_name not in read_elsewhere:
            _add(report, about, trial)


def _add(report: Report, about: _TbenchMetadata, trial: _TbenchTrial) -> None:
    report.suite = about.dataset_name
    variant = variant_of(agent=about.agent_name, model=about.model_name)
    case = report.case(trial.task_id, variant, title=trial.task_id)
    if trial.instruction:
        case.hash = case.hash or short_digest(trial.instruction)
        report.describe(case, trial.instruction)
    report.add_attempts(
        case,
        [_ending(trial)],
        seconds=seconds_between(trial.agent_started_at, trial.agent_ended_at),
        # terminal-bench writes 0 for an agent whose tokens it cannot see.
        input_tokens=trial.total_input_tokens or None,
        output_tokens=trial.total_output_tokens or None,
    )


def _ending(trial: _TbenchTrial) -> AttemptEnd:
    if trial.is_resolved:
        return PASSED
    mode = None if trial.failure_mode in ("unset", "none") else trial.failure_mode
    if trial.is_resolved is None:
        return AttemptEnd("error", f"{mode or 'unknown'}: the task's tests gave no result.")
    failed = [name for name, status in (trial.parser_results or {}).items() if status != "passed"]
    parts = [mode, f"Failed: {', '.join(failed)}" if failed else None]
    return AttemptEnd("fail", ". ".join(filter(None, parts)))


IMPORTER = Importer([Reader("object", _recognises, _read)], results_in=_results_in)
