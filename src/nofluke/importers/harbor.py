"""Harbor's `result.json`: one for each trial, and one for the job."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from nofluke.formats.text import shown
from nofluke.importers.causes import Ending, ending_of
from nofluke.importers.report import Report
from nofluke.importers.retried import add_attempts
from nofluke.importers.shapes import Tokens, finite, graded_by_scores, shaped

# The agent's own doing. Any other exception is of the sandbox, the verifier or the provider.
_AGENT_FAILURES = {
    "AgentTimeoutError",
    "NonZeroAgentExitCodeError",
    "ContextLengthExceededError",
    "OutputLengthExceededError",
}


class _Agent(Struct):
    name: str | None = None
    model_name: str | None = None


class _Config(Struct):
    agent: _Agent = field(default_factory=_Agent)


class _Usage(Struct):
    n_input_tokens: Tokens | None = None
    n_output_tokens: Tokens | None = None
    cost_usd: float | None = None


class _Verdict(Struct):
    rewards: dict[str, float | None] | None = None


class _Exception(Struct):
    exception_type: str
    exception_message: str = ""


class _Trial(Struct):
    task_name: str
    trial_name: str
    id: str | None = None
    source: str | None = None
    task_checksum: str | None = None
    config: _Config = field(default_factory=_Config)
    agent_info: _Agent = field(default_factory=_Agent)
    agent_result: _Usage | None = None
    verifier_result: _Verdict | None = None
    exception_info: _Exception | None = None


class _Stats(Struct):
    n_retries: int = 0


class _Job(Struct):
    n_total_trials: int
    stats: _Stats
    finished_at: str | None = None


def is_trial(value: dict[str, Any]) -> bool:
    return {"task_name", "trial_name"} <= value.keys()


def recognises(value: dict[str, Any]) -> bool:
    return is_trial(value) or {"n_total_trials", "stats"} <= value.keys()


def results_in(files: Sequence[str], folders: Sequence[str]) -> list[str] | None:
    """In a trial's folder, the verifier's own test reports are not results of the eval."""
    is_trial = "result.json" in files and {"agent", "verifier"} & set(folders)
    return ["result.json"] if is_trial else None


def read(report: Report, value: Any) -> None:
    report.shows_retries = False
    if isinstance(value, dict) and "n_total_trials" in value:
        _read_job(report, shaped(value, _Job, "Harbor", shown(report.path)))
        return
    trial = shaped(value, _Trial, "Harbor", shown(report.path))
    report.suite, report.identity = trial.source, trial.id
    parts = (("agent", trial.agent_info.name), ("model", trial.config.agent.model_name))
    case = report.case(
        trial.task_name,
        tuple((part, name or "none") for part, name in parts),
        hash=trial.task_checksum[:16] if trial.task_checksum else None,
        title=trial.task_name,
    )
    ending, score = _ending(report, trial)
    usage = trial.agent_result or _Usage()
    add_attempts(
        report,
        case,
        [ending],
        score=score,
        input_tokens=usage.n_input_tokens,
        output_tokens=usage.n_output_tokens,
        cost_usd=finite(usage.cost_usd),
    )


def _read_job(report: Report, job: _Job) -> None:
    report.promised_trials = job.n_total_trials
    if job.finished_at is None:
        report.gaps.append("the Harbor job did not finish.")
    report.note(
        "Harbor retried trials and kept only their last attempt ({n}).", job.stats.n_retries
    )


def _ending(report: Report, trial: _Trial) -> tuple[Ending, float | None]:
    rewards = (trial.verifier_result.rewards if trial.verifier_result else None) or {}
    scores = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    if (raised := trial.exception_info) is None or (scores and set(scores) == {1}):
        return graded_by_scores(report, scores)
    name, message = raised.exception_type, raised.exception_message
    if name not in _AGENT_FAILURES:
        return ending_of(message, type_name=name, otherwise="error"), None
    score = graded_by_scores(report, scores)[1] if scores else None
    return Ending("fail", f"{name}: {message}"), score
