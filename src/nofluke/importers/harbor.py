"""Harbor's `result.json` files: one for each trial, and one for the job."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import partial
from typing import Any

from msgspec import Struct, field

from nofluke.importers.conversions import Tokens, finite, graded_by_scores, seconds_between, shaped
from nofluke.importers.endings import AttemptEnd, ending_of
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import Report, variant_of
from nofluke.stats.rates import sum_of_known

# A trial's name is this many characters of its task's name, and then a random part.
_TASK_NAME_CHARACTERS = 32

# The exceptions that void a reward in Harbor 0.26, for files that do not say so themselves.
_VOID_THE_REWARD = {
    "APIConnectionError",
    "APIError",
    "APIResponseValidationError",
    "AddTestsDirError",
    "AgentAuthenticationError",
    "AgentSetupTimeoutError",
    "ApiConnectionClosedError",
    "ApiConnectionError",
    "ApiError",
    "ApiInternalServerError",
    "ApiOverloadedError",
    "ApiProviderResourceNotFoundError",
    "ApiRateLimitError",
    "ApiResponseStalledError",
    "ApiUsageLimitError",
    "AuthenticationError",
    "BadRequestError",
    "BudgetExceededError",
    "CancelledError",
    "DownloadVerifierDirError",
    "DspyImportError",
    "EnvironmentStartTimeoutError",
    "GKEExecStreamClosedError",
    "GKEPodNotFoundError",
    "HealthcheckError",
    "InternalServerError",
    "MemoryLimitExceededError",
    "MissingExtraError",
    "ModelNotFoundError",
    "NetworkConnectionError",
    "NotFoundError",
    "PermissionDeniedError",
    "RateLimitError",
    "RegradeError",
    "RewardFileEmptyError",
    "RewardFileNotFoundError",
    "RuntimeRequestError",
    "SSHAccessError",
    "SandboxBuildFailedError",
    "SandboxLikelyOutOfMemoryError",
    "ServiceOperationsUnsupportedError",
    "ServiceUnavailableError",
    "Timeout",
    "UnknownApiError",
    "UnprocessableEntityError",
    "UnsupportedModelParametersError",
    "UnsupportedParamsError",
    "VercelScopeError",
    "VerifierOutputParseError",
    "VerifierTimeoutError",
}

# These are the agent's own doing, so the trial has failed even if no verifier ran.
_AGENT_FAILURES = {
    "AgentSafetyRefusalError",
    "AgentTimeoutError",
    "ContentPolicyViolationError",
    "ContextLengthExceededError",
    "ContextWindowExceededError",
    "NonZeroAgentExitCodeError",
    "OutputLengthExceededError",
    "OutputTokenExceededError",
}


class _HarborAgent(Struct):
    name: str | None = None
    model_name: str | None = None


class _HarborConfig(Struct):
    agent: _HarborAgent = field(default_factory=_HarborAgent)


class _HarborUsage(Struct):
    n_input_tokens: Tokens | None = None
    n_output_tokens: Tokens | None = None
    cost_usd: float | None = None


class _HarborVerdict(Struct):
    rewards: dict[str, float | None] | None = None


class _HarborPolicy(Struct):
    has_valid_reward: bool | None = None


class _HarborException(Struct):
    exception_type: str
    exception_message: str = ""
    policy: _HarborPolicy | None = None
    policy_override: _HarborPolicy | None = None

    @property
    def voids_the_reward(self) -> bool:
        for policy in (self.policy_override, self.policy):
            if policy and policy.has_valid_reward is not None:
                return not policy.has_valid_reward
        return self.exception_type in _VOID_THE_REWARD


class _HarborTiming(Struct):
    started_at: str | None = None
    finished_at: str | None = None


class _HarborStep(Struct):
    agent_result: _HarborUsage | None = None
    agent_execution: _HarborTiming | None = None
    exception_info: _HarborException | None = None


class _HarborTrial(_HarborStep, kw_only=True):
    task_name: str
    trial_name: str
    id: str | None = None
    source: str | None = None
    task_checksum: str | None = None
    config: _HarborConfig = field(default_factory=_HarborConfig)
    agent_info: _HarborAgent = field(default_factory=_HarborAgent)
    verifier_result: _HarborVerdict | None = None
    step_results: list[_HarborStep] | None = None
    reward_valid: bool | None = None


class _HarborEval(Struct):
    """The names of trials, grouped by a reward's name and value, and by type of exception."""

    reward_stats: dict[str, dict[str, list[str]]] = {}
    exception_stats: dict[str, list[str]] = {}


class _HarborStats(Struct):
    n_retries: int = 0
    evals: dict[str, _HarborEval] = {}


class _HarborJob(Struct):
    n_total_trials: int
    stats: _HarborStats
    id: str | None = None
    finished_at: str | None = None
    trial_results: list[_HarborTrial] = []


def _recognises(value: dict[str, Any]) -> bool:
    is_trial = {"task_name", "trial_name"} <= value.keys()
    return is_trial or {"n_total_trials", "stats"} <= value.keys()


