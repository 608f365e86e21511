"""What one file says: its cases, their trials, and what it cannot tell.

Trials wait in a temporary file, so that a large report costs memory only for its cases and
nothing is stored until every file has been read whole.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nofluke.formats import limits
from nofluke.formats.abridging import abridged_data, abridged_steps, plain_data
from nofluke.formats.atomic import writing
from nofluke.formats.masking import excerpt, masked
from nofluke.model.step import Step
from nofluke.model.trial import Outcome, Phase, Trial
from nofluke.model.words import shortened

# Pairs such as ("provider", "openai:gpt-4o"). They enter an id only where an import has several.
Variant = tuple[tuple[str, str], ...]
CaseKey = str | tuple[str, Variant]

_LONGEST_MESSAGE = 2000
_BATCH = 1000
_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(list[tuple[int, Trial]])


class ListedCase(Struct, gc=False):
    """`title` and `file` are what the tool that ran the case selects it by."""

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


def storable(text: str) -> str:
    """JSON can spell half a surrogate pair, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def safe_message(text: str) -> str:
    return shortened(storable(masked(text[: 10 * _LONGEST_MESSAGE].strip())), _LONGEST_MESSAGE)


class Report:
    """`suite` is the tool's name for what it ran, and `identity` its id for that one run.

    `notes` counts how often each remark applied, and `gaps` are reasons never to be green.
    `skipped` holds the index of each case that the tool chose not to run.
    `promised_trials` is how many trials this file says that the others hold.

    Some tools write a file for each trial, which has a `trial_name`, and one for all. That one
    waits with `add_the_rest` until it can be told the names that were read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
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
        self._repeats: Sequence[int] | None = None
        self._batch: list[tuple[int, Trial]] = []
        self._spool = SpooledTemporaryFile(limits.MIB)  # noqa: SIM115  (`close` closes it)
        self._descriptions = SpooledTemporaryFile(limits.MIB)  # noqa: SIM115

    def case(self, name: str, variant: Variant = (), **facts: Any) -> ListedCase:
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
        case.planned += phase == "planned"
        self.has_failure |= outcome != "pass"
        if message:
            measures["message"] = safe_message(message)
        if output:
            measures["output"] = storable(excerpt(output, limits.STORED_OUTPUT_CHARACTERS))
        if steps:
            safe = msgspec.convert(masked(plain_data(steps)), list[Step])
            measures["steps"] = abridged_steps(safe)
        self._batch.append((case.index, Trial("", case.planned, outcome, phase, **measures)))
        if len(self._batch) == _BATCH:
            self._flush()

    def describe(self, case: ListedCase, input: Any, expect: Any = None) -> None:
        """Keep what the case asked and what was expected, the first time that a file says."""
        if case.is_described or (input is None and expect is None):
            return
        case.is_described, most = True, limits.STORED_OUTPUT_CHARACTERS
        kept = [abridged_data(masked(plain_data(part)), most) for part in (input, expect)]
        with writing(Path(gettempdir())):
            self._descriptions.write(_ENCODER.encode((case.index, *kept)) + b"\n")

    def miss(self, case: ListedCase, remark: str | None = None) -> None:
        """The case's next trial was planned, and no sample was taken."""
        case.planned += 1
        if remark:
            self.note(remark)

    def skip(self, case: ListedCase) -> None:
        self.skipped.add(case.index)
        self.note("Skipped tests are in no rate ({n}).")

    def note(self, remark: str, times: int = 1) -> None:
        """`{n}` in a remark becomes the number of times that it applied, over all files."""
        if times:
            self.notes[remark] += times

    def renumber(self, repeats: Sequence[int]) -> None:
        """Give each trial so far, in the order added, its final number."""
        self._repeats = repeats

    def trials(self) -> Iterator[tuple[int, int, Trial]]:
        """Each trial, after its case's index and its number among the planned."""
        self._flush()
        self._spool.seek(0)
        repeats = iter(self._repeats or ())
        for line in self._spool:
            for index, trial in _DECODER.decode(line):
                yield index, next(repeats, trial.repeat), self._with_true_metrics(trial)

    def descriptions(self) -> Iterator[tuple[int, Any, Any]]:
        """A case's index, its input and its expectation."""
        self._descriptions.seek(0)
        return map(msgspec.json.decode, self._descriptions)

    def close(self) -> None:
        self._spool.close()
        self._descriptions.close()

    def _with_true_metrics(self, trial: Trial) -> Trial:
        if not trial.metrics or self.not_metrics.isdisjoint(trial.metrics):
            return trial
        kept = {name: v for name, v in trial.metrics.items() if name not in self.not_metrics}
        return replace(trial, metrics=kept)

    def _flush(self) -> None:
        with writing(Path(gettempdir())):
            self._spool.write(_ENCODER.encode(self._batch) + b"\n")
        self._batch.clear()
