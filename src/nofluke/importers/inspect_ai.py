"""Inspect's logs: `.json` files, and `.eval` archives, even those of a run that was killed."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field

from nofluke.formats.digest import short_digest
from nofluke.formats.json_files import parse_json
from nofluke.formats.secrets import mask_config
from nofluke.formats.text import shown, text_of
from nofluke.formats.zip_files import Archive
from nofluke.importers.conversions import (
    CACHED_NOTE,
    Times,
    Tokens,
    finite,
    graded_by_scores,
    name_from_content,
    shaped,
)
from nofluke.importers.endings import AttemptEnd, ending_of
from nofluke.importers.registry import Importer, Reader
from nofluke.importers.report import UNEXPLAINED, Report, retry, storable
from nofluke.model.errors import UsageError
from nofluke.model.trial import Attempt, Step
from nofluke.shapes.messages import read_steps
from nofluke.stats.rates import sum_of_known

_TOOL = "Inspect"
_HEADERS = ("header.json", "_journal/start.json")
_MOST_PLANNED = 10_000_000

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": "1", "true": "1", "no": "0", "false": "0"}

# The arguments of `Report.add_attempts` for one sample, or None if it counts as not run.
_Result = dict[str, Any] | None


class _InspectDataset(Struct):
    samples: int | None = None
    sample_ids: list[str | int] | None = None


class _InspectConfig(Struct):
    epochs: Times | None = None


class _InspectEval(Struct):
    task: str
    model: str
    task_id: str | None = None
    task_args_passed: dict[str, Any] | None = None
    dataset: _InspectDataset = field(default_factory=_InspectDataset)
    config: _InspectConfig = field(default_factory=_InspectConfig)


class _InspectStop(Struct):
    id: str | int
    epoch: int


class _InspectEarlyStopping(Struct):
    early_stops: list[_InspectStop] = []


class _InspectResults(Struct):
    early_stopping: _InspectEarlyStopping | None = None


class _InspectHeader(Struct):
    eval: _InspectEval
    status: str = "started"
    results: _InspectResults | None = None


class _InspectScore(Struct):
    value: Any = None


class _InspectMessage(Struct):
    message: str


class _InspectUsage(Struct):
    """`input_tokens` leaves out what was read from or written to the provider's cache."""

    input_tokens: Tokens = 0
    input_tokens_cache_read: Tokens | None = None
    input_tokens_cache_write: Tokens | None = None
    output_tokens: Tokens = 0
    total_cost: float | None = None

    @property
    def all_input(self) -> int:
        cached = (self.input_tokens_cache_read or 0) + (self.input_tokens_cache_write or 0)
        return self.input_tokens + cached


class _InspectChoice(Struct):
    stop_reason: str | None = None


class _InspectOutput(Struct):
    completion: str | None = None
    choices: list[_InspectChoice] = []


class _InspectEvent(Struct):
    event: str
    type: Any = None
    retries: Times | None = None
    error: Any = None
    cache: Any = None


class _InspectSample(Struct):
    id: str | int
    epoch: Times
    input: Any = None
    target: Any = None
    choices: Any = None
    messages: list[Any] = []
    scores: dict[str, _InspectScore] | None = None
    error: _InspectMessage | None = None
    error_retries: list[_InspectMessage] | None = None
    invalidation: Any = None
    events: list[_InspectEvent] = []
    output: _InspectOutput | None = None
    model_usage: dict[str, _InspectUsage] = {}
    total_time: float | None = None


def _recognises(value: dict[str, Any]) -> bool:
    return isinstance(value.get("eval"), dict) and "task" in value["eval"]


def _recognises_archive(archive: Archive) -> bool:
    return any(name in archive.names for name in _HEADERS)


def _read(report: Report, value: Any) -> None:
    header = shaped(value, _InspectHeader, _TOOL, report.place)
    samples = shaped(value.get("samples") or [], list[_InspectSample], _TOOL, report.place)
    _read_log(report, header, samples)


def _read_archive(report: Report, archive: Archive) -> None:
    def member(name: str, shape: type) -> Any:
        inside = report.path / name
        value = parse_json(text_of(archive.read(name), inside), inside)
        return shaped(value, shape, _TOOL, shown(inside))

    first = next(name for name in _HEADERS if name in archive.names)
    names = [n for n in archive.names if n.startswith("samples/") and n.endswith(".json")]
    samples = (member(name, _InspectSample) for name in names)
    _read_log(report, member(first, _InspectHeader), samples)


def _read_log(report: Report, header: _InspectHeader, samples: Iterable[_InspectSample]) -> None:
    spec = header.eval
    # A retried eval keeps its task id, and copies the earlier log's samples.
    report.suite, report.identity = spec.task, spec.task_id
    if header.status != "success":
        report.gaps.append(f'the eval did not finish: its status is "{header.status}".')
    results: dict[str, dict[int, _Result]] = {str(id): {} for id in spec.dataset.sample_ids or []}
    is_numbered = _is_numbered(spec.dataset)
    report.note("The samples are only numbered, so each case is named by its input.", is_numbered)
    identities: dict[str, tuple[str, str]] = {}
    asked: dict[str, tuple[Any, Any]] = {}
    for sample in samples:
        id, question = str(sample.id), _question(sample.input)
        name = name_from_content(question) if is_numbered else id
        identities.setdefault(id, (name, short_digest([question, _wanted(sample)])))
        asked.setdefault(id, (question, sample.target))
        results.setdefault(id, {})[sample.epoch] = _result_of(report, sample)
    stopping = header.results.early_stopping if header.results else None
    stops = {(str(stop.id), stop.epoch) for stop in stopping.early_stops} if stopping else set()
    epochs = range(1, (spec.config.epochs or 1) + 1)
    if len(results) * len(epochs) > _MOST_PLANNED:
        cause = f"plans more than the limit of {_MOST_PLANNED:,} trials"
        raise UsageError(cause, place=report.place, fix="Split the eval.")
    variant = (("task", _task(spec)), ("model", spec.model))
    for id, by_epoch in results.items():
        name, definition = identities.get(id, (id, None))
        case = report.case(name, variant, hash=definition, title=id)
        if case.title != id:  # an earlier sample has the same input, so add the number
            case = report.case(f"{name} ({id})", variant, hash=definition, title=id)
        report.describe(case, *asked.get(id, (None, None)))
        for epoch in sorted({*epochs, *by_epoch}):
            if result := by_epoch.get(epoch):
                report.add_attempts(case, **result)
            else:
                (report.skip if (id, epoch) in stops else report.miss)(case)