def _results_in(files: Sequence[str], folders: Sequence[str]) -> list[str] | None:
    """Read only `result.json` in a trial's folder: the verifier's test reports are not results."""
    is_trial = "result.json" in files and {"agent", "verifier", "steps"} & set(folders)
    return ["result.json"] if is_trial else None


def _read(report: Report, value: Any) -> None:
    report.shows_retries = False
    if "n_total_trials" in value:
        _read_job(report, shaped(value, _HarborJob, "Harbor", report.place))
        return
    trial = shaped(value, _HarborTrial, "Harbor", report.place)
    report.identity, report.trial_name = trial.id, trial.trial_name
    _add(report, trial)


def _add(report: Report, trial: _HarborTrial) -> None:
    report.suite = trial.source
    agent, model = trial.agent_info.name or "none", trial.config.agent.model_name or "none"
    variant = variant_of(agent=agent, model=model)
    checksum = trial.task_checksum[:16] if trial.task_checksum else None
    case = report.case(trial.task_name, variant, hash=checksum, title=trial.task_name)
    ending, score = _ending(report, trial)
    steps = [trial] if trial.agent_result else trial.step_results or [trial]
    used = [step.agent_result for step in steps if step.agent_result]
    timings = [step.agent_execution for step in steps if step.agent_execution]
    report.add_attempts(
        case,
        [ending],
        score=score,
        seconds=sum_of_known(seconds_between(one.started_at, one.finished_at) for one in timings),
        input_tokens=sum_of_known(usage.n_input_tokens for usage in used),
        output_tokens=sum_of_known(usage.n_output_tokens for usage in used),
        cost_usd=finite(sum_of_known(finite(usage.cost_usd) for usage in used)),
    )


def _read_job(report: Report, job: _HarborJob) -> None:
    report.identity, report.promised_trials = job.id, job.n_total_trials
    report.add_the_rest = partial(_add_from_job, report, job)
    if job.finished_at is None:
        report.gaps.append("the Harbor job did not finish.")
    report.note(
        "Harbor retried trials and kept only their last attempt ({n}).", job.stats.n_retries
    )


def _add_from_job(report: Report, job: _HarborJob, read_elsewhere: Set[str]) -> None:
    """Add the trials from the job's file, unless any of them had a file of its own.

    A trial's own file has more detail and the task's full name, so the two are never mixed.
    """
    trials = job.trial_results or [t for item in job.stats.evals.items() for t in _listed(*item)]
    if any(trial.trial_name in read_elsewhere for trial in trials):
        return
    for trial in trials:
        _add(report, trial)
    if trials and not job.trial_results:
        report.note(
            "A Harbor job's own file has no tokens or times for a trial, and only the first "
            f"{_TASK_NAME_CHARACTERS} characters of a task's name. The job's folder has them all."
        )


def _listed(key: str, stats: _HarborEval) -> Iterator[_HarborTrial]:
    """Rebuild trials from a job's statistics. `key` is `agent__[model__]dataset`."""
    agent, _, rest = key.partition("__")
    model, _, dataset = rest.rpartition("__")
    rewards: dict[str, dict[str, float | None]] = defaultdict(dict)
    raised: dict[str, list[_HarborStep]] = defaultdict(list)
    for reward, by_value in stats.reward_stats.items():
        for value, names in by_value.items():
            for name in names:
                rewards[name][reward] = _number(value)
    for kind, names in stats.exception_stats.items():
        for name in names:
            raised[name].append(_HarborStep(exception_info=_HarborException(kind)))
    for name in sorted({*rewards, *raised}):
        yield _HarborTrial(
            task_name=name.rpartition("__")[0] or name,
            trial_name=name,
            source=None if dataset == "adhoc" else dataset or None,
            config=_HarborConfig(_HarborAgent(model_name=model)),
            agent_info=_HarborAgent(agent),
            verifier_result=_HarborVerdict(rewards.get(name)),
            step_results=raised.get(name),
        )


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _ending(report: Report, trial: _HarborTrial) -> tuple[AttemptEnd, float | None]:
    rewards = (trial.verifier_result.rewards if trial.verifier_result else None) or {}
    scores = [rewards["reward"]] if "reward" in rewards else list(rewards.values())
    raised = [s.exception_info for s in (trial, *(trial.step_results or ())) if s.exception_info]
    voiding = [exception for exception in raised if exception.voids_the_reward]
    if scores and (not voiding if trial.reward_valid is None else trial.reward_valid):
        ending, score = graded_by_scores(report, scores)
        return _failure(raised[0]) if raised and ending.outcome == "fail" else ending, score
    if not raised:
        return graded_by_scores(report, [])
    cause = (voiding or raised)[0]
    if not (scores or voiding) and cause.exception_type in _AGENT_FAILURES:
        return _failure(cause), None
    ending = ending_of(cause.exception_message, type_name=cause.exception_type)
    return ending._replace(outcome="error"), None


def _failure(raised: _HarborException) -> AttemptEnd:
    return AttemptEnd("fail", f"{raised.exception_type}: {raised.exception_message}")


IMPORTER = Importer([Reader("object", _recognises, _read)], results_in=_results_in)
