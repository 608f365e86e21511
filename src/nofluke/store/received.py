"""Take in a summary that another machine wrote. Nothing in it is trusted."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from nofluke.formats.writes import write_atomically
from nofluke.gate.baseline.eligible import is_unfinished
from nofluke.gate.samples import every_trial
from nofluke.model.errors import UsageError
from nofluke.model.summary import CaseResult, Summary
from nofluke.store.runs import (
    SUMMARY_FILE,
    decode_summary,
    encode_summary,
    make_home,
    open_run,
    runs_folder,
)

RUN_ID = r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}"
_MOST_TRIALS = 10**7


@dataclass
class Transfer:
    """The lists hold run ids, but for `skipped`, which says what is wrong with each unusable file.

    `refusal` is git's reason for the `unsaved` runs. `total` counts the runs on the branch, or in
    the folders that were given.
    """

    added: list[str] = field(default_factory=list)
    pruned: list[str] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    refusal: str | None = None
    total: int = 0

    def skip(self, error: UsageError) -> None:
        cause, place, fix = error.problems[0]
        self.skipped.append(f"{place} {cause}. {fix or ''}".strip())


def decode_received(data: bytes, place: str) -> Summary:
    run = decode_summary(data, place)
    if flaw := _flaw(run):
        fix = "Give a run as nofluke wrote it."
        raise UsageError(f"is not a sound run summary: {flaw}", place=place, fix=fix)
    return run


def _flaw(run: Summary) -> str | None:
    if not re.fullmatch(RUN_ID, run.run_id):
        return "its run_id may hold only letters, digits, - and _"
    if run.started_at.tzinfo is None or not 1970 < run.started_at.year < 9999:
        return "its started_at is not a time with a zone"
    named = {*run.quarantine.ids, *run.recovered, *(found.case for found in run.regressions)}
    if not named <= run.cases.keys():
        return "it names a case that it does not list"
    if not all(k.isdecimal() and len(k) < 10 for k in (*run.pass_hat_k, *run.pass_at_k)):
        return "a k of its pass^k is not a number"
    sides = [(found.passes, found.trials) for found in run.regressions]
    sides += [(found.baseline_passes, found.baseline_trials) for found in run.regressions]
    if not all(0 <= passes <= trials <= _MOST_TRIALS for passes, trials in sides):
        return "the counts of a regression do not add up"
    return None if all(map(_adds_up, run.cases.values())) else "the counts of a case do not add up"


def _adds_up(case: CaseResult) -> bool:
    return case.missing >= 0 and all(
        0 <= number <= _MOST_TRIALS
        for counts in (case.counts, case.confirmation, case.base, case.base_confirmation)
        for number in (counts.passes, counts.failures, counts.errors)
    )


def supersedes(new: Summary, old: Summary) -> bool:
    """Whether `new` is the same run, finished or resumed. It cannot have lost a failure."""
    if (new.suite, new.fingerprint) != (old.suite, old.fingerprint):
        return False
    for name, case in old.cases.items():
        failures = every_trial(case).failures
        if failures and (name not in new.cases or every_trial(new.cases[name]).failures < failures):
            return False
    return _progress(new) > _progress(old)


def _progress(run: Summary) -> tuple[int, bool, int]:
    graded = sum(every_trial(case).graded for case in run.cases.values())
    return graded, not is_unfinished(run), run.trials


def is_news(run: Summary) -> bool:
    with suppress(UsageError):
        return supersedes(run, open_run(runs_folder() / run.run_id).summary)
    return True


def store_received(run: Summary, data: bytes) -> Path:
    """`data` is kept as it came, so that fields of a later version survive a round trip."""
    suite_dir = PureWindowsPath(run.suite_dir or ".")  # knows both kinds of slash
    if suite_dir.anchor or ".." in suite_dir.parts:
        # `accept` writes to this folder, and `--resume` runs the code in it.
        data = encode_summary(replace(run, suite_dir=None))
    make_home()
    folder = runs_folder() / run.run_id
    write_atomically(folder / SUMMARY_FILE, data)
    return folder
