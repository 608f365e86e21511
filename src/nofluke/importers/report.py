"""What one results file says: its cases, their trials, and what it cannot tell.

An importer fills a `Report`. Trials wait in a temporary file, so a large report costs memory only
for its cases, and nothing is stored until every file has been read whole.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.mask import excerpt, masked
from nofluke.formats.storable import abridged_data, abridged_steps, plain_data
from nofluke.formats.text import shown
from nofluke.formats.writes import writing
from nofluke.importers.endings import AttemptEnd
from nofluke.model.trial import Attempt, Outcome, Phase, Step, Trial
from nofluke.model.words import shortened
from nofluke.retry.kinds import MISSING_KEY

# What a case ran on, as pairs such as ("provider", "openai:gpt-4o"). A part enters the case's id
# only if the import has several values for it.
Variant = tuple[tuple[str, str], ...]
CaseKey = str | tuple[str, Variant]

_LONGEST_MESSAGE = 2000
_BATCH = 1000
_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(list[tuple[int, Trial]])

MOST_ATTEMPTS = 10_000

# Reasons for a retry, besides the kinds of transport fault.
AFTER_FAILURE, UNEXPLAINED = "failure", "unknown"

_RETRIED_AWAY = (
    "Failed attempts that the tool retried away count as failures ({n}). Rates come from first "
    "attempts, and the later ones are kept as extra trials."
)
_NO_CAUSE = (
    "The report does not say why some attempts were retried ({n}). "
    "None is taken for a transport fault, so the true rate may be higher."
)


class ListedCase(Struct, gc=False):
    """A case as one report lists it.

    `title` and `file` are the names by which the tool that ran the case can select it again.
    """

    index: int
    name: str
    variant: Variant = ()
    group: str | None = None
    hash: str | None = None
    title: str | None = None
    file: str | None = None
    planned: int = 0
    shows_retries: bool = True
    must_pass: bool = False
    is_described: bool = False


class _Spool:
    """Lines of JSON, which move from memory to a temporary file once there are many.

    The file has no name, and is closed when the spool is dropped, so no caller has to close it.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(limits.MIB)  # noqa: SIM115
        weakref.finalize(self, self._discard, self._file)

    def write(self, value: object) -> None:
        with writing(Path(gettempdir())):
            self._file.write(_ENCODER.encode(value) + b"\n")

    def lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(self._file)

    @staticmethod
    def _discard(file: IO[bytes]) -> None:
        with suppress(OSError):  # Closing writes out the buffer, which fails on a full disk.
            file.close()


