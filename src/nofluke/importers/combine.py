"""Combine several reports into one run. A case that is in two of them gets the trials of both."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from nofluke.formats.digest import digest
from nofluke.formats.mask import without_known_secrets
from nofluke.formats.secrets import mask_text
from nofluke.importers.report import ListedCase, Report, storable
from nofluke.model.errors import UsageError
from nofluke.model.summary import MISSING, CaseResult, Fingerprint, Reason, planned_case
from nofluke.model.trial import CaseEvidence, Trial
from nofluke.model.words import counted, listed


class CaseNames:
    """Gives each case its id and group.

    An id names the provider, prompt or model only if the reports have more than one. Two runs of
    one model each then share their ids and can be compared, and two models in one run are never
    mixed.
    """

    def __init__(self, reports: Sequence[Report]) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)
        self.add(reports)

    def add(self, reports: Sequence[Report]) -> None:
        values = self._values
        for variant in {case.variant for report in reports for case in report.cases.values()}:
            for part, value in variant:
                values[part].add(value)
        self.varying = sorted(part for part in values if len(values[part]) > 1)
        self.settings: dict[str, Any] = {
            part: _public(min(found)) if len(found) == 1 else sorted(map(_public, found))
            for part, found in sorted(values.items())
        }

    def variant(self, case: ListedCase) -> str:
        return ", ".join(value for part, value in case.variant if part in self.varying)

    def id(self, case: ListedCase) -> str:
        variant = self.variant(case)
        return _public(f"{case.name} [{variant}]" if variant else case.name)

    def group(self, case: ListedCase) -> str | None:
        group = self.variant(case) or case.group
        return _public(group) if group else None


def _public(name: str) -> str:
    """As `public_name`, but this also masks text that only looks like a secret."""
    public = without_known_secrets(mask_text(name))
    return storable(name if public == name else f"{public} #{digest(name)[-6:]}")


class CombinedReports:
    """A run's planned cases and trials. It empties the reports' `cases`, to save memory."""

    def __init__(self, reports: Sequence[Report], *, confirm: bool = False) -> None:
        self.naming = CaseNames(reports)
        self.cases: dict[str, CaseResult] = {}
        self.skipped: set[str] = set()
        self._reports: list[Report] = []
        self._confirm = confirm
        self._rescued: dict[str, None] = {}
        self._alike: dict[tuple[object, ...], CaseResult] = {}
        self._retaken = Counter[str]()
        self._unread: deque[tuple[Report, list[str], list[int]]] = deque()
        self.extend(reports)

    def extend(self, reports: Sequence[Report]) -> None:
        """Add more reports. Pass them to `naming.add` first."""
        self._reports += reports
        self._unread += [(report, *self._plan(report)) for report in reports]
        self._alike.clear()

    def fingerprint(self, settings: dict[str, Any]) -> Fingerprint:
        hashes = sorted(f"{name} {case.hash or ''}" for name, case in self.cases.items())
        return Fingerprint(None, digest(settings) if settings else None, digest(hashes))

    def trials(self) -> Iterator[Trial]:
        """Yield the trials that no earlier call has yielded."""
        retaken = self._retaken
        while self._unread:
            report, ids, offsets = self._unread.popleft()
            for index, repeat, trial in report.trials():
                name = ids[index]
                if trial.phase == "planned":
                    yield replace(trial, case=name, repeat=offsets[index] + repeat)
                    continue
                retaken[name] += 1
                if trial.outcome == "pass":
                    self._rescued[name] = None
                yield replace(trial, case=name, repeat=retaken[name])

    def evidence(self) -> Iterator[CaseEvidence]:
        """Yield the inputs and expectations in the reports that `trials` has yet to read."""
        for report, ids, _ in self._unread:
            for index, input, expect in report.descriptions():
                yield CaseEvidence(ids[index], input, expect)

    def notes(self) -> Iterator[str]:
        """Remarks for the summary. They are complete only after `trials` has been read."""
        notes = Counter[str]()
        for report in self._reports:
            notes.update(report.notes)
        for note, times in notes.items():
            yield _public(note.replace("{n}", f"{times:,}"))
        if self._rescued:
            yield f"Failed, and then passed on a retry: {listed(list(self._rescued))}."
        if self.naming.varying:
            parts = " and ".join(self.naming.varying)
            yield f"The results are for more than one {parts}, which each id and group names."
        if any(case.retries is None for case in self.cases.values()):
            yield "The results do not show every retry, so the number of retries is unknown."

    def _plan(self, report: Report) -> tuple[list[str], list[int]]:
        """Plan the report's cases. Returns their ids, and how many trials each had before."""
        ids, offsets = [], []
        for case in report.cases.values():
            name = self.naming.id(case)
            before = self.cases.get(name)
            ids.append(name)
            offsets.append(before.planned if before else 0)
            if case.planned:
                self.cases[name] = self._extended(before, case, report)
            elif case.index in report.skipped:
                self.skipped.add(name)
        report.cases.clear()
        return ids, offsets

    def _extended(self, before: CaseResult | None, case: ListedCase, report: Report) -> CaseResult:
        retries = 0 if report.shows_retries and case.shows_retries else None
        if before is None:
            # Cases that are planned alike share one object, which saves memory in a large import.
            shape = (case.planned, case.hash, self.naming.group(case), retries, case.must_pass)
            if shape not in self._alike:
                new = planned_case(shape[0], hash=shape[1], group=shape[2], confirm=self._confirm)
                self._alike[shape] = replace(new, retries=retries, must_pass=case.must_pass)
            return self._alike[shape]
        if before.hash and case.hash and before.hash != case.hash:
            raise UsageError(
                f'"{self.naming.id(case)}" has another input or expectation than in a file before',
                place=report.place,
                fix="These are not repeats of one run. Import them one by one, and use `compare`.",
            )
        return replace(
            before,
            outcomes=before.outcomes + MISSING * case.planned,
            hash=before.hash or case.hash,
            must_pass=before.must_pass or case.must_pass,
            retries=None if before.retries is None else retries,
        )


def gaps(reports: Sequence[Report]) -> list[Reason]:
    """The reasons that the reports are incomplete, one for each kind of gap."""
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for report in reports:
        for gap in report.gaps:
            files[gap][report.path.name] = None
    advice = "Fix the cause, and run the tool again."
    return [
        Reason("incomplete", _public(f"{listed(list(names), 3)}: {gap}"), (), advice)
        for gap, names in files.items()
    ]


def unevenness(cases: dict[str, CaseResult]) -> list[str]:
    """A remark, if the cases do not all have the same number of trials."""
    sizes = Counter(case.planned for case in cases.values())
    if len(sizes) < 2:
        return []
    return [
        f"Cases have from {min(sizes):,} to {counted(max(sizes), 'trial')}; "
        "each case weighs the same in the pass rate."
    ]
