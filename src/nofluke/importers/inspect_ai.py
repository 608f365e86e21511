"""Inspect's logs: `.eval` archives, also of a run that was killed, and `.json`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from nofluke.formats.digest import short_digest
from nofluke.formats.json_files import parse_json
from nofluke.formats.secrets import mask_config
from nofluke.formats.text import decode, shown
from nofluke.formats.zip_files import Archive
from nofluke.importers.inspect_samples import Sample, Taken, taken_from
from nofluke.importers.report import Report
from nofluke.importers.retried import add_attempts
from nofluke.importers.shapes import (
    Times,
    name_from_content,
    shaped,
)
from nofluke.model.errors import UsageError

_HEADERS = ("header.json", "_journal/start.json")
_MOST_PLANNED = 10_000_000


class _Dataset(Struct):
    samples: int | None = None
    sample_ids: list[str | int] | None = None


class _Config(Struct):
    epochs: Times | None = None


class _Eval(Struct):
    task: str
    model: str
    task_id: str | None = None
    task_args_passed: dict[str, Any] | None = None
    dataset: _Dataset = field(default_factory=_Dataset)
    config: _Config = field(default_factory=_Config)


class _Stop(Struct):
    id: str | int
    epoch: int


class _EarlyStopping(Struct):
    early_stops: list[_Stop] = []


class _Results(Struct):
    early_stopping: _EarlyStopping | None = None


class _Header(Struct):
    eval: _Eval
    status: str = "started"
    results: _Results | None = None


def recognises(value: dict[str, Any]) -> bool:
    return isinstance(value.get("eval"), dict) and "task" in value["eval"]


def recognises_archive(archive: Archive) -> bool:
    return any(name in archive.names for name in _HEADERS)


def read(report: Report, value: Any) -> None:
    header = shaped(value, _Header, "Inspect", shown(report.path))
    _read_log(report, header, shaped(value.get("samples") or [], list[Sample], *_in(report.path)))


def read_archive(report: Report, archive: Archive) -> None:
    def member(name: str) -> Any:
        inside = report.path / name
        return parse_json(decode(archive.read(name), inside)[0], inside)

    first = next(name for name in _HEADERS if name in archive.names)
    names = [n for n in archive.names if n.startswith("samples/") and n.endswith(".json")]
    samples = (shaped(member(name), Sample, *_in(report.path / name)) for name in names)
    _read_log(report, shaped(member(first), _Header, *_in(report.path / first)), samples)


def _in(path: Path) -> tuple[str, str]:
    return "Inspect", shown(path)


def _read_log(report: Report, header: _Header, samples: Iterable[Sample]) -> None:
    spec = header.eval
    # A retried eval keeps its task id, and copies the earlier log's samples.
    report.suite, report.identity = spec.task, spec.task_id
    if header.status != "success":
        report.gaps.append(f'the eval did not finish: its status is "{header.status}".')
    taken: dict[str, dict[int, Taken]] = {str(id): {} for id in spec.dataset.sample_ids or []}
    is_numbered = _is_numbered(spec.dataset)
    report.note("The samples are only numbered, so each case is named by its input.", is_numbered)
    identities: dict[str, tuple[str, str]] = {}
    asked: dict[str, tuple[Any, Any]] = {}
    for sample in samples:
        id, question = str(sample.id), _question(sample.input)
        name = name_from_content(question) if is_numbered else id
        identities.setdefault(id, (name, short_digest([question, _wanted(sample)])))
        asked.setdefault(id, (question, sample.target))
        taken.setdefault(id, {})[sample.epoch] = taken_from(report, sample)
    stopping = header.results.early_stopping if header.results else None
    stops = {(str(stop.id), stop.epoch) for stop in stopping.early_stops} if stopping else set()
    epochs = range(1, (spec.config.epochs or 1) + 1)
    if len(taken) * len(epochs) > _MOST_PLANNED:
        cause = f"plans more than the limit of {_MOST_PLANNED:,} trials"
        raise UsageError(cause, place=shown(report.path), fix="Split the eval.")
    variant = (("task", _task(spec)), ("model", spec.model))
    for id, by_epoch in taken.items():
        name, definition = identities.get(id, (id, None))
        case = report.case(name, variant, hash=definition, title=id)
        if case.title != id:  # nothing but its number tells it from an earlier sample
            case = report.case(f"{name} ({id})", variant, hash=definition, title=id)
        report.describe(case, *asked.get(id, (None, None)))
        for epoch in sorted({*epochs, *by_epoch}):
            if (result := by_epoch.get(epoch)) and result.endings:
                add_attempts(report, case, result.endings, **result.measures)
            else:
                (report.skip if (id, epoch) in stops else report.miss)(case)


def _task(spec: _Eval) -> str:
    arguments = sorted(mask_config(spec.task_args_passed or {}).items())
    return " ".join([spec.task, *(f"{key}={value}" for key, value in arguments)])


def _is_numbered(dataset: _Dataset) -> bool:
    """Inspect gives whole numbers to samples that have no id, by their position."""
    ids = dataset.sample_ids or []
    most = dataset.samples or len(ids)
    return bool(ids) and all(isinstance(id, int) and 1 <= id <= most for id in ids)


def _question(given: Any) -> Any:
    """Without the ids that Inspect draws afresh for messages."""
    if isinstance(given, list):
        contents = [item.get("content") if isinstance(item, dict) else item for item in given]
        return contents[0] if len(contents) == 1 else contents
    return given


def _wanted(sample: Sample) -> Any:
    """A multiple-choice target is a letter, which changes when the choices are shuffled."""
    return sorted(map(str, sample.choices)) if isinstance(sample.choices, list) else sample.target