class Report:
    """The cases and trials of one file.

    `suite` is the tool's name for what it ran, and `identity` its id for this one run, by which a
    copy is caught. `notes` counts how often each remark applied. `gaps` say why the results may be
    incomplete, and keep the verdict from passing. `skipped` holds the indexes of the cases that the
    tool chose not to run. `not_metrics` names metrics to drop from trials already added.
    `repeats`, if set, gives each trial its final number, in the order that they were added.

    Some tools write a file for each trial, and one for the whole job. A trial's file sets
    `trial_name`. The job's file sets `promised_trials`, and `add_the_rest`, which is called at the
    end with the names of the trials that had their own file.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.place = path, shown(path)
        self.format = ""
        self.suite: str | None = None
        self.identity: str | None = None
        self.cases: dict[CaseKey, ListedCase] = {}
        self.skipped: set[int] = set()
        self.shows_retries = True
        self.has_failure = False
        self.promised_trials = 0
        self.trial_name: str | None = None
        self.add_the_rest: Callable[[Set[str]], None] | None = None
        self.not_metrics: set[str] = set()
        self.notes = Counter[str]()
        self.gaps: list[str] = []
        self.repeats: Sequence[int] | None = None
        self._batch: list[tuple[int, Trial]] = []
        self._trials, self._descriptions = _Spool(), _Spool()

    def case(self, name: str, variant: Variant = (), **facts: Any) -> ListedCase:
        """The case with this name and variant. `facts` are used only if it is new."""
        key = (name, variant) if variant else name
        if (case := self.cases.get(key)) is None:
            case = self.cases[key] = ListedCase(len(self.cases), name, variant, **facts)
        return case

    def add(
        self,
        case: ListedCase,
        outcome: Outcome,
        *,
        phase: Phase = "planned",
        message: str | None = None,
        output: str | None = None,
        steps: Sequence[Step] = (),
        **measures: Any,
    ) -> None:
        """Add one trial. `measures` are further fields of `Trial`."""
        case.planned += phase == "planned"
        self.has_failure |= outcome != "pass"
        if message:
            measures["message"] = _safe_message(message)
        if output:
            measures["output"] = storable(excerpt(output, limits.STORED_OUTPUT_CHARACTERS))
        if steps:
            safe = msgspec.convert(masked(plain_data(steps)), list[Step])
            measures["steps"] = abridged_steps(safe)
        self._batch.append((case.index, Trial("", case.planned, outcome, phase, **measures)))
        if len(self._batch) == _BATCH:
            self._flush()

    def add_attempts(
        self,
        case: ListedCase,
        endings: Sequence[AttemptEnd],
        *,
        inner_retries: Sequence[Attempt] = (),
        **measures: Any,
    ) -> None:
        """Add the attempts that a tool made at one result, undoing its retry-until-pass.

        Every ending but the last was retried, and is a trial unless it was a transport fault. Only
        the first trial counts as planned. The later ones were taken because it failed, and stop at
        the first pass, so they would lift the rate: they are kept as extra trials. If no attempt
        was graded, all are errors, so that an outage puts no failures in a baseline.
        `inner_retries` and `measures` belong to the last attempt.
        """
        *earlier, last = endings
        graded = any(ending.outcome in ("pass", "fail") for ending in endings)
        phase: Phase = "planned"
        faults: list[Attempt] = []
        for ending in earlier:
            if ending.fault:
                faults.append(retry(ending.fault, ending.message))
                continue
            attempts = (*faults, retry(AFTER_FAILURE if ending.outcome else UNEXPLAINED))
            outcome: Outcome = "fail" if graded else "error"
            self.add(case, outcome, phase=phase, message=ending.message, attempts=attempts)
            self.note(_RETRIED_AWAY, graded)
            self.note(_NO_CAUSE, ending.outcome is None)
            phase, faults = "confirmation", []
        faults += inner_retries
        if faults or last.fault:
            stops = last.fault == MISSING_KEY
            measures["attempts"] = (*faults, Attempt(last.fault, "stopped_run" if stops else None))
        self.add(case, last.outcome or "fail", phase=phase, message=last.message, **measures)

    def describe(self, case: ListedCase, input: Any, expect: Any = None) -> None:
        """Keep the case's input and expectation. Only the first call for a case counts."""
        if case.is_described or (input is None and expect is None):
            return
        case.is_described, most = True, limits.STORED_OUTPUT_CHARACTERS
        kept = [abridged_data(masked(plain_data(part)), most) for part in (input, expect)]
        self._descriptions.write((case.index, *kept))

    def miss(self, case: ListedCase) -> None:
        """Record that the case's next trial was planned, but no sample was taken."""
        case.planned += 1

    def skip(self, case: ListedCase) -> None:
        self.skipped.add(case.index)
        self.note("Skipped tests are in no rate ({n}).")

    def note(self, remark: str, times: int = 1) -> None:
        """Add a remark. `{n}` in it becomes the number of times that it applied, in all files."""
        if times:
            self.notes[remark] += times

    def trials(self) -> Iterator[tuple[int, int, Trial]]:
        """Yield the case's index, the repeat number and the trial, for each trial."""
        self._flush()
        repeats = iter(self.repeats or ())
        for line in self._trials.lines():
            for index, trial in _DECODER.decode(line):
                yield index, next(repeats, trial.repeat), self._with_true_metrics(trial)

    def descriptions(self) -> Iterator[tuple[int, Any, Any]]:
        """Yield the index, the input and the expectation of each described case."""
        return map(msgspec.json.decode, self._descriptions.lines())

    def _with_true_metrics(self, trial: Trial) -> Trial:
        if not trial.metrics or self.not_metrics.isdisjoint(trial.metrics):
            return trial
        kept = {name: v for name, v in trial.metrics.items() if name not in self.not_metrics}
        return replace(trial, metrics=kept)

    def _flush(self) -> None:
        self._trials.write(self._batch)
        self._batch.clear()


def variant_of(**parts: str | None) -> Variant:
    """A variant of the parts that have a value."""
    return tuple((part, value) for part, value in parts.items() if value)


def storable(text: str) -> str:
    """Escape any half of a surrogate pair, which JSON can spell but UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _safe_message(text: str) -> str:
    return shortened(storable(masked(text[: 10 * _LONGEST_MESSAGE].strip())), _LONGEST_MESSAGE)


def retry(fault: str, message: str | None = None) -> Attempt:
    """The record of one retry that the other tool made."""
    return Attempt(fault, "retried_by_tool", _safe_message(message) if message else None)