def _task(spec: _InspectEval) -> str:
    arguments = sorted(mask_config(spec.task_args_passed or {}).items())
    return " ".join([spec.task, *(f"{key}={value}" for key, value in arguments)])


def _is_numbered(dataset: _InspectDataset) -> bool:
    """Whether the ids are just positions, which Inspect gives to samples that have no id."""
    ids = dataset.sample_ids or []
    most = dataset.samples or len(ids)
    return bool(ids) and all(isinstance(id, int) and 1 <= id <= most for id in ids)


def _question(given: Any) -> Any:
    """A sample's input without the ids of its messages, which change in every run."""
    if isinstance(given, list):
        contents = [item.get("content") if isinstance(item, dict) else item for item in given]
        return contents[0] if len(contents) == 1 else contents
    return given


def _wanted(sample: _InspectSample) -> Any:
    """What a sample expects. For multiple choice, the choices: shuffling changes the letter."""
    return sorted(map(str, sample.choices)) if isinstance(sample.choices, list) else sample.target


def _result_of(report: Report, sample: _InspectSample) -> _Result:
    """Grade a sample, and keep only what its trial needs."""
    if sample.invalidation:
        report.note("Invalidated samples count as trials that did not run ({n}).")
        return None
    if _is_cached(sample.events):
        report.note(CACHED_NOTE)
        return None
    calls = [event for event in sample.events if event.event == "model"]
    if sample.error:
        ending, score = _raised(sample.error.message), None
    else:
        values = [score.value for score in (sample.scores or {}).values()]
        ending, score = graded_by_scores(report, list(_numbers(values)))
    earlier = [_raised(error.message) for error in sample.error_retries or []]
    usage = sample.model_usage.values()
    return {
        "endings": [*earlier, ending],
        "inner_retries": list(_request_retries(calls)),
        "output": storable(sample.output.completion or "") if sample.output else None,
        "steps": _steps(sample.messages),
        "stop_reason": _stop_reason(sample.output),
        "score": score,
        "seconds": finite(sample.total_time),
        "input_tokens": sum_of_known(model.all_input for model in usage),
        "output_tokens": sum_of_known(model.output_tokens for model in usage),
        "cost_usd": sum_of_known(finite(model.total_cost) for model in usage),
    }


def _steps(messages: list[Any]) -> tuple[Step, ...]:
    """The conversation as steps, without the last reply, which is stored as the output."""
    steps = read_steps([_as_chat_message(message) for message in messages])
    return steps[:-1] if steps and steps[-1].kind == "assistant" else steps


def _as_chat_message(message: Any) -> Any:
    """Rewrite Inspect's tool calls, which name the tool under `function`, for `read_steps`."""
    match message:
        case {"tool_calls": [*calls]} if all(isinstance(call, dict) for call in calls):
            named = [
                {
                    "id": call.get("id"),
                    "name": call.get("function"),
                    "arguments": call.get("arguments"),
                }
                for call in calls
            ]
            return message | {"tool_calls": named}
    return message


def _stop_reason(output: _InspectOutput | None) -> str | None:
    reason = output.choices[0].stop_reason if output and output.choices else None
    return reason and storable(reason)


def _raised(message: str) -> AttemptEnd:
    """Classify a sample's error. Inspect puts a provider's error after a dump of the request."""
    if message.startswith(("ModelGenerateError(", "RetryError(")):
        inner = ending_of(message.rpartition("\\n\\n")[2].rpartition(" raised ")[2].strip(">)'\""))
        return AttemptEnd("error", message, inner.fault)
    return ending_of(message, otherwise="error")


def _is_cached(events: list[_InspectEvent]) -> bool:
    """Whether every answer came from Inspect's cache. A scorer's model calls do not count."""
    reads = []
    for event in events:
        if event.event in ("span_begin", "step") and event.type in ("scorers", "scorer"):
            break
        if event.event == "model":
            reads.append(event.cache == "read")
    return bool(reads) and all(reads)


def _request_retries(calls: list[_InspectEvent]) -> Iterator[Attempt]:
    """The retries of the provider's SDK, and Inspect's own: a failed call that is not the last."""
    for number, call in enumerate(calls, 1):
        yield from [retry(UNEXPLAINED)] * (call.retries or 0)
        if isinstance(call.error, str) and number < len(calls):
            fault = ending_of(call.error, type_name="APIError").fault
            yield retry(fault or UNEXPLAINED, call.error)


def _numbers(value: Any) -> Iterator[float | None]:
    """Convert each score to a number as Inspect does, or to None if that cannot be done."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _numbers(part)
        return
    text = str(value)
    try:
        yield _GRADES[text] if text in _GRADES else float(_WORDS.get(text.lower(), text))
    except ValueError:
        yield None


IMPORTER = Importer(
    [Reader("object", _recognises, _read), Reader("archive", _recognises_archive, _read_archive)],
    suffixes=[".eval"],
)
